"""One end of the connection between a daemon and a holder."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .messages import FRAME_BYTES, LENGTH, BadFrame, Message, decode, encode

_READ_BYTES = 120 * 1024


class Wire:
    """Sending never waits, so a peer that hangs holds up nothing. Callers bound what they send."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._received, self._unsent = bytearray(), bytearray()
        #: `keep_writing` waits here until the socket has been found full.
        self._blocked = trio.lowlevel.ParkingLot()
        self._corked = False

    def send(self, message: Message) -> None:
        self.send_frame(encode(message))

    def send_frame(self, frame: bytes) -> None:
        self._unsent += frame
        if not self._corked and self._unsent:
            self._write()

    def cork(self, corked: bool) -> None:
        """The frames that are sent while the wire is corked leave together, so the peer wakes once."""
        self._corked = corked
        self.send_frame(b"")

    def _write(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The peer has gone, as `read` will report.
        if self._unsent:
            self._blocked.unpark()

    async def keep_writing(self) -> None:
        while True:
            if not self._unsent:
                await self._blocked.park()
            await trio.lowlevel.wait_writable(self._socket)
            self._write()

    async def receive(self) -> Message | None:
        """The next message, or None at the end. Yields only when it has to read."""
        while not (message := self.next_message()):
            if not await self.read():
                return None
        return message

    async def read(self) -> bool:
        """Wait for more bytes. Returns False at the end."""
        await trio.lowlevel.wait_readable(self._socket)
        try:
            self._received += (data := self._socket.recv(_READ_BYTES))
        except BlockingIOError:
            return True
        except ConnectionError:
            return False
        return bool(data)

    def next_message(self) -> Message | None:
        """The next of the messages that have been read."""
        if len(received := self._received) < LENGTH.size:
            return None
        (length,) = LENGTH.unpack_from(received)
        if length > FRAME_BYTES:
            raise BadFrame(f"a frame of {length:,} bytes, where the limit is {FRAME_BYTES:,}")
        if len(received) < (end := LENGTH.size + length):
            return None
        body = received[LENGTH.size : end]
        del received[:end]
        return decode(body)


@asynccontextmanager
async def open_wire(connection: socket.socket) -> AsyncIterator[Wire]:
    """Closes the socket on the way out."""
    with connection:
        connection.setblocking(False)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon((wire := Wire(connection)).keep_writing)
                yield wire
                nursery.cancel_scope.cancel()
        finally:
            trio.lowlevel.notify_closing(connection)
