"""Finds what an undo or a redo took away, and only the session's checkpoints still have."""

import itertools
import os
from collections.abc import Iterable, Mapping

from attrs import field, frozen

from ...protocol.home import Home
from ..git.command import ABSENT, Git, named, read_differences, split_fields
from ..git.snapshots import Snapshot
from ..git.status import unlike
from ..system.records import read_record, write_record
from . import migration
from .checkpoints import LATEST
from .workspace import Workspace

_FORMAT = 1


@frozen
class _Authorship:
    """Working this out takes longer with each turn, so it is done once for each saved state."""

    #: By the state's commit: those of its changed files' objects that no turn made.
    by_hand: dict[str, list[str]] = field(factory=dict)


@frozen
class Undone:
    #: Such as `saved-1`.
    name: str
    snapshot: Snapshot
    #: The files that exist nowhere else, and those of them that no turn made.
    paths: list[str]
    by_hand: list[str]


def may_have_undone(home: Home, session_id: str) -> bool:
    """This takes no run of git."""
    return (home.checkpoints(session_id) / "refs/saved").exists() or not migration.is_done(home, session_id)


async def _made_by_turns(git: Git, checkpoints: Mapping[str, Snapshot]) -> set[str]:
    in_order = sorted((one.time, name, one.commit) for name, one in checkpoints.items() if "/" in name)
    # If a restart has left a turn with one checkpoint, the neighbouring one stands in for the other.
    pairs = "".join(
        f"{later} {earlier}\n"
        for (_, first, earlier), (_, second, later) in itertools.pairwise(in_order)
        if first.startswith("before/") or second.startswith("after/")
    )
    options = ("--stdin", "--no-commit-id", "-r", "-z", "--raw", "--no-renames")
    listing = await git.output("diff-tree", *options, stdin=pairs.encode())
    return {one.new.object for _, one in read_differences(split_fields(listing))}


async def by_hand(workspace: Workspace, saved: Iterable[Snapshot]) -> dict[str, list[str]]:
    """By each saved state's commit: its objects that neither a turn made nor the worktree began with."""
    repository = workspace.checkpoints.repository
    path, git = repository.folder / "authorship.json", repository.inside
    known = read_record(path, _Authorship, _FORMAT) if path.exists() else _Authorship()
    if new := [one.commit for one in saved if one.commit not in known.by_hand]:
        made = await _made_by_turns(git, await workspace.checkpoints.load())
        for commit in new:
            differences = (await git.differences(workspace.worktree.base, commit)).values()
            known.by_hand[commit] = [
                *{one.new.object for one in differences if one.new.mode != ABSENT} - made
            ]
        await write_record(path, known, _FORMAT)
    return known.by_hand


async def undone_files(workspace: Workspace) -> list[Undone]:
    checkpoints, worktree = workspace.checkpoints, workspace.worktree
    if not (saved := await checkpoints.load("saved/")):
        return []
    git, latest = checkpoints.repository.lent_to(workspace.repository), await checkpoints.get(LATEST)
    present = os.path.isdir(worktree.path)
    head = await workspace.git.find_commit("HEAD") if present else latest and latest.commit
    holders = [
        *filter(None, [head]),
        *await workspace.base_refs(),
        *(one.result for one in workspace.ledger.landings()),
    ]
    kept = (
        "--ignore-missing",
        "--branches",
        "--tags",
        "--remotes",
        *(f"{holder}^{{tree}}" for holder in holders),
    )
    commits = (snapshot.commit for snapshot in saved.values())
    lost = set(
        (await git.text("rev-list", "--objects", "--no-object-names", *commits, "--not", *kept, "--")).split()
    )
    found, authorship = [], await by_hand(workspace, saved.values())
    for name, snapshot in sorted(saved.items(), key=lambda item: item[1].time):
        differences = await git.differences(head or worktree.base, snapshot.commit)
        entries = {path: one.new for path, one in differences.items() if one.new.object in lost}
        gone = (
            await unlike(checkpoints.repository.lent_to(workspace.git), entries) if present else set(entries)
        )
        if gone:
            lost -= {entries[path].object for path in gone}
            unmade = set(authorship[snapshot.commit])
            by_person = {path for path in gone if entries[path].object in unmade}
            by_person -= workspace.by_products.ever(by_person)
            found.append(Undone(name.replace("/", "-"), snapshot, sorted(gone), sorted(by_person)))
    return found


async def undone_work(workspace: Workspace) -> list[str]:
    """Describe the undone changes that no turn made, such as edits by hand."""
    return [
        f"undone changes that no turn made ({named(one.by_hand)}; `undo --to {one.name}` brings them back)"
        for one in await undone_files(workspace)
        if one.by_hand
    ][:1]
