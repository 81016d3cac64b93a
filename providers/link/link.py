"""The I/O around a translator: spawns one agent, writes orders to it, and delivers its reports."""

import math
import signal
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import trio
from attrs import evolve

from ...protocol.errors import Problem, Reason
from ...protocol.events import Notice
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
    ToolUpdate,
    Translator,
    Write,
)
from ..process.tree import Leader, Tree
from ..redaction import Redactor, secrets_in
from ..tail import Tail
from .batch import resize, split
from .pacing import LINES_A_PASS, PIPE_BYTES, Pace, ReadScheduler, Rounds

_NOISE_READ = 8 * 1024
#: Bounds the memory used by an agent that keeps sending requests and never reads the replies.
_UNREAD_REPLIES = 10_000

# After an agent exits, a child may hold its pipes open. These limit the wait for end of file.
_DRAIN_QUIET = 0.1
_DRAIN_READS = 32
_EXIT_SECONDS = 1.0


class Link:
    def __init__(
        self,
        command: Command,
        opening: Opening,
        translator: Translator,
        tree: Tree,
        start_timeout: float,
        deliver: Callable[[list[Report]], Awaitable[None]],
        read_scheduler: ReadScheduler,
        rounds: Rounds,
    ) -> None:
        self._command = evolve(command, argv=(*command.argv, *translator.arguments))
        self._cwd = opening.cwd
        self._translator = translator
        self._tree = tree
        self._start_timeout = start_timeout
        self._deliver = deliver
        self.noise_lines = 0
        self._read_scheduler = read_scheduler
        self._rounds = rounds
        self._pause = trio.CancelScope()
        #: Set while a cancel is unconfirmed. Reads then skip the scheduler, so as not to miss the deadline.
        self._urgent = self._prompted = False
        self._outbox, self._unwritten = trio.open_memory_channel[Write](math.inf)
        # Output on its way out: lines to translate, reports to merge, and batches to deliver.
        self._lines: list[bytes] = []
        self._reports: list[Report] = []
        self._batches: deque[list[Report]] = deque()
        self._redact = Redactor(secrets_in(command.env, opening.mcp_servers))
        self.tail = Tail(self._redact)
        self._tail_at_prompt = 0
        self._tail_complete = trio.Event()
        self._reading = trio.CancelScope()
        self._draining = False

    @property
    def backlog(self) -> bool:
        """Whether the agent has written anything that has not been delivered."""
        return bool(self._lines or self._reports or self._batches) or self._tree.has_unread_output()

    def order(self, order: Order) -> None:
        """Hand an order to the writer. Never waits, whether or not the agent is reading."""
        if isinstance(order, Cancel):
            self._urgent = self._prompted
        elif isinstance(order, Prompt):
            self._prompted, self._urgent, self._tail_at_prompt = True, False, self.tail.length
        self._pause.cancel()
        self._route(self._translator.obey(order))
        if self._reports and not self._draining:
            self._reading.cancel()  # The reader delivers the reports, and may be waiting for a silent agent.

    async def run(self) -> None:
        """Returns when the agent's output has ended and `Lost` is delivered. Never kills."""
        try:
            leader = await self._tree.spawn(self._command, self._cwd)
        except CannotStart as exc:
            await self._deliver([Lost(Problem(Reason.START_FAILED, str(exc)))])
            return
        assert leader.stdin and leader.stdout and leader.stderr
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, leader.stdin)
            nursery.start_soon(self._keep_tail, leader.stderr)
            nursery.start_soon(self._notice_exit, leader)
            self._route([Spawned(leader.pid), *self._translator.start()])
            await self._flush()
            lost = await self._read(leader.stdout) or await self._explain_end(leader)
            self._route([lost])
            await self._flush()
            nursery.cancel_scope.cancel()

    async def _write(self, stdin: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for write in self._unwritten:
                await stdin.send_all(write.line.encode() + b"\n")
        self._drain()

    async def _keep_tail(self, stderr: trio.abc.ReceiveStream) -> None:
        pace = Pace()
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in stderr:
                self.tail.add(data)
                # Stderr is not split into lines, so a read costs about as much as one line of stdout.
                read_at = pace.next_read(trio.current_time(), 1, len(data))
                if pace.flooding:
                    await trio.sleep_until(read_at)
                    await self._read_scheduler.wait()
        self._tail_complete.set()

    async def _notice_exit(self, leader: Leader) -> None:
        await leader.wait()
        self._drain()

    def _drain(self) -> None:
        self._draining = True
        self._reading.deadline = trio.current_time() + _DRAIN_QUIET

    async def _receive(self, stdout: trio.abc.ReceiveStream, deadline: float) -> bytes | None:
        """Return some output, b"" at the end of output, or None at the deadline."""
        while True:
            deadline = trio.current_time() + _DRAIN_QUIET if self._draining else deadline
            with trio.CancelScope(deadline=deadline) as self._reading:
                try:
                    return bytes(await stdout.receive_some(PIPE_BYTES))
                except (trio.BrokenResourceError, trio.ClosedResourceError):
                    return b""
            # The deadline may have passed because the holder was slow. Only an empty pipe shows silence.
            if not self._tree.has_unread_output():
                return b"" if self._draining else None
            deadline = math.inf

    async def _read(self, stdout: trio.abc.ReceiveStream) -> Lost | None:
        """Translate output until it ends (None), or until there is a reason to give up on it."""
        translator, framer, pace = self._translator, LineFramer(), Pace()
        reads_left = _DRAIN_READS
        phase, start_deadline = None, math.inf
        while reads_left:
            reads_left -= self._draining
            if translator.phase != phase:
                phase = translator.phase
                start_deadline = trio.current_time() + self._start_timeout if phase else math.inf
            deliver_at = pace.deliver_at if self._reports else math.inf
            data = await self._receive(stdout, min(translator.deadline, start_deadline, deliver_at))
            now = trio.current_time()
            try:
                lines = [] if data is None else framer.feed(data) if data else framer.finish()
            except LineTooLong as exc:
                return Lost(Problem(Reason.LIMIT, f"The agent wrote {exc}, so it was stopped."))
            await self._translate(lines, now)
            # Do not wake the translator after a partial line: the agent is still writing.
            if now >= translator.deadline and (lines or data is None):
                self._route(translator.wake())
            if data == b"":
                break
            if self._outbox.statistics().current_buffer_used > _UNREAD_REPLIES:
                message = f"The agent left {_UNREAD_REPLIES:,} messages unread, so it was stopped."
                return Lost(Problem(Reason.LIMIT, message))
            if translator.phase == phase and now >= start_deadline:
                message = (
                    f"The agent did not get past `{translator.phase}` within {self._start_timeout:g} s. "
                    "If it is only slow, raise `start_timeout` in config.toml."
                )
                return Lost(Problem(Reason.START_FAILED, message), translator.resuming)

            # A read that completes no line counts as one, so that a flood of tiny writes is paced too.
            read_at = pace.next_read(now, len(lines) or bool(data), len(data or b""))
            streams = self._reports and isinstance(self._reports[-1], Chunk) and pace.unhurried
            if self._reports and pace.delivers(now, self._reports):
                await self._flush()
            with trio.CancelScope() as self._pause:
                if streams and not self._urgent:
                    read_at = self._rounds.next_read(self, now)
                if read_at > now:
                    await trio.sleep_until(read_at)
                if not (streams or self._urgent):  # Rounds keep a pass short without the scheduler.
                    await self._read_scheduler.wait()
        return None

    async def _translate(self, lines: list[bytes], now: float) -> None:
        """Translate a few lines in each pass of the event loop. One read can hold 65,536 of them."""
        self._lines, hear = lines, self._translator.hear
        for start in range(0, len(lines), LINES_A_PASS):
            if start:
                await self._let_others_run()
            # Not the `utf-8-sig` codec, which is several times slower for each line.
            some = lines[start : start + LINES_A_PASS]
            texts = [line.decode(errors="replace").removeprefix("\ufeff") for line in some]
            self._route([output for text in texts for output in hear(text, now)])
        self._lines = []

    async def _let_others_run(self) -> None:
        with trio.CancelScope() as self._pause:
            if self._urgent:
                await trio.lowlevel.checkpoint()
            else:
                await self._read_scheduler.wait()

    async def _explain_end(self, leader: Leader) -> Lost:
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
        for output in outputs:
            if isinstance(output, (Chunk, ToolUpdate)):
                self._reports.append(output)  # Fast path: these are commonest, and `match` is slow.
                continue
            if isinstance(output, Finished):
                self._urgent = self._prompted = False
            match output:
                case Write():
                    self._outbox.send_nowait(output)
                case Noise(line):
                    self.noise_lines += 1
                    self.tail.add(f"[stdout] {clip(self._redact(line[:_NOISE_READ]))}\n".encode())
                case Lost(problem):
                    self._reports.append(evolve(output, problem=self._with_tail(problem)))
                case Finished(error=Problem() as problem):
                    self._reports.append(evolve(output, error=self._with_tail(problem)))
                case Finished():
                    self._reports.append(evolve(output, stderr=self.tail.text(self._tail_at_prompt)))
                case Opened(refusal=str(refusal)) | OptionSet(refusal=str(refusal)):
                    self._reports.append(evolve(output, refusal=self._redact(refusal)))
                case Notice(_, title, description):
                    description = description and self._redact(description)
                    self._reports.append(evolve(output, title=self._redact(title), description=description))
                case _:
                    self._reports.append(output)

    async def _flush(self) -> None:
        self._batches, self._reports = deque(split(resize(self._reports))), []
        while self._batches:
            await self._deliver(self._batches.popleft())
            if self._batches:
                await self._let_others_run()

    def _with_tail(self, problem: Problem) -> Problem:
        return evolve(problem, message=self._redact(problem.message), stderr=self.tail.text())


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
