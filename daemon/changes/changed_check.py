"""Finds what a job has changed of its check's files, and runs the check with those files as they were."""

from attrs import frozen

from ...protocol.jobs import Job
from ...protocol.methods import Session, Worktree
from ...providers.config.environment import Environment
from ..git.command import Git, invalid, nul_terminated
from ..git.private_repository import PrivateRepository
from ..git.snapshots import Snapshot
from ..system import run_program
from . import check_files
from .bases import find_base
from .checkpoints import Checkpoints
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
    _work: Snapshot
    #: The check's files that differ between the two.
    paths: list[str]

    async def check_without(self, line: str, environment: Environment) -> run_program.Outcome:
        """Run the check in a scratch tree that has the work, but for its changes to `paths`."""
        work = self._work
        workspaces, settings = self._workspaces, self._workspaces.settings()
        await self._checkpoints.repository.give_back(work.commit, self._start)
        parent = None if self._session.worktree else workspaces.home.worktrees.resolve()
        async with workspaces.scratch.open(
            self._git, self._worktree, work.head or self._start, parent
        ) as scratch:
            # Set-up comes first, so that it installs any dependency that the job has added.
            await scratch.set_up(work.tree, settings, environment)
            options = ("--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul")
            git = scratch.git.with_variables(GIT_LITERAL_PATHSPECS="1")
            await git.output("restore", f"--source={self._start}", *options, stdin=nul_terminated(self.paths))
            return await scratch.check(line, self._session.cwd, settings, environment)


async def _in_own_checkout(workspaces: Workspaces, session: Session) -> tuple[Worktree, Git, Checkpoints]:
    git = await workspaces.git_for(session.session_id, session.cwd)
    git = git.at(await git.root())
    if (head := await git.find_commit("HEAD")) is None:
        raise invalid("The repository has no commit yet.")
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
        start, lent = found.popitem()[1].commit if found else base.commit, checkpoints.repository.lent_to(git)
        if not await lent.is_ancestor(base.commit, start):
            # The target has been merged in since. Its changes are not the job's.
            start = await lent.private_commit(await merge_favouring(lent, start, base.commit), base.commit)
    else:
        worktree, git, checkpoints = await _in_own_checkout(workspaces, session)
        if not (found := await checkpoints.load(f"before/{job.job_id}")):
            raise invalid("The record of the files as they were when the job began is gone.")
        start = found.popitem()[1].commit
    async with workspaces.lock(worktree.path):
        work = await checkpoints.take()
    paths = await check_files.changed(checkpoints.repository.lent_to(git), job, session.cwd, start, work.tree)
    return ChangedCheck(workspaces, session, worktree, git, checkpoints, start, work, paths)
