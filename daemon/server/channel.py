"""JSON-RPC on one client's WebSocket, with back-pressure both ways. `/rpc`, `/acp` and `/mcp` use it."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TypeAlias

import trio
import trio_websocket
from attrs import define, field

from ...protocol import jsonrpc
from ...protocol.errors import Busy, Invalid, OverLimit, Refused, as_refusal
from ...protocol.limits import REQUESTS_IN_FLIGHT
from ...protocol.text import PastLimit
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


@define(eq=False)
class Call:
    """A request that has yet to be answered."""

    id: jsonrpc.Id
    message: jsonrpc.Request | jsonrpc.Notification
    #: Run when the client cancels the request. Most requests cannot be cancelled once they have been read.
    cancel: Callable[[], object] = lambda: None
    cancelled: bool = False
    #: Set this to let the next message be read, which happens once the answering task next waits.
    #: `Sessions` posts a command before it waits, so one connection's commands take effect in order.
    placed: trio.Event = field(factory=trio.Event)
    replied: trio.Event = field(factory=trio.Event)

    @contextmanager
    def cancellable(self, code: int | None = None) -> Iterator[None]:
        """If the client cancels the request during this block, the request is refused."""
        with trio.CancelScope() as scope:
            self.cancel = scope.cancel
            yield
        if scope.cancelled_caught:
            raise Busy("The request was cancelled.", code=code)


#: Returns the result as JSON text.
Answer: TypeAlias = Callable[[Call], Awaitable[str]]
Other: TypeAlias = Callable[[jsonrpc.Message], None]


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
        #: The requests in flight, oldest first.
        self._calls: dict[Call, None] = {}
        self._unsent = 0
        self._reply_sent = trio.lowlevel.ParkingLot()
        self._closing, self._ended = trio.Event(), trio.Event()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[trio.Nursery]:
        """Call `serve` in this block. Block and nursery end when the client disconnects."""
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

    async def _receive(self) -> jsonrpc.Message:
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
                kind = OverLimit if isinstance(exc.__cause__, PastLimit) else Invalid
                await self.send(self._refusal(kind(str(exc), code=exc.code), exc.id))

    async def serve(self, nursery: trio.Nursery, answer: Answer, other: Other | None = None) -> None:
        """Read the client's messages in order, and run `answer` for each request in a task of its own.

        `other` takes the notifications and the replies. Without it, a notification is answered as a request
        is, in silence, and a reply is dropped.
        """
        while True:
            message = await self._receive()
            if other and not isinstance(message, jsonrpc.Request):
                other(message)
            elif isinstance(message, jsonrpc.Request | jsonrpc.Notification):
                call = Call(message.id if isinstance(message, jsonrpc.Request) else None, message)
                if len(self._calls) < REQUESTS_IN_FLIGHT * (2 if message.method in _UNBLOCKING else 1):
                    nursery.start_soon(self._answer, call, answer)
                    await call.placed.wait()
                elif isinstance(message, jsonrpc.Request):
                    text = f"{REQUESTS_IN_FLIGHT} requests are in flight. Wait for replies."
                    await self.send(self._refusal(OverLimit(text), call.id))

    def cancel(self, id: jsonrpc.Id) -> None:
        for call in self._calls:
            if call.id == id:
                call.cancelled = True
                call.cancel()

    async def _answer(self, call: Call, answer: Answer) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()  # The connection's other tasks may have ended.
        self._calls[call] = None
        try:
            frame = await self._reply_to(call, answer)
            call.placed.set()
            if isinstance(call.message, jsonrpc.Request):
                self._unsent += len(frame)
                await self.send(frame)
                self._unsent -= len(frame)
                self._reply_sent.unpark_all()
        finally:
            del self._calls[call]
            call.replied.set()

    async def _reply_to(self, call: Call, answer: Answer) -> str:
        try:
            return jsonrpc.splice_result(call.id, await answer(call))
        except Refused as refusal:
            return self._refusal(refusal, call.id)
        except Exception as exc:
            logger.exception("%s hit a bug.", call.message.method)
            return self._refusal(as_refusal(exc), call.id)

    def _refusal(self, refusal: Refused, id: jsonrpc.Id) -> str:
        return jsonrpc.encode(self._failure(refusal, id))
