"""The I/O around a translator: spawns one agent, writes orders to it, and delivers its reports."""

import math
import signal
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import cast

import trio
from attrs import evolve

from ...protocol import platform
from ...protocol.errors import Problem, Reason
from ...protocol.events import Notice, SandboxRefused, Usage
from ...protocol.limits import AGENT_LINE_BYTES
from ...protocol.lines import LineFramer, LineTooLong
from ...protocol.text import clip
from ..config.command import CannotStart
from ..interface import (
    Cancel,
    Chunk,
    Command,
    Finished,
    Lost,
    Noise,
    Opened,
    Opening,
    OptionSet,
    Order,
    Output,
    Prompt,
    Report,
    Spawned,
    Steer,
    ToolUpdate,
    Translator,
    Write,
)
from ..process.tree import Tree
from ..redaction import Redactor, secrets_in
from ..sandbox.running import placed
from ..shapes import with_true_types
from ..tail import Tail
from .allowance import Allowance
from .batch import can_grow, resize, split
from .pump import Pipe, Pump

_NOISE_READ = 8 * 1024
#: Bounds the memory used by an agent that keeps sending requests and never reads the replies.
_UNREAD_REPLIES = 10_000

# After an agent exits, a child may hold its pipes open. These limit the wait for end of file.
_DRAIN_QUIET = 0.1
_DRAIN_READS = 32
_EXIT_SECONDS = 1.0

#: A read of this many lines is a flood: no model is that fast. What follows is held for a moment, to merge.
_FLOOD_LINES, _HOLD_SECONDS = 32, 0.04

#: These are the commonest outputs, and `match` is slow.
_AS_THEY_ARE = frozenset({Chunk, ToolUpdate})
_CONTROLS = bytes(set(range(32)).difference(b"\t\n\r"))


def _growth(data: bytes) -> int:
    """How many bytes this gains as JSON: a control character is escaped, and a bad byte becomes U+FFFD."""
    controls = len(data) - len(data.translate(None, _CONTROLS))
    return 5 * controls + 2 * data.decode(errors="replace").count("\ufffd")


