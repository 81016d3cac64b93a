"""Finds what a job has changed of its check's files, and runs the check with those files as they were."""

import os

from attrs import frozen

from ...protocol.errors import Invalid
from ...protocol.jobs import Job
from ...protocol.methods import Session, Worktree
from ...providers.config.environment import Environment
from ..git.command import Entry, Git, nul_terminated
from ..git.private_repository import PrivateRepository
from ..git.snapshots import Snapshot
from ..system import run_program
from . import check_files, unaccepted
from .checkpoints import Checkpoints
from .dependencies import written_at
from .guards import conflict_markers
from .services import Workspaces
from .unaccepted import Change, Written


@frozen
class _Place:
    """Where a job works."""

    workspaces: Workspaces
    session: Session
    #: The session's worktree or, if it has none, the user's own checkout in that role, with no name.
    worktree: Worktree
    git: Git
    checkpoints: Checkpoints
    #: The commit whose files the user has accepted: the worktree's base, or their own checkout's HEAD.
    accepted: str

    @property
    def lent(self) -> Git:
        return self.checkpoints.repository.lent_to(self.git)

    @property
    def checkout(self) -> Worktree | str:
        return self.session.worktree or self.git.cwd


@frozen
class _Start:
    #: It has the files as they were when the job began, but for the `inherited` changes.
    commit: str
    #: The commit that was checked out then.
    head: str
    inherited: list[Change]


@frozen
class ChangedCheck:
    _place: _Place
    _job: Job
    _start: _Start
    _work: Snapshot
    _changed: check_files.Changed
    #: A scratch tree lacks these, or has them as set-up makes them.
    _ignored: check_files.Ignored

    @property
    def paths(self) -> list[str]:
        """The check's files that differ between the start and the work."""
        return sorted([*self._changed.paths, *self._ignored.settings, *self._ignored.dependencies])

    def _is_the_users(self, ignored: str) -> bool:
        return os.path.isabs(ignored) or not self._place.session.worktree

    async def check_without(self, line: str, environment: Environment) -> run_program.Outcome:
        """Run the check in a scratch tree that has the work, but for its changes to `paths`.

        If that fails, it may be only for a new test that needs a new helper. Then the old tests decide.
        """
        if any(map(self._is_the_users, self._ignored.dependencies)):
            # A scratch tree takes its packages from the user's, and so would have the edit too.
            raise Invalid("A dependency of your own has been edited. Install it again to undo that.")
        place, work, start, cwd = self._place, self._work, self._start, self._place.session.cwd
        await place.checkpoints.repository.give_back(work.commit, start.commit)
        head = work.head or start.commit
        async with place.workspaces.scratch.open(place.git, place.worktree, head, environment) as scratch:
            # Set-up comes first, so that it installs any dependency that the job has added.
            await scratch.set_up(work.tree)
            await _restore(scratch.git, start.commit, self._changed.paths)
            # A job may begin with conflicts to resolve, and no check passes with their markers.
            marked = await conflict_markers(scratch.git, start.head, start.commit)
            await _restore(scratch.git, start.head, sorted(set(marked).intersection(self.paths)))
            outcome = await scratch.check(line, cwd)
            if not (outcome.status and self._changed.new_tests and self._changed.only_tests):
                return outcome
            await _restore(scratch.git, start.commit, self._changed.new_tests)
            old_tests = await scratch.check(line, cwd)
            return old_tests if old_tests.status == 0 else outcome

    async def remember(self, *, passed: bool) -> None:
        """Record what later jobs answer for. To pass both runs of a check clears what was held against it."""
        place, ignored = self._place, self._ignored
        check = f"{check_files.folder_of(place.session.cwd, place.git)}: {self._job.until}"
        cleared = check if passed else None
        left = await self._changes_left(check)
        replaced = {(change.path, change.version) for change in left}
        async with unaccepted.editing(place.workspaces, place.checkout) as record:
            # An undo can bring back a change that is gone for now.
            gone = (one for one in record.changes if (one.path, one.version) not in replaced)
            record.changes = [one for one in gone if one.head == place.accepted]
            record.changes += [change for change in left if change.check != cleared]
        async with unaccepted.editing(place.workspaces, place.worktree.origin) as record:
            written = {one.path: one for one in record.still_written()}
            for path in filter(self._is_the_users, (*ignored.settings, *ignored.dependencies)):
                full = os.path.join(place.git.cwd, path)
                written.setdefault(full, Written(full, written_at(full), path in ignored.dependencies, check))
            kept = (one for one in written.values() if one.check != cleared or not _reaches(one, place))
            record.written = list(kept)

    async def _changes_left(self, check: str) -> list[Change]:
        checks = dict.fromkeys([*self._changed.paths, *self._changed.new_tests], check)
        if not (checks := checks | {change.path: change.check for change in self._start.inherited}):
            return []
        place, tree, left = self._place, self._work.tree, list[Change]()
        unlanded = await place.lent.differences(place.accepted, tree)
        for path, (old, _) in (await place.lent.differences(self._start.commit, tree)).items():
            if path in checks:
                version = unaccepted.version_of(path, unlanded)
                left.append(Change(path, place.accepted, version, *old, checks[path], self._job.job_id))
        # An original that was not committed is only in this session's checkpoints.
        committed = {difference.old.object for difference in unlanded.values()}
        if own := {change.object for change in left} - committed:
            await place.checkpoints.repository.give_back(*own)
        return left


