"""Starts, follows and cancels jobs, and keeps a `Runner` going for each session that needs one."""

import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.acp import text_block
from ...protocol.convert import from_json, to_json
from ...protocol.errors import Busy, Invalid, KeyConflict, NotFound, Refused
from ...protocol.events import Event
from ...protocol.jobs import Job, JobSettings, turn_key
from ...protocol.text import clip
from ...providers.registry import Registry, usable_name
from ..config import JobTimes
from ..sessions.api import NewChild, NextTurn, Profile, RecordJob, Sessions
from ..system.side_tasks import keep_running
from ..system.sleep_inhibitor import SleepInhibitor
from . import budgets, chains, limits, prompts
from .admission import require_chain, require_providers
from .files import JobFiles
from .limits import Line
from .runner import Runner
from .status import spent_in
from .tasks import Tasks
from .values import JobMemory

#: How often the wall clock is compared with Trio's, which stands still while the machine is suspended.
_CLOCK_CHECK_SECONDS = 10


class Jobs:
    def __init__(self, sessions: Sessions, times: Callable[[], JobTimes], inhibitor: SleepInhibitor) -> None:
        self._sessions = sessions
        self._times = times
        self.tasks = Tasks(sessions)
        self.files = JobFiles(sessions, times)
        self.inhibitor = inhibitor
        self._line = Line(self.tasks.wake)
        self._running: set[str] = set()
        self._first_runner = trio.lowlevel.ParkingLot()
        self._nursery: trio.Nursery | None = None

    async def run(self, stopping: trio.Event) -> None:
        """Run until the daemon stops. The next daemon goes on with the jobs and children that are left."""
        with self._sessions.watch(self._session_changed):
            async with trio.open_nursery() as self._nursery:
                try:
                    for session_id in self.tasks.tables.with_work():
                        self._start_runner(session_id)
                    self._nursery.start_soon(self._watch_the_clock)
                    await stopping.wait()
                finally:
                    self._nursery.cancel_scope.cancel()
                    self._nursery = None

    def start_soon(self, function: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """For work that must go on if its client hangs up."""
        if self._nursery:
            self._nursery.start_soon(function, *arguments)

    # The methods

    async def create_session(
        self, request: m.SessionCreate, job: JobSettings, child: NewChild | None = None
    ) -> str:
        """Make the session, unless it could not run this job. Returns its id."""
        return await self._sessions.create(request, child=child, admit=partial(self._require_possible, job))

    def _require_possible(self, job: JobSettings, session: Profile, providers: Registry) -> None:
        if job.land and not self.files.can_land(session):
            raise Invalid("Only a session that has a worktree can land its work.")
        require_providers(job, session, providers)
        require_chain(self._sessions, job, session)

    async def start(
        self, request: m.JobStart, currency: str | None = None, first_try: str | None = None
    ) -> str:
        """Returns the job's id, once the job and its first prompt are on disk."""
        id = request.session_id
        providers = self._sessions.environments.providers_of(id)
        if names := [usable_name(providers, name) for name in request.fallbacks]:
            request = evolve(request, on_limit=[*names, *request.limit_steps[len(names) :]])
        if earlier := self._started_earlier(request):
            return earlier
        self._require_possible(request, self._sessions.state(id).profile, providers)
        if request.land:
            await self.files.require_target(id, request.into)
        job_id, settings = f"job-{secrets.token_hex(6)}", request.settings()
        await self.files.remember_old_job(self._sessions.state(id).profile)
        unguarded = await self.files.remember(id, job_id) if request.until else None
        state = self._sessions.state(id)
        require_chain(self._sessions, request, state.profile)  # A cycle may have formed meanwhile.
        spent = spent_in(self.tasks.tables.total_usage(id, state.usage, currency))
        ahead = [*([state.turn.id] if state.turn else []), *state.queue.turns]
        others = len({*self._sessions.turns(id), *([] if request.if_busy == "interrupt" else ahead)})
        limit = limits.withholding(request, self._sessions.known_limit(id, self._times().limit_retry))
        # Your own checkout has no checkpoint before each turn. So the job's first turn is held back until
        # `prepare` has recorded the check's files as the turns ahead of it have left them.
        records = request.until and not (unguarded or state.profile.worktree)
        # A limit is acted on only when the turn's place in the queue comes.
        pending = request.after or (ahead and (records or limit))
        job = Job(
            job_id=job_id,
            state="pending" if pending else "running",
            started=round(time.time(), 3),
            turns=1,
            other_turns=others,
            tokens_before=spent.tokens,
            cost_before=spent.cost,
            **settings,
        )
        memory = JobMemory(
            state.profile.provider,
            spent,
            behind=bool(ahead or pending or limit),
            currency=currency,
            guarded=not unguarded,
            first_try=first_try,
            if_completed=request.if_completed,
        )
        started = events.JobStarted(job_id=job_id, key=request.key, other_turns=others, **settings)
        note = prompts.note(job, request.prompt, self._sessions.environments.ports(id))
        budget = budgets.for_first_turn(job, currency)
        turn = NextTurn(request.first_turn(turn_key(job_id, 1)), note=note, budget=budget)
        bodies: list[events.Body] = [started, unguarded] if unguarded else [started]
        step = RecordJob(job, to_json(memory), bodies, turn, withheld=None if pending else limit)
        try:
            await self._sessions.post_job(id, step).wait()
        except Refused:
            # The same request may have been just ahead in the session's mailbox.
            if earlier := self._started_earlier(request):
                return earlier
            raise
        return job_id

    async def retry(self, request: m.JobRetry) -> m.RetriedJobs:
        self._named_job(m.JobWait(request.session_id))
        first, *followers = chains.failed_behind(self._sessions, request.session_id)
        retried = m.RetriedJobs(jobs=[await self._start_again(first)], skipped=[])
        for session_id in followers:
            try:
                retried["jobs"].append(await self._start_again(session_id))
            except (Invalid, NotFound, Busy) as refusal:
                retried["skipped"].append({"sessionId": session_id, "message": str(refusal)})
        return retried

    async def _start_again(self, session_id: str) -> m.RetriedJob:
        profile = self._sessions.state(session_id).profile
        job, memory = profile.job, from_json(profile.job_notes, JobMemory)
        assert job
        prompt = self._sessions.events.keyed_prompt(session_id, turn_key(job.job_id, 1))
        has_started = job.began or memory.prepared  # It then has the work that it followed.
        settings = evolve(job, after=None if has_started else job.after).settings()
        if job.fallbacks:  # It may go back to the provider that it was handed over from.
            left = memory.limits.keys() - {profile.provider, *job.fallbacks}
            usable = left.intersection(self._sessions.environments.providers_of(session_id))
            settings["on_limit"] = [*sorted(usable), *job.limit_steps] if usable else job.on_limit
        first_try = memory.first_try or (job.job_id if has_started else None)
        # To try again does not send a prompt that was held back because the work before it had failed.
        if_completed = memory.if_completed and self._was_dropped(session_id, job)
        request = m.JobStart(session_id, prompt, if_completed=if_completed, **settings)
        job_id = await self.start(request, memory.currency, first_try)
        return {"sessionId": session_id, "jobId": job_id}

    def _was_dropped(self, session_id: str, job: Job) -> bool:
        """Whether the job's first prompt left the queue before its place came."""
        queued = self._sessions.find(session_id, "key", turn_key(job.job_id, 1))
        match queued and self._sessions.find(session_id, events.TurnEnded.type, queued.turn_id or ""):
            case Event(body=events.TurnEnded(delivered=False, error=None)):
                return True
        return False

    async def repair(self, request: m.JobRepair) -> m.Repaired:
        id, profile = request.session_id, self._sessions.state(request.session_id).profile
        if profile.open_job:
            raise Busy("The session has a job already. Wait for that job, or cancel it.")
        last = profile.job or JobSettings()
        until = None if request.no_check else request.check or last.until
        settings = evolve(
            JobSettings(**last.settings()),
            until=until,
            protect=last.protect if until else None,
            unprotect=last.unprotect if until else None,
            land=True,
            squash=request.squash,
            into=request.into,
            after=None,
        )
        landed = await self.files.land(id, settings, trio.Event(), may_repair=True, by_hand=True)
        if landed.repair:
            await self.files.accept(profile)
            job_id = await self.start(m.JobStart(id, [text_block(landed.repair)], **settings.settings()))
            return {"message": landed.message, "jobId": job_id}
        if not landed.succeeded:
            raise Invalid(f"{landed.message} The agent cannot put that right.")
        return {"message": landed.message}

    async def hand_over(self, request: m.SessionHandOver) -> None:
        """`session.handOver`. An open job's budgets must hold with the new provider too."""
        id, environments = request.session_id, self._sessions.environments
        if job := (profile := self._sessions.state(id).profile).open_job:
            profile = evolve(profile, provider=environments.usable_provider(id, request.provider))
            require_providers(evolve(job, on_limit="fail"), profile, environments.providers_of(id))
        await self._sessions.hand_over(request)

    def _started_earlier(self, request: m.JobStart) -> str | None:
        found = self._sessions.find(request.session_id, "job.key", request.key) if request.key else None
        if found is None or not isinstance(started := found.body, events.JobStarted):
            return None
        prompt = self._sessions.events.keyed_prompt(request.session_id, turn_key(started.job_id, 1))
        if (started.settings(), prompt) != (request.settings(), request.prompt):
            raise KeyConflict("That key was used for a different job. Use a new key.")
        return started.job_id

    async def wait(self, request: m.JobWait | m.JobCancel) -> Event:
        job_id = self._named_job(request)
        return await self._sessions.events.wait_for(request.session_id, events.JobEnded.type, job_id)

    async def cancel(self, request: m.JobCancel) -> Event:
        request = evolve(request, job_id=(job_id := self._named_job(request)))
        if not self._sessions.has(request.session_id, events.JobEnded.type, job_id):
            await self._sessions.post(request).wait()
        return await self.wait(request)

    async def cancel_turns(self, request: m.TurnCancel) -> tuple[list[str], str | None]:
        """`turn.cancel`. Returns the ids of the turns and of the job that it has ended."""
        job = None
        with suppress(Refused):  # A journal that cannot be read must not keep Stop from the agent.
            job = self._sessions.state(request.session_id).profile.open_job
        turn_ids = await self._sessions.cancel(request)
        if job is None or self._sessions.state(request.session_id).profile.stop.job_id != job.job_id:
            return turn_ids, None
        await self.wait(m.JobWait(request.session_id, job.job_id))
        return turn_ids, job.job_id

    async def before_deletion(self, session_id: str) -> None:
        """What an open job has done to the user's own checkout outlasts its session."""
        with suppress(Refused):
            profile = self._sessions.state(session_id).profile
            if (job := profile.open_job) and job.until and job.began and not profile.worktree:
                await self.files.remember_unchecked(session_id, job, from_json(profile.job_notes, JobMemory))

    def _named_job(self, request: m.JobWait | m.JobCancel) -> str:
        latest = self._sessions.state(request.session_id).profile.job
        if (job_id := request.job_id) is None and latest:
            return latest.job_id
        if job_id is None or not self._sessions.has(request.session_id, events.JobStarted.type, job_id):
            named = "" if job_id is None else f" `{clip(job_id)}`"
            raise NotFound(f"This session has no job{named}.")
        return job_id

    # The runners

    def _session_changed(self, session_id: str) -> None:
        """A change to a child is also a change to its parent: to its spending, or to what it waits for."""
        try:
            self.tasks.wake(session_id, *(callers := self.tasks.tables.ancestors(session_id)))
            self.tasks.wake_followers(session_id)
            if callers:
                self._sessions.announce(callers[0])
            elif not self._sessions.exists(session_id):
                self.tasks.wake()  # Nothing says any more whose child the deleted session was.
            if session_id not in self._running and self.tasks.tables.has_work(session_id):
                self._start_runner(session_id)
        except Refused:
            self.tasks.wake()
            self._start_runner(session_id)

    def _start_runner(self, session_id: str) -> None:
        if session_id not in self._running:
            self._running.add(session_id)
            self.start_soon(self._run_runner, session_id)
            self._first_runner.unpark_all()

    async def _run_runner(self, session_id: str) -> None:
        runner = Runner(
            session_id, self._sessions, self.tasks, self.files, self._line, self.inhibitor, self._times
        )
        await keep_running(f"The job of session {session_id}", runner.run)
        self._running.remove(session_id)
        self._session_changed(session_id)  # New work may have come as the runner ended.

    async def _watch_the_clock(self) -> None:
        """Wake every job after a suspend, or when the clock is set. One timer serves them all."""
        while True:
            if not self._running:
                await self._first_runner.park()
            offset = time.time() - trio.current_time()
            while self._running and abs(time.time() - trio.current_time() - offset) < 1:  # noqa: ASYNC110
                await trio.sleep(_CLOCK_CHECK_SECONDS)
            self.tasks.wake()
