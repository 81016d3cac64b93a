"""One client's JSON-RPC conversation on `/rpc`."""

import logging
from contextlib import suppress

import trio
import trio_websocket

from ...protocol import jsonrpc
from ...protocol.convert import from_params
from ...protocol.errors import Reason, Refused
from ...protocol.limits import REQUESTS_IN_FLIGHT
from ...protocol.methods import METHODS
from ...protocol.text import PastLimit, clip
from .feeds import Feeds
from .handshake import Visitor
from .host import Host
from .rpc import call

logger = logging.getLogger(__name__)

_GOING_AWAY = 1001
#: With this much in replies that the client has not taken, no more of its requests are read.
_UNSENT_CHARACTERS = 4 * 1024 * 1024


class Connection:
    def __init__(self, visitor: Visitor, host: Host) -> None:
        self._websocket = visitor.websocket
        self._local = visitor.local
        self._host = host
        # One task writes, since a send that is cancelled halfway would corrupt the stream. There is
        # no buffer: when the client is slow, those with something to say wait where they are.
        self._outbox, self._frames = trio.open_memory_channel[str | None](0)
        self._feeds = Feeds(host.supervisor, self._outbox.send)
        self._in_flight = 0
        self._unsent = 0
        self._reply_sent = trio.lowlevel.ParkingLot()
        self._ended = trio.Event()

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                await nursery.start(self._feeds.run)
                nursery.start_soon(self._write)
                with suppress(trio_websocket.ConnectionClosed):
                    while True:
                        await self._take(await self._websocket.get_message(), nursery)
                nursery.cancel_scope.cancel()
        finally:
            self._ended.set()

    async def close(self) -> None:
        await self._feeds.flush()
        await self._outbox.send(None)
        await self._ended.wait()

    async def _write(self) -> None:
        async for frame in self._frames:
            # If the client has gone, the reader finds out, once it has taken what the client did send.
            with suppress(trio_websocket.ConnectionClosed):
                if frame is None:
                    await self._websocket.aclose(_GOING_AWAY, "it is shutting down")
                else:
                    await self._websocket.send_message(frame)

    async def _take(self, frame: str | bytes, nursery: trio.Nursery) -> None:
        try:
            if not isinstance(frame, str):
                raise jsonrpc.Malformed(
                    jsonrpc.INVALID_REQUEST, "Send JSON-RPC in text frames, not binary ones."
                )
            message = jsonrpc.decode(frame, strict=True)
        except jsonrpc.Malformed as exc:
            reason = Reason.LIMIT if isinstance(exc.__cause__, PastLimit) else Reason.INVALID_PARAMS
            await self._outbox.send(
                jsonrpc.encode(Refused(reason, str(exc), code=exc.code).to_failure(exc.id))
            )
            return
        # We make no requests, so a reply answers nothing; and JSON-RPC forbids answering it.
        if not isinstance(message, jsonrpc.Request | jsonrpc.Notification):
            return
        if self._in_flight < REQUESTS_IN_FLIGHT:
            await nursery.start(self._answer, message)
        elif isinstance(message, jsonrpc.Request):
            refusal = Refused(Reason.LIMIT, f"{REQUESTS_IN_FLIGHT} requests are in flight. Wait for replies.")
            await self._outbox.send(jsonrpc.encode(refusal.to_failure(message.id)))
        while self._unsent > _UNSENT_CHARACTERS:
            await self._reply_sent.park()

    async def _answer(
        self, message: jsonrpc.Request | jsonrpc.Notification, task_status: trio.TaskStatus[None]
    ) -> None:
        id = message.id if isinstance(message, jsonrpc.Request) else None
        self._in_flight += 1
        # The reader cannot resume before this task next waits, and `call` posts its command before
        # it does. That is what keeps one connection's commands in order.
        task_status.started()
        try:
            frame = jsonrpc.splice_result(id, await self._call(message.method, message.params))
        except Refused as refusal:
            frame = jsonrpc.encode(refusal.to_failure(id))
        if isinstance(message, jsonrpc.Request):
            self._unsent += len(frame)
            await self._outbox.send(frame)
            self._unsent -= len(frame)
            self._reply_sent.unpark_all()
        self._in_flight -= 1

    async def _call(self, method: str, params: object) -> str:
        if method not in METHODS:
            message = f"There is no method `{clip(method)}`. Use one of: {', '.join(METHODS)}."
            raise Refused(Reason.NOT_FOUND, message, code=jsonrpc.METHOD_NOT_FOUND)
        try:
            return await call(
                from_params(params, METHODS[method]), self._host, self._feeds, local=self._local
            )
        except Refused:
            raise
        except Exception as exc:
            logger.exception("%s hit a bug.", method)
            message = f"Turnkeeper hit a bug ({type(exc).__name__}); the daemon's log has more."
            raise Refused(Reason.INTERNAL, message) from exc
