"""A process tree with no process in it: tasks use its pipes, so Trio's mock clock cannot outrun them."""

import fcntl
import json
import os
import termios
from contextlib import suppress
from functools import cached_property

import trio
import trio.testing

from turnkeeper.protocol.lines import LineFramer


class Output(trio.abc.ReceiveStream):
    """A real pipe that takes any amount at once. What does not fit follows as it is read."""

    def __init__(self):
        self._reading, self._writing = map(trio.lowlevel.FdStream, os.pipe())
        self._unwritten, self._ended = bytearray(), False

    def fileno(self):
        return self._reading.fileno()

    async def receive_some(self, max_bytes=None):
        return await self._reading.receive_some(max_bytes)

    async def aclose(self):
        await self._reading.aclose()

    def has_data(self):
        return bool(self._unwritten) or any(fcntl.ioctl(self, termios.FIONREAD, bytes(4)))

    def put_data(self, data):
        if self._ended:
            raise trio.ClosedResourceError
        writing = bool(self._unwritten)
        self._unwritten += data
        if not writing and self._write():
            trio.lowlevel.spawn_system_task(self._write_the_rest)

    def put_eof(self):
        self._ended = True
        if not self._unwritten:
            self._writing.close()

    def _write(self):
        with suppress(BlockingIOError):
            del self._unwritten[: os.write(self._writing.fileno(), self._unwritten)]
        return bool(self._unwritten)

    async def _write_the_rest(self):
        while self._write():
            await trio.lowlevel.wait_writable(self._writing.fileno())
        if self._ended:
            self._writing.close()


class Husk:
    """Both a `Tree` and its leader, but for `spawn` and `kill`."""

    mark = 0

    def __init__(self, session, pid):
        self.session, self.pid = session, pid
        self.stdin, self._input = trio.testing.memory_stream_one_way_pair()
        self._exited, self.left_running = trio.Event(), []

    stdout = cached_property(lambda _: Output())
    stderr = cached_property(lambda _: Output())

    @property
    def alive(self):
        return not self._exited.is_set()

    def identify(self, pid, mark):
        assert pid in (None, self.pid)

    def has_unread_output(self):
        return self.stdout.has_data()

    async def detached(self):
        return self.left_running

    async def wait(self):
        await self._exited.wait()
        return -9

    def exit(self):
        self._exited.set()
        self.stdout.put_eof()
        self.stderr.put_eof()

    def send(self, **message):
        with suppress(trio.ClosedResourceError):
            self.stdout.put_data(json.dumps(message).encode() + b"\n")

    async def listen(self, take):
        framer = LineFramer()
        async for data in self._input:
            for line in framer.feed(bytes(data)):
                await take(json.loads(line))
