"""One session's view of its worktree: what counts as work there, and what that is measured against."""

import os

from attrs import frozen

from ...protocol.errors import Invalid
from ...protocol.methods import Worktree
from ..git.command import Entry, Git, named, on_disk
from ..git.snapshots import Snapshot, take_snapshot
from ..git.status import Status, read_status
from .by_products import ByProducts
from .checkpoints import Checkpoints
from .ledger import Landed, Ledger


def local_name(ref: str) -> str:
    """The local branch that a ref stands for. For `origin/main`, that is `main`."""
    return ref.split("/", 3 if ref.startswith("refs/remotes/") else 2)[-1]


@frozen
class Base:
    #: The commit from which the worktree differs only by work that has yet to land.
    commit: str
    #: As from `Workspace.base_refs`.
    refs: list[str]
    #: The last landing that still stands.
    landed: Landed | None


@frozen
class Work:
    """A worktree's files as they are, without the by-products."""

    #: Its objects are in the user's repository, under no ref.
    snapshot: Snapshot
    #: The by-products that it leaves out.
    left_out: list[str]
    #: The paths that git ignores in the worktree.
    ignored: list[str]


@frozen
class Workspace:
    session_id: str
    worktree: Worktree
    #: Git, at the root of the worktree. It has the session's environment, where filters are found.
    git: Git
    checkpoints: Checkpoints
    ledger: Ledger
    by_products: ByProducts

    @property
    def repository(self) -> Git:
        return self.git.at(self.worktree.repository)

    @property
    def has_folder(self) -> bool:
        return os.path.isdir(self.worktree.path)

    @property
    def with_checkpoints(self) -> Git:
        """Git, able to read the checkpoints. It is in the worktree, unless that folder is missing."""
        return self.checkpoints.repository.lent_to(self.git if self.has_folder else self.repository)

    async def status(self) -> Status:
        """With the ignored paths."""
        if not self.has_folder:
            raise Invalid(f"The worktree's folder {self.git.cwd} is missing. `undo` makes it again.")
        return await read_status(self.git, ignored=True)

    async def base_refs(self) -> list[str]:
        """The branch that the worktree came from, then its upstream. Each is a full ref that exists.

        If the worktree came from no branch, or that branch is gone, the repository's HEAD stands in for it.
        """
        git, origin, own = self.repository, self.worktree.base_ref, f"refs/heads/{self.worktree.branch}"
        if origin and origin != own and (refs := await git.with_upstreams(origin)):
            return refs
        head = await git.answer("symbolic-ref", "--quiet", "HEAD")
        return await git.with_upstreams(head) if head and head != own else []

    async def base(self) -> Base:
        git, began, refs = self.git, self.worktree.base, await self.base_refs()
        has_reverts = any(landed.revert for landed in self.ledger.landings())
        head = await git.find_commit("HEAD") if has_reverts else None
        standing = await self.ledger.standing("--ignore-missing", *refs, *self.ledger.branches(), head=head)
        others = standing.reverted.earlier if standing.reverted else refs
        commit = await git.answer("merge-base", "HEAD", began, *others) or began
        if (last := standing.last) and await git.is_ancestor(commit, last.snapshot):
            commit = last.snapshot
        return Base(commit, refs, last)

    async def find_by_products(self, status: Status, base: Base | None = None) -> dict[str, Entry]:
        """Each by-product that makes the worktree differ from its base, with its entry there."""
        if not (status.head and self.by_products.has_any()):
            return {}
        changed = *status.changed, *status.repositories
        entries = {path: status.committed.get(path, Entry()) for path in changed}
        committed = await self.git.differences((base or await self.base()).commit, status.head)
        return await self.by_products.among(entries | {path: one.old for path, one in committed.items()})

    async def take_work(self, status: Status | None = None) -> Work:
        """Files marked `--skip-worktree` stay out, as they do of any commit."""
        with on_disk("The work could not be recorded"):
            by_products = await self.find_by_products(status := status or await self.status())
            snapshot = await take_snapshot(self.git, status, instead=by_products)
        if snapshot.unrecorded:
            listed = named(f"{path} ({reason})" for path, reason in snapshot.unrecorded.items())
            raise Invalid(f"Some of the work cannot be committed: {listed}. Commit, ignore or remove it.")
        if snapshot.head is None:
            raise Invalid("The worktree is on a branch that has no commits.")
        return Work(snapshot, sorted(by_products), status.ignored)
