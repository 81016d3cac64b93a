"""Records a worktree's work: its files as they are, without the by-products."""

from attrs import frozen

from ...protocol.errors import Invalid
from ..git.command import named, on_disk
from ..git.snapshots import Snapshot, take_snapshot
from ..git.status import Status, read_status
from .bases import find_base
from .workspace import Workspace


@frozen
class Work:
    #: Its objects are in the user's repository, under no ref.
    snapshot: Snapshot
    #: The by-products that it leaves out.
    left_out: list[str]


async def take_work(workspace: Workspace, status: Status | None = None) -> Work:
    """Files marked `--skip-worktree` stay out, as they do of any commit."""
    with on_disk("The work could not be recorded"):
        status, (base, _) = status or await read_status(workspace.git), await find_base(workspace)
        by_products = await workspace.by_products.find(status, base.commit)
        snapshot = await take_snapshot(workspace.git, status, instead=by_products)
    if snapshot.unrecorded:
        listed = named(f"{path} ({reason})" for path, reason in snapshot.unrecorded.items())
        raise Invalid(f"Some of the work cannot be committed: {listed}. Commit, ignore or remove it.")
    if snapshot.head is None:
        raise Invalid("The worktree is on a branch that has no commits.")
    return Work(snapshot, sorted(by_products))
