"""JSON-RPC on one client's WebSocket, with back-pressure both ways. `/rpc` and `/acp` both use it."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import trio
import trio_websocket

from ...protocol import jsonrpc
from ...protocol.errors import Reason, Refused
from ...protocol.limits import REQUESTS_IN_FLIGHT
from ...protocol.text import PastLimit
from ..sessions.api import Bug
from .outgoing import Outgoing, text_frame

logger = logging.getLogger(__name__)

_GOING_AWAY = 1001
#: With this much in replies that the client has not taken, no more of its requests are read.
_UNSENT_CHARACTERS = 4 * 1024 * 1024
#: The requests in flight may all be waiting for one of these, so these have room of their own past the limit.
_UNBLOCKING = {
    "turn.cancel",
    "approval.answer",
    "question.answer",
    "daemon.stop",
    "daemon.restart",
    "session/close",
}


class Channel:
    def __init__(
        self,
        websocket: trio_websocket.WebSocketConnection,
        outgoing: Outgoing,
        failure: Callable[[Refused, jsonrpc.Id], jsonrpc.Failure] = Refused.to_failure,
        *,
        ignore_binary: bool = False,
    ) -> None:
        self._websocket = websocket
        self._outgoing = outgoing
        self._failure = failure
        self._ignore_binary = ignore_binary
        #: Senders queue here and not in `outgoing`, so that a ping or a pong waits for two messages at most.
        self._sending = trio.StrictFIFOLock()
        self._in_flight = 0
        self._unsent = 0
        self._reply_sent = trio.lowlevel.ParkingLot()
        self._closing, self._ended = trio.Event(), trio.Event()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[trio.Nursery]:
        """Run the `receive` loop in this block. Block and nursery end when the client disconnects."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._close_when_asked)
                with suppress(trio_websocket.ConnectionClosed):
                    yield nursery
                nursery.cancel_scope.cancel()
        finally:
            self._ended.set()

    async def close(self) -> None:
        self._closing.set()
        await self._ended.wait()

    async def _close_when_asked(self) -> None:
        await self._closing.wait()
        async with self._sending:
            await self._websocket.aclose(_GOING_AWAY, "it is shutting down")

    async def send(self, *messages: str) -> None:
        """Send the messages together. If this call is cancelled, none of them is sent."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.try_send(frames := b"".join(map(text_frame, messages))):
            await trio.lowlevel.cancel_shielded_checkpoint()
            return
        async with self._sending:
            if not self._websocket.closed:
                await self._outgoing.write(frames)

    def try_send(self, frame: bytes) -> bool:
        """Send a `text_frame`, if that takes no waiting."""
        return not (self._websocket.closed or self._sending.locked()) and self._outgoing.try_write(frame)

    async def receive(self) -> jsonrpc.Message:
        """The next message. A frame that is not a valid message gets an error reply, and is skipped."""
        while True:
            while self._unsent > _UNSENT_CHARACTERS:
                await self._reply_sent.park()
            frame = await self._websocket.get_message()
            try:
                if isinstance(frame, str):
                    return jsonrpc.decode(frame, strict=True)
                if not self._ignore_binary:
                    advice = "Send JSON-RPC in text frames, not binary ones."
                    raise jsonrpc.Malformed(jsonrpc.INVALID_REQUEST, advice)
            except jsonrpc.Malformed as exc:
                reason = Reason.LIMIT if isinstance(exc.__cause__, PastLimit) else Reason.INVALID_PARAMS
                await self.send(self._refusal(Refused(reason, str(exc), code=exc.code), exc.id))

    async def has_room(self, message: jsonrpc.Request | jsonrpc.Notification) -> bool:
        """Whether the message is within the limit on requests in flight. If not, this refuses it."""
        if self._in_flight < REQUESTS_IN_FLIGHT * (2 if message.method in _UNBLOCKING else 1):
            return True
        if isinstance(message, jsonrpc.Request):
            refusal = Refused(Reason.LIMIT, f"{REQUESTS_IN_FLIGHT} requests are in flight. Wait for replies.")
            await self.send(self._refusal(refusal, message.id))
        return False

    async def answer(self, message: jsonrpc.Request | jsonrpc.Notification, result: Awaitable[str]) -> None:
        """Reply with the JSON text that `result` gives. `result` is the first thing awaited."""
        id = message.id if isinstance(message, jsonrpc.Request) else None
        self._in_flight += 1
        try:
            frame = jsonrpc.splice_result(id, await result)
        except Refused as refusal:
            frame = self._refusal(refusal, id)
        except Exception as exc:
            logger.exception("%s hit a bug.", message.method)
            frame = self._refusal(Bug(exc), id)
        if isinstance(message, jsonrpc.Request):
            self._unsent += len(frame)
            await self.send(frame)
            self._unsent -= len(frame)
            self._reply_sent.unpark_all()
        self._in_flight -= 1

    def _refusal(self, refusal: Refused, id: jsonrpc.Id) -> str:
        return jsonrpc.encode(self._failure(refusal, id))
