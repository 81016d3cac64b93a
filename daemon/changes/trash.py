"""Keeps for a while what a deleted session had that exists nowhere else, and is not refused as work.

trash/WORKTREE-SESSION/files/...             ignored files and by-products, from after the set-up
trash/WORKTREE-SESSION/undone/saved-N/...    the files of turns that were undone
trash/WORKTREE-SESSION/sandbox.bundle        the stashes and other branches of its sandbox
"""

import filecmp
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import trio

from ...protocol.methods import Trashed, Worktree
from ..git.checkout_files import existing_files, remove_tree
from ..git.command import is_checkout, on_disk
from ..git.restore import write_files
from ..git.status import read_status
from .ignored_files import worth_keeping
from .undone import undone_files
from .unsaved import Found, nested_checkouts
from .workspace import Workspace

_LISTED = 100


def folder_for(trash: Path, worktree: Worktree, session_id: str) -> Path:
    return trash / (re.sub(r"[^\w.-]+", "-", worktree.name[:32]) + f"-{session_id}")


async def keep_undone_turns(workspace: Workspace, folder: Path) -> None:
    git = workspace.with_checkpoints
    for undone in await undone_files(workspace):
        with git.scratch_index() as files, on_disk(f"The undone turns could not be put in {folder}"):
            if not is_checkout(git.cwd):  # A bare repository.
                files = files.with_variables(GIT_DIR=git.cwd, GIT_WORK_TREE=git.cwd)
            folder.parent.mkdir(0o700, exist_ok=True)
            await files.output("read-tree", undone.snapshot.commit)
            await write_files(files, undone.snapshot, set(undone.paths), folder / "undone" / undone.name)


async def keep_sandboxed_commits(workspace: Workspace, folder: Path) -> None:
    git, base = workspace.git, workspace.worktree.base
    if git.sandbox and workspace.has_folder and (bundle := await git.sandbox.bundle_of_the_rest(git, base)):
        with on_disk(f"The sandbox's stashes and branches could not be put in {folder}"):
            folder.parent.mkdir(0o700, exist_ok=True)
            folder.mkdir(exist_ok=True)
            await trio.to_thread.run_sync((folder / "sandbox.bundle").write_bytes, bundle)


def _is_copy(file: Path, original: Path) -> bool:
    with suppress(OSError):  # The original may be missing, and either may be unreadable.
        return not file.is_symlink() and filecmp.cmp(file, original, shallow=False)
    return False


def _move(worktree: Worktree, paths: list[str], since: float, folder: Path) -> None:
    # A tracked path may now be beyond a link, and so name a file that is not the worktree's.
    for path in existing_files(worktree.path, worth_keeping(worktree.path, paths)):
        file, original = Path(worktree.path, path), Path(worktree.origin, path)
        if os.path.lexists(file) and file.lstat().st_ctime > since and not _is_copy(file, original):
            (place := folder / "files" / path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):
                file.parent.chmod(0o700)  # The folder may be read-only.
            shutil.move(file, place)


async def keep_ignored_files(workspace: Workspace, folder: Path, found: Found) -> None:
    """`found` spares a second look at the worktree, if git has just had one."""
    if not workspace.has_folder:
        return
    worktree, status = workspace.worktree, found.status or await workspace.status()
    paths = [*status.ignored]
    if status.changed or status.head != worktree.base:
        paths += await workspace.find_by_products(status)
    nested = found.nested if found.status else await trio.to_thread.run_sync(nested_checkouts, worktree.path)
    for git in map(workspace.git.at, nested):
        if Path(git.cwd, ".git").is_file() and await git.find_commit("HEAD"):
            below = os.path.relpath(git.cwd, worktree.path)
            paths += (os.path.join(below, path) for path in (await read_status(git, ignored=True)).ignored)
    with on_disk(f"The ignored files could not be moved to {folder}"):
        if paths:
            folder.parent.mkdir(0o700, exist_ok=True)
            await trio.to_thread.run_sync(_move, worktree, paths, workspace.by_products.set_up_at, folder)


def describe(folder: Path) -> Trashed | None:
    files = sorted(
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    )
    return Trashed(path=str(folder), files=files[:_LISTED], count=len(files)) if files else None


def expire(trash: Path, seconds: float) -> None:
    for folder in trash.glob("*"):
        with suppress(OSError):
            if seconds and folder.lstat().st_mtime < time.time() - seconds:
                remove_tree(folder)
