"""Lands a worktree's work on a branch, whole or not at all.

The work is merged, committed and checked in a scratch worktree. Only then does the branch move. The
session's own worktree is never changed. Each landing is noted in a file, so a restart can clean up after it.
"""

import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from attrs import evolve, frozen

from ...protocol.convert import from_json, to_json
from ...protocol.errors import Reason, Refused
from ...protocol.methods import SessionLand, Worktree
from ...protocol.text import clip, dumps, loads
from ...providers.config.environment import Environment
from ..git import advance
from ..git.advance import Advance
from ..git.command import Git, invalid, named, unfinished_operation
from ..git.landing_commits import CommitFailed, Committer
from ..git.landing_submodules import hand_over_commits
from ..git.snapshots import Snapshot, take_snapshot
from ..git.status import read_status
from ..system import run_program
from ..system.home_files import write_atomically
from .bases import Landed, base_refs, landing_ref, last_landing
from .settings import WorktreeSettings
from .setup import set_up
from .tree_command import in_tree
from .worktrees import Worktrees

logger = logging.getLogger(__name__)

_NOTE_FORMAT = 1
#: How many times the work is merged and checked, if the branch moves on each time.
_ATTEMPTS = 5


@frozen
class Landing:
    request: SessionLand
    worktree: Worktree
    branch: str
    #: The session's directory, and the subject of a commit of its work.
    cwd: str
    subject: str
    #: The session's. The set-up, the check, and git with its hooks and signing all run in it.
    environment: Environment


@frozen
class Outcome:
    #: As in `results.Landed`.
    kind: str
    commit: str | None = None
    files: tuple[str, ...] = ()
    output: str = ""
    #: For "blocked": the checkout that has the files.
    checkout: str | None = None
    #: For "landed": those of the files that it deleted.
    deleted: tuple[str, ...] = ()


@frozen
class _Note:
    format: int
    repository: str
    scratch: str
    advance: Advance | None = None


async def target_branch(git: Git, worktree: Worktree, wanted: str | None) -> str:
    git = git.at(worktree.repository)
    if wanted is None:
        if not (refs := await base_refs(git, worktree)):
            raise invalid("The worktree came from no branch that still exists. Name one (--into).")
        # For the base `origin/main`, the branch is `main`.
        wanted = refs[0].split("/", 3 if refs[0].startswith("refs/remotes/") else 2)[-1]
    if not await git.branch_tip(wanted):
        raise invalid(f"There is no local branch `{clip(wanted)}` to land on. Name one (--into).")
    if await git.checkout_of(wanted) == worktree.path or wanted == worktree.branch:
        raise invalid(f"`{wanted}` is the session's own branch. Name another (--into).")
    return wanted


async def take_work(git: Git, own_branch: str, target: str) -> Snapshot | Outcome:
    """Record what there is to land. Files marked `--skip-worktree` stay out, as they do of any commit."""
    status = await read_status(git)
    if status.conflicts or unfinished_operation(git.cwd):
        return Outcome("unfinished", files=tuple(status.conflicts))
    own, others = f"refs/heads/{own_branch}", ("HEAD", f"refs/heads/{target}")
    if status.branch is None and await git.answer("rev-list", "-1", own, "--not", *others, "--"):
        cause = f"The worktree's HEAD is detached, and lacks commits of `{own_branch}`, which would not land"
        raise invalid(f"{cause}. Check out that branch there, or make a branch at HEAD to land without them.")
    work = await take_snapshot(git, status)
    if work.unrecorded:
        listed = named(f"{path} ({reason})" for path, reason in work.unrecorded.items())
        raise invalid(f"Some of the work cannot be committed: {listed}. Commit, ignore or remove it.")
    if work.head is None:
        raise invalid("The worktree is on a branch that has no commits.")
    return work


