"""Finds what a job has changed of its check's files, and runs the check with those files as they were."""

import math
from collections.abc import Iterable

from attrs import frozen

from ...protocol.errors import Invalid
from ...protocol.jobs import Job
from ...protocol.methods import Session, Worktree
from ...providers.config.environment import Environment
from ..git.command import Git, nul_terminated
from ..git.private_repository import PrivateRepository
from ..git.snapshots import Snapshot
from ..system import run_program
from . import check_files
from .checkpoints import Checkpoints
from .guards import conflict_markers
from .services import Workspaces


@frozen
class ChangedCheck:
    _workspaces: Workspaces
    _session: Session
    #: The session's worktree or, if it has none, the user's own checkout in that role, with no name.
    _worktree: Worktree
    _git: Git
    _checkpoints: Checkpoints
    #: The commit that has the files as they were when the job began.
    _start: str
    #: The commit that was checked out then.
    _start_head: str
    _work: Snapshot
    _changed: check_files.Changed
    #: A scratch tree lacks these, or has them as set-up makes them.
    _ignored: check_files.Ignored

    @property
    def paths(self) -> list[str]:
        """The check's files that differ between the start and the work."""
        return sorted([*self._changed.paths, *self._ignored.settings, *self._ignored.dependencies])

    async def check_without(self, line: str, environment: Environment) -> run_program.Outcome:
        """Run the check in a scratch tree that has the work, but for its changes to `paths`.

        If that fails, it may be only for a new test that needs a new helper. Then the old tests decide.
        """
        if self._ignored.dependencies and not self._session.worktree:
            # A scratch tree takes its packages from this checkout, and so would have the edit too.
            raise Invalid("A dependency in your checkout has been edited. Install it again to undo that.")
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


async def find(
    workspaces: Workspaces, session: Session, job: Job, first: str, unfinished: Iterable[tuple[str, str]]
) -> ChangedCheck:
    """`first` names the checkpoint at which the job began.

    `unfinished` names the first and last checkpoints of the earlier jobs whose work nobody has accepted,
    latest first. What those jobs did to the check's files counts as this job's doing.
    """
    targets: list[str] = []
    if worktree := session.worktree:
        workspace = await workspaces.get(worktree, session.session_id)
        git, checkpoints, base = workspace.git, workspace.checkpoints, await workspace.base()
        began, periods = await checkpoints.get(first), [(workspace.by_products.set_up_at, math.inf)]
        into = job.into and await git.branch_tip(job.into)
        targets += filter(None, (base.commit, into and await git.answer("merge-base", "HEAD", into)))
    else:
        worktree, git, checkpoints = await _in_own_checkout(workspaces, session)
        if not (began := await checkpoints.get(first)):
            raise Invalid("The record of the files as they were when the job began is gone.")
        periods = [(began.time, math.inf)]
    lent = checkpoints.repository.lent_to(git)

    async def with_targets(commit: str) -> str:
        for target in targets:
            if not await lent.is_ancestor(target, commit):
                # The target has been merged in since. Its changes are not the job's.
                commit = await lent.private_commit(await lent.merge_favouring(commit, target), target)
        return commit

    # If the job's first checkpoint failed, all of the unlanded work counts as the job's.
    start = await with_targets(began.commit if began else targets[0])
    head = (began and began.head) or start
    for names in unfinished:
        before, after = await checkpoints.get_each(*names)
        if after and after.head != head and not session.worktree:
            break  # In your own checkout, a commit accepts the work.
        if before and after:
            ends = await with_targets(before.commit), await with_targets(after.commit)
            start = await _as_before(lent, job, session.cwd, start, *ends)
            periods.append((before.time, after.time))
    ignored = await check_files.changed_but_ignored(git, job, session.cwd, periods)
    async with workspaces.lock(worktree.path):
        work = await checkpoints.take()
    changed = await check_files.changed(lent, job, session.cwd, start, work.tree)
    return ChangedCheck(workspaces, session, worktree, git, checkpoints, start, head, work, changed, ignored)


async def _as_before(git: Git, job: Job, cwd: str, start: str, before: str, after: str) -> str:
    """`start`, without an earlier job's changes to the check's files. A file that was edited since stays."""
    changed = set((await check_files.changed(git, job, cwd, before, after)).paths)
    if not (untouched := changed.difference(await git.differences(after, start))):
        return start
    earlier = await git.differences(before, after)
    tree = await git.tree_with(start, {path: earlier[path].old for path in untouched})
    return await git.private_commit(tree, start)
