"""The one task that runs a session's job and its children: it reads their status, decides, and acts."""

import logging
from collections.abc import Callable
from contextlib import nullcontext, suppress

import trio
from attrs import define, evolve, field

from ...protocol import events
from ...protocol import methods as m
from ...protocol.acp import text_block
from ...protocol.backoff import backoff
from ...protocol.convert import to_json
from ...protocol.errors import Busy, Problem, Reason, Refused, as_refusal, first_cause
from ...protocol.jobs import Job, turn_key
from ...protocol.text import clip, listed
from ..changes.comparisons import diff
from ..config import JobTimes
from ..sessions.api import Authored, NextTurn, RecordJob, Running, Sessions, State
from ..system.sleep_inhibitor import SleepInhibitor
from . import budgets, limits, prompts, results, values
from .decide import JobDecision, decide
from .files import JobFiles
from .limits import Line
from .status import landed_unseen, of_job, of_session
from .tasks import Tasks
from .values import Child, Chore, Finding, Record, SessionStatus

logger = logging.getLogger(__name__)

#: A step that is refused for one of these reasons is tried again. Any other refusal fails the job.
_PASSING = (Reason.BUSY, Reason.STORAGE_FAILED, Reason.INTERNAL)
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0
#: The machine stays awake through a wait for a plan's five-hour window, but not through a longer wait.
_LONGEST_WAIT_AWAKE = 6 * 3600

_DIFF_SECONDS, _REMEMBER_SECONDS = 10, 1


