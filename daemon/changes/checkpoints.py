"""A session's checkpoints: snapshots of its worktree, each under a ref of its own.

refs/turnkeeper/SESSION/before/TURN    as the turn's prompt was sent
refs/turnkeeper/SESSION/after/TURN     as the turn ended
refs/turnkeeper/SESSION/saved/NUMBER   just before an undo or a redo
"""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import trio
from attrs import frozen

from ...protocol.errors import Reason, Refused
from ...protocol.methods import Worktree
from ...protocol.text import JsonObject
from ..git.command import Git
from ..git.restore import Restoration, restore
from ..git.snapshots import Snapshot, take_snapshot
from ..git.status import read_status
from .settings import WorktreeSettings


def _prefix(session_id: str) -> str:
    return f"refs/turnkeeper/{session_id}/"


async def load_checkpoints(git: Git, session_id: str) -> dict[str, Snapshot]:
    prefix = _prefix(session_id)
    listing = await git.text("for-each-ref", "--format=%(refname) %(objectname) %(tree) %(subject)", prefix)
    rows = (line.split(" ", 3) for line in listing.split("\n") if line)
    return {ref.removeprefix(prefix): Snapshot.from_message(*rest) for ref, *rest in rows}


@frozen
class Checkpoints:
    """One session's checkpoints. A name is a ref's end, such as `before/TURN`."""

    #: Git, at the root of the worktree.
    git: Git
    worktree: Worktree
    session_id: str
    largest: int

    async def record(
        self, name: str | None, also: Collection[str] = (), label: JsonObject | None = None
    ) -> Snapshot:
        """With no name, the snapshot gets no ref."""
        try:
            status = await read_status(self.git, cached=True)
            return await take_snapshot(
                self.git,
                status,
                ref=name and _prefix(self.session_id) + name,
                own_branch=self.worktree.branch,
                also=[*status.hidden, *also],
                largest=self.largest,
                label=label,
            )
        except OSError as exc:
            raise Refused(Reason.STORAGE_FAILED, f"The files could not be recorded: {exc}.") from exc

    async def load(self) -> dict[str, Snapshot]:
        return await load_checkpoints(self.git.at(self.worktree.repository), self.session_id)

    async def restore(
        self, target: Snapshot, save_as: str | None, label: JsonObject | None = None
    ) -> Restoration:
        """Record the present as `save_as`, then restore `target`."""
        try:
            return await restore(
                self.git, target, self.worktree.branch, lambda also: self.record(save_as, also, label)
            )
        except OSError as exc:
            raise Refused(Reason.STORAGE_FAILED, f"The files could not be restored: {exc}.") from exc


class CheckpointStore:
    """Lets one task at a time record or restore a worktree's files, in the order in which they ask."""

    def __init__(self, git: Git, settings: Callable[[], WorktreeSettings]) -> None:
        self._git = git
        self._settings = settings
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def open(self, worktree: Worktree, session_id: str) -> AsyncIterator[Checkpoints]:
        async with (_lock := self._locks.setdefault(worktree.path, trio.Lock())):
            largest = self._settings().checkpoint_file_bytes
            yield Checkpoints(self._git.at(worktree.path), worktree, session_id, largest)

    async def forget(self, worktree: Worktree, session_id: str) -> None:
        async with self.open(worktree, session_id):
            await self._git.at(worktree.repository).delete_refs(_prefix(session_id))
