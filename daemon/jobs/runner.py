"""The task that runs a session's job: it gathers the facts, asks `loop` what to do, and does that."""

import logging
import shlex
import time
from collections.abc import Callable
from typing import assert_never

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.convert import from_json, to_json
from ...protocol.errors import Problem, Reason, Refused, first_cause
from ...protocol.jobs import Job
from ..changes.land import land
from ..config import JobTimes
from ..sessions.api import Bug, RecordJob, Sessions
from . import loop
from .values import (
    Action,
    CancelTurn,
    Checked,
    Facts,
    HandOver,
    Land,
    Landed,
    Notes,
    Record,
    RunCheck,
    Spent,
    Wait,
)

logger = logging.getLogger(__name__)

#: A step that is refused for one of these reasons is tried again. Any other refusal fails the job.
_PASSING = (Reason.BUSY, Reason.STORAGE_FAILED, Reason.INTERNAL)
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0


def turn_key(job_id: str, number: int) -> str:
    return f"{job_id}:{number}"


def spent_in(*usages: events.Usage | None) -> Spent:
    known = [usage for usage in usages if usage]
    return Spent(
        sum((usage.input_tokens or 0) + (usage.output_tokens or 0) for usage in known),
        sum((usage.cost or {}).get("amount", 0) for usage in known),
    )


class Runner:
    def __init__(self, sessions: Sessions, session_id: str, times: Callable[[], JobTimes]) -> None:
        self._sessions = sessions
        self._id = session_id
        self._times = times
        self._woken = trio.Event()
        self._result: Checked | Landed | Problem | None = None
        self._has_recorded = False
        #: The id of the job that a client has asked to stop.
        self.stopped: str | None = None

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Returns once the session has no open job. Nothing yields between that finding and the return."""
        pause, failure = _FIRST_RETRY, None
        while True:
            self._woken = trio.Event()
            try:
                job, stored = self._sessions.job(self._id)
                if job is None or not job.is_open:
                    return
                notes = from_json(stored, Notes)
                if failure and not job.outcome:
                    action: Action = loop.end(job, notes, "failed", failure.reason, str(failure))
                else:
                    action = loop.decide(job, notes, self._facts(job, notes))
                await self._perform(job, notes, action)
                pause, failure = _FIRST_RETRY, None
            except Exception as exc:
                if not self._sessions.exists(self._id):
                    return
                failure = self._lasting_failure(exc) or failure
                await trio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY)

    def _lasting_failure(self, exc: Exception) -> Refused | None:
        if isinstance(cause := first_cause(exc), Refused):
            return None if cause.reason in _PASSING else cause
        logger.error("The job of session %s hit a bug.", self._id, exc_info=exc)
        return Bug(cause)

    def _facts(self, job: Job, notes: Notes) -> Facts:
        session = self._sessions.get(self._id)
        before_turn = self._sessions.usage_before(self._id, job.turn_id) if notes.behind else None
        by_children = self._sessions.children.usages(self._id) if session.delegate else []
        facts = Facts(
            now=time.time(),
            provider=session.provider,
            spent=spent_in(session.usage, *by_children),
            spent_before_turn=spent_in(before_turn, *by_children) if before_turn else None,
            restarted=not self._has_recorded,
            busy=session.turn is not None,
            has_process=session.process is not None and session.process.state == "ready",
            awaits_children=bool(session.delegate) and self._sessions.children.are_awaited(self._id),
            archived=session.state == "archived",
            stop_asked=self.stopped == job.job_id,
            result=self._result,
            limit_retry=self._times().limit_retry,
        )
        if session.queue_held and (own := m.Turn(job.turn_id or "")) in session.queue:
            return evolve(facts, held="first" if session.queue[0] == own else "behind")
        match self._sessions.find(self._id, events.TurnEnded.type, job.turn_id or ""):
            case events.Event(time=ended_at, body=events.TurnEnded() as ended):
                facts = evolve(facts, ended=ended, ended_at=ended_at)
                if session.delegate and ended.outcome == "completed":
                    turn_id = self._sessions.children.next_result_turn(self._id, job.turn_id or "")
                    facts = evolve(facts, result_turn=turn_id)
        return facts

    async def _perform(self, job: Job, notes: Notes, action: Action) -> None:
        match action:
            case Record():
                await self._record(action)
            case Wait(until, suspend):
                if suspend:
                    await self._sessions.change(m.SessionSuspend(self._id, spare_detached=True))
                await self._sleep(until)
            case RunCheck() | Land():
                await self._while_wanted(job, notes, action)
            case CancelTurn():
                await self._sessions.cancel(m.TurnCancel(self._id, job.turn_id))
            case HandOver(provider):
                await self._hand_over(provider)
            case _:
                assert_never(action)

    async def _hand_over(self, provider: str) -> None:
        try:
            await self._sessions.hand_over(m.SessionHandOver(self._id, provider), start=False)
        except Refused as refusal:
            if refusal.reason in _PASSING:
                raise
            self._result = Problem(refusal.reason, str(refusal))

    async def _sleep(self, until: float) -> None:
        # The floor keeps a wall clock that is a hair behind Trio's from making this a busy loop.
        with trio.move_on_after(max(until - time.time(), 0.001)):
            await self._woken.wait()

    async def _record(self, record: Record) -> None:
        job_id, turn = record.job.job_id, None
        if prompt := record.prompt:
            quoted = (
                self._sessions.keyed_prompt(self._id, turn_key(job_id, n)) if (n := prompt.quotes) else []
            )
            turn = m.TurnStart(self._id, prompt.blocks(quoted), turn_key(job_id, record.notes.prompts))
        step = RecordJob(record.job, to_json(record.notes), record.events, turn, record.release_queue)
        await self._sessions.record_job(self._id, step).wait()
        self._result, self._has_recorded = None, True

    async def _while_wanted(self, job: Job, notes: Notes, action: RunCheck | Land) -> None:
        async def kill_when_unwanted(scope: trio.CancelScope) -> None:
            # Another client's turn delays the start of a check, but does not end one that has begun.
            while loop.decide(job, notes, evolve(self._facts(job, notes), busy=False)) == action:
                self._woken = trio.Event()
                await self._sleep(action.until)
            scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(kill_when_unwanted, nursery.cancel_scope)
            self._result = await (
                self._check(action.line) if isinstance(action, RunCheck) else self._land(job)
            )
            nursery.cancel_scope.cancel()

    async def _check(self, line: str) -> Checked:
        outcome = await self._sessions.run_shell(self._id, line, self._times().check_timeout)
        return Checked(outcome.status, outcome.complaint, outcome.timed_out)

    async def _land(self, job: Job) -> Landed:
        try:
            result = await land(self._sessions, m.SessionLand(self._id, check=job.until))
        except Refused as refusal:
            return Landed(False, str(refusal))
        if result["prompt"] is None:
            return Landed(result["outcome"] in ("landed", "unchanged"), result["message"])
        send = f"turnkeeper send {self._id} {shlex.quote(result['prompt'])}"
        return Landed(False, f"{result['message']} To have the agent resolve it:\n{send}")