@define(eq=False)
class Runner:
    _id: str
    _sessions: Sessions
    _tasks: Tasks
    _files: JobFiles
    _line: Line
    _inhibitor: SleepInhibitor
    _times: Callable[[], JobTimes]

    _nursery: trio.Nursery = field(init=False)
    _has_recorded: bool = False
    #: While a chore is under way: what stops it, and an event for its end.
    _chore: tuple[Callable[[], None], trio.Event] | None = None
    _result: Finding | None = None
    #: A failure that trying again will not mend.
    _failure: Refused | None = None
    #: The children's open approvals and questions that the session's events tell of.
    _announced: set[tuple[str, int]] = field(factory=set)

    async def run(self) -> None:
        """Returns once the session has no open job, and no child to hear from or to stop."""
        pauses = backoff(_FIRST_RETRY, _LONGEST_RETRY)
        async with trio.open_nursery() as self._nursery:
            while True:
                try:
                    if not await self._step():
                        break
                    pauses = backoff(_FIRST_RETRY, _LONGEST_RETRY)
                except Exception as exc:
                    self._note_failure(exc)
                    await trio.sleep(next(pauses))
            self._nursery.cancel_scope.cancel()

    def _note_failure(self, exc: Exception) -> None:
        if not isinstance(cause := first_cause(exc), Refused):
            logger.error("The job or the children of session %s hit a bug.", self._id, exc_info=exc)
        if not isinstance(cause, Refused) or cause.reason not in _PASSING:
            self._failure = as_refusal(cause)

    async def _step(self) -> bool:
        """Returns whether there was anything to do."""
        changed = self._tasks.next_change(self._id)
        state = self._sessions.state(self._id) if self._sessions.exists(self._id) else None
        if state and (failure := self._failure) and (job := state.profile.open_job) and not job.outcome:
            status = of_job(self._sessions, state)
            await self._record(JobDecision(job, status).end("failed", failure.reason, str(failure)), status)
            return True
        self._failure = None
        status = self._status(state)
        self._inhibitor.need(self._id, awake=_works_soon(status) and self._times().keep_awake)
        if status.job and status.dependencies:
            self._tasks.follow(self._id, status.job.after or ())
        if not (status.job or status.children):
            return False
        match action := decide(status):
            case Record():
                await self._record(action, status)
            case values.Wait():
                await self._wait(state, action, changed)
            case values.HandOver(provider):
                await self._hand_over(provider)
            case values.Forget(keys):
                await self._tasks.forget(self._id, keys)
            case values.StopChildren(keys):
                await self._tasks.stop(self._id, keys)
            case _:
                scope, give_up, ended = trio.CancelScope(), trio.Event(), trio.Event()
                self._chore = give_up.set if isinstance(action, values.Land) else scope.cancel, ended
                self._nursery.start_soon(self._run_chore, action, status, scope, give_up, ended)
        return True

    def _status(self, state: State | None) -> SessionStatus:
        """Add what only this runner knows to what the journal says."""
        status, restarted = of_session(self._sessions, self._tasks, self._id, state), not self._has_recorded
        turn_runs = state and status.job and state.turn == Running(status.job.turn_id or "")
        return evolve(
            status,
            restarted=restarted,
            at_work=self._chore is not None,
            result=self._result
            or (landed_unseen(self._sessions, self._id, status.job) if restarted else None),
            limit_retry=self._times().limit_retry,
            known_limit=self._known_limit() if turn_runs else None,
            in_line=self._line.seconds_to_wait(self._id, status),
        )

    def _known_limit(self) -> Problem | None:
        return self._sessions.known_limit(self._id, self._times().limit_retry)

    async def _wait(self, state: State | None, wait: values.Wait, changed: trio.Event) -> None:
        if wait.suspend:
            try:
                await self._sessions.change(m.SessionSuspend(self._id, spare_detached=True))
            except Refused as refusal:
                if refusal.reason != Reason.PROCESS_STUCK:  # That process may be gone by the next turn.
                    raise
        if wait.give_up and self._chore:
            self._chore[0]()
        lends = False
        if state and state.profile.delegate:
            await self._announce_requests()
            # An idle parent that cannot be suspended must not keep its children from starting.
            lends = state.turn is None
        with self._sessions.lending(self._id) if lends else nullcontext():
            await self._tasks.wait(changed, wait.seconds)

    async def _hand_over(self, provider: str) -> None:
        try:
            await self._sessions.hand_over(m.SessionHandOver(self._id, provider), start=False)
        except Refused as refusal:
            if refusal.reason in _PASSING:
                raise
            self._result = refusal.problem

    async def _record(self, record: Record, status: SessionStatus) -> None:
        if record.job and self._chore:
            stop, ended = self._chore
            stop()
            await ended.wait()
        async with trio.open_nursery() as nursery:
            if record.job and _ends_unchecked(record.job, status):
                # This goes on after the job has ended, since a Stop does not wait long for git.
                remembered = trio.Event()
                nursery.start_soon(self._remember_unchecked, record.job, record.memory, remembered)
                with trio.move_on_after(_REMEMBER_SECONDS):
                    await remembered.wait()
            await self._commit(record, status)

    async def _remember_unchecked(self, job: Job, memory: values.JobMemory, done: trio.Event) -> None:
        await self._files.remember_unchecked(self._id, job, memory)
        done.set()

    async def _commit(self, record: Record, status: SessionStatus) -> None:
        if record.job and not record.job.is_open:
            record = await _summed_up(self._sessions, self._id, record)
        claims = {record.prompt.key} if isinstance(record.prompt, Child) else set()
        self._tasks.claimed |= claims
        try:
            turn = await self._next_turn(record, status)
            job, was_pending = record.job, status.job and status.job.state == "pending"
            starts = was_pending and job and job.state == "running"
            sends = record.prompt or starts or record.release_queue
            withheld = limits.withholding(job, self._known_limit()) if job and sends else None
            memory = to_json(record.memory)
            step = RecordJob(
                job,
                memory,
                record.events,
                turn,
                record.release_queue,
                record.stop,
                withheld,
                record.interrupt,
            )
            await self._sessions.post_job(self._id, step).wait()
        finally:
            self._tasks.claimed -= claims
        self._result, self._has_recorded = None, True

    async def _next_turn(self, record: Record, status: SessionStatus) -> NextTurn | None:
        match record.prompt, record.job:
            case Child(key), _:
                if not (found := self._tasks.with_keys(self._id, [key])):
                    raise Busy("The result has just been given.")
                blocks = [text_block(results.as_prompt(await results.of_task(self._sessions, found[0])))]
                key, author = self._tasks.last_prompt(found[0])[0], events.Author("child", found[0].child)
                note = None
            case values.Prompt(text, quotes), job if job:
                read = self._sessions.events.keyed_prompt
                quoted = [
                    block for number in quotes for block in read(self._id, turn_key(job.job_id, number))
                ]
                blocks = prompts.blocks(text, quoted)
                key, author = turn_key(job.job_id, record.memory.prompts), events.Author("job")
                note = prompts.note(job, blocks, self._sessions.environments.ports(self._id))
            case _:
                return None
        request = Authored(self._id, blocks, key, author=author)
        return NextTurn(request, status.stops, note, budgets.for_next_turn(status))

    # Chores

    async def _run_chore(
        self,
        chore: Chore,
        status: SessionStatus,
        scope: trio.CancelScope,
        give_up: trio.Event,
        ended: trio.Event,
    ) -> None:
        try:
            with scope:
                self._result = await self._do(chore, status, give_up)
        except Exception as exc:
            self._note_failure(exc)
            await trio.sleep(_FIRST_RETRY)
        self._chore = None
        ended.set()
        self._tasks.wake(self._id)

    async def _do(self, chore: Chore, status: SessionStatus, give_up: trio.Event) -> Finding | None:
        id, job, memory = self._id, status.job, status.memory
        assert job
        match chore:
            case values.Prepare():
                return await self._files.prepare(id, job)
            case values.Examine():
                ending = await self._sessions.events.ending(id, job.turn_id or "")
                answer = await self._sessions.events.last_message(id, ending.seq)
                work = await self._files.work(id, job, memory) if job.until or job.land else None
                return values.Examined(answer, work)
            case values.RunCheck():
                return await self._check(job, memory)
            case values.Land(may_repair):
                turns = memory.checked_turns
                return await self._files.land(id, job, give_up, may_repair=may_repair, checked_turns=turns)

    async def _check(self, job: Job, memory: values.JobMemory) -> values.Checked | None:
        """None if it passed while another prompt's turn ran, so that it has to run again after that turn."""
        before = self._sessions.state(self._id).last_turn_id
        checked = await self._files.check(self._id, job, memory)
        state = self._sessions.state(self._id)
        return None if checked.status == 0 and (state.turn or state.last_turn_id != before) else checked

    # Children that wait for a person

    async def _announce_requests(self) -> None:
        """Whoever follows the session, or one of its ancestors, learns that a child waits for a person."""
        tables = self._tasks.tables
        own = {task.child for task in tables.tasks(self._id) if task.state != "kept"}
        waiting = [child for child in tables.descendants(self._id, "waiting") if child in own]
        requests = {
            (id, event.seq): event.body
            for id in waiting
            for event in self._sessions.describe.open_requests(id)
        }
        for (child, seq), request in requests.items():
            if (child, seq) not in self._announced:
                for session_id in filter(self._sessions.exists, tables.ancestors(child)):
                    await self._sessions.note(session_id, _waiting_notice(child, request))
        self._announced = set(requests)


