"""Reads what version 0.2 stored: its refs in the user's repository, and its notes of landings."""

import logging
import os
import re
from pathlib import Path

from attrs import frozen

from ...protocol.errors import Refused
from ...protocol.home import Home
from ..git.command import ABSENT, Git, nul_terminated, on_disk
from ..git.snapshots import Snapshot
from ..git.status import unlike
from ..system.records import read_record
from .checkpoints import LATEST
from .ledger import Landed
from .workspace import Workspace, local_name
from .worktrees import Worktrees

logger = logging.getLogger(__name__)

_DONE = "complete"


def is_done(home: Home, session_id: str) -> bool:
    return (home.checkpoints(session_id) / _DONE).exists()


def start_again(home: Home) -> None:
    """The journal has just been migrated. If the user had gone back to 0.2, that has made new refs."""
    for marker in home.sessions.glob(f"*/{home.checkpoints('').name}/{_DONE}"):
        marker.unlink()


async def _branch_and_old_tip(workspace: Workspace, result: str) -> tuple[str, str | None]:
    """That version recorded neither, but its landing has left an entry in the branch's reflog."""
    git, options = workspace.repository, ("--format=%H %gD", "--grep-reflog=turnkeeper: land")
    entries = await git.answer("log", "--walk-reflogs", *options, "--no-show-signature", "--branches", "--")
    if found := re.search(rf"(?m)^{result} (?:refs/heads/)?(.+)@{{(\d+)}}$", entries or ""):
        old = await git.find_commit(f"refs/heads/{found[1]}@{{{int(found[2]) + 1}}}")
        return found[1], old if old and await git.is_ancestor(old, result) else None
    return local_name((await workspace.base_refs() or ["refs/heads/"])[0]), None


async def _move_landing(workspace: Workspace, ref: str, *, had_several: bool) -> None:
    git, ledger = workspace.repository, workspace.ledger
    parents = (await git.answer("rev-parse", f"{ref}^1", f"{ref}^2", "--") or "").split()
    if parents and all(landed.result != parents[1] for landed in ledger.landings()):
        commit, result = parents[:2]
        row = await git.text("rev-list", "-1", "--no-commit-header", "--format=work %H %T %s", commit, "--")
        await ledger.keep(Snapshot.from_rows(row)["work"])
        branch, old = await _branch_and_old_tip(workspace, result)
        # Only the last landing was recorded. To take it back would leave no record of those before it.
        landed = Landed(branch, commit, result, None if had_several else old)
        with on_disk("A landing's record could not be written"):
            os.replace(*(await ledger.draft([*ledger.landings(), landed])).popitem())


async def move_refs(workspace: Workspace, landings: int = 0) -> None:
    """Make the session's own repository, and move into it any refs that it has in the user's.

    `landings` is how many the journal tells of.
    """
    git, own = workspace.repository, workspace.checkpoints.repository
    prefix = f"refs/turnkeeper/{workspace.session_id}/"
    landed = f"refs/turnkeeper/landed/{workspace.worktree.creator_id}"
    if not own.exists():
        await own.create(workspace.worktree.base)
    if commands := await git.output("for-each-ref", "--format=delete %(refname)", prefix, landed):
        if found := Snapshot.from_rows(await git.text("for-each-ref", f"--format={Snapshot.ROW}", prefix)):
            # If an undo came last, what it restored is known only by its number, so what it saved stands in.
            latest = max(found.values(), key=lambda snapshot: snapshot.time)
            await own.keep(*found.values(), latest)
            for ref, snapshot in (found | {LATEST: latest}).items():
                own.set_ref(ref.removeprefix(prefix), snapshot.commit)
        await _move_landing(workspace, landed, had_several=landings > 1)
        await git.output("update-ref", "--stdin", stdin=commands)
    with on_disk(f"{own.folder} could not be made"):
        (own.folder / _DONE).touch()


@frozen
class _Advance:
    branch: str
    old: str
    new: str


@frozen
class _LandingNote:
    repository: str
    scratch: str
    advance: _Advance | None = None


async def _bring_checkout_along(git: Git, advance: _Advance) -> None:
    """That version moved the branch first, and the files afterwards."""
    checkout = await git.checkout_of(advance.branch)
    if checkout and await git.branch_tip(advance.branch) == advance.new:
        changes = await (git := git.at(checkout)).differences(advance.old, advance.new)
        wanted = {path: one.new for path, one in changes.items() if one.new.mode != ABSENT}
        # Git would take the files that it has written already for unsaved changes, so they are staged first.
        written = nul_terminated(wanted.keys() - await unlike(git, wanted))
        await git.output("update-index", "--add", "--replace", "-z", "--stdin", stdin=written)
        await git.run("update-index", "-q", "--refresh")
        await git.output("read-tree", "-m", "-u", advance.old, advance.new)


async def finish_landings(git: Git, notes: Path, worktrees: Worktrees) -> None:
    for path in notes.glob("landing-*.json"):
        try:
            note = read_record(path, _LandingNote, 1)
            git = await git.at(note.repository).without_hooks()
            if note.advance and os.path.isdir(note.repository):
                await _bring_checkout_along(git, note.advance)
            await worktrees.remove_folder(note.repository, note.scratch)
            path.unlink()
        except (Refused, OSError) as exc:
            logger.warning("Cannot finish the landing that %s notes: %s", path, exc)
