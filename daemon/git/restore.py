"""Puts a snapshot's files, index and branch back. It overwrites only what another snapshot has just saved."""

import io
import os
import shutil
import stat
from collections.abc import Awaitable, Callable, Collection, Iterable
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import evolve, frozen

from .blobs import REPOSITORY, changed_before, check_out, filters
from .checkout_files import existing_files, is_folder, lineage
from .command import ABSENT, SUBMODULE, Git, lines, nul_terminated, on_disk, split_fields
from .private_repository import PrivateRepository
from .refs import Move
from .snapshots import Snapshot
from .status import read_status
from .transition import Afterwards, Transition

#: Records the present, including the given files even if git ignores them.
SavePresent: TypeAlias = Callable[[Collection[str]], Awaitable[Snapshot]]

_IN_THE_WAY = "an unrecorded file is in its place"
_IGNORED_THEN = "it was there already, but ignored"
_IGNORED_NOW = "it was ignored, by a rule that has now gone"
_UNFINISHED = "a `git {}` was unfinished then, and cannot be continued; begin it again"
REASON = "turnkeeper: restore a checkpoint"


@frozen
class Restoration:
    """A restoration that is ready. The checkout changes only with `complete`."""

    transition: Transition
    _replaced: set[str]
    _moves: list[Move]
    _afterwards: Afterwards
    #: The state that it replaces.
    present: Snapshot
    #: The files whose content it changes.
    paths: list[str]
    #: The paths that it leaves as they are, each with the reason.
    unrestored: dict[str, str]
    #: Those of them that git ignores now, or ignored then, and will show as new. A folder ends with a slash.
    exposed: list[str]

    async def complete(self, renames: dict[str, str]) -> None:
        afterwards = evolve(self._afterwards, renames=renames)
        await self.transition.complete(self._replaced, self._moves, REASON, afterwards)


