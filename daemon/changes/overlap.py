"""Finds what a worktree's work and a branch have in common, for the merge of the two.

Git's history does not show that. Work lands uncommitted or squashed, another worktree lands work that this
one shares, a landing is reverted, and the user rebases the branch. So the merge is made between two commits
whose only purpose is to have the right merge base.

A base that has too much loses work in silence, and one that has too little makes a conflict or keeps a file.
So wherever there is doubt, git's own base stands.
"""

from attrs import frozen

from ..git.command import Changes, Git
from ..git.snapshots import Snapshot
from .ledger import Landed, Ledger
from .sharing import Shared, relatives

#: To find the commit that a landing has become, this many of its paths and of their commits are tried.
_MOST_TRIED = 20


@frozen
class Overlap:
    _git: Git
    _tip: str
    _work: Snapshot
    #: The latest state of the work that the branch has, unless the work has merged the branch since.
    snapshots: list[str]
    #: The landings of this work that the branch has reverted, latest first.
    _reverted: list[Landed]

    async def sides(self, files: str, lost_base: str | None = None) -> tuple[str, str]:
        """The two commits to merge: one for the branch, and one with `files`, which are the work's."""
        git, bases = self._git, self.snapshots
        if not (bases or self._reverted or lost_base):
            return self._tip, files
        # Reverted work is still in the branch's history, so the merge is shown the history before it.
        history = self._reverted[-1].earlier if self._reverted else [self._tip]
        if self._reverted and await git.is_ancestor(self._reverted[-1].result, str(self._work.head)):
            bases = [await git.private_commit(await self._merged_but_for_reverts(), *history, *bases)]
        # With a lost base in its history, the branch counts as having removed what it lacks of that.
        branch = await git.private_commit(self._tip, *history, *filter(None, [lost_base]), *bases)
        return branch, await git.private_commit(files, files, *bases)

    async def _merged_but_for_reverts(self) -> str:
        """The branch as the work last merged it, without the landings that have been reverted since."""
        git, merged = self._git, await self._git.text("merge-base", self._tip, str(self._work.head))
        for landed in self._reverted:
            if await git.is_ancestor(landed.result, merged):
                merged = await git.private_commit((await landed.back_out(git, merged)).tree, merged)
        return merged

    async def dropped(self) -> Changes:
        """What would bring back the landed changes that are gone from the work.

        Landed work still looks uncommitted there, so it may only have been tidied away, as by `git stash`.
        """
        return await _gone(self._git, self.snapshots[0], self._work.commit) if self.snapshots else {}


async def _gone(git: Git, snapshot: str, later: str) -> Changes:
    """Merging the snapshot in again brings back what is gone. What was edited further conflicts instead."""
    tree, conflicts = await git.merge(later, snapshot)
    return {path: one for path, one in (await git.differences(later, tree)).items() if path not in conflicts}


async def _has_all_of(git: Git, commit: str, snapshot: str) -> bool:
    tree, conflicts = await git.merge(commit, snapshot)
    return not (conflicts or await git.differences(commit, tree))


async def _exist(git: Git, *commits: str) -> bool:
    """`git gc` removes a commit that no ref leads to, after two weeks."""
    return all(kind != "missing" for _, kind, *_ in await git.describe(commits))


async def _rewritten(git: Git, landed: Landed, tip: str) -> str | None:
    if landed.revert or not (landed.old and await _exist(git, landed.old, landed.result, landed.snapshot)):
        return None
    paths = [f":(literal){path}" for path in await git.differences(landed.old, landed.result)]
    commits = await git.text("rev-list", "--reverse", f"{landed.old}..{tip}", "--", *paths[:_MOST_TRIED])
    for commit in [*commits.split()[:_MOST_TRIED], tip]:
        if await _has_all_of(git, commit, landed.snapshot):
            return commit
    return None


async def _last_on(git: Git, tip: str, ledger: Ledger, standing: Landed | None) -> tuple[Landed, str] | None:
    """The last landing that the branch has, and its commit there, which the user may have rebased."""
    latest = next(reversed(ledger.landings()), None)
    if latest and latest != standing and (commit := await _rewritten(git, latest, tip)):
        return latest, commit
    return (standing, standing.result) if standing else None


async def _shared_part(git: Git, shared: Shared, landed: Landed, tip: str, work: str) -> str | None:
    """The state of this worktree's work that another worktree's landing has put on the branch."""
    if not (shared.snapshot and landed.old and await _exist(git, landed.snapshot)):
        return None
    backed_out = await landed.back_out(git, tip)
    if not (backed_out.conflicts or await git.differences(tip, backed_out.tree)):
        return None  # The user has reverted it by hand.
    if landed.result in shared.results:
        return landed.snapshot if shared.taken else None
    if not await _exist(git, shared.snapshot):
        return None
    # The source may have been undone since. The follower cannot be, but it may have edited or renamed files.
    if not await _has_all_of(git, landed.snapshot if shared.taken else work, shared.snapshot):
        return None
    if not shared.taken and (gone := await _gone(git, shared.snapshot, landed.snapshot)):
        options = "-r", "-z", "--name-status", "--find-renames", "--diff-filter=R"
        renames = await git.fields("diff-tree", *options, shared.snapshot, landed.snapshot)
        return None if gone.keys() - renames[1::3] else shared.snapshot
    return shared.snapshot


async def find(git: Git, ledger: Ledger, tip: str, work: Snapshot) -> Overlap:
    head, latest = str(work.head), None
    reverted = dict[Landed, int]()
    for shared, source in [(None, ledger), *relatives(ledger)]:
        standing = await source.standing(tip, head=head)
        for landed in standing.reverts:
            # What the work has merged of another's landing, it has from the branch, and so the revert holds.
            if not (shared and await git.is_ancestor(landed.result, head)):
                reverted[landed] = int(await git.text("rev-list", "--count", landed.result))
        if not latest and (last := await _last_on(git, tip, source, standing.last)):
            landed, commit = last
            snapshot = (
                await _shared_part(git, shared, landed, tip, work.commit) if shared else landed.snapshot
            )
            latest = (snapshot, commit) if snapshot else None
    snapshots = [latest[0]] if latest and not await git.is_ancestor(latest[1], head) else []
    return Overlap(git, tip, work, snapshots, sorted(reverted, key=reverted.__getitem__, reverse=True))
