"""Moves a branch together with its checkout, and never over a person's unsaved changes."""

import os
from pathlib import Path

from ...protocol.errors import Busy
from .blobs import check_out
from .checkout_files import existing_files, is_folder, lineage
from .command import ABSENT, SUBMODULE, Changes, Git, common_dir, on_disk
from .refs import Move
from .status import read_status, unfinished_operation, unlike
from .transition import Afterwards, Transition


async def require_settled(git: Git, branch: str, checkout: str | None) -> None:
    """A rebase or merge that is under way would later undo the landing, or commit on top of it."""
    common = common_dir(git.cwd)
    rebases = (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name"))
    rebasing = any(os.fsdecode(name.read_bytes()).strip() == f"refs/heads/{branch}" for name in rebases)
    if operation := "rebase" if rebasing else checkout and await unfinished_operation(git.at(checkout)):
        raise Busy(f"A `git {operation}` on {branch} is unfinished. Finish or abort it first.")


async def files_in_the_way(git: Git, changes: Changes) -> list[str]:
    """The unsaved files that the changes would overwrite. `git` is at a checkout's root."""
    status, root = await read_status(git), os.path.realpath(git.cwd)
    unsaved = status.changed - set(status.repositories)
    unsaved |= await unlike(git, {path: status.hidden[path] for path in changes.keys() & status.hidden})
    found = {path for path in unsaved if not changes.keys().isdisjoint(lineage(path))}
    # Git itself would overwrite an ignored file without a word.
    for path in (path for path, change in changes.items() if change.old.mode == ABSENT):
        # This comes first, as a path under a link leads to some other file.
        if above := existing_files(root, lineage(path)[1:]):
            found.update(name for name in above if name not in changes)
        elif is_folder(full := Path(git.cwd, path)):
            found.update(await git.fields("ls-files", "-z", "--others", "--", f":(literal){path}"))
        elif os.path.lexists(full):
            found.add(path)
    return sorted(found)


async def advance(
    transition: Transition, move: Move, changes: Changes, reason: str, afterwards: Afterwards
) -> None:
    """Move the branch that is checked out in the transition's place. Nothing may be in the way."""
    assert move.old and move.new
    git = transition.new_index
    # With two trees, git keeps what is staged at the paths that do not change.
    await git.output("read-tree", "-m", "-i", move.old, move.new)
    wanted = changes.keys() - await transition.left_out()
    files = [path for path in wanted if changes[path].new.mode not in (ABSENT, SUBMODULE)]
    await check_out(git, files, transition.new_files)
    submodules = {path for path in wanted if changes[path].new.mode == SUBMODULE}
    with on_disk("A submodule's folder could not be made"):
        for path in submodules:  # Git leaves a submodule's files alone, and gives a new one an empty folder.
            (transition.new_files / path).mkdir(parents=True)
    filled = {path for path in submodules if is_folder(Path(git.cwd, path))}
    await transition.complete(wanted - filled, [move], reason, afterwards)
