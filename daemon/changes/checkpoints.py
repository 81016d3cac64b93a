"""A session's checkpoints: snapshots of its worktree, in a repository of the session's own.

refs/before/TURN    as the turn's prompt was sent
refs/after/TURN     as the turn ended
refs/saved/NUMBER   what an undo or a redo replaced
refs/latest         the one of these that the worktree was last seen to match
"""

import json
from collections.abc import Collection
from contextlib import suppress

import trio
from attrs import frozen

from ...protocol.text import JsonObject
from ..git.blobs import Hashed, Limits
from ..git.command import Git, on_disk
from ..git.private_repository import PrivateRepository
from ..git.snapshots import Snapshot, take_snapshot
from ..git.status import read_status

LATEST = "latest"


@frozen
class Checkpoints:
    #: Git, at the root of the worktree.
    _git: Git
    repository: PrivateRepository
    _own_branch: str | None
    _limits: Limits

    def _read_hashed(self) -> Hashed:
        with suppress(OSError, ValueError):  # It is only a cache.
            return dict(json.loads((self.repository.folder / "hashed-1.json").read_bytes()))
        return {}

    def _write_hashed(self, hashed: Hashed) -> None:
        with suppress(OSError):
            (self.repository.folder / "hashed-1.json").write_text(json.dumps(hashed))

    async def take(self, also: Collection[str] = (), label: JsonObject | None = None) -> Snapshot:
        """A snapshot of the present that will outlast the user's `git gc`. Hold the worktree's lock."""
        git, hashed = self.repository.lent_to(self._git), await trio.to_thread.run_sync(self._read_hashed)
        with on_disk("The files could not be recorded"):
            status = await read_status(git, cache=self.repository.folder / "status")
            snapshot = await take_snapshot(
                git,
                status,
                own_branch=self._own_branch,
                also=[*status.hidden, *also],
                limits=self._limits,
                hashed=hashed,
                label=label,
            )
            await self.repository.keep(snapshot)  # A deletion of the session may have removed it meanwhile.
        await trio.to_thread.run_sync(self._write_hashed, hashed)
        return snapshot

    async def record(self, name: str) -> Snapshot:
        """`name` is a ref's end, such as `before/TURN`."""
        snapshot = await self.take()
        for ref in (name, LATEST):
            self.repository.set_ref(ref, snapshot.commit)
        return snapshot

    async def load(self, *prefixes: str) -> dict[str, Snapshot]:
        return await self.repository.snapshots(*prefixes)

    async def get_each(self, *names: str) -> list[Snapshot | None]:
        return list(map((await self.load(*names)).get, names))

    async def get(self, name: str) -> Snapshot | None:
        return (await self.load(name)).get(name)
