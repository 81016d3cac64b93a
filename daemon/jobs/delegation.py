"""The delegation tools: what a caller can do with its children. It reaches only its own descendants."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import cast

import trio
from attrs import evolve

from ...protocol import methods as m
from ...protocol.errors import Busy, Invalid, NotFound, Refused
from ...protocol.events import JobStarted
from ...protocol.text import clip
from ..config import Config
from ..sessions.api import Sessions, Task
from . import results
from .api import Jobs
from .results import Result
from .starts import Caller, Starts, require_not_denied

_RETRY_SECONDS = 1


class Delegation:
    def __init__(self, sessions: Sessions, jobs: Jobs, settings: Callable[[], Config]) -> None:
        self._sessions = sessions
        self._jobs = jobs
        self._tasks = jobs.tasks
        self._tables = jobs.tasks.tables
        self.starts = Starts(sessions, jobs, settings)

    # Whose child is whose

    def require_permission(self, caller: Caller) -> None:
        if caller.session_id and not self._sessions.get(caller.id).delegate:
            raise Invalid("This session may not delegate. Do the work yourself.")

    def descendants(self, caller: Caller) -> list[m.Session]:
        return list(map(self._sessions.get, self._tables.descendants(caller.id)))

    def is_working(self, child: m.Session) -> bool:
        return self._tasks.is_starting(child.session_id) or child.working

    def require_own(self, caller: Caller, session_id: str) -> None:
        """Refuse any session but a descendant. A deleted child counts until the caller has its result."""
        if caller.id not in self._tables.ancestors(session_id) and all(
            task.child != session_id for task in self._tables.tasks(caller.id)
        ):
            message = (
                f"You have no child `{clip(session_id)}`. Call status, with no arguments, to list yours."
            )
            raise NotFound(message)

    def _branches(self, caller: Caller) -> list[str]:
        """The branches of a caller that has a worktree, and of its descendants."""
        if not (caller.session_id and (session := self._sessions.get(caller.id)).worktree):
            return []
        return sorted({one.worktree.branch for one in (session, *self.descendants(caller)) if one.worktree})

    async def landing(self, caller: Caller, request: m.SessionLand) -> m.SessionLand:
        """Refuse work that an agent may not land. Returns the request, with the child's check by default."""
        self.require_own(caller, request.session_id)
        child = self._sessions.get(request.session_id)
        if child.worktree is None or child.worktree.creator_id != child.session_id:
            raise Invalid("That child has no worktree of its own. Its changes are in your directory already.")
        if self.is_working(child):
            raise Busy("That child is still working. Wait for it, or cancel it.")
        if child.last_outcome == "needs_review":
            raise Invalid("That child's work needs a review, so only the user can land it.")
        if child.job and child.job.until and child.job.outcome != "done":
            raise Invalid("That child's work has not passed its check. Use send to have the child go on.")
        if request.into and request.into not in (own := self._branches(caller) or [request.into]):
            # The child began from the caller's commits, which would land with it before their own check.
            raise Invalid(f"You can land only on these branches: {', '.join(own)}. Leave `into` out.")
        if request.check:
            test = m.RuleTest(request.check, child.cwd, child.provider, cast(m.Approve, child.approve))
            await require_not_denied(self._sessions, test)
            return request
        # Each `send` is a job too, so the job that had the check may not be the latest.
        jobs = self._sessions.job_history.marked(child.session_id, JobStarted.type, 0, child.last_seq)
        checks = [job.body.until for job in jobs if isinstance(job.body, JobStarted) and job.body.until]
        return evolve(request, check=checks[-1] if checks else None)

    # The tools

    async def send(self, caller: Caller, key: str, child: str, prompt: str) -> None:
        self.require_own(caller, child)
        await self.starts.send(caller, key, child, prompt)

    async def cancel(self, caller: Caller, child: str) -> None:
        """Stop the child. Its result is then not sent as a prompt, but a `wait` still gives it."""
        self.require_own(caller, child)
        if own := self._owed(caller, [child]):
            await self._tables.move(own, "stopping" if caller.session_id else "kept")
            self._tasks.changed(caller.id)
        if self._tasks.is_starting(child):
            self._jobs.start_soon(self.starts.stop_once_started, child)
        with suppress(NotFound):
            await self._jobs.cancel_turns(m.TurnCancel(child, all=True))

    async def result(self, caller: Caller, child: str, job_id: str | None) -> Result | None:
        """The result of that job, or else of the child's latest. None while the child works on it."""
        self.require_own(caller, child)
        session = self._sessions.get(child)
        latest = session.job.job_id if session.job else None
        if job_id in (None, latest) and self.is_working(session):
            return None
        if job_id is not None and not self._sessions.has(child, "job.ended", job_id):
            raise NotFound(f"That child has no job `{clip(job_id)}`. Leave `jobId` out.")
        return await results.of_job(self._sessions, child, wanted) if (wanted := job_id or latest) else None

    async def wait(
        self, caller: Caller, children: Collection[str] | None, seconds: float, most: int, *, repeated: bool
    ) -> tuple[dict[Task, Result], list[str]]:
        """Returns the results that were still owed, and the children that have yet to give theirs.

        The results are claimed. Call `confirm` once they have reached the caller, or else `release`.
        """
        for child in children or ():
            self.require_own(caller, child)
        if repeated and caller.session_id and not self._running_turn(caller):
            # The turn that asked has ended while there was no daemon, so the reply may reach nobody.
            return {}, list(dict.fromkeys(task.child for task in self._owed(caller, children)))
        finished, left = await self._await_results(caller, children, trio.current_time() + seconds)
        self._tasks.claimed.update(task.key for task in finished[:most])
        try:
            found = {task: await results.of_task(self._sessions, task) for task in finished[:most]}
        except BaseException:
            self.release(finished[:most])
            raise
        return found, list(dict.fromkeys(task.child for task in (*finished[most:], *left)))

    async def _await_results(
        self, caller: Caller, children: Collection[str] | None, deadline: float
    ) -> tuple[list[Task], list[Task]]:
        """Returns the tasks that have finished, and the others."""
        turn = self._running_turn(caller)
        self._tasks.waits[caller.id] += 1
        try:
            with self._sessions.lending(caller.id):
                while True:
                    changed, tasks = self._tasks.next_change(caller.id), self._owed(caller, children)
                    if turn and self._running_turn(caller) != turn:
                        return [], tasks  # The agent no longer listens for this reply.
                    finished = list(filter(self._tasks.is_finished, tasks))
                    if len(finished) == len(tasks) or trio.current_time() >= deadline:
                        return finished, [task for task in tasks if task not in finished]
                    await self._tasks.wait(changed, deadline - trio.current_time())
        finally:
            self._tasks.waits -= Counter([caller.id])
            self._tasks.wake(caller.id)

    def _owed(self, caller: Caller, children: Collection[str] | None) -> list[Task]:
        return [task for task in self._tasks.owed(caller.id) if children is None or task.child in children]

    def _running_turn(self, caller: Caller) -> m.Turn | None:
        session = self._sessions.get(caller.id) if caller.session_id else None
        return session.turn if session and session.state != "cancelling" else None

    def release(self, tasks: Collection[Task]) -> None:
        """Give up the claim on results that may not have reached the caller."""
        for task in tasks:
            self._tasks.claimed.discard(task.key)
            self._tasks.wake(task.caller)

    def confirm(self, caller: Caller, keys: Collection[str]) -> trio.Event:
        """These results have reached the caller. The event is set once that is on disk."""

        async def close() -> None:
            while True:
                with suppress(Refused):
                    await self._tables.close(self._tasks.with_keys(caller.id, keys))
                    break
                await trio.sleep(_RETRY_SECONDS)
            self._tasks.claimed.difference_update(keys)
            self._tasks.wake(caller.id)
            closed.set()

        closed = trio.Event()
        self._tasks.claimed.update(keys)
        self._jobs.start_soon(close)
        return closed
