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
#: A step of the state machine takes about as long as recording this many bytes of reports.
_STEP_BYTES = 512

#: Takes reports, and the `number` and `orders` of their last batch. Returns whether they need a step.
Deliver: TypeAlias = Callable[[list[Report], int, int], bool]


class RemoteAgent:
    def __init__(self, name: str, trees: TreeManager, counters: Counter[str]) -> None:
        self.name = name
        self._trees = trees
        self._counters = counters
        self._holder: HolderClient | None = None
        #: What the holder said when it took the agent, or when this daemon attached.
        self.held: Held | None = None
        self._pid: int | None = None
        self._batches: deque[Batch] = deque()
        self._deliver: Deliver | None = None
        #: The last of the batches that the session is recording. Those that come meanwhile wait, and merge.
        self._uncommitted: Batch | None = None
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

    def acknowledge(self, batch: int) -> None:
        self._send(messages.Acknowledge(self.name, batch))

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

    def take(self, batch: Batch) -> None:
        if batch.noise_lines:
            self._counters["noiseLines"] += batch.noise_lines
        self._batches.append(batch)
        self.offer()

    def committed(self) -> None:
        batch, self._uncommitted = self._uncommitted, None
        if batch and batch.wants_acknowledgement:
            self.acknowledge(batch.number)
        self.offer()

    @contextmanager
    def relaying(self, deliver: Deliver) -> Iterator[None]:
        """Within this block, reports are delivered. Each delivery waits for `committed` after the last."""
        self._deliver = deliver
        try:
            self.offer()
            yield
        finally:
            self._deliver = None

    def offer(self) -> None:
        """Deliver what has come, if the session is ready for it."""
        if self._uncommitted or not self._deliver:
            return
        if self._holder and self._batches:
            self._holder.admit(self)
        elif not self._holder or self._holder.closed:
            message = "The process that held the agent has died. The next prompt starts the agent again."
            self._lose(Problem(Reason.AGENT_EXITED, message))

    @property
    def is_urgent(self) -> bool:
        """An approval, an ending or the answer to a Stop does not queue behind other agents' output."""
        return trio.current_time() < self._urgent_until or not messages.only_output(self._batches[-1].reports)

    def hand_over(self) -> int:
        """Deliver the next reports. Returns what they cost, in bytes."""
        if not self._deliver:
            return 0
        batch = first = self._batches.popleft()
        lines = first.reports
        while self._batches and messages.fit_in_one_batch(lines, self._batches[0].reports):
            lines += (batch := self._batches.popleft()).reports
        self._uncommitted = batch
        try:
            reports = messages.decode_reports(lines)
        except BadFrame as exc:
            logger.exception("The holder of agent %s sent %s.", self.name, exc)
            self._lose(
                Problem(Reason.INTERNAL, "Turnkeeper hit a bug; the daemon's log has more. Try again.")
            )
            return 0
        if isinstance(reports[0], Spawned):
            self._pid = reports[0].pid
            self._counters["processesStarted"] += 1
        needs_step = self._deliver(reports if batch is first else resize(reports), batch.number, batch.orders)
        return len(lines) + needs_step * _STEP_BYTES

    def _lose(self, problem: Problem) -> None:
        assert self._deliver
        self._deliver([Lost(problem)], 0, 0)
        self._deliver = None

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
        return bool(self._batches or self._uncommitted)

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
