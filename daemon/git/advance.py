"""Moves a branch forward together with its checkout, and never over a person's unsaved changes."""

import logging
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from attrs import frozen

from ...protocol.errors import Reason, Refused
from .checkout_files import delete_files, existing_files
from .command import Git, nul_terminated, unfinished_operation
from .status import read_status

logger = logging.getLogger(__name__)


@frozen
class Advance:
    branch: str
    old: str
    new: str


async def require_settled(git: Git, branch: str) -> None:
    """A rebase or merge that is under way would later undo the landing, or commit on top of it."""
    common = Path(await git.common_dir())
    rebases = (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name"))
    rebasing = any(os.fsdecode(name.read_bytes()).strip() == f"refs/heads/{branch}" for name in rebases)
    checkout = await git.checkout_of(branch)
    if operation := "rebase" if rebasing else checkout and unfinished_operation(checkout):
        raise Refused(
            Reason.BUSY, f"A `git {operation}` on {branch} is unfinished. Finish or abort it first."
        )


async def changes_in_the_way(git: Git, old: str, new: str) -> list[str]:
    """The unsaved files that going from `old` to `new` would overwrite. `git` is at a checkout's root."""
    changes, status = await git.changes(old, new), await read_status(git)
    unsaved = {*status.staged, *status.files} - set(status.repositories)
    for path in changes.keys() & status.hidden:
        if await git.answer("hash-object", "--", path) != await git.answer("rev-parse", f"{old}:{path}"):
            unsaved.add(path)
    found = unsaved & changes.keys()
    # Git itself would overwrite an ignored file without a word.
    for path in (path for path, change in changes.items() if change == "A"):
        full, folders = Path(git.cwd, path), map(str, Path(path).parents[:-1])
        if full.is_dir() and not full.is_symlink():
            found.update(await git.fields("ls-files", "-z", "--others", "--", f":(literal){path}"))
        elif os.path.lexists(full):
            found.add(path)
        for folder in (folder for folder in folders if folder not in changes):
            if (place := Path(git.cwd, folder)).is_symlink() or place.is_file():
                found.add(folder)
    return sorted(found)


async def _update_checkout(git: Git, advance: Advance) -> None:
    await git.run("update-index", "-q", "--refresh")
    await git.output("read-tree", "-m", "-u", advance.old, advance.new)


async def _written(git: Git, advance: Advance) -> list[str]:
    """The changed files that the checkout already has as they are in `new`."""
    with tempfile.TemporaryDirectory() as scratch:
        against_new = git.with_variables(GIT_INDEX_FILE=f"{scratch}/index")
        await against_new.output("read-tree", advance.new)
        await against_new.run("update-index", "-q", "--refresh")
        differing = set(await against_new.fields("diff-files", "--name-only", "-z"))
    changes = await git.changes(advance.old, advance.new)
    return [path for path, change in changes.items() if change != "D" and path not in differing]


def _copy_missing(source: str, destination: str, paths: Iterable[str]) -> None:
    for path in existing_files(source, paths):
        if not os.path.lexists(copy := Path(destination, path)):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(Path(source, path), copy, follow_symlinks=False)


@asynccontextmanager
async def _files_put_back_on_failure(git: Git, advance: Advance) -> AsyncIterator[None]:
    """Git stops at the first file that it cannot write, and leaves the earlier ones changed.

    The old files come back from copies, since the filter that failed may fail for them too.
    """
    paths = await git.changes(advance.old, advance.new)
    with tempfile.TemporaryDirectory() as scratch:
        copies = os.path.realpath(scratch)
        await trio.to_thread.run_sync(_copy_missing, git.cwd, copies, paths)
        try:
            yield
        except Refused:
            # A file that is neither as in `new` nor missing may have been edited just now, and stays.
            await trio.to_thread.run_sync(delete_files, git.cwd, await _written(git, advance))
            await trio.to_thread.run_sync(_copy_missing, copies, git.cwd, paths)
            await git.run("update-index", "-q", "--refresh")
            raise


async def _follow(git: Git, advance: Advance) -> None:
    try:
        async with _files_put_back_on_failure(git, advance):
            await _update_checkout(git, advance)
    except OSError as exc:
        message = (
            f"Nothing landed, as files in {git.cwd} could not be copied: {exc}. Check `git status` there."
        )
        raise Refused(Reason.STORAGE_FAILED, message) from exc


async def move(git: Git, advance: Advance, record_ref: str, record: str) -> bool:
    """Return False if the branch is no longer at `old`. `record_ref` moves to `record` in the same step.

    Moving the ref is the one step that decides. If the daemon dies after it, `finish` does the rest.
    """
    ref, checkout = f"refs/heads/{advance.branch}", await git.checkout_of(advance.branch)
    previous = await git.find_commit(record_ref)
    commands = os.fsencode(f"update {ref} {advance.new} {advance.old}\nupdate {record_ref} {record}\n")
    outcome = await git.run("update-ref", "-m", "turnkeeper: land", "--stdin", stdin=commands)
    if outcome.status != 0:
        if await git.branch_tip(advance.branch) != advance.old:
            return False
        raise git.failure("update-ref", outcome)
    try:
        if checkout:
            await _follow(git.at(checkout), advance)
    except Refused:
        unrecord = f"update {record_ref} {previous}" if previous else f"delete {record_ref}"
        commands = os.fsencode(f"update {ref} {advance.old} {advance.new}\n{unrecord}\n")
        await git.run("update-ref", "-m", "turnkeeper: take a landing back", "--stdin", stdin=commands)
        raise
    return True


async def finish(git: Git, advance: Advance) -> None:
    """After a crash, bring the checkout up to its branch, if the branch had moved."""
    checkout = await git.checkout_of(advance.branch)
    if not checkout or await git.branch_tip(advance.branch) != advance.new:
        return
    git = git.at(checkout)
    # Git would take the files that it has written already for unsaved changes, so they are staged first.
    written = await _written(git, advance)
    await git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=nul_terminated(written))
    try:
        await _update_checkout(git, advance)
    except Refused as refusal:
        logger.warning("A landing moved %s, but its checkout is still behind: %s", advance.branch, refusal)
