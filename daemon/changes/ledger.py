"""A worktree's landings. They belong to the worktree, and not to one of the sessions that may share it."""

import shutil
from pathlib import Path

from attrs import field, frozen

from ..git.command import Git, Merge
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

    async def back_out(self, git: Git, commit: str) -> Merge:
        """The files of a commit that has this landing in its history, without the work."""
        opposite = await git.private_commit(await self.without_the_work(git), self.result)
        return await git.merge(commit, opposite)


@frozen
class Standing:
    """How a worktree's landings stand on a branch."""

    #: The latest that the branch has, and has not reverted.
    last: Landed | None = None
    #: Those after it, all of which the branch has reverted. Latest first.
    reverts: list[Landed] = field(factory=list)

    @property
    def reverted(self) -> Landed | None:
        """The first of `reverts` to have landed."""
        return self.reverts[-1] if self.reverts else None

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


def landings_in(folder: Path) -> list[Landed]:
    return _read(folder).landings


def copy_landings(folder: Path, destination: Path) -> None:
    destination.mkdir(exist_ok=True)
    shutil.copy(folder / _FILE, destination)


def has_landed(folder: Path) -> bool:
    """Whether any landing has not been taken back. Git is not asked whether its branch still has it."""
    return any(landed.revert is None for landed in landings_in(folder))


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
        return landings_in(self.folder)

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

    async def follow(self, branch: str, onward: Landed) -> None:
        """A branch is being removed, and `onward` has landed its work. That includes what landed on it."""
        last = next((one for one in reversed(self.landings()) if one.branch == branch), None)
        if last and not last.revert and await self._git.is_ancestor(last.result, onward.snapshot):
            # With no `old`, it cannot be taken back from here, which would take the other work too.
            landings = [*self.landings(), Landed(onward.branch, last.snapshot, onward.result, None)]
            await write_record(self.folder / _FILE, _Landings(landings, _read(self.folder).moved), _FORMAT)

    async def standing(self, *holders: str, head: str | None = None) -> Standing:
        """`holders` are arguments of `rev-list`. A revert counts until the worktree's `head` merges it."""
        reverts = list[Landed]()
        for landed in reversed(self.landings()):
            if not await self._git.is_reachable(landed.result, *holders):
                continue
            if not landed.revert or not await self._git.is_reachable(landed.revert, *holders):
                # No ref there keeps the snapshot from `git gc`.
                if not await self._git.find_commit(landed.snapshot) and self._snapshots.exists():
                    await self._snapshots.give_back(landed.snapshot)
                return Standing(landed, reverts)
            if not (head and await self._git.is_ancestor(landed.revert, head)):
                reverts.append(landed)
        return Standing(None, reverts)
