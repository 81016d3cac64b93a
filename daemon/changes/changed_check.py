"""Finds what a job has changed of its check's files, and runs the check with those files as they were."""

import math
import os
import time

from attrs import evolve, field, frozen

from ...protocol.errors import Invalid
from ...protocol.jobs import Job
from ...protocol.methods import Session, Worktree
from ...providers.config.environment import Environment
from ..git.command import Git, nul_terminated
from ..git.private_repository import PrivateRepository
from ..git.snapshots import Snapshot
from ..system import run_program
from . import check_files, unaccepted
from .checkpoints import Checkpoints
from .guards import conflict_markers
from .services import Workspaces
from .unaccepted import Change, Period, Versions


@frozen
class ChangedCheck:
    _workspaces: Workspaces
    _session: Session
    _job: Job
    #: The session's worktree or, if it has none, the user's own checkout in that role, with no name.
    _worktree: Worktree
    _git: Git
    _checkpoints: Checkpoints
    #: The commit that has the files as they were when the job began, without the `_inherited` changes.
    _start: str
    #: The commit that was checked out then.
    _start_head: str
    #: An ignored file that was written after this time is the job's doing.
    _since: float
    _inherited: list[Change]
    _work: Snapshot
    #: The commit whose files the user has accepted.
    _accepted: str
    _changed: check_files.Changed
    #: A scratch tree lacks these, or has them as set-up makes them.
    _ignored: check_files.Ignored = field(factory=check_files.Ignored)

    @property
    def paths(self) -> list[str]:
        """The check's files that differ between the start and the work."""
        return sorted([*self._changed.paths, *self._ignored.settings, *self._ignored.dependencies])

    async def with_ignored_files(self) -> "ChangedCheck":
        earlier = unaccepted.read(self._workspaces, root := self._git.cwd).periods
        periods = [
            (self._since, math.inf),
            *((one.start, one.end) for one in earlier if one.checkout == root),
        ]
        ignored = await check_files.changed_but_ignored(self._git, self._job, self._session.cwd, periods)
        return evolve(self, ignored=ignored)

    async def check_without(self, line: str, environment: Environment) -> run_program.Outcome:
        """Run the check in a scratch tree that has the work, but for its changes to `paths`.

        If that fails, it may be only for a new test that needs a new helper. Then the old tests decide.
        """
        if any(os.path.isabs(path) or not self._session.worktree for path in self._ignored.dependencies):
            # A scratch tree takes its packages from the user's, and so would have the edit too.
            raise Invalid("A dependency of your own has been edited. Install it again to undo that.")
        work, cwd, head = self._work, self._session.cwd, self._work.head or self._start
        await self._checkpoints.repository.give_back(work.commit, self._start)
        async with self._workspaces.scratch.open(self._git, self._worktree, head, environment) as scratch:
            # Set-up comes first, so that it installs any dependency that the job has added.
            await scratch.set_up(work.tree)
            await _restore(scratch.git, self._start, self._changed.paths)
            # A job may begin with conflicts to resolve, and no check passes with their markers.
            marked = await conflict_markers(scratch.git, self._start_head, self._start)
            await _restore(scratch.git, self._start_head, sorted(set(marked).intersection(self.paths)))
            outcome = await scratch.check(line, cwd)
            if not (outcome.status and self._changed.new_tests):
                return outcome
            await _restore(scratch.git, self._start, self._changed.new_tests)
            old_tests = await scratch.check(line, cwd)
            return old_tests if old_tests.status == 0 else outcome

    async def hand_on(self) -> None:
        """As the job ends, record what later jobs answer for. If it is done, it has cleared its check."""
        job, root, line = self._job, self._git.cwd, self._job.until or ""
        cleared = line if job.outcome == "done" else None
        checks = dict.fromkeys(self._changed.paths and self._changed.paths + self._changed.new_tests, line)
        checks |= {change.path: change.check for change in self._inherited}
        left = await self._changes_left(checks) if checks else []
        replaced = {(change.path, change.version) for change in left}
        async with unaccepted.editing(self._workspaces, root) as record:
            record.changes = [one for one in record.changes if (one.path, one.version) not in replaced]
            record.changes += [change for change in left if change.check != cleared]
            if not self._session.worktree:
                periods = [*record.periods, Period(root, line, self._since, time.time())]
                record.periods = [one for one in periods if (one.checkout, one.check) != (root, cleared)]

    async def _changes_left(self, checks: dict[str, str]) -> list[Change]:
        """`checks` has the paths to look at, each with the check that can clear it."""
        repository = self._checkpoints.repository
        git = repository.lent_to(self._git)
        versions = await Versions.of(git, self._work.tree, self._accepted)
        left = [
            Change(path, versions[path], *difference.old, checks[path], self._job.job_id)
            for path, difference in (await git.differences(self._start, self._work.tree)).items()
            if path in checks
        ]
        await repository.give_back(*(change.object for change in left))  # Other sessions look for them there.
        return left


