"""What the daemon writes to one client's WebSocket.

trio-websocket takes a lock and yields twice for each message, which costs more than recording a chunk does.
So it writes only the handshake and the control frames. Messages are framed once, for any number of clients,
and go straight to the socket whenever it has room.
"""

import os
import struct
from contextlib import suppress

import trio

_TEXT = 0x81


def text_frame(text: str) -> bytes:
    """See RFC 6455, 5.2. A server masks nothing and no extension is accepted, so it suits every client."""
    if (length := len(data := text.encode())) < 126:
        return struct.pack("!BB", _TEXT, length) + data
    if length < 2**16:
        return struct.pack("!BBH", _TEXT, 126, length) + data
    return struct.pack("!BBQ", _TEXT, 127, length) + data


class Outgoing(trio.abc.SendStream):
    """Each write is of whole frames, and is made whole or not at all. Run `keep_writing` in a task."""

    def __init__(self, stream: trio.abc.SendStream) -> None:
        self._stream = stream
        # One task finishes the writes that have to wait, since one that is cancelled halfway would corrupt
        # the stream. There is no buffer: when the client is slow, each sender waits.
        self._writes, self._unwritten = trio.open_memory_channel[bytes](0)
        self._broken = False
        #: The task is known to have nothing to write. Asking the channel costs as much as a write does.
        self._idle = False
        self._socket = stream.socket if isinstance(stream, trio.SocketStream) else None

    def try_write(self, data: bytes) -> bool:
        """Write, unless that would mean waiting for an earlier write."""
        self._idle = self._idle or bool(self._writes.statistics().tasks_waiting_receive)
        if self._broken or not self._idle:
            return False
        try:
            written = os.write(self._socket.fileno(), data) if self._socket else 0
        except OSError:
            written = 0  # The socket is full, or broken. The task deals with both.
        if written < len(data):
            self._idle = False
            self._writes.send_nowait(data[written:])
        return True

    async def write(self, data: bytes) -> None:
        """Wait until the earlier writes are done, and leave this one to the task."""
        self._idle = False
        await self._writes.send(data)

    async def keep_writing(self) -> None:
        while True:
            data = await self._unwritten.receive()
            try:
                if data and not self._broken:
                    await self._stream.send_all(data)
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                # Nothing may follow a torn frame. Reading goes on, to get the client's last messages.
                self._broken = True
                if isinstance(self._stream, trio.abc.HalfCloseableStream):
                    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                        await self._stream.send_eof()

    # For trio-websocket

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self.write(bytes(data))
        await self.wait_send_all_might_not_block()

    async def wait_send_all_might_not_block(self) -> None:
        await self.write(b"")  # The task takes this once it has written all that came before.

    async def aclose(self) -> None:
        await self._stream.aclose()
