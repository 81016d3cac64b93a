"""Puts a snapshot's files, index and branch back. It overwrites only what another snapshot has just saved."""

import io
import os
import stat
import tempfile
from collections.abc import Awaitable, Callable, Collection, Iterable
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import frozen

from .checkout_files import delete_files, existing_files, lineage
from .command import Git, nul_terminated, split_fields, unfinished_operation
from .snapshots import REPOSITORY, Snapshot, filtered
from .status import ABSENT, SUBMODULE

#: Records the present, including the given files even if git ignores them.
SavePresent: TypeAlias = Callable[[Collection[str]], Awaitable[Snapshot]]

_IN_THE_WAY = "an unrecorded file is in its place"
_IGNORED_THEN = "it was there already, but ignored"


@frozen
class Restoration:
    #: The files that were written or deleted.
    paths: list[str]
    #: The paths that were left as they are, each with the reason.
    unrestored: dict[str, str]


async def _ignored(git: Git, paths: Collection[str], rules_folder: str) -> set[str]:
    """Which of the paths the `.gitignore` files in git's index would ignore."""
    if not paths:
        return set()
    rules = await git.output("ls-files", "-z", ":(glob)**/.gitignore")
    os.mkdir(rules_folder)
    await git.output("checkout-index", "-z", "--stdin", f"--prefix={rules_folder}/", stdin=rules)
    folder = await git.text("rev-parse", "--absolute-git-dir")
    git = git.at(rules_folder).with_variables(GIT_DIR=folder, GIT_WORK_TREE=rules_folder)
    # With `./`, a name that begins with a colon is not read as a pattern.
    listing = nul_terminated(f"./{path}" for path in paths)
    outcome = await git.run("check-ignore", "--no-index", "-z", "--stdin", stdin=listing)
    if outcome.status not in (0, 1):
        raise git.failure("check-ignore", outcome)
    return {path.removeprefix("./") for path in split_fields(outcome.stdout)}


def _untouched_since(root: str, paths: Iterable[str], time: float) -> set[str]:
    def untouched(path: str) -> bool:
        changed = os.lstat(os.path.join(root, path)).st_ctime
        # A file's time lags by up to a tick of the kernel's clock, or by seconds on some file systems.
        return changed + (2 if changed.is_integer() else 0.01) < time

    return set(filter(untouched, existing_files(root, paths)))


def _obstructed(root: str, paths: Iterable[str]) -> set[str]:
    """The paths that git could write only by deleting something else."""

    def is_folder(full: str) -> bool:
        return os.path.isdir(full) and not os.path.islink(full)

    def has_files(folder: str) -> bool:
        return not all(is_folder(entry.path) and not has_files(entry.path) for entry in [*os.scandir(folder)])

    def obstructed(path: str) -> bool:
        full, *above = (os.path.join(root, part) for part in lineage(path))
        in_a_file = any(os.path.lexists(folder) and not is_folder(folder) for folder in above)
        return in_a_file or (is_folder(full) and has_files(full))

    return set(filter(obstructed, paths))


def _permissions(root: str, paths: Iterable[str]) -> dict[str, int]:
    modes = {path: os.lstat(os.path.join(root, path)).st_mode for path in existing_files(root, paths)}
    return {path: stat.S_IMODE(mode) for path, mode in modes.items() if stat.S_ISREG(mode)}


def _keep_permissions(root: str, earlier: dict[str, int]) -> None:
    """Give the files their earlier permissions, except for whether they are executable."""
    for path, now in _permissions(root, earlier).items():
        mode = earlier[path]
        if (mode ^ now) & stat.S_IXUSR:
            mode = mode | (mode & 0o444) >> 2 if now & stat.S_IXUSR else mode & ~0o111
        if mode != now:
            Path(root, path).chmod(mode)


async def _write(git: Git, target: Snapshot, paths: set[str]) -> None:
    # A snapshot knows nothing of the permissions of most files that matched the index.
    unknown = paths - (await git.changes(target.index, target.commit)).keys()
    earlier = await trio.to_thread.run_sync(_permissions, git.cwd, unknown)
    await git.output("checkout-index", "--force", "-z", "--stdin", stdin=nul_terminated(paths))
    exact = {path: object for path, object in target.verbatim.items() if path in paths}
    listing = "".join(f"{object}\n" for object in exact.values()).encode()
    blobs = io.BytesIO(await git.output("cat-file", "--batch=%(objectsize)", stdin=listing) if exact else b"")

    def finish() -> None:
        for path in exact:
            Path(git.cwd, path).write_bytes(blobs.read(int(blobs.readline()) + 1)[:-1])
        _keep_permissions(git.cwd, earlier)
        for path in paths & target.modes.keys():
            Path(git.cwd, path).chmod(target.modes[path])

    await trio.to_thread.run_sync(finish)