def _ends_unchecked(job: Job, status: SessionStatus) -> bool:
    was_checked = isinstance(status.result, values.Checked) or (status.job and status.job.state == "landing")
    return bool(job.until and job.began and not (job.is_open or was_checked))


def _works_soon(status: SessionStatus) -> bool:
    """A job that waits for other jobs leaves it to those to keep the machine awake."""
    if status.job is None or not all(other.is_ready for other in status.dependencies):
        return False
    return (status.job.resumes_at or 0) < status.now + _LONGEST_WAIT_AWAKE


def _waiting_notice(child: str, request: events.Body) -> events.Notice:
    if isinstance(request, events.ApprovalRequested):
        subject, command = f"an approval: {clip(request.title or 'a tool call')}", "approve"
    else:
        subject, command = "an answer", "answer"
    title = f"Child {child} waits for {subject}"
    return events.Notice("warning", title, f"turnkeeper {command} {child}", "child_waiting", child)


async def _diff_size(sessions: Sessions, session_id: str) -> events.DiffSize | None:
    with suppress(Refused), trio.move_on_after(_DIFF_SECONDS):
        files = (await diff(sessions, m.SessionDiff(session_id, stat=True)))["files"]
        added, removed = sum(one["added"] or 0 for one in files), sum(one["removed"] or 0 for one in files)
        return events.DiffSize(len(files), added, removed)
    return None


def _without_cost(sessions: Sessions, session_id: str, memory: values.JobMemory) -> list[str]:
    own = sessions.state(session_id).profile.reported_by
    worked = [(name, own[name]) for name in own.keys() & {memory.provider, *memory.earlier_providers}]
    for child in sessions.delegation.descendants(session_id):
        with suppress(Refused):
            worked += sessions.state(child).profile.reported_by.items()
    return sorted({name for name, reported in worked if "cost" not in reported})


async def _summed_up(sessions: Sessions, session_id: str, record: Record) -> Record:
    """Add to a job's ending what it has spent, changed and left running, so a report need not ask git."""
    left = await sessions.describe.left_running(session_id)
    (*before, ended), session = record.events, sessions.get(session_id)
    assert record.job and session.job and isinstance(ended, events.JobEnded)
    # A Stop does not wait for git.
    wanted = session.worktree and ended.outcome != "cancelled" and session.job.began
    diff = await _diff_size(sessions, session_id) if wanted else None
    ended = evolve(ended, tokens=session.job.tokens, cost=session.job.cost, diff=diff)
    lacks = _without_cost(sessions, session_id, record.memory)
    ended = evolve(ended, provider=record.memory.provider, cost_lacks=lacks or None)
    if left:
        names = listed([f"{process.name} (pid {process.pid})" for process in left])
        ended = evolve(ended, message=f"{ended.message}\nLeft running: {names}.", left_running=[*left])
    return evolve(record, job=evolve(record.job, message=ended.message), events=[*before, ended])