class Landings:
    def __init__(self, notes: Path, worktrees: Worktrees, settings: Callable[[], WorktreeSettings]) -> None:
        self._notes = notes
        self._worktrees = worktrees
        self._settings = settings
        self._locks: WeakValueDictionary[tuple[str, str], trio.Lock] = WeakValueDictionary()

    async def land(self, git: Git, landing: Landing, work: Snapshot) -> Outcome:
        git = evolve(git, cwd=landing.worktree.repository, env=landing.environment.variables())
        async with (_lock := self._locks.setdefault((git.cwd, landing.branch), trio.Lock())):
            for _ in range(_ATTEMPTS):
                if outcome := await self._attempt(git, landing, work):
                    return outcome
        message = f"`{landing.branch}` moved during each of {_ATTEMPTS} checks, so nothing landed. Try again."
        raise Refused(Reason.BUSY, message)

    async def _attempt(self, git: Git, landing: Landing, work: Snapshot) -> Outcome | None:
        """Return None if the branch has moved meanwhile."""
        tip = await git.text("rev-parse", "--verify", f"refs/heads/{landing.branch}")
        ours, theirs, landed = tip, work.commit, []
        if (last := await last_landing(git, landing.worktree)) and await git.is_ancestor(last.result, tip):
            # No history links the branch to work that was squashed or uncommitted. This makes the link.
            landed = [last.snapshot]
            ours = await git.private_commit(f"{ours}^{{tree}}", ours, *landed)
            theirs = await git.private_commit(f"{theirs}^{{tree}}", theirs, *landed)
        merge = await git.merge(ours, theirs)
        if merge.conflicts:
            return Outcome("conflict", files=tuple(merge.conflicts))
        changes = await git.changes(tip, merge.tree)
        if not (files := tuple(changes)):
            return Outcome("unchanged")
        if last and landed and (dropped := await _dropped(git, last, work) & changes.keys()):
            return Outcome("takes_back", files=tuple(sorted(dropped)))
        if blocked := await _blocked(git, landing.branch, tip, merge.tree):
            return blocked
        async with self._scratch(git, landing, tip, merge.tree) as (path, note):
            scratch = git.at(note.scratch)
            try:
                new = await _commit(scratch, landing, work, tip, merge.tree, landed)
            except CommitFailed as failure:
                return Outcome("commit_failed", files=files, output=str(failure))
            passed, output = await self._check(scratch, landing)
            if await git.branch_tip(landing.branch) != tip:
                return None
            if not passed:
                return Outcome("check_failed", files=files, output=output)
            if blocked := await _blocked(git, landing.branch, tip, new):
                return blocked
            checkout = await git.checkout_of(landing.branch) or landing.worktree.origin
            await hand_over_commits(git.at(landing.worktree.path), checkout, tip, new)
            record = await git.private_commit(f"{work.commit}^{{tree}}", work.commit, new)
            await _write(path, evolve(note, advance=(step := Advance(landing.branch, tip, new))))
            with trio.CancelScope(shield=True):
                moved = await advance.move(git, step, landing_ref(landing.worktree), record)
            deleted = tuple(file for file in files if changes[file] == "D")
            return Outcome("landed", new, files, output, deleted=deleted) if moved else None

    @asynccontextmanager
    async def _scratch(
        self, git: Git, landing: Landing, tip: str, tree: str
    ) -> AsyncIterator[tuple[Path, _Note]]:
        """A worktree that has the merged tree, set up as a session's is."""
        worktree, name = landing.worktree, f"landing-{secrets.token_hex(6)}"
        path, folder = self._notes / f"{name}.json", os.path.join(os.path.dirname(worktree.path), name)
        await _write(path, note := _Note(_NOTE_FORMAT, worktree.repository, folder))
        try:
            async with self._worktrees.lock:
                await git.output("worktree", "add", "--quiet", "--detach", "--no-checkout", folder, tip)
            await git.at(folder).output("read-tree", "--reset", "-u", tree)
            setup = self._settings().setup_for(worktree)
            sources = worktree.path, worktree.origin
            if faults := await set_up(git.at(folder), worktree, setup, landing.environment, *sources):
                raise Refused(Reason.START_FAILED, f"A submodule could not be checked out. {faults[0]}")
            yield path, note
        finally:
            with trio.CancelScope(shield=True):
                await self._clean_up(path, note)

    async def _check(self, scratch: Git, landing: Landing) -> tuple[bool, str]:
        """Return whether the check passes, and the end of its output."""
        if landing.request.check is None:
            return True, ""
        below = os.path.join(scratch.cwd, os.path.relpath(landing.cwd, landing.worktree.path))
        command = run_program.check_command(landing.request.check, scratch.env)
        setup = self._settings().setup_for(landing.worktree)
        command = await in_tree(scratch, landing.worktree, setup, command)
        cwd = os.path.normpath(below) if os.path.isdir(below) else scratch.cwd
        outcome = await run_program.run(scratch.trees, command, cwd, self._settings().check_timeout)
        return outcome.status == 0, outcome.complaint

    async def _clean_up(self, path: Path, note: _Note) -> None:
        async with self._worktrees.lock:
            await self._worktrees.remove_folder(note.repository, note.scratch, force=True)
        path.unlink(missing_ok=True)

    async def resume(self) -> None:
        """Clean up after the landings that a crash cut short."""
        for path in self._notes.glob("landing-*.json"):
            try:
                if (fields := loads(path.read_text("utf-8")))["format"] != _NOTE_FORMAT:
                    raise ValueError("a newer Turnkeeper wrote it")
                note = from_json(fields, _Note)
                if note.advance and os.path.isdir(note.repository):
                    await advance.finish(self._worktrees.git.at(note.repository), note.advance)
                await self._clean_up(path, note)
            except Exception as exc:  # cattrs raises many kinds of exception.
                logger.warning("Cannot clean up after the landing noted in %s: %s", path, exc)


