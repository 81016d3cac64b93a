"""One end of the connection between a daemon and a holder."""

import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import trio

from .messages import FRAME_BYTES, LENGTH, BadFrame, Message, decode, encode

_READ_BYTES = 120 * 1024


class Wire:
    """Sending never waits, so a peer that hangs holds up nothing. Callers bound what they send."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._received, self._unsent = bytearray(), bytearray()
        self._blocked = trio.Event()
        self._corked = False

    def send(self, message: Message) -> None:
        self.send_frame(encode(message))

    def send_frame(self, frame: bytes) -> None:
        self._unsent += frame
        if not (self._corked or self._blocked.is_set()):
            self._write()

    @contextmanager
    def one_write(self) -> Iterator[None]:
        """The frames that are sent in this block leave together, so the peer wakes once."""
        self._corked = True
        try:
            yield
        finally:
            self._corked = False
        if self._unsent:
            self.send_frame(b"")

    def _write(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The peer has gone, as `receive` will report.
        if self._unsent:
            self._blocked.set()

    async def keep_writing(self) -> None:
        while True:
            await self._blocked.wait()
            await trio.lowlevel.wait_writable(self._socket)
            self._blocked = trio.Event()
            self._write()

    async def receive(self) -> tuple[Message, bytes] | None:
        """The next message with its encoded reports, or None at the end. Yields only when it has to read."""
        while not (received := self.next_message()):
            await self.wait_readable()
            if not self.read():
                return None
        return received

    async def wait_readable(self) -> None:
        await trio.lowlevel.wait_readable(self._socket)

    def read(self) -> bool:
        """Take what has arrived, if anything has. Returns False at the end."""
        try:
            self._received += (data := self._socket.recv(_READ_BYTES))
        except BlockingIOError:
            return True
        except ConnectionError:
            return False
        return bool(data)

    def next_message(self) -> tuple[Message, bytes] | None:
        """The next of the messages that have been read, with its encoded reports."""
        received = self._received
        if len(received) < LENGTH.size:
            return None
        (length,) = LENGTH.unpack_from(received)
        if length > FRAME_BYTES:
            raise BadFrame(f"a frame of {length:,} bytes, where the limit is {FRAME_BYTES:,}")
        if len(received) < (end := LENGTH.size + length):
            return None
        frame = bytes(memoryview(received)[LENGTH.size : end])
        del received[:end]
        return decode(frame)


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
