"""The daemon's side of one agent process. It outlasts its holder, and can kill the tree without it."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import trio

from ...protocol.errors import Problem, Reason
from ...protocol.events import DetachedProcess
from ..interface import Cancel, Lost, Order, Report, Spawned
from ..link.batch import resize
from ..process.manager import TreeManager
from ..process.tree import Gone, Survived, Tree
from . import messages
from .client import HolderClient
from .messages import BadFrame, Batch, Held, Result, Start, Subject

logger = logging.getLogger(__name__)

#: How long the holder may be silent before the daemon goes on without its answer.
_PROBE_SECONDS, _KILL_SECONDS, _QUERY_SECONDS = 0.25, 0.5, 2
#: For this long after a cancel, the agent's reports go first, so as not to miss the deadline.
_URGENT_SECONDS = 1

#: Takes reports, with the last batch that they come from. The daemon's own reports have none. It may return
#: a function to call once the other agents of this pass have been delivered, so that they can share a commit.
Deliver: TypeAlias = Callable[[list[Report], Batch | None], Callable[[], None] | None]


class RemoteAgent:
    def __init__(self, name: str, trees: TreeManager, counters: Counter[str]) -> None:
        self.name = name
        self._trees = trees
        self._counters = counters
        self._holder: HolderClient | None = None
        #: What the holder said when it took the agent, or when this daemon attached.
        self.held: Held | None = None
        self._pid: int | None = None
        self._batches: deque[tuple[Batch, bytes]] = deque()
        self._deliver: Deliver | None = None
        #: The session is given one lot of reports at a time. What comes meanwhile merges.
        self._uncommitted = False
        self._acknowledge_at: deque[int] = deque()
        self._urgent_until = -math.inf
        self._last_stderr: str | None = None

    @property
    def held_somewhere(self) -> bool:
        return self._holder is not None

    def find_in(self, holder: HolderClient, held: Held) -> None:
        self._holder, self.held, self._pid = holder, held, held.pid
        holder.add(self.name, self)

    def start_in(self, holder: HolderClient, start: Start) -> None:
        self._holder = holder
        holder.add(self.name, self)
        holder.wire.send(start)

    def follow(self, after: int) -> None:
        self._send(messages.Follow(self.name, after))

    def order(self, order: Order) -> None:
        """Never waits, whether or not the holder or the agent is reading."""
        if isinstance(order, Cancel):
            self._urgent_until = trio.current_time() + _URGENT_SECONDS
        self._send(messages.Forward(self.name, order))

    def release(self) -> None:
        if self._holder:
            self._send(messages.Release(self.name))
            self._holder.remove(self.name)
            self._holder = None

    def _send(self, message: messages.ToHolder) -> None:
        if self._holder:
            self._holder.wire.send(message)

    # Reports

    def take(self, batch: Batch, reports: bytes) -> None:
        self._counters["noiseLines"] += batch.noise_lines
        if batch.wants_acknowledgement:
            self._acknowledge_at.append(batch.number)
        self._batches.append((batch, reports))
        # A quiet agent's approval or ending does not queue behind the output of busy ones.
        self._queue(first=not messages.only_output(reports))

    def lose_holder(self) -> None:
        self._queue()

    def committed(self, batch: int) -> None:
        if self._acknowledge_at and self._acknowledge_at[0] <= batch:
            self._acknowledge_at = deque(number for number in self._acknowledge_at if number > batch)
            self._send(messages.Acknowledge(self.name, batch))
        self._uncommitted = False
        self._queue()

    @contextmanager
    def relaying(self, deliver: Deliver) -> Iterator[None]:
        """Within this block, reports are delivered. Each delivery waits for `committed` after the last."""
        self._deliver = deliver
        try:
            self._queue()
            yield
        finally:
            self._deliver = None

    def _queue(self, *, first: bool = False) -> None:
        if self._uncommitted or not self._deliver:
            return
        if not self._holder or self._holder.closed:
            self._hand_over_alone()
        elif self._batches:
            self._holder.queue(self, first=first or trio.current_time() < self._urgent_until)

    def _hand_over_alone(self) -> None:
        afterwards: list[Callable[[], None]] = []
        self.hand_over(afterwards)
        for function in afterwards:
            function()

    def hand_over(self, afterwards: list[Callable[[], None]]) -> int:
        if not self._deliver:
            return 0
        self._uncommitted = True
        if not self._batches:
            message = "The process that held the agent has died. The next prompt starts the agent again."
            return self._lose(Problem(Reason.AGENT_EXITED, message))
        batch, lines = first = self._batches.popleft()
        while self._batches and messages.fit_in_one_batch(lines, self._batches[0][1]):
            batch, more = self._batches.popleft()
            lines += more
        try:
            reports = messages.decode_reports(lines)
        except BadFrame as exc:
            logger.exception("The holder of agent %s sent %s.", self.name, exc)
            message = "Turnkeeper hit a bug; the daemon's log has more. Try again."
            return self._lose(Problem(Reason.INTERNAL, message))
        if reports and isinstance(reports[0], Spawned):
            self._pid = reports[0].pid
            self._counters["processesStarted"] += 1
        if function := self._deliver(reports if batch is first[0] else resize(reports), batch):
            afterwards.append(function)
        return len(lines)

    def _lose(self, problem: Problem) -> int:
        assert self._deliver
        self._deliver([Lost(problem)], None)
        self._deliver = None
        return 0

    # Queries

    async def _ask(self, subject: Subject, patience: float) -> Result | None:
        return await self._holder.ask(subject, self.name, patience=patience) if self._holder else None

    def _tree(self) -> Tree:
        tree = self._trees.tree(self.name)
        if self.held:
            tree.identify(self._pid, self.held.mark)
        return tree

    async def has_backlog(self) -> bool:
        """Whether the agent has written anything that has not been committed, or may have."""
        if self._holder and not (self._batches or self._uncommitted):
            result = await self._ask("backlog", _PROBE_SECONDS)
            if not result or result.backlog:
                return True
        return bool(self._batches) or self._uncommitted

    async def stderr(self) -> str | None:
        result = await self._ask("stderr", _QUERY_SECONDS)
        return result.stderr if result else self._last_stderr

    async def detached(self) -> list[DetachedProcess]:
        result = await self._ask("detached", _KILL_SECONDS)
        return result.detached if result else await self._tree().detached()

    async def kill(self) -> Gone | Survived:
        """Kill the tree in bounded time, with or without its holder. Safe to repeat."""
        if not (result := await self._ask("kill", _KILL_SECONDS)):
            return await self._tree().kill()
        self._last_stderr = result.stderr
        return Survived(result.survivors) if result.survivors else Gone(result.status, result.detached)
