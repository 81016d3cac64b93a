"""Decides when to read an agent's output. Unread output waits in the pipe, and makes a larger batch."""

import math

import trio

from ..interface import Chunk, Report, ToolUpdate

PIPE_BYTES = 64 * 1024
#: Translating this many lines takes a millisecond or two, whether or not they yield any report.
LINES_A_PASS = 128

_FLOOD_LINES = 16
_FLOOD_LINES_A_SECOND = 1500
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.04
#: Tool calls do not merge as text does, so a larger batch of them would only use more memory.
_BATCH_CALLS = 256
_SHORTEST_REST, _LONGEST_REST = 0.004, 0.02


class ReadScheduler:
    """Lets one link read in each pass of the event loop. All links share one scheduler.

    A Stop needs about ten passes, and a pass runs every task that is ready. So passes must stay short
    however many agents stream, and however little of the CPU the daemon is getting.
    """

    def __init__(self) -> None:
        self._lock = trio.StrictFIFOLock()
        self._busy_since = 0.0

    async def wait(self) -> None:
        if not (queued := self._lock.locked()):
            self._busy_since = trio.current_time()
        async with self._lock:
            # While links are queued, sleep for as long as they have worked. The agents need the CPU too.
            if queued and (worked := trio.current_time() - self._busy_since) >= _SHORTEST_REST:
                await trio.sleep(min(worked, _LONGEST_REST))
                self._busy_since = trio.current_time()


class Pace:
    """Paces one link. Output at a model's speed is delivered at once, and only a flood is batched."""

    def __init__(self) -> None:
        self.deliver_at = -math.inf
        self._last_read = -math.inf
        #: A leaky bucket of lines.
        self._level = 0.0
        self._pause = _SHORTEST_PAUSE

    @property
    def flooding(self) -> bool:
        return self._level >= _FLOOD_LINES

    def next_read(self, now: float, lines: int, size: int) -> float:
        """When to read again, given what this read held."""
        elapsed, self._last_read = now - self._last_read, now
        level = self._level + lines - elapsed * _FLOOD_LINES_A_SECOND
        self._level = max(0, min(level, 2 * _FLOOD_LINES))
        if not self.flooding or not 0 < size < 0.9 * PIPE_BYTES:
            self._pause = max(self._pause / 2, _SHORTEST_PAUSE)
            return now
        # Pause for less time than the pipe takes to fill, or the pause would slow the agent. Grow the pause
        # gradually, because an agent that was briefly delayed looks slower than it is.
        filling = elapsed * PIPE_BYTES / size
        self._pause = max(min(0.6 * filling, 1.5 * self._pause, _LONGEST_PAUSE), _SHORTEST_PAUSE)
        return now + self._pause

    def delivers(self, now: float, reports: list[Report]) -> bool:
        """Whether to deliver `reports` now. Only a flood of text or tool calls waits for more."""
        latest = reports[-1]
        waits = isinstance(latest, Chunk) or (isinstance(latest, ToolUpdate) and len(reports) < _BATCH_CALLS)
        if waits and self.flooding and now < self.deliver_at:
            return False
        self.deliver_at = now + _LONGEST_PAUSE
        return True
