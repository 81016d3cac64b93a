"""Takes connections from the listening sockets to their endpoints, and guards each one."""

import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import trio
import trio_websocket
import wsproto.utilities

from ...protocol.limits import CONNECTIONS, HANDSHAKE_SECONDS
from ...providers.sandbox.places import BRIDGE_PATH
from .auth.access import Denied
from .control import DaemonControl
from .handshake import AcceptedClient, accept_websocket
from .rpc.connection import Connection

logger = logging.getLogger(__name__)

_CLOSE_SECONDS = 1.0
_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013
_CLIENT_FAULTS = (
    trio.BrokenResourceError,
    trio.ClosedResourceError,
    trio_websocket.ConnectionClosed,
    wsproto.utilities.ProtocolError,
)


class Endpoint(Protocol):
    async def run(self) -> None:
        """Returns when the client has gone."""

    async def close(self) -> None:
        """Send the client its remaining events, and say that the daemon is shutting down."""


def _acp_connection(client: AcceptedClient, control: DaemonControl) -> Endpoint:
    from .acp.connection import AcpConnection  # Many daemons never see an editor.

    return AcpConnection(client, control)


def _mcp_connection(client: AcceptedClient, control: DaemonControl) -> Endpoint:
    from .mcp.connection import McpConnection

    return McpConnection(client, control)


_ENDPOINTS: dict[bytes, Callable[[AcceptedClient, DaemonControl], Endpoint]] = {
    b"/rpc": Connection,
    b"/acp": _acp_connection,
    b"/mcp": _mcp_connection,
    BRIDGE_PATH: _mcp_connection,
}


class Listener:
    def __init__(self, control: DaemonControl, tls: ssl.SSLContext | None) -> None:
        self._control = control
        self._tls = tls
        #: A list, so that they are closed in an order that a seeded simulation can repeat.
        self._endpoints: list[Endpoint] = []
        #: The handshakes under way over TCP, oldest first.
        self._handshakes: dict[trio.CancelScope, None] = {}

    async def serve(self, sockets: list[socket.socket]) -> None:
        listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener)) for listener in sockets]
        await trio.serve_listeners(self.receive, listeners)

    async def close_connections(self) -> None:
        """Give clients a moment to take the last events, and tell them why the connection closes."""
        with trio.move_on_after(_CLOSE_SECONDS):
            async with trio.open_nursery() as nursery:
                for endpoint in self._endpoints:
                    nursery.start_soon(endpoint.close)

    async def receive(self, stream: trio.SocketStream) -> None:
        """Serve one connection. No failure of it reaches the rest of the daemon."""
        try:
            await self._serve_connection(stream)
        except* _CLIENT_FAULTS:
            pass
        except* Exception:
            logger.exception("A connection hit a bug, and was dropped.")

    async def _serve_connection(self, stream: trio.SocketStream) -> None:
        async with trio.open_nursery() as nursery:
            client = None
            with trio.move_on_after(HANDSHAKE_SECONDS) as handshake:
                client = await self._handshake(stream, handshake, nursery)
            if client and self._control.connections[client.local] >= CONNECTIONS:
                await _close_with(client, _TRY_AGAIN_LATER, f"{CONNECTIONS} connections are open already")
            elif client:
                await self._run_endpoint(client, nursery)
            nursery.cancel_scope.cancel()
        if handshake.cancelled_caught:
            return
        # Closing with input unread would reset the connection, and the client could lose the last frames.
        with trio.move_on_after(_CLOSE_SECONDS):
            await stream.send_eof()
            async for _ in stream:
                pass

    async def _handshake(
        self, stream: trio.SocketStream, handshake: trio.CancelScope, nursery: trio.Nursery
    ) -> AcceptedClient | None:
        if stream.socket.family == socket.AF_UNIX:
            return await accept_websocket(stream, self._control, _ENDPOINTS, nursery)
        # Drop the oldest handshake, so that sockets which are merely held open keep nobody out.
        if len(self._handshakes) >= CONNECTIONS:
            (oldest := next(iter(self._handshakes))).cancel()
            del self._handshakes[oldest]
        self._handshakes[handshake] = None
        try:
            secured = self._tls and trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
            return await accept_websocket(secured or stream, self._control, _ENDPOINTS, nursery)
        finally:
            self._handshakes.pop(handshake, None)

    async def _run_endpoint(self, client: AcceptedClient, nursery: trio.Nursery) -> None:
        endpoint = _ENDPOINTS[client.path](client, self._control)
        self._endpoints.append(endpoint)
        self._control.connections[client.local] += 1
        # Local clients get no pings: the kernel reports their death, and a stopped one (Ctrl-Z) may return.
        if not client.local:
            nursery.start_soon(self._recheck_access, client, nursery.cancel_scope)
            if interval := self._control.settings.server.heartbeat:
                nursery.start_soon(_ping, client, interval)
                nursery.start_soon(_drop_when_silent, client, 2 * interval, nursery.cancel_scope)
        try:
            await endpoint.run()
        finally:
            self._endpoints.remove(endpoint)
            self._control.connections[client.local] -= 1

    async def _recheck_access(self, client: AcceptedClient, connection: trio.CancelScope) -> None:
        with suppress(Denied):
            while True:
                self._control.access.check(client.request)
                await self._control.access_changed.park()
        await _close_with(client, _POLICY_VIOLATION, "its access has been withdrawn")
        connection.cancel()


async def _close_with(client: AcceptedClient, code: int, reason: str) -> None:
    with trio.move_on_after(_CLOSE_SECONDS):
        await client.websocket.aclose(code, reason)


async def _ping(client: AcceptedClient, interval: float) -> None:
    with suppress(trio_websocket.ConnectionClosed):
        while True:
            # Ping all connections at the same moment, so that an idle daemon wakes once for them.
            await trio.sleep_until((trio.current_time() // interval + 1) * interval)
            await client.websocket.ping(b"?")


async def _drop_when_silent(client: AcceptedClient, seconds: float, connection: trio.CancelScope) -> None:
    """Any bytes count as a sign of life, since a client cannot answer a ping during a long upload."""
    while (deadline := client.incoming.last_received + seconds) > trio.current_time():
        await trio.sleep_until(deadline)
        # If the daemon itself was delayed, the client's answer may still be unread in the socket.
        await trio.sleep(seconds / 4)
    connection.cancel()
