"""What a worktree's work is measured against: the branch that it came from, and its last landing."""

from attrs import frozen

from ...protocol.methods import Worktree
from ..git.command import Git, short_name
from ..git.diffs import Base


def landing_ref(worktree: Worktree) -> str:
    """Names a commit whose first parent is the snapshot that last landed, and whose second is the result."""
    return f"refs/turnkeeper/landed/{worktree.creator_id}"


@frozen
class Landed:
    snapshot: str
    result: str


async def last_landing(git: Git, worktree: Worktree) -> Landed | None:
    parents = await git.answer("rev-parse", f"{landing_ref(worktree)}^1", f"{landing_ref(worktree)}^2", "--")
    return Landed(*parents.split()[:2]) if parents else None


async def base_refs(git: Git, worktree: Worktree) -> list[str]:
    """The branch that the worktree came from, then its upstream. Each is a full ref that exists.

    If the worktree came from no branch, or that branch is gone, the repository's HEAD stands in for it.
    """
    git = git.at(worktree.repository)
    for ref in (worktree.base_ref, await git.answer("symbolic-ref", "--quiet", "HEAD")):
        if ref and ref != f"refs/heads/{worktree.branch}" and await git.find_commit(ref):
            upstream = await git.text("for-each-ref", "--format=%(upstream)", ref)
            return [ref, upstream] if upstream and await git.find_commit(upstream) else [ref]
    return []


async def find_base(git: Git, worktree: Worktree) -> Base:
    """The commit from which the worktree differs only by its own work that has yet to land."""
    git = git.at(worktree.path)
    refs = await base_refs(git, worktree)
    commit = await git.answer("merge-base", "HEAD", worktree.base, *refs) or worktree.base
    if (landed := await last_landing(git, worktree)) and await git.is_ancestor(commit, landed.snapshot):
        for ref in refs:
            if await git.is_ancestor(landed.result, ref):
                return Base(landed.snapshot, f"what has landed on {short_name(ref)}")
    for ref in refs:
        if await git.is_ancestor(commit, ref):
            return Base(commit, f"the merge base with {short_name(ref)}")
    return Base(commit, "the commit that the worktree began at")
