"""The one task that runs a session's job and its children: it reads the facts, decides, and acts."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from typing import assert_never

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.acp import text_block
from ...protocol.backoff import backoff
from ...protocol.convert import to_json
from ...protocol.errors import Busy, Problem, Reason, Refused, as_refusal, first_cause
from ...protocol.jobs import Job, turn_key
from ...protocol.text import clip
from ..config import JobTimes
from ..sessions.api import Authored, NextTurn, RecordJob, Running, Sessions, State, Task
from ..system.sleep_inhibitor import SleepInhibitor
from . import budgets, decide, limits, prompts, results
from .facts import of_job, of_session
from .files import JobFiles
from .line import Line
from .summary import summed_up
from .tasks import Tasks
from .values import (
    Action,
    Checked,
    Child,
    Examine,
    Examined,
    Facts,
    Forget,
    HandOver,
    JobMemory,
    Land,
    Landed,
    Prepare,
    Prepared,
    Prompt,
    Record,
    RunCheck,
    StopChildren,
    Wait,
)

logger = logging.getLogger(__name__)

#: A step that is refused for one of these reasons is tried again. Any other refusal fails the job.
_PASSING = (Reason.BUSY, Reason.STORAGE_FAILED, Reason.INTERNAL)
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0
#: The machine stays awake through a wait for a plan's five-hour window, but not through a longer wait.
_LONGEST_WAIT_AWAKE = 6 * 3600


class Runner:
    def __init__(
        self,
        sessions: Sessions,
        tasks: Tasks,
        files: JobFiles,
        line: Line,
        inhibitor: SleepInhibitor,
        session_id: str,
        times: Callable[[], JobTimes],
    ) -> None:
        self._sessions = sessions
        self._tasks = tasks
        self._files = files
        self._line = line
        self._inhibitor = inhibitor
        self._id = session_id
        self._times = times
        self._has_recorded = False
        #: While work goes on in the background: what stops it, and an event for its end.
        self._work: tuple[Callable[[], None], trio.Event] | None = None
        self._result: Prepared | Examined | Checked | Landed | Problem | None = None
        #: A failure that trying again will not mend.
        self._failure: Refused | None = None
        #: The children's open approvals and questions that the session's events tell of.
        self._announced: set[tuple[str, int]] = set()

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
            ending = decide.end(job, of_job(self._sessions, state), "failed", failure.reason, str(failure))
            await self._record(state, ending)
            return True
        self._failure = None
        facts = evolve(
            of_session(self._sessions, self._tasks, self._id, state),
            restarted=not self._has_recorded,
            at_work=self._work is not None,
            result=self._result or self._landed_unseen(state),
            limit_retry=self._times().limit_retry,
        )
        facts = evolve(facts, in_line=self._line.seconds_to_wait(self._id, facts))
        if state and facts.job and state.turn == Running(facts.job.turn_id or ""):
            facts = evolve(facts, known_limit=self._known_limit())
        self._keep_awake(facts)
        if facts.job and facts.dependencies:
            self._tasks.follow(self._id, facts.job.after or ())
        if facts.job or facts.children:
            await self._perform(state, decide.decide(facts), changed)
        return bool(facts.job or facts.children)

    def _known_limit(self) -> Problem | None:
        return self._sessions.known_limit(self._id, self._times().limit_retry)

    def _keep_awake(self, facts: Facts) -> None:
        soon = facts.job and (facts.job.resumes_at or 0) < facts.now + _LONGEST_WAIT_AWAKE
        self._inhibitor.need(self._id, awake=bool(soon) and self._times().keep_awake)

    def _landed_unseen(self, state: State | None) -> Landed | None:
        """The last daemon may have moved the branch, and stopped before it could end the job."""
        if state and not self._has_recorded and (job := state.profile.job) and job.state == "landing":
            for event in reversed(
                self._sessions.events.page(m.SessionHistory(self._id, before=state.seq + 1)).events()
            ):
                match event.body:
                    case events.LandingEnded(outcome="landed", message=message):
                        return Landed(True, message)
                    case events.TurnEnded() if event.turn_id == job.turn_id:
                        break
        return None

    async def _perform(self, state: State | None, action: Action, changed: trio.Event) -> None:
        match action:
            case Record():
                assert state
                await self._record(state, action)
            case Wait():
                await self._wait(state, action, changed)
            case Prepare() | Examine() | RunCheck() | Land():
                assert state
                scope, give_up, ended = trio.CancelScope(), trio.Event(), trio.Event()
                self._work = give_up.set if isinstance(action, Land) else scope.cancel, ended
                self._nursery.start_soon(self._work_on, action, state, scope, give_up, ended)
            case HandOver(provider):
                await self._hand_over(provider)
            case Forget(keys):
                await self._tasks.tables.close(self._with_keys(*keys))
                self._tasks.changed(self._id)
            case StopChildren(keys):
                for task in (tasks := self._with_keys(*keys)):
                    if not self._tasks.is_finished(task):
                        await self._tasks.stop_child(task.child)
                await self._tasks.tables.move(tasks, "kept")
            case _:
                assert_never(action)

    def _with_keys(self, *keys: str) -> list[Task]:
        return [task for task in self._tasks.tables.tasks(self._id) if task.key in keys]

    async def _wait(self, state: State | None, wait: Wait, changed: trio.Event) -> None:
        if wait.suspend:
            try:
                await self._sessions.change(m.SessionSuspend(self._id, spare_detached=True))
            except Refused as refusal:
                if refusal.reason != Reason.PROCESS_STUCK:  # That process may be gone by the next turn.
                    raise
        if wait.give_up and self._work:
            self._work[0]()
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

    async def _record(self, state: State, record: Record) -> None:
        if record.job and self._work:
            stop, ended = self._work
            stop()
            await ended.wait()
        if (
            record.job
            and not record.job.is_open
            and (left := await self._sessions.describe.left_running(self._id))
        ):
            record = decide.naming_what_runs(record, left)
        if record.job and not record.job.is_open:
            record = await summed_up(self._sessions, self._id, record)
        claims = {record.prompt.key} if isinstance(record.prompt, Child) else set()
        self._tasks.claimed |= claims
        try:
            if turn := await self._next_turn(record, state.profile.stop.count):
                turn = evolve(turn, budget=budgets.for_next_turn(of_job(self._sessions, state)))
            job, was_pending = record.job, state.profile.job and state.profile.job.state == "pending"
            sends = isinstance(record.prompt, Prompt) or (was_pending and job and job.state == "running")
            withheld = limits.withholding(job, self._known_limit()) if job and sends else None
            step = RecordJob(
                record.job,
                to_json(record.memory),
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

    async def _next_turn(self, record: Record, stops: int) -> NextTurn | None:
        match record.prompt, record.job:
            case Child(key), _:
                if not (found := self._with_keys(key)):
                    raise Busy("The result has just been given.")
                blocks = [text_block(results.as_prompt(await results.of_task(self._sessions, found[0])))]
                key, author = self._tasks.last_prompt(found[0])[0], events.Author("child", found[0].child)
                return NextTurn(Authored(self._id, blocks, key, author=author), stops)
            case Prompt(text, quotes), job if job:
                keys = (turn_key(job.job_id, number) for number in quotes)
                quoted = [
                    block for key in keys for block in self._sessions.events.keyed_prompt(self._id, key)
                ]
                blocks, key = prompts.blocks(text, quoted), turn_key(job.job_id, record.memory.prompts)
                note = prompts.note(job, blocks, self._sessions.environments.ports(self._id))
                return NextTurn(Authored(self._id, blocks, key, author=events.Author("job")), stops, note)
        return None

    # Work in the background

    async def _work_on(
        self, action: Action, state: State, scope: trio.CancelScope, give_up: trio.Event, ended: trio.Event
    ) -> None:
        job = state.profile.job
        assert job
        try:
            with scope:
                if isinstance(action, Land):
                    self._result = await self._files.land(
                        self._id,
                        job,
                        give_up,
                        may_repair=action.may_repair,
                        checked_turns=action.checked_turns,
                    )
                elif isinstance(action, Prepare):
                    self._result = await self._files.prepare(self._id, job)
                elif isinstance(action, RunCheck):
                    self._result = await self._files.check(
                        self._id, job, guarded=action.guarded, first_try=action.first_try
                    )
                else:
                    self._result = await self._examine(job, of_job(self._sessions, state).memory)
        except Exception as exc:
            self._note_failure(exc)
            await trio.sleep(_FIRST_RETRY)
        self._work = None
        ended.set()
        self._tasks.wake(self._id)

    async def _examine(self, job: Job, memory: JobMemory) -> Examined:
        ending = await self._sessions.events.ending(self._id, job.turn_id or "")
        answer = await self._sessions.events.last_message(self._id, ending.seq)
        return Examined(
            answer, await self._files.work(self._id, job, memory) if job.until or job.land else None
        )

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


def _waiting_notice(child: str, request: events.Body) -> events.Notice:
    if isinstance(request, events.ApprovalRequested):
        subject, command = f"an approval: {clip(request.title or 'a tool call')}", "approve"
    else:
        subject, command = "an answer", "answer"
    title = f"Child {child} waits for {subject}"
    return events.Notice("warning", title, f"turnkeeper {command} {child}", "child_waiting", child)