async def _restore(git: Git, source: str, paths: list[str]) -> None:
    if paths:
        options = ("--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul")
        git = git.with_variables(GIT_LITERAL_PATHSPECS="1")
        await git.output("restore", f"--source={source}", *options, stdin=nul_terminated(paths))


async def _in_own_checkout(workspaces: Workspaces, session: Session) -> tuple[Worktree, Git, Checkpoints]:
    git = await workspaces.git_for(session.session_id, session.cwd)
    git = git.at(await git.root())
    if (head := await git.find_commit("HEAD")) is None:
        raise Invalid("The repository has no commit yet.")
    own = PrivateRepository(git, workspaces.home.sessions / session.session_id / "job-starts")
    checkpoints = Checkpoints(git, own, None, workspaces.settings().checkpoint_limits)
    return Worktree("", git.cwd, "", head, git.cwd), git, checkpoints


async def record(workspaces: Workspaces, session: Session, name: str) -> None:
    """For a session that has no worktree, and so no checkpoints of its turns."""
    checkout, _, checkpoints = await _in_own_checkout(workspaces, session)
    if not checkpoints.repository.exists():
        await checkpoints.repository.create(checkout.base)
    await checkpoints.record(name)


async def has_unaccepted(workspaces: Workspaces, session: Session) -> bool:
    """Whether the session's repository has anything on record that a job could clear."""
    if session.worktree:
        root = session.worktree.path
    else:
        root = await (await workspaces.git_for(session.session_id, session.cwd)).root()
    return unaccepted.read(workspaces, root) != unaccepted.Record()


async def find(workspaces: Workspaces, session: Session, job: Job, first: str) -> ChangedCheck:
    """`first` names the checkpoint at which the job began. The result has no ignored files yet."""
    targets: list[str] = []
    if worktree := session.worktree:
        workspace = await workspaces.get(worktree, session.session_id)
        git, checkpoints, accepted = workspace.git, workspace.checkpoints, (await workspace.base()).commit
        began, since = await checkpoints.get(first), workspace.by_products.set_up_at
        into = job.into and await git.branch_tip(job.into)
        targets += filter(None, (accepted, into and await git.answer("merge-base", "HEAD", into)))
        accepted_then = [*targets, worktree.base]
    else:
        worktree, git, checkpoints = await _in_own_checkout(workspaces, session)
        if not (began := await checkpoints.get(first)):
            raise Invalid("The record of the files as they were when the job began is gone.")
        since, accepted, accepted_then = began.time, worktree.base, [began.head or worktree.base]
    lent = checkpoints.repository.lent_to(git)
    # If the job's first checkpoint failed, all of the unlanded work counts as the job's.
    start = began.commit if began else accepted
    if inherited := await unaccepted.read(workspaces, git.cwd).changes_in(lent, start, *accepted_then):
        start = await lent.private_commit(await lent.tree_with(start, unaccepted.originals(inherited)), start)
    for target in targets:
        if not await lent.is_ancestor(target, start):
            # The target has been merged in since. Its changes are not the job's.
            start = await lent.private_commit(await lent.merge_favouring(start, target), target)
    async with workspaces.lock(worktree.path):
        work = await checkpoints.take()
    changed = await check_files.changed(lent, job, session.cwd, start, work.tree)
    head = (began and began.head) or start
    place = workspaces, session, job, worktree, git, checkpoints
    return ChangedCheck(*place, start, head, since, inherited, work, accepted, changed)