async def _ignored(git: Git, paths: Collection[str], more_rules: Iterable[str] = ()) -> set[str]:
    """Which of the paths the `.gitignore` files in git's index, and `more_rules` on disk, would ignore."""
    if not paths:
        return set()
    rules = await git.output("ls-files", "-z", ":(glob)**/.gitignore")
    with git.with_empty_checkout() as apart:
        for path in more_rules:
            (copy := Path(apart.cwd, path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(git.cwd, path), copy, follow_symlinks=False)
        await git.output("checkout-index", "--force", "-z", "--stdin", f"--prefix={apart.cwd}/", stdin=rules)
        # With `./`, a name that begins with a colon is not read as a pattern.
        listing = nul_terminated(f"./{path}" for path in paths)
        found = await apart.require("check-ignore", "--no-index", "-z", "--stdin", stdin=listing, or_status=1)
    return {path.removeprefix("./") for path in split_fields(found.stdout)}


async def _removed_by_commits(git: Git, present: Snapshot, target: Snapshot, paths: set[str]) -> set[str]:
    """Those of the paths that are tracked now, and just as an earlier commit of the target's has them."""
    if not (paths and present.head and target.head):
        return set()
    if not (shared := await git.answer("merge-base", present.head, target.head)):
        return set()
    staged, files = (
        await git.differences(shared, present.index),
        await git.differences(shared, present.commit),
    )
    return paths - staged.keys() - files.keys()


def _untouched_since(root: str, paths: Iterable[str], time: float) -> set[str]:
    return {path for path in existing_files(root, paths) if changed_before(os.lstat(Path(root, path)), time)}


def _obstructed(root: str, paths: Iterable[str], deleted: Collection[str]) -> set[str]:
    """The paths that could be written only by deleting something that is not among the `deleted`."""

    def stays(path: str) -> bool:
        if is_folder(full := os.path.join(root, path)):
            return any(stays(f"{path}/{name}") for name in os.listdir(full))
        return path not in deleted and os.path.lexists(full)

    def obstructed(path: str) -> bool:
        for folder in reversed(lineage(path)[1:]):
            if not is_folder(os.path.join(root, folder)):
                return stays(folder)
        return is_folder(os.path.join(root, path)) and stays(path)

    return set(filter(obstructed, paths))


def _permissions(root: str, paths: Iterable[str]) -> dict[str, int]:
    modes = {path: os.lstat(os.path.join(root, path)).st_mode for path in existing_files(root, paths)}
    return {path: stat.S_IMODE(mode) for path, mode in modes.items() if stat.S_ISREG(mode)}


def _copy_permissions(old: str, new: str, paths: Iterable[str]) -> None:
    """Give the files in `new` the permissions of those in `old`, except for whether they are executable."""
    earlier = _permissions(old, paths)
    for path, now in _permissions(new, earlier).items():
        mode = earlier[path]
        if (mode ^ now) & stat.S_IXUSR:
            mode = mode | (mode & 0o444) >> 2 if now & stat.S_IXUSR else mode & ~0o111
        if mode != now:
            Path(new, path).chmod(mode)


async def write_files(git: Git, snapshot: Snapshot, paths: Collection[str], folder: Path) -> None:
    """Write these files of the snapshot into `folder`. Git's index must have the snapshot's tree."""
    await check_out(git, paths, folder)
    exact = {path: object for path, object in snapshot.verbatim.items() if path in paths}
    listing = lines(exact.values())
    blobs = io.BytesIO(await git.output("cat-file", "--batch=%(objectsize)", stdin=listing) if exact else b"")

    def finish() -> None:
        for path in exact:
            (folder / path).write_bytes(blobs.read(int(blobs.readline()) + 1)[:-1])
        for path in snapshot.modes.keys() & paths:
            (folder / path).chmod(snapshot.modes[path])

    await trio.to_thread.run_sync(finish)


async def _plan_head(
    git: Git, present: Snapshot, target: Snapshot, own_branch: str
) -> tuple[list[Move], Afterwards]:
    """Of the branches, only the worktree's own and the one that is checked out in it may move."""

    async def is_free(branch: str) -> bool:
        return branch == present.branch or await git.checkout_of(branch) in (None, git.cwd)

    tips = {own_branch: target.tip}
    if present.branch and present.branch == target.branch:
        tips[present.branch] = target.head
    tips = {branch: tip for branch, tip in tips.items() if tip and await is_free(branch)}
    moves = [Move(f"refs/heads/{branch}", await git.branch_tip(branch), tip) for branch, tip in tips.items()]
    head, branch = [], target.branch
    if branch and await is_free(branch) and (tips.get(branch) or await git.branch_tip(branch)) == target.head:
        head = ["symbolic-ref", "HEAD", f"refs/heads/{branch}"] if branch != present.branch else []
    elif target.head:
        head = ["update-ref", "-m", REASON, "--no-deref", "HEAD", target.head]
    return moves, Afterwards(head, quit=present.operation is not None)


async def _restore_conflicts(git: Git, target: Snapshot) -> None:
    """Without these entries, conflict markers would pass for ordinary edits."""
    if target.conflicts:
        await git.remove_entries(target.conflicts)
        entries = (f"{stage}\t{path}" for path, stages in target.conflicts.items() for stage in stages)
        await git.output("update-index", "-z", "--index-info", stdin=nul_terminated(entries))


async def _save_all_that_is_replaced(git: Git, target: Snapshot, save_present: SavePresent) -> Snapshot:
    present = await save_present(())
    changes = await git.differences(present.tree, target.tree)
    # Git reports neither an ignored file, nor one that differs only in what its filter strips.
    unseen = [path for path, change in changes.items() if change.old.mode == ABSENT]
    unseen += await filters(git, {*changes, *target.verbatim} - present.verbatim.keys())
    # Nor does it report permissions, and a redo has to know those that are about to be replaced.
    unseen += target.unusual_modes.keys() - present.modes.keys()
    overwritten = await trio.to_thread.run_sync(existing_files, git.cwd, unseen)
    return await save_present(overwritten) if overwritten else present


async def prepare(
    transition: Transition,
    repository: PrivateRepository,
    target: Snapshot,
    own_branch: str,
    save_present: SavePresent,
) -> Restoration:
    """Write the target's files and index beside the checkout's. `repository` has the snapshots."""
    git = repository.lent_to(transition.git)
    present = await _save_all_that_is_replaced(git, target, save_present)
    await repository.give_back(*target.tracked_objects)
    staged = await git.text("rev-parse", f"{target.index}^{{tree}}")
    await transition.new_index.output("read-tree", "--reset", "-i", staged)
    await _restore_conflicts(transition.new_index, target)

    differences = await git.differences(present.commit, target.commit)
    unrestored = present.unrecorded | target.unrecorded
    unrestored |= {
        path: REPOSITORY for path, (old, new) in differences.items() if SUBMODULE in (old.mode, new.mode)
    }
    # The trees can be equal for a file whose permissions or line endings differ.
    inexact = (*present.unusual_modes, *present.verbatim, *target.unusual_modes, *target.verbatim)
    paths = {path for path in (*differences, *inexact) if unrestored.keys().isdisjoint(lineage(path))}
    unstaged = (await git.differences(target.index, target.commit)).keys()
    paths -= await transition.left_out() - unstaged
    absent = {path for path, one in differences.items() if one.new.mode == ABSENT} & paths
    with git.scratch_index() as files, on_disk(f"Nothing has changed, as {git.cwd} cannot be written to"):
        await files.output("read-tree", target.commit)
        untracked = absent - unstaged
        untracked -= await _removed_by_commits(git, present, target, untracked)
        # The target lacks the files that were ignored at the time, though they may well have existed.
        ignored = await _ignored(files, untracked)
        # It also lacks a `.gitignore` that ignored itself, so the age of such files is the only evidence.
        # Files in a renamed folder are old too, but the target has their content.
        restored = {one.new.object for one in differences.values()}
        unknown = [path for path in untracked - ignored if differences[path].old.object not in restored]
        older = await trio.to_thread.run_sync(_untouched_since, git.cwd, unknown, target.time)
        deleted = absent - ignored - older
        obstructed = await trio.to_thread.run_sync(_obstructed, git.cwd, paths - absent, deleted)
        written = paths - absent - obstructed
        await write_files(files, target, written, transition.new_files)
        # A snapshot knows nothing of the permissions of most files that matched the index.
        unrecorded = written - unstaged - target.modes.keys()
        await trio.to_thread.run_sync(_copy_permissions, git.cwd, str(transition.new_files), unrecorded)
        exposed: set[str] = set()
        if any(os.path.basename(path) == ".gitignore" for path in differences):
            now = set((await read_status(git, ignored=True)).ignored) - written - deleted
            own_rules = (path for path in now if os.path.basename(path) == ".gitignore")
            exposed = now - await _ignored(files, now, own_rules)

    unrestored |= dict.fromkeys(older, _IGNORED_THEN) | dict.fromkeys(exposed, _IGNORED_NOW)
    unrestored |= dict.fromkeys(obstructed, _IN_THE_WAY)
    if target.operation:
        unrestored[".git"] = _UNFINISHED.format(target.operation)
    moves, afterwards = await _plan_head(git, present, target, own_branch)
    changed = sorted((written | deleted) & differences.keys())
    return Restoration(
        transition, written | deleted, moves, afterwards, present, changed, unrestored, [*older, *exposed]
    )
