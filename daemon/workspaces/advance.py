"""Moves a branch forward together with its checkout, and never over a person's unsaved changes."""

import logging
import os
import tempfile
from pathlib import Path

from attrs import frozen

from ...protocol.errors import Reason, Refused
from .git import Git, nul_terminated, unfinished_operation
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


async def move(git: Git, advance: Advance, also: str) -> bool:
    """Return False if the branch is no longer at `old`. `also` is a line for `git update-ref --stdin`.

    Moving the ref is the one step that decides. If the daemon dies after it, `finish` does the rest.
    """
    ref, checkout = f"refs/heads/{advance.branch}", await git.checkout_of(advance.branch)
    commands = os.fsencode(f"update {ref} {advance.new} {advance.old}\n{also}\n")
    outcome = await git.run("update-ref", "-m", "turnkeeper: land", "--stdin", stdin=commands)
    if outcome.status != 0:
        if await git.branch_tip(advance.branch) != advance.old:
            return False
        raise git.failure("update-ref", outcome)
    try:
        if checkout:
            await _update_checkout(git.at(checkout), advance)
    except Refused:
        await git.run("update-ref", "-m", "turnkeeper: take a landing back", ref, advance.old, advance.new)
        raise
    return True


async def finish(git: Git, advance: Advance) -> None:
    """After a crash, bring the checkout up to its branch, if the branch had moved."""
    checkout = await git.checkout_of(advance.branch)
    if not checkout or await git.branch_tip(advance.branch) != advance.new:
        return
    git, changes = git.at(checkout), await git.changes(advance.old, advance.new)
    # Git would take the files that it has written already for unsaved changes, so they are staged first.
    with tempfile.TemporaryDirectory() as scratch:
        against_new = git.with_variables(GIT_INDEX_FILE=f"{scratch}/index")
        await against_new.output("read-tree", advance.new)
        await against_new.run("update-index", "-q", "--refresh")
        differing = set(await against_new.fields("diff-files", "--name-only", "-z"))
    written = [path for path, change in changes.items() if change != "D" and path not in differing]
    await git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=nul_terminated(written))
    try:
        await _update_checkout(git, advance)
    except Refused as refusal:
        logger.warning("A landing moved %s, but its checkout is still behind: %s", advance.branch, refusal)
