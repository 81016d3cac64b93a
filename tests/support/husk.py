"""A process tree with no process in it: its pipes are in memory, so Trio's mock clock cannot outrun them."""

import json
from contextlib import suppress

import trio
import trio.testing

from turnkeeper.protocol.lines import LineFramer


class Husk:
    """Both a `Tree` and its `Leader`, but for `spawn` and `kill`."""

    mark = 0

    def __init__(self, session, pid):
        self.session, self.pid = session, pid
        self.stdin, self._input = trio.testing.memory_stream_one_way_pair()
        self.stdout, self.stderr = trio.testing.MemoryReceiveStream(), trio.testing.MemoryReceiveStream()
        self._exited, self.left_running = trio.Event(), []

    @property
    def alive(self):
        return not self._exited.is_set()

    def identify(self, pid, mark):
        assert pid in (None, self.pid)

    def has_unread_output(self):
        return bool(self.stdout._incoming._data)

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