async def _restore_files(git: Git, present: Snapshot, target: Snapshot) -> Restoration:
    differences = await git.differences(present.commit, target.commit)
    unrestored = present.unrecorded | target.unrecorded
    unrestored |= {
        path: REPOSITORY for path, one in differences.items() if SUBMODULE in (one.old_mode, one.new_mode)
    }
    # The trees can be equal for a file whose permissions or line endings differ.
    inexact = (*present.unusual_modes, *present.verbatim, *target.unusual_modes, *target.verbatim)
    paths = {path for path in (*differences, *inexact) if unrestored.keys().isdisjoint(lineage(path))}
    absent = {path for path, one in differences.items() if one.new_mode == ABSENT} & paths
    with tempfile.TemporaryDirectory() as scratch:
        git = git.with_variables(GIT_INDEX_FILE=f"{scratch}/index").with_settings(
            {"core.sparseCheckout": "false", "core.splitIndex": "false"}
        )
        await git.output("read-tree", target.commit)
        # The target lacks the files that were ignored at the time, though they may well have existed.
        ignored = await _ignored(git, absent, f"{scratch}/rules")
        # It also lacks a `.gitignore` that ignored itself, so the age of such files is the only evidence.
        # Files in a renamed folder are old too, but the target has their content.
        restored = {one.new_object for one in differences.values()}
        unknown = [path for path in absent - ignored if differences[path].old_object not in restored]
        older = await trio.to_thread.run_sync(_untouched_since, git.cwd, unknown, target.time)
        await trio.to_thread.run_sync(delete_files, git.cwd, absent - ignored - older)
        obstructed = await trio.to_thread.run_sync(_obstructed, git.cwd, paths - absent)
        await _write(git, target, paths - absent - obstructed)
    changed = (paths & differences.keys()) - ignored - older - obstructed
    unrestored |= dict.fromkeys(older, _IGNORED_THEN)
    return Restoration(sorted(changed), unrestored | dict.fromkeys(obstructed, _IN_THE_WAY))


async def _restore_head(git: Git, present: Snapshot, target: Snapshot, own_branch: str) -> None:
    """Of the branches, only the worktree's own and the one that is checked out in it may move."""
    tips = {own_branch: target.tip}
    if present.branch and present.branch == target.branch:
        tips[present.branch] = target.head
    reason = ("-m", "turnkeeper: restore a checkpoint")
    for branch, tip in tips.items():
        if tip and await git.checkout_of(branch) in (None, git.cwd):
            await git.output("update-ref", *reason, f"refs/heads/{branch}", tip)
    if (
        target.branch
        and await git.branch_tip(target.branch) == target.head
        and await git.checkout_of(target.branch) in (None, git.cwd)
    ):
        await git.output("symbolic-ref", "HEAD", f"refs/heads/{target.branch}")
    elif target.head:
        await git.output("update-ref", *reason, "--no-deref", "HEAD", target.head)


async def _restore_conflicts(git: Git, target: Snapshot) -> None:
    """Without these entries, conflict markers would pass for ordinary edits."""
    if target.conflicts:
        await git.output(
            "update-index", "--force-remove", "-z", "--stdin", stdin=nul_terminated(target.conflicts)
        )
        entries = (f"{stage}\t{path}" for path, stages in target.conflicts.items() for stage in stages)
        await git.output("update-index", "-z", "--index-info", stdin=nul_terminated(entries))


async def restore(git: Git, target: Snapshot, own_branch: str, save_present: SavePresent) -> Restoration:
    present = await save_present(())
    changes = await git.changes(present.tree, target.tree)
    # Git reports neither an ignored file, nor one that differs only in what its filter strips.
    unseen = [path for path, change in changes.items() if change == "A"]
    unseen += await filtered(git, {*changes, *target.verbatim} - present.verbatim.keys())
    # Nor does it report permissions, and a redo has to know those that are about to be replaced.
    unseen += target.unusual_modes.keys() - present.modes.keys()
    if overwritten := await trio.to_thread.run_sync(existing_files, git.cwd, unseen):
        present = await save_present(overwritten)
    await git.output("read-tree", "--reset", target.index)
    if operation := unfinished_operation(git.cwd):
        await git.output(operation, "--quit")
    restoration = await _restore_files(git, present, target)
    await _restore_head(git, present, target, own_branch)
    await git.run("update-index", "-q", "--refresh")
    await _restore_conflicts(git, target)
    if target.operation:
        reason = f"a `git {target.operation}` was unfinished then, and cannot be continued; begin it again"
        restoration.unrestored[".git"] = reason
    return restoration
