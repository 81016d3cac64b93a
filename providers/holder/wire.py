"""One end of the connection between a daemon and a holder."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .messages import FRAME_BYTES, LENGTH, BadFrame, Message, decode, encode

_READ_BYTES = 64 * 1024


class Wire:
    """Sending never waits, so a peer that hangs holds up nothing. Callers bound what they send."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._received, self._unsent = bytearray(), bytearray()
        self._blocked = trio.Event()

    def send(self, message: Message) -> None:
        self.send_frame(encode(message))

    def send_frame(self, frame: bytes) -> None:
        self._unsent += frame
        if not self._blocked.is_set():
            self._write()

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
        while True:
            if len(self._received) >= LENGTH.size:
                (length,) = LENGTH.unpack_from(self._received)
                if length > FRAME_BYTES:
                    raise BadFrame(f"a frame of {length:,} bytes, where the limit is {FRAME_BYTES:,}")
                if len(self._received) >= (end := LENGTH.size + length):
                    frame = bytes(self._received[LENGTH.size : end])
                    del self._received[:end]
                    return decode(frame)
            await trio.lowlevel.wait_readable(self._socket)
            try:
                data = self._socket.recv(_READ_BYTES)
            except ConnectionError:
                return None
            if not data:
                return None
            self._received += data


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
