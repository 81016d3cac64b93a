"""Takes a checkout and its branch from one state to another, whole or not at all.

Landing, undo and redo all go through here, in git's own order:

1. Write a note, and take the index's lock. From here on, git refuses a person's commit.
2. The caller writes the new files and index apart, so a failing filter or a full disk changes nothing.
3. Lock the refs. Swap the files in, and then the index.
4. Move the refs. This step decides. If no ref has to move, renaming the note decides.
5. Release the lock.

After any failure, `settle` reads from the note how far this got, and finishes it or takes it back.
"""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve, field, frozen

from ...protocol import platform
from ...protocol.errors import Busy, Refused
from ...protocol.text import JsonObject
from ..system.records import read_record, write_record
from .checkout_files import remove_tree
from .command import Git, common_dir, git_dir, on_disk
from .file_swap import FileSwap
from .refs import Killed, Move, moving
from .status import unfinished_operation

_FORMAT = 1
#: How long another git may hold the index's lock before that counts as a failure.
_LOCK_SECONDS = 3
#: `git commit` reads the index before it locks it. One that has read the old index must still find the lock.
_LINGER_SECONDS = 0.1
#: A ref's lock that was made this soon after the note named it is taken to be ours.
_REF_LOCK_SECONDS = 5


@frozen
class Afterwards:
    """The steps that complete a change once it is decided. Each can be repeated, and needs little space."""

    #: The arguments of a git command that points HEAD elsewhere.
    head: list[str] = field(factory=list)
    #: Whether to forget an unfinished merge, rebase or cherry-pick.
    quit: bool = False
    #: The caller's own records of the change: files that are written already, each with its final path.
    renames: dict[str, str] = field(factory=dict)


@frozen
class _Note:
    repository: str
    #: None for a branch that is checked out nowhere.
    checkout: str | None
    purpose: JsonObject
    swap: FileSwap | None = None
    moves: list[Move] = field(factory=list)
    #: The lock files that git is about to make for `moves`.
    ref_locks: list[str] = field(factory=list)
    afterwards: Afterwards = Afterwards()


def _in_use(lock: Path) -> Refused:
    advice = "If no git command is running there, a crashed one has left it: delete it, and try again"
    return Busy(f"Git's lock {lock} is taken. {advice}.")


def is_half_changed(checkout: str) -> bool:
    """Whether a change has begun in the checkout, and has been neither finished nor taken back."""
    with suppress(FileNotFoundError):
        return (git_dir(checkout) / "index.lock").read_bytes().startswith(b"turnkeeper-")
    return False


