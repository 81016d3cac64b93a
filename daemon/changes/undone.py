"""Finds what an undo or a redo took away, and only the session's checkpoints still have."""

import itertools
from collections.abc import Mapping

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


async def _by_hand(workspace: Workspace, saved: Mapping[str, Snapshot]) -> dict[str, list[str]]:
    """By each saved state's commit: its objects that neither a turn made nor the worktree began with."""
    repository = workspace.checkpoints.repository
    path, git = repository.folder / "authorship.json", repository.inside
    known = read_record(path, _Authorship, _FORMAT) if path.exists() else _Authorship()
    if new := {one.commit for one in saved.values()} - known.by_hand.keys():
        made = await _made_by_turns(git, await workspace.checkpoints.load())
        for commit in new:
            differences = (await git.differences(workspace.worktree.base, commit)).values()
            known.by_hand[commit] = list({to.object for _, to in differences if to.mode != ABSENT} - made)
        await write_record(path, known, _FORMAT)
    return known.by_hand


async def undone_files(workspace: Workspace) -> list[Undone]:
    saved = await workspace.checkpoints.load("saved/", LATEST)
    latest, git, present = saved.pop(LATEST, None), workspace.with_checkpoints, workspace.has_folder
    if not saved:
        return []
    head = await git.find_commit("HEAD") if present else latest and latest.commit
    holders = [head, *await workspace.base_refs(), *(one.result for one in workspace.ledger.landings())]
    trees = (f"{holder}^{{tree}}" for holder in holders if holder)
    kept = "--ignore-missing", "--branches", "--tags", "--remotes", *trees
    commits = (snapshot.commit for snapshot in saved.values())
    listed = await git.text("rev-list", "--objects", "--no-object-names", *commits, "--not", *kept, "--")
    found, lost, authorship = [], set(listed.split()), await _by_hand(workspace, saved)
    for name, snapshot in sorted(saved.items(), key=lambda item: item[1].time):
        differences = await git.differences(head or workspace.worktree.base, snapshot.commit)
        entries = {path: one.new for path, one in differences.items() if one.new.object in lost}
        if gone := await unlike(git, entries) if present else set(entries):
            lost -= {entries[path].object for path in gone}
            unmade = set(authorship[snapshot.commit])
            by_person = {path for path in gone if entries[path].object in unmade}
            by_person -= workspace.by_products.ever(by_person)
            found.append(Undone(name.replace("/", "-"), snapshot, sorted(gone), sorted(by_person)))
    return found


async def undone_work(workspace: Workspace) -> list[str]:
    """Describe the first undone changes that no turn made, such as edits by hand."""
    for one in await undone_files(workspace):
        if one.by_hand:
            remedy = f"`undo --to {one.name}` brings them back"
            return [f"undone changes that no turn made ({named(one.by_hand)}; {remedy})"]
    return []
