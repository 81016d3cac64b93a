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
from .access import Denied
from .connection import Connection
from .handshake import Visitor, shake_hands
from .host import Host

logger = logging.getLogger(__name__)

_CLOSE_SECONDS = 1.0
_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013
_CLIENT_FAULTS = (
    trio.BrokenResourceError,
    trio.ClosedResourceError,
    trio_websocket.ConnectionClosed,
    wsproto.utilities.ProtocolError,
)


class Conversation(Protocol):
    async def run(self) -> None:
        """Returns when the client has gone."""

    async def close(self) -> None:
        """Send what the client is still owed, and say that the daemon is shutting down."""


def _editor(visitor: Visitor, host: Host) -> Conversation:
    from .acp.editor import Editor  # Many daemons never see an editor.

    return Editor(visitor, host)


_ENDPOINTS: dict[bytes, Callable[[Visitor, Host], Conversation]] = {b"/rpc": Connection, b"/acp": _editor}


class Doors:
    def __init__(self, host: Host, tls: ssl.SSLContext | None) -> None:
        self._host = host
        self._tls = tls
        self._conversations: set[Conversation] = set()
        #: The handshakes under way over TCP, oldest first.
        self._strangers: dict[trio.CancelScope, None] = {}

    async def serve(self, sockets: list[socket.socket]) -> None:
        listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener)) for listener in sockets]
        await trio.serve_listeners(self.receive, listeners)

    async def say_goodbye(self) -> None:
        """Give clients a moment to take the last events, and tell them why the connection closes."""
        with trio.move_on_after(_CLOSE_SECONDS):
            async with trio.open_nursery() as nursery:
                for conversation in self._conversations:
                    nursery.start_soon(conversation.close)

    async def receive(self, stream: trio.SocketStream) -> None:
        """Whatever happens on one connection ends there."""
        try:
            await self._attend(stream)
        except* _CLIENT_FAULTS:
            pass
        except* Exception:
            logger.exception("A connection hit a bug, and was dropped.")

    async def _attend(self, stream: trio.SocketStream) -> None:
        async with trio.open_nursery() as nursery:
            visitor = None
            with trio.move_on_after(HANDSHAKE_SECONDS) as handshake:
                visitor = await self._greet(stream, handshake, nursery)
            if visitor and self._host.connections[visitor.local] >= CONNECTIONS:
                await _dismiss(visitor, _TRY_AGAIN_LATER, f"{CONNECTIONS} connections are open already")
            elif visitor:
                await self._converse(visitor, nursery)
            nursery.cancel_scope.cancel()
        if handshake.cancelled_caught:
            return
        # To close with input unread would reset the connection, and the client could lose our last words.
        with trio.move_on_after(_CLOSE_SECONDS):
            await stream.send_eof()
            async for _ in stream:
                pass

    async def _greet(
        self, stream: trio.SocketStream, handshake: trio.CancelScope, nursery: trio.Nursery
    ) -> Visitor | None:
        if stream.socket.family == socket.AF_UNIX:
            return await shake_hands(stream, self._host, _ENDPOINTS, nursery)
        # The oldest gives way, so that sockets which are merely held open keep nobody out.
        if len(self._strangers) >= CONNECTIONS:
            (oldest := next(iter(self._strangers))).cancel()
            del self._strangers[oldest]
        self._strangers[handshake] = None
        try:
            secured = self._tls and trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
            return await shake_hands(secured or stream, self._host, _ENDPOINTS, nursery)
        finally:
            self._strangers.pop(handshake, None)

    async def _converse(self, visitor: Visitor, nursery: trio.Nursery) -> None:
        conversation = _ENDPOINTS[visitor.path](visitor, self._host)
        self._conversations.add(conversation)
        self._host.connections[visitor.local] += 1
        # The kernel tells of a local client's death, and one that is merely stopped (Ctrl-Z) may come back.
        if not visitor.local:
            nursery.start_soon(self._recheck_access, visitor, nursery.cancel_scope)
            if interval := self._host.settings.server.heartbeat:
                nursery.start_soon(_ping, visitor, interval)
                nursery.start_soon(_drop_when_silent, visitor, 2 * interval, nursery.cancel_scope)
        try:
            await conversation.run()
        finally:
            self._conversations.remove(conversation)
            self._host.connections[visitor.local] -= 1

    async def _recheck_access(self, visitor: Visitor, connection: trio.CancelScope) -> None:
        with suppress(Denied):
            while True:
                self._host.access.check(visitor.request)
                await self._host.access_changed.wait()
        await _dismiss(visitor, _POLICY_VIOLATION, "its access has been withdrawn")
        connection.cancel()


async def _dismiss(visitor: Visitor, code: int, reason: str) -> None:
    with trio.move_on_after(_CLOSE_SECONDS):
        await visitor.websocket.aclose(code, reason)


async def _ping(visitor: Visitor, interval: float) -> None:
    with suppress(trio_websocket.ConnectionClosed):
        while True:
            # All connections on the same beat, so that an idle daemon wakes once for them.
            await trio.sleep_until((trio.current_time() // interval + 1) * interval)
            await visitor.websocket.ping(b"?")


async def _drop_when_silent(visitor: Visitor, patience: float, connection: trio.CancelScope) -> None:
    """Any bytes count, since a client cannot answer a ping in the middle of a long upload."""
    while (deadline := visitor.inflow.last_heard + patience) > trio.current_time():
        await trio.sleep_until(deadline)
        # If it was the daemon that was held up, the answer may be waiting in the socket.
        await trio.sleep(patience / 4)
    connection.cancel()
