"""Which worktrees share work, by a fork or by `--after`. Either side may then land that work.

The record is a file in each worktree's ledger. It names the other ledgers, whose landings are read there.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import evolve, field, frozen

from ...protocol.errors import StorageError
from ..system.records import read_record, write_record
from .ledger import Ledger, copy_landings, landings_in

_FORMAT = 1
_FILE = "shared.json"


@frozen
class Shared:
    #: The name of the other worktree's ledger.
    ledger: str
    #: The work as it was shared. None if it was an earlier turn's.
    snapshot: str | None
    #: The results of the other worktree's landings until then.
    results: list[str]
    #: Whether the work came from there, and so has what those landed.
    taken: bool

    @classmethod
    def with_ledger(cls, folder: Path, snapshot: str | None, *, taken: bool) -> "Shared":
        return cls(folder.name, snapshot, [landed.result for landed in landings_in(folder)], taken)


@frozen
class _Record:
    shared: list[Shared] = field(factory=list)


def _read(folder: Path) -> list[Shared]:
    return read_record(folder / _FILE, _Record, _FORMAT).shared if (folder / _FILE).exists() else []


async def _add(folder: Path, *new: Shared) -> None:
    earlier = [shared for shared in _read(folder) if shared not in new]
    await write_record(folder / _FILE, _Record([*earlier, *new]), _FORMAT)


async def record(taker: Ledger, source: Ledger, snapshot: str | None, *, both_ways: bool) -> None:
    """Note that one worktree has another's work. With `both_ways`, the taker's landings count there too."""
    taken = [shared for shared in _read(source.folder) if shared.taken and snapshot]
    taken.append(Shared.with_ledger(source.folder, snapshot, taken=True))
    await _add(taker.folder, *taken)
    for shared in taken if both_ways else ():
        if (folder := taker.folder.with_name(shared.ledger)) == source.folder or folder.exists():
            await _add(folder, Shared.with_ledger(taker.folder, shared.snapshot, taken=False))


def relatives(ledger: Ledger) -> Iterator[tuple[Shared, Ledger]]:
    """The ledgers that this one shares work with, latest first."""
    for shared in reversed(_read(ledger.folder)):
        copy = ledger.folder / shared.ledger
        yield shared, evolve(ledger, folder=copy if copy.exists() else ledger.folder.with_name(shared.ledger))


def bequeath(folder: Path) -> None:
    """Before a ledger is removed, copy its landings to each one that shares work with it. Blocking."""
    for other in (file.parent for file in folder.parent.glob(f"*/{_FILE}")):
        with suppress(FileNotFoundError, StorageError):  # The other may be being removed too, or be damaged.
            if any(shared.ledger == folder.name for shared in _read(other)) and landings_in(folder):
                copy_landings(folder, other / folder.name)