class Transition:
    def __init__(self, git: Git, path: Path, note: _Note) -> None:
        self.git = git.at(note.checkout or note.repository)
        self._path = path
        self._note = note
        self._name = f"turnkeeper-{path.stem}"
        self._locked_at = 0
        #: Whether `moving` may have been killed with its locks held.
        self._orphaned = False

    @classmethod
    def new(cls, git: Git, folder: Path, checkout: str | None, purpose: JsonObject) -> "Transition":
        """`git` is in the repository. The note goes in `folder`, with the caller's `purpose` in it."""
        return cls(git, folder / f"change-{secrets.token_hex(6)}.json", _Note(git.cwd, checkout, purpose))

    @classmethod
    async def load(cls, git: Git, path: Path) -> "Transition":
        note = read_record(path, _Note, _FORMAT)
        transition = cls(await git.at(note.repository).without_hooks(), path, note)
        transition._orphaned = True
        return transition

    @staticmethod
    def notes_in(folder: Path) -> Iterator[Path]:
        return folder.glob("change-*.*")

    @property
    def purpose(self) -> JsonObject:
        return self._note.purpose

    @purpose.setter
    def purpose(self, purpose: JsonObject) -> None:
        self._note = evolve(self._note, purpose=purpose)

    @property
    def place(self) -> str:
        return self._note.checkout or self._note.repository

    @property
    def is_done(self) -> bool:
        return self._path.suffix == ".done"

    @property
    def new_files(self) -> Path:
        """The folder in which the caller puts the new files. It is in the checkout, for renaming to work."""
        return Path(self.place, f".{self._name}", "new")

    @property
    def new_index(self) -> Git:
        """Git, with the index that will replace the checkout's. That begins as a copy."""
        return self.git.with_index(self._index("new"))

    def _index(self, which: str) -> Path:
        return git_dir(self.place) / f"{self._name}.{which}"

    @property
    def _lock(self) -> Path:
        return git_dir(self.place) / "index.lock"

    async def _write_note(self, note: _Note) -> None:
        await write_record(self._path, note, _FORMAT)
        self._note = note

    def _holds_lock(self) -> bool:
        with suppress(FileNotFoundError):
            return self._lock.read_bytes() == self._name.encode()
        return False

    def _try_lock(self) -> bool:
        try:
            descriptor = os.open(self._lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            return False
        try:
            os.write(descriptor, self._name.encode())
            platform.sync(descriptor)
            self._locked_at = os.fstat(descriptor).st_ctime_ns
        except OSError:
            self._lock.unlink()
            raise
        finally:
            os.close(descriptor)
        return True

    async def _take_lock(self) -> None:
        deadline = trio.current_time() + _LOCK_SECONDS
        while not await trio.to_thread.run_sync(self._try_lock):
            if trio.current_time() > deadline:
                raise _in_use(self._lock)
            await trio.sleep(0.01)

    async def begin(self) -> None:
        """Whatever happens after this call, `settle` must follow."""
        await self._write_note(self._note)
        if self._note.checkout:
            with on_disk(f"Nothing has changed, as {self.place} cannot be written to"):
                await self._take_lock()
                await trio.to_thread.run_sync(self._make_drafts)

    def _make_drafts(self) -> None:
        self.new_files.mkdir(parents=True)
        self.new_files.with_name(".gitignore").write_text("*\n")
        for which in ("old", "new"):
            with suppress(FileNotFoundError):
                # The modification time is kept: git trusts an entry only if its file is older.
                shutil.copy2(self._lock.with_name("index"), self._index(which))

    async def left_out(self) -> set[str]:
        """Apply a sparse checkout's rules to the new index. Return the paths that are to have no file."""
        has_rules = (git_dir(self.place) / "info/sparse-checkout").exists()
        if has_rules and await self.git.answer("config", "--bool", "core.sparseCheckout") == "true":
            with self.new_index.with_empty_checkout() as apart:
                await apart.output("sparse-checkout", "reapply")
        entries = await self.new_index.fields("ls-files", "-t", "-z")
        marked = (entry[2:] for entry in entries if entry[0] == "S")
        return {path for path in marked if not os.path.lexists(os.path.join(self.place, path))}

    def _ref_locks(self, moves: Sequence[Move]) -> list[Path]:
        common = common_dir(self._note.repository)
        own = git_dir(self.place) if self._note.checkout else common
        tables = {folder / "reftable/tables.list.lock" for folder in (common, own)}
        return [*(common / f"{move.ref}.lock" for move in moves), own / "HEAD.lock", *tables]

    async def complete(
        self, paths: Collection[str], moves: Sequence[Move], reason: str, afterwards: Afterwards
    ) -> None:
        """Replace these paths with the new files, or delete those that have none, and move the refs."""
        swap, moves = None, [move for move in moves if move.old != move.new]
        with trio.CancelScope(shield=True), on_disk(f"The files in {self.place} could not be replaced"):
            if self._note.checkout:
                staging = str(self.new_files.parent)
                swap = await trio.to_thread.run_sync(FileSwap.plan, self.place, staging, paths)
            locks = self._ref_locks(moves)
            if (afterwards.head or afterwards.quit) and (taken := [lock for lock in locks if lock.exists()]):
                raise _in_use(taken[0])
            free = [str(lock) for lock in locks if not lock.exists()]
            note = evolve(self._note, swap=swap, moves=moves, ref_locks=free, afterwards=afterwards)
            await self._write_note(note)
            try:
                async with moving(self.git, moves, reason):
                    if swap:
                        await trio.to_thread.run_sync(swap.perform, self._locked_at)
                        await self.new_index.run("update-index", "-q", "--unmerged", "--refresh")
                        self._index("new").replace(self._lock.with_name("index"))
            except Killed:
                self._orphaned = True
                raise
            self._decide("done")
            await trio.sleep(_LINGER_SECONDS if swap and moves else 0)

    def _decide(self, verdict: str) -> None:
        self._path = self._path.rename(self._path.with_suffix(f".{verdict}"))

    async def _remove_ref_locks(self) -> None:
        """Remove the locks of a git that was killed as it ran for this change."""
        noted, ours = self._path.stat().st_mtime, [(move.new or "").encode() for move in self._note.moves]
        for lock in map(Path, self._note.ref_locks):
            with suppress(FileNotFoundError):
                found = lock.stat()
                fits = lock.name == "tables.list.lock" or lock.read_bytes().strip() in (b"", *ours)
                if fits and 0 <= found.st_mtime - noted < _REF_LOCK_SECONDS:
                    await trio.sleep(_LINGER_SECONDS)  # A living git would release it.
                    if lock.stat().st_ctime_ns == found.st_ctime_ns:
                        lock.unlink()

    async def _take_back(self) -> None:
        if swap := self._note.swap:
            # A person may have deleted our lock and gone on. Their commit may then have the new files.
            taken_over = not self._holds_lock() and any(
                [await self.git.find_commit(move.ref) != move.old for move in self._note.moves]
            )
            if not self._holds_lock():
                await self._take_lock()
            await trio.to_thread.run_sync(lambda: swap.reverse(keep_new=taken_over))
            if self._index("old").exists() and not self._index("new").exists() and not taken_over:
                self._index("old").replace(self._lock.with_name("index"))

    async def _finish(self, afterwards: Afterwards) -> None:
        for draft, final in afterwards.renames.items():
            with suppress(FileNotFoundError):
                os.replace(draft, final)
        if self._note.checkout:
            if afterwards.head:
                await self.git.output(*afterwards.head)
            if afterwards.quit and (operation := await unfinished_operation(self.git)):
                await self.git.output(operation, "--quit")

    async def _has_moved(self) -> bool:
        if self._note.checkout and self._index("new").exists():
            return False
        for move in self._note.moves:
            tip = await self.git.find_commit(move.ref)
            forward = move.old and move.new and await self.git.is_ancestor(move.old, move.new)
            if tip == move.new or (forward and move.new and await self.git.is_ancestor(move.new, move.ref)):
                return True
        return False

    async def settle(self) -> bool:
        """Finish the change or take it back, and return whether it happened. This can be repeated."""
        if not self._path.exists():
            return False
        with trio.CancelScope(shield=True), on_disk(f"A change to {self.place} is half done"):
            if self._note.checkout and not os.path.isdir(self.place):
                self._note = evolve(self._note, checkout=None, swap=None)
                self.git = self.git.at(self.place)
            if self._orphaned:
                await self._remove_ref_locks()
                self._orphaned = False
            if self._path.suffix == ".json":
                if await self._has_moved():
                    self._decide("done")
                else:
                    await self._take_back()
                    self._decide("undone")
            if self.is_done:
                await self._finish(self._note.afterwards)
            if self._note.checkout:
                await trio.to_thread.run_sync(self._clean_up)
        return self.is_done

    def _clean_up(self) -> None:
        if self._note.swap and self.is_done:
            self._note.swap.finish()
        remove_tree(self.new_files.parent)
        for draft in self._lock.parent.glob(f"{self._name}.*"):
            draft.unlink()
        if self._holds_lock():
            self._lock.unlink()

    def forget(self) -> None:
        """Call this once the change is settled, and its purpose has been served."""
        self._path.unlink(missing_ok=True)