def _reaches(written: Written, place: _Place) -> bool:
    """A worktree takes its packages from the user's checkout, but not its ignored settings."""
    return written.is_dependency or not place.session.worktree


async def _restore(git: Git, source: str, paths: list[str]) -> None:
    if paths:
        options = ("--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul")
        git = git.with_variables(GIT_LITERAL_PATHSPECS="1")
        await git.output("restore", f"--source={source}", *options, stdin=nul_terminated(paths))


async def _in_own_checkout(workspaces: Workspaces, session: Session) -> _Place:
    git = await workspaces.git_for(session.session_id, session.cwd)
    git = git.at(await git.root())
    if (head := await git.find_commit("HEAD")) is None:
        raise Invalid("The repository has no commit yet.")
    own = PrivateRepository(git, workspaces.home.sessions / session.session_id / "job-starts")
    checkpoints = Checkpoints(git, own, None, workspaces.settings().checkpoint_limits)
    return _Place(workspaces, session, Worktree("", git.cwd, "", head, git.cwd), git, checkpoints, head)


async def record(workspaces: Workspaces, session: Session, name: str) -> None:
    """For a session that has no worktree, and so no checkpoints of its turns."""
    place = await _in_own_checkout(workspaces, session)
    if not place.checkpoints.repository.exists():
        await place.checkpoints.repository.create(place.accepted)
    await place.checkpoints.record(name)


async def _start_of(place: _Place, job: Job, began: Snapshot | None) -> _Start:
    # If the job's first checkpoint failed, all of the unlanded work counts as the job's.
    git, start = place.lent, began.commit if began else place.accepted
    head = (began and began.head) or start
    accepted = place.accepted if place.session.worktree else head
    if inherited := await unaccepted.read(place.workspaces, place.checkout).changes_in(git, start, accepted):
        originals = {change.path: Entry(change.mode, change.object) for change in inherited}
        start = await git.private_commit(await git.tree_with(start, originals), start)
    if place.session.worktree:
        into = job.into and await git.branch_tip(job.into)
        for target in filter(None, (accepted, into and await git.answer("merge-base", "HEAD", into))):
            if not await git.is_ancestor(target, start):
                # The target has been merged in since. Its changes are not the job's.
                start = await git.private_commit(await git.merge_favouring(start, target), target)
    return _Start(start, head, inherited)


async def find(workspaces: Workspaces, session: Session, job: Job, first: str) -> ChangedCheck:
    """`first` names the checkpoint at which the job began."""
    if worktree := session.worktree:
        workspace = await workspaces.get(worktree, session.session_id)
        base = (await workspace.base()).commit
        place = _Place(workspaces, session, worktree, workspace.git, workspace.checkpoints, base)
        began, since = await place.checkpoints.get(first), workspace.by_products.set_up_at
    else:
        place = await _in_own_checkout(workspaces, session)
        if not (began := await place.checkpoints.get(first)):
            raise Invalid("The record of the files as they were when the job began is gone.")
        since = began.time
    written = unaccepted.read(workspaces, place.worktree.origin).still_written()
    earlier = [one for one in written if _reaches(one, place)]
    times = since, began.time if began else since
    ignored = await check_files.changed_but_ignored(place.git, job, session.cwd, *times, earlier)
    start = await _start_of(place, job, began)
    async with workspaces.lock(place.worktree.path):
        work = await place.checkpoints.take()
    changed = await check_files.changed(place.lent, job, session.cwd, start.commit, work.tree)
    return ChangedCheck(place, job, start, work, changed, ignored)