async def _write(path: Path, note: _Note) -> None:
    try:
        await trio.to_thread.run_sync(write_atomically, path, dumps(to_json(note)))
    except OSError as exc:
        raise Refused(Reason.STORAGE_FAILED, f"Nothing landed, as {path} cannot be written: {exc}.") from exc


async def _dropped(git: Git, last: Landed, work: Snapshot) -> set[str]:
    """The files in which landed changes are gone from the worktree, with no history to show that it is meant.

    Landed work still looks uncommitted there, so it may only have been tidied away, as by `git stash`.
    """
    if await git.is_ancestor(last.result, work.commit):
        return set()
    # Merging the landed work in again brings back what is gone. What was edited further conflicts instead.
    again = await git.merge(work.commit, last.snapshot)
    return (await git.changes(work.commit, again.tree)).keys() - again.conflicts


async def _blocked(git: Git, branch: str, old: str, new: str) -> Outcome | None:
    await advance.require_settled(git, branch)
    checkout = await git.checkout_of(branch)
    files = await advance.changes_in_the_way(git.at(checkout), old, new) if checkout else []
    return Outcome("blocked", files=tuple(files), checkout=checkout) if files else None


async def _commit(
    scratch: Git, landing: Landing, work: Snapshot, tip: str, tree: str, landed: list[str]
) -> str:
    worktree, request = landing.worktree, landing.request
    # `core.hooksPath` may be relative to the checkout. Its value has to be read without the override.
    own = evolve(scratch, cwd=worktree.origin, settings={})
    committer = Committer(
        scratch, await own.text("rev-parse", "--path-format=absolute", "--git-path", "hooks")
    )
    commits = [str(work.head), "--not", tip, *landed]
    if request.squash or not await scratch.text("rev-list", "-1", *commits, "--"):
        return await committer.squash(tip, tree, landing.subject, commits, request.message)
    merge_subject = f"Merge branch '{worktree.branch}' into {landing.branch}"
    return await committer.merge(tip, tree, work, landing.subject, merge_subject, request.message)
