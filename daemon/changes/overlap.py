"""Merges a worktree's work with a branch, given what the two have in common.

Git's history does not show that. Work lands uncommitted or squashed, a fork or a job that follows another
has work that its source may land, a landing is reverted, and the user rebases the branch. So the merge is
made between two commits whose only purpose is to have the right merge base.
"""

from attrs import evolve, frozen

from ..git.command import Changes, Git
from ..git.snapshots import Snapshot
from .ledger import Landed, Ledger, Shared

#: To find the commit that a landing has become, this many of its paths and of their commits are tried.
_MOST_TRIED = 20


@frozen
class Overlap:
    _git: Git
    _tip: str
    _work: Snapshot
    #: Earlier states of the work that the branch has, and that the work has not merged from it. Oldest first.
    snapshots: list[str]
    #: The landings of this work that the branch has reverted, latest first.
    reverted: list[Landed]

    async def sides(self, files: str, lost_base: str | None = None) -> tuple[str, str]:
        """The two commits to merge: one for the branch, and one with `files`, which are the work's."""
        git, shared = self._git, self.snapshots
        if not (shared or self.reverted or lost_base):
            return self._tip, files
        # Reverted work is still in the branch's history, so the merge is shown the history before it.
        history = self.reverted[-1].earlier if self.reverted else [self._tip]
        if self.reverted and await git.is_ancestor(self.reverted[-1].result, str(self._work.head)):
            shared = [await git.private_commit(await self._merged_but_for_reverts(), *history), *shared]
        while len(shared) > 1:  # Left to git, two states of one line would make a base with a conflict.
            first, second, *rest = shared
            shared = [
                await git.private_commit(await git.merge_favouring(first, second), first, second),
                *rest,
            ]
        # With a lost base in its history, the branch counts as having removed what it lacks of that.
        branch = await git.private_commit(self._tip, *history, *filter(None, [lost_base]), *shared)
        return branch, await git.private_commit(files, files, *shared)

    async def _merged_but_for_reverts(self) -> str:
        """The branch as the work last merged it, without the landings that have been reverted since."""
        git, merged = self._git, await self._git.text("merge-base", self._tip, str(self._work.head))
        for landed in self.reverted:
            if await git.is_ancestor(landed.result, merged):
                merged = await git.private_commit((await landed.back_out(git, merged)).tree, merged)
        return merged

    async def dropped(self) -> Changes:
        """What would bring back the landed changes that are gone from the work."""
        dropped: Changes = {}
        for snapshot in self.snapshots:
            dropped |= await _dropped(self._git, snapshot, self._work.commit)
        return dropped


async def _dropped(git: Git, snapshot: str, later: str) -> Changes:
    """Work that is not committed may only have been tidied away, as by `git stash`.

    Merging it in again brings back what is gone. What was edited further conflicts instead.
    """
    again = await git.merge(later, snapshot)
    if changes := await git.differences(later, again.tree):
        options = "-r", "-z", "--name-status", "--find-renames", "--diff-filter=R"
        kept = {*again.conflicts, *(await git.fields("diff-tree", *options, snapshot, later))[1::3]}
        changes = {path: change for path, change in changes.items() if path not in kept}
    return changes


async def _exist(git: Git, *commits: str) -> bool:
    """`git gc` removes a commit that no ref leads to, after two weeks."""
    return all(kind != "missing" for _, kind, *_ in await git.describe(commits))


async def _rewritten(git: Git, landed: Landed, tip: str) -> Landed | None:
    """The landing as the branch has it, if the user has amended or rebased its commit."""
    if landed.revert or not (landed.old and await _exist(git, landed.old, landed.result, landed.snapshot)):
        return None
    paths = [f":(literal){path}" for path in await git.differences(landed.old, landed.result)]
    commits = await git.text("rev-list", "--reverse", f"{landed.old}..{tip}", "--", *paths[:_MOST_TRIED])
    for commit in [*commits.split()[:_MOST_TRIED], tip]:
        tree, conflicts = await git.merge(commit, landed.snapshot)
        if not (conflicts or await git.differences(commit, tree)):
            return evolve(landed, result=commit)
    return None


async def _shared_part(git: Git, shared: Shared, landed: Landed) -> str | None:
    """The snapshot that this worktree has in common with another's landing."""
    if not (shared.snapshot and await _exist(git, shared.snapshot, landed.snapshot)):
        return None
    if landed.result in shared.earlier:
        return landed.snapshot if shared.taken else None
    return None if await _dropped(git, shared.snapshot, landed.snapshot) else shared.snapshot


async def find(git: Git, ledger: Ledger, tip: str, work: Snapshot) -> Overlap:
    snapshots, reverted, head = list[str](), dict[Landed, int](), str(work.head)
    for shared, source in [*ledger.relatives(), (None, ledger)]:
        standing = await source.standing(tip, head=head)
        for landed in standing.reverts:
            reverted[landed] = int(await git.text("rev-list", "--count", landed.result))
        last = standing.last
        for latest in set(source.landings()[-1:]) - {last}:
            last = await _rewritten(git, latest, tip) or last
        if last and not await git.is_ancestor(last.result, head):
            snapshots += filter(None, [await _shared_part(git, shared, last) if shared else last.snapshot])
    return Overlap(git, tip, work, snapshots, sorted(reverted, key=reverted.__getitem__, reverse=True))
