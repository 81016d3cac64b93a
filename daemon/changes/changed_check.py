"""Finds what a job has changed of its check's files, and runs the check with those files as they were."""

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
from .bases import find_base
from .checkpoints import Checkpoints
from .guards import conflict_markers
from .merging import merge_favouring
from .services import Workspaces


@frozen
class ChangedCheck:
    _workspaces: Workspaces
    _session: Session
    #: The session's worktree or, if it has none, the user's own checkout in that role.
    _worktree: Worktree
    _git: Git
    _checkpoints: Checkpoints
    #: The commit that has the files as they were when the job began.
    _start: str
    #: The commit that was checked out then.
    _start_head: str
    _work: Snapshot
    _changed: check_files.Changed

    @property
    def paths(self) -> list[str]:
        """The check's files that differ between the start and the work."""
        return self._changed.paths

    async def check_without(self, line: str, environment: Environment) -> run_program.Outcome:
        """Run the check in a scratch tree that has the work, but for its changes to `paths`.

        If that fails, it may be only for a new test that needs a new helper. Then the old tests decide.
        """
        work = self._work
        workspaces, settings = self._workspaces, self._workspaces.settings()
        await self._checkpoints.repository.give_back(work.commit, self._start)
        parent = None if self._session.worktree else workspaces.home.worktrees.resolve()
        async with workspaces.scratch.open(
            self._git, self._worktree, work.head or self._start, parent
        ) as scratch:
            # Set-up comes first, so that it installs any dependency that the job has added.
            await scratch.set_up(work.tree, settings, environment)
            await _restore(scratch.git, self._start, self.paths)
            # A job may begin with conflicts to resolve, and no check passes with their markers.
            marked = await conflict_markers(scratch.git, self._start_head, self._start)
            await _restore(scratch.git, self._start_head, sorted(set(marked).intersection(self.paths)))
            outcome = await scratch.check(line, self._session.cwd, settings, environment)
            if not (outcome.status and self._changed.new_tests):
                return outcome
            await _restore(scratch.git, self._start, self._changed.new_tests)
            old_tests = await scratch.check(line, self._session.cwd, settings, environment)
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


async def record_start(workspaces: Workspaces, session: Session, job_id: str) -> None:
    """For a session that has no worktree, and so no checkpoint before the job's first turn."""
    checkout, _, checkpoints = await _in_own_checkout(workspaces, session)
    if not checkpoints.repository.exists():
        await checkpoints.repository.create(checkout.base)
    await checkpoints.record(f"before/{job_id}")


async def find(workspaces: Workspaces, session: Session, job: Job, first_turn: str) -> ChangedCheck:
    if worktree := session.worktree:
        workspace = await workspaces.get(worktree, session.session_id)
        git, checkpoints = workspace.git, workspace.checkpoints
        found = await checkpoints.load(f"before/{first_turn}")
        base, _ = await find_base(workspace)
        # If that checkpoint failed, all of the unlanded work counts as the job's.
        began, lent = found.popitem()[1] if found else None, checkpoints.repository.lent_to(git)
        start = began.commit if began else base.commit
        into = job.into and await git.branch_tip(job.into)
        for merged in filter(None, (base.commit, into and await git.answer("merge-base", "HEAD", into))):
            if not await lent.is_ancestor(merged, start):
                # The target has been merged in since. Its changes are not the job's.
                start = await lent.private_commit(await merge_favouring(lent, start, merged), merged)
    else:
        worktree, git, checkpoints = await _in_own_checkout(workspaces, session)
        if not (found := await checkpoints.load(f"before/{job.job_id}")):
            raise Invalid("The record of the files as they were when the job began is gone.")
        start = (began := found.popitem()[1]).commit
    async with workspaces.lock(worktree.path):
        work = await checkpoints.take()
    lent, head = checkpoints.repository.lent_to(git), (began and began.head) or start
    changed = await check_files.changed(lent, job, session.cwd, start, work.tree)
    return ChangedCheck(workspaces, session, worktree, git, checkpoints, start, head, work, changed)
