"""JSON-RPC over a pair of pipes, under Trio: the agent's link to its client, and to each MCP server."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import trio
from trio.abc import ReceiveStream, SendStream

from ...protocol import jsonrpc
from ...protocol.lines import LineFramer, LineTooLong
from ...protocol.text import JsonObject

Answer: TypeAlias = jsonrpc.Success | jsonrpc.Failure
Handle: TypeAlias = Callable[[jsonrpc.Request | jsonrpc.Notification], None]


class Hangup(Exception):
    """The other end has gone."""


class NotSent(Hangup):
    """The other end is unavailable, and certainly did not act on this request."""


class Peer:
    def __init__(self, abandon: Callable[[jsonrpc.Id], jsonrpc.Notification]) -> None:
        """`abandon` makes the message that withdraws a request."""
        self._abandon = abandon
        self._outbox, self._unwritten = trio.open_memory_channel[jsonrpc.Message](math.inf)
        self._calls = jsonrpc.Calls[trio.MemorySendChannel[Answer]]()
        self._gone = False

    def send(self, message: jsonrpc.Message) -> None:
        """Queue a message. This never waits, so a task can still send while it is being cancelled."""
        self._outbox.send_nowait(message)

    async def call(self, method: str, params: JsonObject) -> Answer:
        if self._gone:
            raise NotSent
        sender, receiver = trio.open_memory_channel[Answer](1)
        self.send(request := self._calls.make(method, params, sender))
        try:
            return await receiver.receive()
        except trio.EndOfChannel:
            raise Hangup from None
        except trio.Cancelled:
            self.send(self._abandon(request.id))
            raise

    async def run(self, incoming: ReceiveStream, outgoing: SendStream, handle: Handle) -> None:
        """Returns when the input ends."""
        framer = LineFramer()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, outgoing)
            with suppress(LineTooLong, trio.BrokenResourceError, trio.ClosedResourceError):
                async for data in incoming:
                    for line in framer.feed(bytes(data)):
                        with suppress(jsonrpc.Malformed):
                            self._take(jsonrpc.decode(line), handle)
            nursery.cancel_scope.cancel()
        self._gone = True
        for sender in self._calls.open.values():
            sender.close()

    def _take(self, message: jsonrpc.Message, handle: Handle) -> None:
        if isinstance(message, jsonrpc.Request | jsonrpc.Notification):
            handle(message)
        elif (sender := self._calls.settle(message)) is not None:
            sender.send_nowait(message)

    async def _write(self, outgoing: SendStream) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for message in self._unwritten:
                await outgoing.send_all(jsonrpc.encode(message).encode() + b"\n")
