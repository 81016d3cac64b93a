"""All that a job does with its session's files: it looks at the work, checks it, and lands it."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.errors import Refused
from ...protocol.events import Event
from ...protocol.jobs import Job, JobSettings, turn_key
from ..changes import changed_check, merging, unaccepted
from ..changes.access import name_turns, workspace_of, worktree_of
from ..changes.land import Unchecked, land, target_branch
from ..changes.landings import unmoved
from ..changes.workspace import Workspace, local_name
from ..config import JobTimes
from ..sessions.api import Profile, Sessions
from ..system.run_program import Outcome
from . import chains, prompts
from .values import Checked, JobMemory, Landed, Prepared, Work

_LOGS_KEPT = 10
_NEED_A_MERGE = ("conflict", "check_failed")


class JobFiles:
    def __init__(self, sessions: Sessions, times: Callable[[], JobTimes]) -> None:
        self._sessions = sessions
        self._workspaces = sessions.workspaces
        self._times = times

    def can_land(self, session: Profile) -> bool:
        return session.worktree is not None

    async def require_target(self, session_id: str, into: str | None) -> None:
        """Refuse a job that has no branch to land on, before its work is done."""
        await target_branch(await workspace_of(self._sessions, session_id), into)

    async def remember(self, session_id: str, job_id: str) -> events.Notice | None:
        """Record the check's files as a job begins. Returns a notice if that cannot be done."""
        try:
            if not (session := self._sessions.get(session_id)).worktree:
                await changed_check.record(self._workspaces, session, f"before/{job_id}")
        except Refused as refusal:
            title = "The check's own files are not guarded, so the agent could pass by weakening them"
            return events.Notice("warning", title, str(refusal), "unguarded")
        return None

    async def remember_unchecked(self, session_id: str, job: Job, memory: JobMemory) -> None:
        """For a job that ends with no check after its last turn: record what later jobs answer for."""
        with suppress(Refused):
            if changes := await self._changes_to_check(session_id, job, memory):
                await changes.remember(passed=False)

    async def remember_old_job(self, session: Profile) -> None:
        """A job that ended in version 0.2 has left no such record, and has no `began`."""
        job = session.job
        if session.worktree and job and job.until and job.began is None and job.outcome not in (None, "done"):
            await self.remember_unchecked(session.id, job, JobMemory())

    async def accept(self, session: Profile) -> None:
        """The user has been told what the latest job changed of the check's files, and wants it to land."""
        if (job := session.job) and job.reason == "check_changed" and session.worktree:
            async with unaccepted.editing(self._workspaces, session.worktree) as record:
                record.changes = [change for change in record.changes if change.job_id != job.job_id]

    async def prepare(self, session_id: str, job: Job) -> Prepared:
        """Bring in the work that the job follows. Doing that twice changes nothing more."""
        state = self._sessions.state
        try:
            for other in job.after or () if job.state == "pending" else ():
                if chains.has_work_apart(state(session_id).profile, state(other).profile):
                    merged = await merging.merge_work_of(self._sessions, session_id, other)
                    told = prompts.about_conflicts(merged.conflicts) if merged.conflicts else None
                    notice = events.Notice("info", f"Merged in the work of session {other}", told, "merged")
                    await self._sessions.note(
                        session_id, notice, told and f"Other work was merged in. {told}"
                    )
        except Refused as refusal:
            return Prepared(str(refusal))
        if job.until:  # What the jobs and turns ahead have changed is not this job's doing.
            await self.remember(session_id, job.job_id)
        return Prepared()

    async def work(self, session_id: str, job: Job, memory: JobMemory) -> Work | None:
        """After the job's latest turn. None if the session has no worktree, or git cannot say."""
        with suppress(Refused):
            if worktree := self._sessions.get(session_id).worktree:
                async with self._workspaces.open(worktree, session_id) as workspace:
                    return await self._work_in(workspace, memory.first_try or job.job_id, job.turn_id or "")
        return None

    async def _work_in(self, workspace: Workspace, first_try: str, turn_id: str) -> Work:
        id, checkpoints = workspace.session_id, workspace.checkpoints
        work, base = await workspace.take_work(), await workspace.base()
        git, tree = checkpoints.repository.lent_to(workspace.git), work.snapshot.tree
        is_empty = not await git.differences(base.commit, tree)
        # The unlanded work of the jobs that it follows is not this job's own.
        first = _follows_others(self._sessions, id, first_try) and _first_checkpoint(
            self._sessions, id, first_try
        )
        if first and (began := await checkpoints.get(first)):
            is_empty = is_empty or set(await git.differences(began.tree, tree)).issubset(work.left_out)
        before, after = await checkpoints.get_each(f"before/{turn_id}", f"after/{turn_id}")
        return Work(tree, is_empty, untouched=bool(before and after and before.tree == after.tree))

    async def check(self, session_id: str, job: Job, memory: JobMemory) -> Checked:
        """If the check passes and the job has changed its files, it runs again with those as they were."""
        assert job.until
        name, changes, fault = f"turn-{job.turns + job.other_turns}", None, None
        turns = name_turns(self._sessions, session_id) if job.land else None
        try:
            # This comes first, since the check itself may write to its files.
            changes = await self._changes_to_check(session_id, job, memory)
        except Refused as refusal:
            fault = str(refusal)
        outcome = await self._sessions.run_shell(session_id, job.until, self._times().check_timeout)
        checked = evolve(await self._result(session_id, name, outcome), turns=turns)
        if checked.status == 0 and fault:
            checked = evolve(checked, second=Checked(None, fault))
        elif checked.status == 0 and changes and changes.paths:
            try:
                again = await changes.check_without(job.until, self._sessions.environment(session_id))
            except Refused as refusal:
                again = Outcome(None, output_tail=str(refusal))
            second = await self._result(session_id, f"{name}-original", again)
            checked = evolve(checked, files=changes.paths, second=second)
        if changes:
            await changes.remember(passed=(checked.second or checked).status == 0)
        return checked

    async def _changes_to_check(
        self, id: str, job: Job, memory: JobMemory
    ) -> changed_check.ChangedCheck | None:
        """None if the check's files were not recorded as the job began."""
        session, first = self._sessions.get(id), _first_checkpoint(self._sessions, id, job.job_id)
        if not (first and (session.worktree or memory.guarded)):
            return None
        return await changed_check.find(self._workspaces, session, job, first)

    async def _result(self, session_id: str, name: str, outcome: Outcome) -> Checked:
        log = await self.save_log(session_id, name, outcome.log) if outcome.log else None
        return Checked(outcome.status, outcome.output_tail, outcome.timed_out, log)

    async def save_log(self, session_id: str, name: str, text: str) -> str | None:
        """Returns the file's path, unless it cannot be written."""
        path = self._workspaces.home.check_logs(session_id) / f"{name}.log"
        with suppress(OSError):
            await trio.to_thread.run_sync(_write_log, path, text)
            return str(path)
        return None

    def _unresolved_conflict(self, session_id: str, job: JobSettings) -> m.Landed | None:
        """A landing's conflict that the agent has had no turn to resolve, as after a restart.

        The target may be merged in already. A binary file has no markers, so it would then land as it is.
        """
        marked, session = self._sessions.job_history.marked, self._sessions.get(session_id)
        branch = job.into or local_name(worktree_of(session).base_ref or "")
        since = marked(session_id, events.TurnEnded.type, 0, session.last_seq)[-1].seq
        for event in marked(session_id, events.LandingEnded.type, since, session.last_seq)[-1:]:
            match event.body:
                case events.LandingEnded(outcome="conflict") as ended if ended.branch == branch:
                    return unmoved("conflict", ended.message, branch) | {"prompt": ended.message}
        return None

    async def land(
        self,
        session_id: str,
        job: JobSettings,
        give_up: trio.Event,
        *,
        may_repair: bool,
        by_hand: bool = False,
        checked_turns: str | None = None,
    ) -> Landed:
        request = m.SessionLand(session_id, job.into, bool(job.squash), job.until, no_check=not job.until)
        try:
            unresolved = None if by_hand else self._unresolved_conflict(session_id, job)
            result = unresolved or await land(self._sessions, request, give_up, checked_turns)
        except Unchecked as refusal:
            return Landed(False, str(refusal), unchecked=True)
        except Refused as refusal:
            return Landed(False, str(refusal))
        outcome, message, prompt = result["outcome"], result["message"], result["prompt"]
        if prompt is None:
            return Landed(outcome in ("landed", "unchanged"), message)
        # Other failures, such as a commit that git refuses, may well be the user's to put right.
        is_for_the_agent = by_hand or outcome in (
            *_NEED_A_MERGE,
            "conflict_markers",
            "unfinished",
            "submodule_behind",
        )
        if not (may_repair and is_for_the_agent) or give_up.is_set():
            command = evolve(request, check=None, no_check=False).repair_command()  # It has the job's check.
            return Landed(False, f"{message} To have the agent resolve it: turnkeeper {command}")
        repair = f"Your work did not land. {prompt}"
        if outcome in _NEED_A_MERGE:
            try:
                merged = await merging.merge_branch(self._sessions, session_id, result["branch"])
                repair = prompts.after_a_failed_landing(result, merged.conflicts, merged.subjects)
                repair += prompts.about_restored(merged.restored)
            except Refused as refusal:
                repair += f" (Turnkeeper could not merge: {refusal})"
        return Landed(False, message, repair)


def _write_log(path: Path, text: str) -> None:
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(0o700, exist_ok=True)
    path.write_text(text, "utf-8")
    for old in sorted(path.parent.iterdir(), key=lambda log: log.stat().st_mtime_ns)[:-_LOGS_KEPT]:
        old.unlink()


def _follows_others(sessions: Sessions, session_id: str, job_id: str) -> bool:
    event = sessions.find(session_id, events.JobStarted.type, job_id)
    return bool(event and isinstance(event.body, events.JobStarted) and event.body.after)


def _first_checkpoint(sessions: Sessions, session_id: str, job_id: str) -> str | None:
    """Your own checkout is recorded before each job, and a worktree before each prompt that is sent.

    None if no prompt of the job's has been, as when a usage limit withholds them.
    """
    if not sessions.state(session_id).profile.worktree:
        return f"before/{job_id}"
    for number in count(1):
        if not (queued := sessions.find(session_id, "key", turn_key(job_id, number))):
            break
        match sessions.find(session_id, events.TurnEnded.type, queued.turn_id or ""):
            case None | Event(body=events.TurnEnded(delivered=True)):
                return f"before/{queued.turn_id}"
    return None
