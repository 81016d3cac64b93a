"""A worktree's landings. They belong to the worktree, and not to one of the sessions that may share it."""

from pathlib import Path

from attrs import field, frozen

from ..git.command import Git
from ..git.private_repository import PrivateRepository
from ..git.snapshots import Snapshot
from ..system.records import read_record, write_record

_FORMAT = 1
_FILE = "landings.json"


@frozen
class Landed:
    branch: str
    #: The snapshot of the work, and the branch's tip after and before it landed. Version 0.2 kept no `old`.
    snapshot: str
    result: str
    old: str | None
    #: The last commit that the work brought along from another branch, such as `origin/main`.
    upstream: str | None = None
    #: The commit that has reverted the landing.
    revert: str | None = None

    @property
    def earlier(self) -> list[str]:
        """The commits whose histories make up the result's, but for the work's own."""
        return [commit for commit in (self.old, self.upstream) if commit]

    async def without_the_work(self, git: Git) -> str:
        """A tree or a commit that has the result's files, but for the work."""
        first, *others = self.earlier
        return (await git.merge(first, *others)).tree if others else first


@frozen
class Standing:
    """How a worktree's landings stand on a branch."""

    #: The latest that the branch has, and has not reverted.
    last: Landed | None = None
    #: The first of those after it, all of which the branch has reverted.
    reverted: Landed | None = None

    @property
    def snapshots(self) -> list[str]:
        """The snapshot of the work that the branch has, if it has any."""
        return [self.last.snapshot] if self.last else []


@frozen
class Moved:
    """The last move of a branch that the ledger records."""

    landing_id: str
    #: "landed" or "taken_back".
    outcome: str
    commit: str


@frozen
class _Landings:
    landings: list[Landed] = field(factory=list)
    moved: Moved | None = None


def _read(folder: Path) -> _Landings:
    return read_record(folder / _FILE, _Landings, _FORMAT) if (folder / _FILE).exists() else _Landings()


def has_landed(folder: Path) -> bool:
    """Whether any landing has not been taken back. Git is not asked whether its branch still has it."""
    return any(landed.revert is None for landed in _read(folder).landings)


def moved_by(folder: Path, landing_id: str) -> Moved | None:
    return moved if (moved := _read(folder).moved) and moved.landing_id == landing_id else None


@frozen
class Ledger:
    #: Git, in the user's repository.
    _git: Git
    folder: Path
    _base: str

    @property
    def _snapshots(self) -> PrivateRepository:
        return PrivateRepository(self._git, self.folder / "landed.git")

    def landings(self) -> list[Landed]:
        return _read(self.folder).landings

    def branches(self) -> set[str]:
        """The full ref of each branch that the work has landed on."""
        return {f"refs/heads/{landed.branch}" for landed in self.landings()}

    async def keep(self, work: Snapshot) -> None:
        if not self._snapshots.exists():
            await self._snapshots.create(self._base)
        await self._snapshots.keep(work)

    async def draft(self, landings: list[Landed], moved: Moved | None = None) -> dict[str, str]:
        """Write the list apart. Return the rename that puts it in force."""
        await write_record(draft := self.folder / "landings.draft", _Landings(landings, moved), _FORMAT)
        return {str(draft): str(self.folder / _FILE)}

    async def standing(self, *holders: str, head: str | None = None) -> Standing:
        """`holders` are arguments of `rev-list`. A revert counts until the worktree's `head` merges it."""
        reverted = None
        for landed in reversed(self.landings()):
            if not await self._git.is_reachable(landed.result, *holders):
                continue
            if not landed.revert or not await self._git.is_reachable(landed.revert, *holders):
                if not await self._git.find_commit(landed.snapshot):  # No ref there keeps it from `git gc`.
                    await self._snapshots.give_back(landed.snapshot)
                return Standing(landed, reverted)
            if not (head and await self._git.is_ancestor(landed.revert, head)):
                reverted = landed
        return Standing(None, reverted)
