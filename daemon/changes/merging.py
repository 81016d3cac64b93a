"""Merges other work into a session's worktree: the branch that it must land on, or a job that it follows.

No merge is left unfinished, and no conflict marker is committed. The worktree's branch takes in the other
side's commits, and whatever conflicts stays in the files as an uncommitted change.
"""

from attrs import evolve, frozen

from ...protocol.errors import Invalid
from ...protocol.text import clip
from ..git.command import ABSENT, SUBMODULE, Changes, Git, Merge, named
from ..git.snapshots import Snapshot
from ..sandbox import inner_git
from . import overlap, setup, sharing, unaccepted
from .access import Sessions, open_workspace, require_no_turn, workspace_of
from .checkpoints import LATEST
from .transitions import Purpose
from .workspace import Workspace

_LISTED_COMMITS = 20


@frozen
class Merged:
    conflicts: list[str]
    #: The subjects of the other side's latest commits, or of those that touch the conflicts.
    subjects: list[str]
    #: The files in which landed work was gone from the worktree, and has been brought back.
    restored: list[str]


async def _merged_history(git: Git, head: str, other: str, subject: str) -> str:
    if await git.is_ancestor(other, head):
        return head
    if await git.is_ancestor(head, other):
        return other
    tree = await git.merge_favouring(head, other)
    return await git.text("commit-tree", "-m", subject, "-p", head, "-p", other, tree)


async def _merged_files(
    workspace: Workspace, git: Git, work: Snapshot, other: str
) -> tuple[Merge, list[str]]:
    common, files = await overlap.find(git, workspace.ledger, other, work), work.commit
    # After the merge, whatever is missing of the landed work would pass for a removal that is meant.
    if dropped := {path: change.new for path, change in (await common.dropped()).items()}:
        files = await git.private_commit(await git.tree_with(files, dropped), files)
    return await git.merge(*reversed(await common.sides(files))), sorted(dropped)


async def _committed_submodules(git: Git, changed: Changes, head: str, tree: str) -> dict[str, str]:
    """The commit of each submodule that the merged history moves or adds."""
    moved = {
        path: new.object
        for path, (old, new) in changed.items()
        if new.mode == SUBMODULE and old.mode in (SUBMODULE, ABSENT)
    }
    uncommitted = await git.differences(head, tree) if moved else {}
    return {path: commit for path, commit in moved.items() if path not in uncommitted}


def _is_unfinished(work: Snapshot, tree: str) -> bool:
    in_sandbox = inner_git.is_unfinished(tree) or inner_git.branch_left(tree)
    return bool(work.operation or work.conflicts or in_sandbox)


async def _merge(
    sessions: Sessions, session_id: str, branch: str, commits: str, files: str, *trees: str
) -> Merged:
    """`commits` is the other side's last commit, and `files` a commit on top of it that has its files.

    Submodules come from the other side's `trees`, or else from the user's checkout.
    """
    transitions = sessions.workspaces.transitions
    async with open_workspace(sessions, session_id) as workspace:
        require_no_turn(sessions, session_id)
        checkpoints, worktree = workspace.checkpoints, workspace.worktree
        await transitions.settle_in(worktree.path)
        work, present = (await workspace.take_work()).snapshot, await checkpoints.take()
        if present.branch != worktree.branch or _is_unfinished(work, worktree.path) or not work.head:
            raise Invalid(f"The worktree is not simply on its branch, `{worktree.branch}`.")
        git = workspace.with_checkpoints
        subject = f"Merge branch '{branch}' into {worktree.branch}"
        head = await _merged_history(workspace.git, work.head, commits, subject)
        (tree, conflicts), restored = await _merged_files(workspace, git, work, files)
        changed = await git.differences(work.tree, tree)
        by_products = await git.differences(work.tree, present.tree)
        kept = {path: one.new for path, one in by_products.items() if path not in changed}
        tree = await git.tree_with(tree, kept)
        target = evolve(
            present,
            commit=await git.private_commit(tree, await git.private_commit(head, head)),
            tree=tree,
            time=0,  # However old a file is, it goes if the merge deletes it.
            head=head,
            tip=head,
            verbatim={path: object for path, object in present.verbatim.items() if path not in changed},
            modes={path: mode for path, mode in present.modes.items() if path not in changed},
        )
        await unaccepted.carry_through(sessions.workspaces, worktree, changed)
        submodules = await _committed_submodules(git, changed, head, tree)
        async with transitions.restoring(workspace, Purpose("merge", session_id), target) as ready:
            # A file that stayed as it was would look like work, which takes the other side's change back.
            if stuck := (changed.keys() & ready.unrestored.keys()) - submodules.keys():
                raise Invalid(f"These cannot be brought up to date in the worktree: {named(stuck)}.")
            for path, commit in submodules.items():
                await setup.move_submodule(workspace.git, path, commit, [*trees, worktree.origin])
            await ready.complete({})
        if submodules and not workspace.git.sandbox:
            await setup.fill_submodules(workspace.git, [*trees, worktree.origin])
        await checkpoints.record(LATEST)
        options = ("--no-merges", "--no-commit-header", "--format=%s", f"-{_LISTED_COMMITS}")
        paths = (f":(literal){path}" for path in conflicts[:_LISTED_COMMITS])
        subjects = await git.text("rev-list", *options, commits, "--not", work.head, "--", *paths)
    return Merged(conflicts, [clip(subject) for subject in subjects.splitlines()], restored)


async def merge_branch(sessions: Sessions, session_id: str, branch: str) -> Merged:
    git = (await workspace_of(sessions, session_id)).repository
    if (tip := await git.branch_tip(branch)) is None:
        raise Invalid(f"The branch `{branch}` is gone.")
    return await _merge(sessions, session_id, branch, tip, tip)


async def merge_work_of(sessions: Sessions, session_id: str, other_id: str) -> Merged:
    """Merge another worktree's work: as it has landed or, if any has yet to land, as it is."""
    async with open_workspace(sessions, other_id) as other:
        work, base = (await other.take_work()).snapshot, await other.base()
        if _is_unfinished(work, other.worktree.path):
            raise Invalid(f"Session {other_id} has left a merge, a rebase or the like unfinished.")
        landed = None if await other.git.differences(base.commit, work.tree) else base.landed
    commits, files = (landed.result,) * 2 if landed else (str(work.head), work.commit)
    trees = [] if other.git.sandbox else [other.worktree.path]  # A sandbox's are not entered.
    merged = await _merge(sessions, session_id, other.worktree.branch, commits, files, *trees)
    if not landed:
        own = await workspace_of(sessions, session_id)
        async with sessions.workspaces.lock("sharing"):
            await sharing.record(own.ledger, other.ledger, files, both_ways=True)
        await unaccepted.copy(sessions.workspaces, other.worktree, own.worktree)
    return merged
