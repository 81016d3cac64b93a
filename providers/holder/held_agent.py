"""One agent in the holder: its link, and the reports that no daemon has acknowledged yet."""

import logging
from collections import deque
from collections.abc import Callable

import trio

from ...protocol.errors import Problem, Reason, Refused, first_cause
from ...protocol.limits import AGENT_LINE_BYTES, MIB
from ...protocol.lines import LineTooLong
from ..interface import Lost, Order, Report, Spawned, Translator
from ..link.link import Link
from ..link.pump import Pump
from ..process.tree import Gone, Survived, Tree
from .messages import Batch, Held, Query, Result, Start, encode, encode_reports, fit_in_one_batch
from .wire import Wire

logger = logging.getLogger(__name__)

#: With this much kept for an absent daemon, the agent's output is no longer read.
KEPT_BYTES = 16 * MIB
#: A daemon is sent no more than this ahead of its commits, so that the answer to a Stop is never far behind.
#: Each batch counts for a little more than its length, so no more than `WINDOW_BATCHES` fit.
WINDOW_BATCHES, _WINDOW_BYTES = 128, 256 * 1024
_BATCH_COST = _WINDOW_BYTES // WINDOW_BATCHES
#: A translator may report a line's text twice. A frame past its own limit would cost every agent its turn.
BATCH_BYTES = 2 * AGENT_LINE_BYTES + MIB


class HeldAgent:
    def __init__(self, name: str, tree: Tree) -> None:
        self._name = name
        self.tree = tree
        self._link: Link | None = None
        self._reading = trio.CancelScope()
        self._killing = self._paused = False
        self._pid: int | None = None
        self._orders = self._sent = 0
        #: The connection of the daemon that follows this agent, if one does.
        self._wire: Wire | None = None
        # Reports wait, encoded, until the window has room. They are then kept as numbered frames.
        self._waiting: deque[bytes] = deque()
        self._frames: deque[bytes] = deque()
        self._waiting_bytes = self._window_used = 0

    def describe(self) -> Held:
        batches = self._sent - len(self._frames), self._sent
        return Held(self._name, self._pid, self.tree.mark, self._orders, *batches, self._killing)

    async def run(self, start: Start, translator: Callable[[], Translator], pump: Pump) -> None:
        with self._reading:
            try:
                if not self._killing:
                    command, opening, timeout = start.command, start.opening, start.start_timeout
                    self._link = Link(command, opening, translator(), self.tree, timeout, self._keep, pump)
                    await self._link.run()
            except* Refused as group:
                self._keep([Lost(Problem(Reason.START_FAILED, str(first_cause(group))))])
            except* Exception as group:
                self._report_bug(group)

    def order(self, order: Order) -> None:
        self._orders += 1
        try:
            assert self._link
            self._link.order(order)
        except Exception as exc:
            self._report_bug(exc)

    def _report_bug(self, exc: BaseException) -> None:
        """A bug in a translator costs its own agent only."""
        logger.error("The link to agent %s hit a bug.", self._name, exc_info=exc)
        message = f"Turnkeeper hit a bug ({type(first_cause(exc)).__name__}); holder.log has more. Try again."
        self._keep([Lost(Problem(Reason.INTERNAL, message))])

    # Reports

    def acknowledge(self, batch: int, wire: Wire) -> None:
        for _ in range(len(self._frames) - max(self._sent - batch, 0)):
            self._window_used -= len(self._frames.popleft()) + _BATCH_COST
        if wire is not self._wire:
            self._wire = wire
            wire.send_frame(b"".join(self._frames))
        self._send()

    def unfollow(self) -> None:
        self._wire = None
        self._send()

    def _keep(self, reports: list[Report]) -> None:
        if self._killing:
            return  # The daemon has retired this process, and would ignore its reports.
        if isinstance(reports[0], Spawned):
            self._pid = reports[0].pid
        if len(lines := encode_reports(reports)) > BATCH_BYTES:
            raise LineTooLong(f"a line that takes more than {BATCH_BYTES} bytes to record")
        self._waiting_bytes += len(lines)
        if self._waiting and fit_in_one_batch(self._waiting[-1], lines):
            self._waiting[-1] += lines
        else:
            self._waiting.append(lines)
        self._send()

    def _send(self) -> None:
        """Send what the window has room for, and read the agent only while there is room for more."""
        link, wire, waiting = self._link, self._wire, self._waiting
        while waiting and wire and self._window_used < _WINDOW_BYTES:
            lines, noise = waiting.popleft(), 0
            if link and link.noise_lines:
                noise, link.noise_lines = link.noise_lines, 0
            self._sent += 1
            half_full = self._window_used + len(lines) >= _WINDOW_BYTES // 2
            frame = encode(Batch(self._name, self._sent, self._orders, noise, half_full, lines))
            self._frames.append(frame)
            self._waiting_bytes -= len(lines)
            self._window_used += len(frame) + _BATCH_COST
            wire.send_frame(frame)
        # An agent that is being killed has nothing waiting, so a full pipe cannot hold up its exit.
        full = bool(waiting) and (wire is not None or self._waiting_bytes + self._window_used >= KEPT_BYTES)
        if link and full != self._paused:
            self._paused = full
            link.pause() if full else link.resume()

    # Queries

    def stop_reporting(self) -> None:
        """Called as soon as a kill is asked for, so that an agent that has yet to be spawned never is."""
        self._killing = True
        self._waiting.clear()
        self._send()

    async def kill(self) -> Gone | Survived:
        outcome = await self.tree.kill()
        self._reading.cancel()
        return outcome

    async def answer(self, query: Query) -> Result:
        link = self._link
        match query.subject:
            case "backlog":
                return Result(query.id, backlog=bool(self._waiting or (link and link.backlog)))
            case "detached":
                return Result(query.id, detached=await self.tree.detached())
            case "kill":
                outcome = await self.kill()
                stderr = link.tail.text() if link else None
                if isinstance(outcome, Gone):
                    return Result(query.id, False, stderr, list(outcome.detached), outcome.status)
                return Result(query.id, stderr=stderr, survivors=outcome.pids)
            case _:
                return Result(query.id, stderr=link.tail.text() if link else None)
