"""The listening sockets, and the guard around each connection."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import trio
import trio_websocket
import wsproto.utilities

from ...protocol.home import Home
from ...protocol.limits import HANDSHAKE_SECONDS
from ..supervisor import Supervisor
from .access import Access
from .connection import Connection
from .handshake import shake_hands

logger = logging.getLogger(__name__)

_CLOSE_SECONDS = 1.0
_CLIENT_FAULTS = (
    trio.BrokenResourceError,
    trio.ClosedResourceError,
    trio_websocket.ConnectionClosed,
    wsproto.utilities.ProtocolError,
)


class CannotListen(Exception):
    pass


@contextmanager
def listen_on_tcp(host: str, port: int) -> Iterator[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as exc:
        cause = (exc.strerror or str(exc)).partition(" (")[0]
        raise CannotListen(
            f"Cannot listen on {host}:{port}: {cause}. Choose another `listen` under [server] in config.toml."
        ) from None
    with listener:
        yield listener


@contextmanager
def listen_on_unix(home: Home) -> Iterator[socket.socket]:
    """The caller holds the home's lock, so a socket that is already there is a dead daemon's."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            home.socket.unlink(missing_ok=True)
            with home.socket_address() as address:
                listener.bind(address)
            home.socket.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
        except OSError as exc:
            raise CannotListen(f"Cannot listen on {home.socket}: {exc.strerror or exc}.") from None
        try:
            yield listener
        finally:
            home.socket.unlink(missing_ok=True)


class Server:
    def __init__(self, supervisor: Supervisor, access: Access) -> None:
        self._supervisor = supervisor
        self._access = access
        self._connections: set[Connection] = set()

    async def serve(self, sockets: list[socket.socket]) -> None:
        listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener)) for listener in sockets]
        await trio.serve_listeners(self._guard, listeners)

    async def say_goodbye(self) -> None:
        """Give clients a moment to take the last events, and tell them why the connection closes."""
        with trio.move_on_after(_CLOSE_SECONDS):
            async with trio.open_nursery() as nursery:
                for connection in self._connections:
                    nursery.start_soon(connection.close)

    async def _guard(self, stream: trio.SocketStream) -> None:
        """Whatever happens on one connection ends there."""
        try:
            await self._attend(stream)
        except* _CLIENT_FAULTS:
            pass
        except* Exception:
            logger.exception("A connection hit a bug, and was dropped.")

    async def _attend(self, stream: trio.SocketStream) -> None:
        async with trio.open_nursery() as nursery:
            websocket = None
            with trio.move_on_after(HANDSHAKE_SECONDS):
                websocket = await shake_hands(stream, self._access, nursery)
            if websocket:
                connection = Connection(websocket, self._supervisor)
                self._connections.add(connection)
                try:
                    await connection.run()
                finally:
                    self._connections.remove(connection)
            nursery.cancel_scope.cancel()
        # To close with input unread would reset the connection, and the client could lose our last words.
        with trio.move_on_after(_CLOSE_SECONDS):
            await stream.send_eof()
            async for _ in stream:
                pass
