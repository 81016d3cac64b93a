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
_SHARING_A_PASS = 8
#: Up to this many agents that stream within the same half second are each read at once.
_FEW_STREAMS, _COUNT_SECONDS = 4, 0.5
#: A link waits this long for each agent that streams, up to a limit. So more agents add few more batches.
_WAIT_A_STREAM, _LONGEST_WAIT = 0.004, 0.08
#: How many links a round reads, and the least time between two rounds. The agents need that time.
_ROUND_LINKS, _BETWEEN_ROUNDS = 20, 0.025


class ReadScheduler:
    """Lets one agent's output be handled in each pass of the event loop. All agents share one scheduler.

    A Stop needs several passes, and a pass runs every task that is ready. So passes must stay short
    however many agents stream, and however little of the CPU the daemon is getting.
    """

    def __init__(self) -> None:
        self._lock = trio.StrictFIFOLock()
        self._busy_since = 0.0
        #: The end of the latest brief wait that is queued, and how many more may share its pass.
        self._shared, self._room = trio.Event(), 0

    async def wait(self) -> None:
        if not (queued := self._lock.locked()):
            self._busy_since = trio.current_time()
        async with self._lock:
            # While links are queued, sleep for as long as they have worked. The agents need the CPU too.
            if queued and (worked := trio.current_time() - self._busy_since) >= _SHORTEST_REST:
                await trio.sleep(min(worked, _LONGEST_REST))
                self._busy_since = trio.current_time()

    async def wait_with_others(self) -> None:
        """For work that is so brief that several agents can share a pass."""
        if self._room and not self._shared.is_set():
            self._room -= 1
            await self._shared.wait()
            return
        self._shared, self._room = (shared := trio.Event()), _SHARING_A_PASS - 1
        try:
            await self.wait()
        finally:
            shared.set()


class Rounds:
    """While many agents stream text, they are read together, in rounds.

    Waking the holder and the daemon costs more than relaying a chunk. In a round, they wake once for many
    agents, and each agent's chunks merge into one event. All links share one `Rounds`.
    """

    def __init__(self) -> None:
        self._at, self._room = -math.inf, 0
        #: The links that have streamed since the count began, and how many the previous count found.
        self._streaming: set[int] = set()
        self._count_until, self._counted = -math.inf, 0

    def next_read(self, link: object, now: float) -> float:
        """When a link that has just delivered text should read again."""
        if now > self._count_until:
            self._counted = len(self._streaming) if now < self._count_until + _COUNT_SECONDS else 0
            self._streaming, self._count_until = set(), now + _COUNT_SECONDS
        self._streaming.add(id(link))
        if (streams := max(self._counted, len(self._streaming))) <= _FEW_STREAMS:
            return now
        wait = min(streams * _WAIT_A_STREAM, _LONGEST_WAIT)
        if not self._room or self._at < now + wait / 2:
            self._at, self._room = max(now + wait, self._at + _BETWEEN_ROUNDS), _ROUND_LINKS
        self._room -= 1
        return self._at


class Pace:
    """Paces one link. Output at a model's speed is delivered at once, and only a flood is batched."""

    def __init__(self) -> None:
        self.deliver_at = -math.inf
        self._last_read = -math.inf
        #: A leaky bucket of lines.
        self._level = 0.0
        self._pause = _SHORTEST_PAUSE
        self._pipe_was_full = False

    @property
    def flooding(self) -> bool:
        return self._level >= _FLOOD_LINES

    @property
    def unhurried(self) -> bool:
        """Whether the next read can wait for a round, without slowing the agent."""
        return not (self.flooding or self._pipe_was_full)

    def next_read(self, now: float, lines: int, size: int) -> float:
        """When to read again, given what this read held."""
        elapsed, self._last_read = now - self._last_read, now
        level = self._level + lines - elapsed * _FLOOD_LINES_A_SECOND
        self._level = max(0, min(level, 2 * _FLOOD_LINES))
        self._pipe_was_full = size >= 0.9 * PIPE_BYTES
        if not (self.flooding and size) or self._pipe_was_full:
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
