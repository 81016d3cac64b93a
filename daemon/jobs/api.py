"""Starts, follows and cancels jobs, and keeps a `Runner` going for each one that is open."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.convert import to_json
from ...protocol.errors import Reason, Refused
from ...protocol.events import Event
from ...protocol.jobs import Job, JobSettings
from ...protocol.text import clip
from ..config import JobTimes
from ..sessions.api import Pending, RecordJob, Sessions
from ..system.side_tasks import keep_running
from .runner import Runner, spent_in, turn_key
from .values import Notes, Spent

#: How often the wall clock is compared with Trio's, which stands still while the machine is suspended.
_CLOCK_CHECK_SECONDS = 10


class Jobs:
    def __init__(self, sessions: Sessions, times: Callable[[], JobTimes]) -> None:
        self._sessions = sessions
        self._times = times
        self._runners: dict[str, Runner] = {}
        self._first_runner = trio.lowlevel.ParkingLot()
        self._nursery: trio.Nursery | None = None
        sessions.stop_listeners.append(self._turn_cancelled)

    async def run(self, stopping: trio.Event) -> None:
        """Run the open jobs until the daemon stops. The next daemon goes on with those that are left."""
        with self._sessions.watch(self._session_changed):
            async with trio.open_nursery() as self._nursery:
                try:
                    for session_id in self._sessions.with_open_jobs():
                        self._start_runner(session_id)
                    self._nursery.start_soon(self._watch_the_clock)
                    await stopping.wait()
                finally:
                    self._nursery.cancel_scope.cancel()
                    self._nursery = None

    # The methods

    async def start(self, request: m.JobStart) -> str:
        """Returns the job's id, once the job and its first prompt are on disk."""
        session = self._sessions.get(request.session_id)
        if request.land and session.worktree is None:
            raise Refused(Reason.INVALID_PARAMS, "Only a session that has a worktree can land its work.")
        if request.fallbacks:
            names = [self._sessions.usable_provider(session.session_id, name) for name in request.fallbacks]
            request = evolve(request, on_limit=[*names, *request.limit_steps[len(names) :]])
        if earlier := self._started_earlier(request):
            return earlier
        job_id, spent, settings = f"job-{secrets.token_hex(6)}", self._spent(session), request.settings()
        job = Job(job_id=job_id, state="running", started=round(time.time(), 3), turns=1, **settings)
        step = RecordJob(
            evolve(job, tokens_before=spent.tokens, cost_before=spent.cost),
            to_json(Notes(session.provider, spent, spent, behind=bool(session.turn or session.queue))),
            [events.JobStarted(job_id=job_id, key=request.key, **settings)],
            request.first_turn(turn_key(job_id, 1)),
        )
        recorded = self._sessions.record_job(session.session_id, step)
        if self._nursery:
            # Not in this task, which ends if the client hangs up.
            self._nursery.start_soon(self._run_once_recorded, session.session_id, recorded)
        try:
            await recorded.wait()
        except Refused:
            # The same request may have been just ahead in the session's mailbox.
            if earlier := self._started_earlier(request):
                return earlier
            raise
        self._start_runner(session.session_id)
        return job_id

    def _spent(self, session: m.Session) -> Spent:
        return spent_in(session.usage, *self._sessions.children.usages(session.session_id))

    def budgets_left(self, session_id: str) -> JobSettings | None:
        """The settings of the session's open job, with what remains of its time, tokens and cost."""
        session = self._sessions.get(session_id)
        if (job := session.job) is None or not job.is_open:
            return None
        spent = self._spent(session)
        return evolve(
            JobSettings(**job.settings()),
            max_time=job.max_time and job.started + job.max_time - time.time(),
            max_tokens=job.max_tokens and job.max_tokens + (job.tokens_before or 0) - spent.tokens,
            max_cost=job.max_cost and job.max_cost + (job.cost_before or 0) - spent.cost,
        )

    def _started_earlier(self, request: m.JobStart) -> str | None:
        found = self._sessions.find(request.session_id, "job.key", request.key) if request.key else None
        if found is None or not isinstance(started := found.body, events.JobStarted):
            return None
        prompt = self._sessions.keyed_prompt(request.session_id, turn_key(started.job_id, 1))
        if (started.settings(), prompt) != (request.settings(), request.prompt):
            raise Refused(Reason.KEY_CONFLICT, "That key was used for a different job. Use a new key.")
        return started.job_id

    async def wait(self, request: m.JobWait) -> Event:
        session_id, job_id = request.session_id, self._named_job(request)
        while True:
            committed = self._sessions.next_commit(session_id)
            if ended := self._sessions.find(session_id, events.JobEnded.type, job_id):
                return ended
            self._sessions.last_seq(session_id)  # Raises once the session is deleted.
            await committed.wait()

    async def cancel(self, request: m.JobCancel) -> Event:
        job_id = self._named_job(request)
        if (job := self._open_job(request.session_id)) and job.job_id == job_id:
            self._stop(request.session_id, job)
        return await self.wait(m.JobWait(request.session_id, job_id))

    async def cancel_turns(self, request: m.TurnCancel) -> tuple[list[str], str | None]:
        """`turn.cancel`. Returns the ids of the turns and of the job that it has ended."""
        job = self._job_stopped_by(request)
        turn_ids = await self._sessions.cancel(request)
        if job:
            await self.wait(m.JobWait(request.session_id, job.job_id))
        return turn_ids, job.job_id if job else None

    def _named_job(self, request: m.JobWait | m.JobCancel) -> str:
        latest, _ = self._sessions.job(request.session_id)
        if (job_id := request.job_id) is None and latest:
            return latest.job_id
        if job_id is None or not self._sessions.has(request.session_id, events.JobStarted.type, job_id):
            named = "" if job_id is None else f" `{clip(job_id)}`"
            raise Refused(Reason.NOT_FOUND, f"This session has no job{named}.")
        return job_id

    # Stop

    def _open_job(self, session_id: str) -> Job | None:
        job = self._sessions.job(session_id)[0] if session_id in self._runners else None
        return job if job and job.is_open else None

    def _job_stopped_by(self, request: m.TurnCancel) -> Job | None:
        with suppress(Refused):  # A journal that cannot be read must not keep Stop from the agent.
            job = self._open_job(request.session_id)
            return job if job and (request.all or request.turn_id in (None, job.turn_id)) else None
        return None

    def _turn_cancelled(self, request: m.TurnCancel) -> None:
        if job := self._job_stopped_by(request):
            self._stop(request.session_id, job)

    def _stop(self, session_id: str, job: Job) -> None:
        self._runners[session_id].stopped = job.job_id
        self._runners[session_id].wake()

    # The runners

    async def _run_once_recorded(self, session_id: str, recorded: Pending) -> None:
        with suppress(Refused):
            await recorded.wait()
            self._start_runner(session_id)

    def _start_runner(self, session_id: str) -> None:
        if self._nursery and session_id not in self._runners:
            self._runners[session_id] = Runner(self._sessions, session_id, self._times)
            self._nursery.start_soon(self._run_runner, session_id, name=f"job of {session_id}")
            self._first_runner.unpark_all()

    async def _run_runner(self, session_id: str) -> None:
        await keep_running(f"The job of session {session_id}", self._runners[session_id].run)
        del self._runners[session_id]

    def _session_changed(self, session_id: str) -> None:
        if runner := self._runners.get(session_id):
            runner.wake()

    async def _watch_the_clock(self) -> None:
        """Wake every job after a suspend, or when the clock is set. One timer serves them all."""
        while True:
            if not self._runners:
                await self._first_runner.park()
            offset = time.time() - trio.current_time()
            while self._runners and abs(time.time() - trio.current_time() - offset) < 1:  # noqa: ASYNC110
                await trio.sleep(_CLOCK_CHECK_SECONDS)
            for runner in self._runners.values():
                runner.wake()
