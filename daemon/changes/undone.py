"""Finds what an undo or a redo took away although no turn had made it, such as edits by hand."""

import os
from collections.abc import Mapping

from ...protocol.methods import Worktree
from ..git.command import Git, named
from ..git.snapshots import Snapshot, take_snapshot
from ..git.status import read_status
from .bases import base_refs, last_landing
from .checkpoints import load_checkpoints


async def _made_by_turns(git: Git, checkpoints: Mapping[str, Snapshot]) -> set[str]:
    objects: set[str] = set()
    for name, before in checkpoints.items():
        kind, _, turn_id = name.partition("/")
        if kind == "before" and (after := checkpoints.get(f"after/{turn_id}")):
            objects.update(
                one.new_object for one in (await git.differences(before.tree, after.tree)).values()
            )
    return objects


async def _present(git: Git, worktree: Worktree) -> str:
    if not os.path.isdir(worktree.path):
        return await git.branch_tip(worktree.branch) or worktree.base
    status = await read_status(git := git.at(worktree.path))
    return (await take_snapshot(git, status, also=status.hidden)).commit


async def undone_work(git: Git, worktree: Worktree, session_id: str) -> str | None:
    """Describe the content that no turn made, and that only the session's saved checkpoints have."""
    if not os.path.isdir(worktree.repository):
        return None
    checkpoints = await load_checkpoints(git := git.at(worktree.repository), session_id)
    if not (saved := {name: one for name, one in checkpoints.items() if name.startswith("saved/")}):
        return None
    present, landed = await _present(git, worktree), await last_landing(git, worktree)
    holders = [present, *await base_refs(git, worktree), *([landed.result] if landed else [])]
    kept = ("--branches", "--tags", "--remotes", *(f"{holder}^{{tree}}" for holder in holders))
    commits = (snapshot.commit for snapshot in saved.values())
    listing = await git.text("rev-list", "--objects", "--no-object-names", *commits, "--not", *kept, "--")
    lost = set(listing.split()) - await _made_by_turns(git, checkpoints)
    for name, snapshot in saved.items():
        differences = await git.differences(present, snapshot.commit)
        if paths := [path for path, one in differences.items() if one.new_object in lost]:
            way_back = f"`undo --to {name.replace('/', '-')}` brings them back"
            return f"undone changes that no turn made ({named(paths)}; {way_back})"
    return None
