"""One task reads the pipes of all agents, in ticks.

Waking the holder and the daemon costs more than relaying a chunk does. So a tick reads each ready pipe once,
and the pump then rests. Output waits in its pipe meanwhile, and merges. The more pipes are in use, the longer
the rest. After a quiet spell there is none, so a lone chunk goes at once. An agent that has filled its pipe
is being held up, so that pipe does not wait for a tick.
"""

import math
import os
import selectors
from collections.abc import Callable
from typing import TypeAlias

import trio

_PIPE_BYTES = 64 * 1024
#: The pipes of one tick share this many lines, but each may have a few. One read can hold 65,536 lines.
LINES_A_TICK, _FEWEST_LINES = 512, 16
#: A tick lasts this long times the square root of the number of other pipes in use, within the limits.
_TICK = 0.0057
_SHORTEST_TICK, _LONGEST_TICK = 0.002, 0.04
#: With very many pipes it lasts longer, so that the daemon gets no more batches than this in a second.
_BATCHES_A_SECOND = 2400
#: After a quiet spell or an order, ticks of this total length pass with no rest.
_BURST = 0.03
#: A pipe counts as in use for this long after a read.
_IN_USE = 0.25

#: Takes the time, and the most lines to handle. Returns whether it has lines left over.
Reader: TypeAlias = Callable[[float, int], bool]


class Pump:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        #: The pipes that do not wait for a tick: they were full, or their readers have lines left over.
        self._behind: list[Pipe] = []
        #: When each pipe in use was last read, and when to drop those that are no longer in use.
        self._read_at: dict[Pipe, float] = {}
        self._recount_at = self._next_tick = -math.inf
        self._rest = trio.CancelScope()

    async def run(self, cork: Callable[[bool], object]) -> None:
        """`cork` is told when a tick begins and ends, and may hold back what the readers send meanwhile."""
        while True:
            with trio.CancelScope() as self._rest:
                if self._behind:
                    await trio.lowlevel.checkpoint()
                elif trio.current_time() >= self._next_tick:
                    await trio.lowlevel.wait_readable(self._selector)
                else:
                    self._rest.deadline = self._next_tick
                    await trio.sleep_forever()
            cork(True)
            self._tick(trio.current_time())
            cork(False)

    def close(self) -> None:
        self._selector.close()

    def hurry(self, burst: float = _BURST) -> None:
        """An agent has been asked something or is being held up, so its next output should not wait."""
        now = trio.current_time()
        if now < self._next_tick:
            self._rest.cancel()
        self._next_tick = now - burst

    def _tick(self, now: float) -> None:
        pipes, self._behind = dict.fromkeys(self._behind, now), []
        if now >= self._next_tick and (ready := {key.data: now for key, _ in self._selector.select(0)}):
            pipes |= ready
            self._read_at |= ready
            if now >= self._recount_at:
                self._read_at = {pipe: at for pipe, at in self._read_at.items() if at > now - _IN_USE}
                self._recount_at = now + _IN_USE
            in_use = len(self._read_at)
            length = min(max(_TICK * math.sqrt(in_use - 1), _SHORTEST_TICK), _LONGEST_TICK)
            self._next_tick = max(self._next_tick, now - _BURST) + max(length, in_use / _BATCHES_A_SECOND)
        lines = max(LINES_A_TICK // (len(pipes) or 1), _FEWEST_LINES)
        for pipe in pipes:
            if pipe.watched and (pipe.reader(now, lines) or pipe.full):
                self._behind.append(pipe)

    def watch(self, pipe: "Pipe", *, behind: bool = False) -> None:
        if not pipe.watched:
            pipe.watched = True
            self._selector.register(pipe.descriptor, selectors.EVENT_READ, pipe)
            if behind:
                self._behind.append(pipe)
                self._rest.cancel()

    def ignore(self, pipe: "Pipe") -> None:
        if pipe.watched:
            pipe.watched = False
            self._selector.unregister(pipe.descriptor)


class Pipe:
    """The reading end of a pipe, which the pump watches until it is closed."""

    def __init__(self, pump: Pump, stream: trio.abc.ReceiveStream, reader: Reader) -> None:
        assert hasattr(stream, "fileno")
        # A kill closes the stream, and its descriptor could be reused while the pump still watched it.
        self.descriptor = os.dup(stream.fileno())
        self.reader = reader
        self.watched = self.full = False
        self._pump = pump
        pump.watch(self)

    def read(self) -> bytes | None:
        """Returns b"" at the end of the output, and None if the pipe is empty for now."""
        was_full, self.full = self.full, False
        try:
            data = os.read(self.descriptor, _PIPE_BYTES)
        except BlockingIOError:
            if was_full:
                self._pump.hurry(burst=0)  # The agent has yet to wake, and write the rest.
            return None
        self.full = len(data) > 0.9 * _PIPE_BYTES
        return data

    def close(self) -> None:
        self._pump.ignore(self)
        os.close(self.descriptor)
