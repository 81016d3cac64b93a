"""What a worktree's work is measured against: the branch that it came from, and its last landing."""

from ...protocol.methods import Worktree
from ..git.command import Git, short_name
from ..git.diffs import Base
from .ledger import Landed
from .workspace import Workspace


def local_name(ref: str) -> str:
    """The local branch that a ref stands for. For `origin/main`, that is `main`."""
    return ref.split("/", 3 if ref.startswith("refs/remotes/") else 2)[-1]


async def with_upstream(git: Git, ref: str) -> list[str]:
    """The ref, then its upstream, as far as they exist."""
    rows = (await git.text("for-each-ref", "--format=%(refname) %(upstream)", ref)).splitlines()
    for name, _, upstream in (row.partition(" ") for row in rows):
        if name == ref:
            return [ref, upstream] if upstream and await git.find_commit(upstream) else [ref]
    return []


async def base_refs(git: Git, worktree: Worktree) -> list[str]:
    """The branch that the worktree came from, then its upstream. Each is a full ref that exists.

    If the worktree came from no branch, or that branch is gone, the repository's HEAD stands in for it.
    """
    git, own = git.at(worktree.repository), f"refs/heads/{worktree.branch}"
    if (
        worktree.base_ref
        and worktree.base_ref != own
        and (refs := await with_upstream(git, worktree.base_ref))
    ):
        return refs
    head = await git.answer("symbolic-ref", "--quiet", "HEAD")
    return await with_upstream(git, head) if head and head != own else []


async def find_base(workspace: Workspace) -> tuple[Base, Landed | None]:
    """The commit from which the worktree differs only by work that has yet to land, and the last landing."""
    git, worktree = workspace.git, workspace.worktree
    refs, landings = await base_refs(git, worktree), workspace.ledger.landings()
    targets = (f"refs/heads/{branch}" for branch in {landed.branch for landed in landings})
    standing = await workspace.ledger.standing(
        "--ignore-missing", *refs, *targets, head=await git.find_commit("HEAD") if landings else None
    )
    others = standing.reverted.earlier if standing.reverted else refs
    commit = await git.answer("merge-base", "HEAD", worktree.base, *others) or worktree.base
    if (last := standing.last) and await git.is_ancestor(commit, last.snapshot):
        return Base(last.snapshot, f"what has landed on {last.branch}"), last
    for ref in refs:
        if await git.is_ancestor(commit, ref):
            return Base(commit, f"the merge base with {short_name(ref)}"), last
    return Base(commit, "the commit that the worktree began at"), last