class Link:
    def __init__(
        self,
        command: Command,
        opening: Opening,
        translator: Translator,
        tree: Tree,
        start_timeout: float,
        deliver: Callable[[list[Report]], None],
        pump: Pump,
    ) -> None:
        self._command = evolve(command, argv=(*command.argv, *translator.arguments))
        self._cwd = opening.cwd
        self._translator = translator
        self._tree = tree
        self._start_timeout = start_timeout
        self._deliver = deliver
        self._pump = pump
        self._allowance = Allowance(opening.usage)
        self.noise_lines = 0
        self._outbox, self._unwritten = trio.open_memory_channel[Write](_UNREAD_REPLIES)
        self._framer = LineFramer()
        #: The size as JSON of the reads that have ended no line.
        self._line_bytes = 0
        self._lines: list[str] = []
        self._reports: list[Report] = []
        self._redact = Redactor(secrets_in(command.env, opening.mcp_servers))
        self.tail = Tail(self._redact)
        self._tail_at_prompt = 0
        self._tail_complete = trio.Event()
        self._phase: str | None = None
        self._start_deadline = self._drain_deadline = math.inf
        self._reads_left = math.inf
        self._hold_until = -math.inf
        #: `run` waits in this scope, until the earliest deadline or the end of reading.
        self._timer = trio.CancelScope()
        self._reading = False
        #: Why reading has ended, unless the output has.
        self._failure: Lost | Exception | None = None

    @property
    def backlog(self) -> bool:
        """Whether the agent has written anything that has not been delivered."""
        return bool(self._reports) or self._unread

    @property
    def _unread(self) -> bool:
        return bool(self._lines) or self._tree.has_unread_output()

    def order(self, order: Order) -> None:
        """Hand an order to the writer. Never waits, whether or not the agent is reading."""
        if isinstance(order, Prompt):
            self._read_stderr()
            self._tail_at_prompt = self.tail.length
            self._allowance.grant(order.turn_id, order.budget)
        if isinstance(order, Prompt | Steer):
            order = evolve(order, blocks=with_true_types(order.blocks))
        self._route(self._translator.obey(order))
        self._flush()
        self._set_timer()
        self._pump.hurry()

    def pause(self) -> None:
        if self._reading:
            self._pump.ignore(self._stdout)

    def resume(self) -> None:
        if self._reading:
            self._pump.watch(self._stdout, behind=self._unread)

    async def run(self) -> None:
        """Returns when the agent's output has ended and `Lost` is delivered. Never kills."""
        async with placed(
            self._command, self._cwd, lambda host: self._deliver([SandboxRefused(host)])
        ) as command:
            await self._run(command)

    async def _run(self, command: Command) -> None:
        try:
            leader = await self._tree.spawn(command, self._cwd)
        except CannotStart as exc:
            self._deliver([Lost(Problem(Reason.START_FAILED, str(exc)))])
            return
        assert leader.stdin and leader.stdout and leader.stderr
        with (
            closing(Pipe(self._pump, leader.stdout, self._read_stdout)) as self._stdout,
            closing(Pipe(self._pump, leader.stderr, self._read_stderr)) as self._stderr,
        ):
            self._reading = True
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write, leader.stdin)
                    nursery.start_soon(self._notice_exit, leader)
                    self._route([Spawned(leader.pid), *self._translator.start()])
                    self._check(trio.current_time())
                    self._flush()
                    await self._keep_time()
                    if isinstance(self._failure, Exception):
                        raise self._failure
                    self._route([self._failure or await self._explain_end(leader)])
                    self._flush()
                    nursery.cancel_scope.cancel()
            finally:
                self._reading = False
                self._tail_complete.set()

    async def _write(self, stdin: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for write in self._unwritten:
                await stdin.send_all(write.line.encode() + b"\n")
        self._drain()

    async def _notice_exit(self, leader: trio.Process) -> None:
        await leader.wait()
        self._drain()

    def _drain(self) -> None:
        self._reads_left = min(self._reads_left, _DRAIN_READS)
        self._drain_deadline = trio.current_time() + _DRAIN_QUIET
        self._set_timer()

    def _refuse(self, excess: str) -> None:
        self._stop_reading(Lost(Problem(Reason.LIMIT, f"The agent {excess}, so it was stopped.")))

    def _stop_reading(self, failure: Lost | Exception | None = None) -> None:
        self.pause()
        self._reading, self._lines, self._failure = False, [], self._failure or failure
        self._timer.cancel()

    # Deadlines

    @property
    def _deadline(self) -> float:
        held_until = self._hold_until if self._reports else math.inf
        return min(self._translator.deadline, self._start_deadline, self._drain_deadline, held_until)

    async def _keep_time(self) -> None:
        """Act on the deadlines that pass while the agent is silent. Returns when reading has ended."""
        deadline = self._deadline
        while self._reading:
            with trio.CancelScope(deadline=deadline) as self._timer:
                await trio.sleep_forever()
            # The deadline may have passed because the holder was slow. Only an empty pipe shows silence.
            if self._unread:
                deadline = math.inf  # The next read sets the timer again.
            elif self._reading:
                if (now := trio.current_time()) >= self._drain_deadline:
                    self._take(b"")
                self._translate(now, 1)
                deadline = self._deadline

    def _check(self, now: float, *, mid_line: bool = False) -> None:
        """Act on the deadlines that have passed."""
        translator = self._translator
        # Do not wake the translator after a partial line: the agent is still writing.
        if now >= translator.deadline and not (mid_line or self._lines):
            self._route(translator.wake())
        if translator.phase != self._phase:
            self._phase = translator.phase
            self._start_deadline = now + self._start_timeout if self._phase else math.inf
        elif now >= self._start_deadline and self._reads_left:
            message = (
                f"The agent did not get past `{self._phase}` within {self._start_timeout:g} s. "
                "If it is only slow, raise `start_timeout` in config.toml."
            )
            self._stop_reading(Lost(Problem(Reason.START_FAILED, message), translator.resuming))
        if not (self._reads_left or self._lines):
            self._stop_reading()

    # Reading

    def _read_stdout(self, now: float, most_lines: int) -> bool:
        try:
            data = None if self._lines else self._stdout.read()
            if data is not None:
                self._take(data)
            self._translate(now, most_lines, mid_line=bool(data) and not self._lines)
        except LineTooLong as exc:
            self._refuse(f"wrote {exc}")
        except Exception as exc:
            self._stop_reading(exc)  # The pump goes on for the other agents.
        return bool(self._lines)

    def _take(self, data: bytes) -> None:
        self._lines = self._framer.feed(data) if data else self._framer.finish()
        self._reads_left = self._reads_left - 1 if data else 0
        if self._drain_deadline < math.inf:
            self._drain_deadline = trio.current_time() + _DRAIN_QUIET
        self._line_bytes = 0 if self._lines else self._line_bytes + len(data) + _growth(data)
        if self._line_bytes > AGENT_LINE_BYTES:
            raise LineTooLong(f"a line that takes more than {AGENT_LINE_BYTES} bytes as JSON")

    def _translate(self, now: float, most_lines: int, *, mid_line: bool = False) -> None:
        hear, count = self._translator.hear, min(most_lines, len(self._lines))
        outputs = [output for line in self._lines[:count] for output in hear(line, now)]
        del self._lines[:count]
        self._route(outputs)
        self._check(now, mid_line=mid_line)
        if not (now < self._hold_until and self._reading and can_grow(self._reports)):
            self._hold_until = now + _HOLD_SECONDS if count >= _FLOOD_LINES else -math.inf
            self._flush()
        self._set_timer()

    def _read_stderr(self, *_: object) -> bool:
        if self._tail_complete.is_set():
            return False
        if data := self._stderr.read():
            self.tail.add(data)
        elif data is not None:
            self._pump.ignore(self._stderr)
            self._tail_complete.set()
        return False

    async def _explain_end(self, leader: trio.Process) -> Lost:
        what = "closed its pipes"
        with trio.move_on_after(_EXIT_SECONDS):
            what = _describe_exit(await leader.wait())
        with trio.move_on_after(_DRAIN_QUIET):
            await self._tail_complete.wait()
        if phase := self._translator.phase:
            message = f"The agent {what} during `{phase}`. Check its command in config.toml, and its stderr."
            return Lost(Problem(Reason.START_FAILED, message), self._translator.resuming)
        message = f"The agent {what}. The next prompt starts it again."
        return Lost(Problem(Reason.AGENT_EXITED, message), exited=True)

    def _route(self, outputs: Sequence[Output]) -> None:
        if _AS_THEY_ARE.issuperset(map(type, outputs)):
            self._reports += cast("Sequence[Report]", outputs)
            return
        for output in outputs:
            if isinstance(output, Finished | Lost):
                self._read_stderr()
                self._allowance.grant("", None)
            match output:
                case Write():
                    self._queue(output)
                case Noise(line):
                    self.noise_lines += 1
                    self.tail.add(f"[stdout] {clip(self._redact(line[:_NOISE_READ]))}\n".encode())
                case Lost(problem):
                    self._reports.append(evolve(output, problem=self._with_tail(problem)))
                case Finished(error=Problem() as problem):
                    self._reports.append(evolve(output, error=self._with_tail(problem)))
                case Finished():
                    self._reports.append(evolve(output, stderr=self.tail.text(self._tail_at_prompt)))
                case Opened(refusal=refusal):
                    refusal, last_pid = refusal and self._redact(refusal), platform.current.last_pid()
                    self._reports.append(evolve(output, refusal=refusal, last_pid=last_pid))
                case OptionSet(refusal=str(refusal)):
                    self._reports.append(evolve(output, refusal=self._redact(refusal)))
                case Notice(_, title, description):
                    description = description and self._redact(description)
                    self._reports.append(evolve(output, title=self._redact(title), description=description))
                case Usage():
                    self._reports.append(output)
                    # A turn that has finished anyway keeps its own ending.
                    if (over := self._allowance.spend(output)) and Finished not in map(type, outputs):
                        self._route([over, *self._translator.obey(Cancel())])
                case _:
                    self._reports.append(output)

    def _queue(self, write: Write) -> None:
        try:
            self._outbox.send_nowait(write)
        except trio.WouldBlock:
            self._refuse(f"left {_UNREAD_REPLIES:,} messages unread")

    def _flush(self) -> None:
        reports, self._reports = self._reports, []
        for batch in split(resize(reports)):
            self._deliver(batch)

    def _set_timer(self) -> None:
        if self._timer.deadline != (deadline := self._deadline):
            self._timer.deadline = deadline

    def _with_tail(self, problem: Problem) -> Problem:
        return evolve(problem, message=self._redact(problem.message), stderr=self.tail.text())


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
