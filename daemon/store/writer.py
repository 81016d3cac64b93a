"""The journal's one writing connection. It commits one transaction at a time, and syncs in a thread."""

import shutil
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import trio
from attrs import define, field

from .reserve import Reserve
from .stale_log import NEXT_LOG

#: What a commit adds to the write-ahead log besides its rows, and the log size that starts a checkpoint.
_COMMIT_BYTES, _MAX_LOG_BYTES = 12 * 1024, 3 * 1024 * 1024
#: What each session in a shared commit adds: a page of the events' index.
_PAGE_BYTES = 4096
#: A commit that is not synced only fills the kernel's cache. Up to this size, it runs on the event loop.
_SMALL_BYTES = 1024 * 1024
#: How many free pages one step gives back, and how long the log may grow between such steps.
_SHRINK_PAGES, _SHRINK_LOG_BYTES = 128, 1024 * 1024
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"

#: SQL, and the rows to run it with.
Statement: TypeAlias = tuple[str, Sequence[Sequence[object]]]
Offload: TypeAlias = Callable[..., Awaitable[Any]]


async def in_thread(function: Callable[..., Any], *arguments: object) -> Any:
    """Run the function in a thread at once. `trio.to_thread.run_sync` would first yield to other tasks."""
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    trio.lowlevel.start_thread_soon(
        lambda: function(*arguments),
        lambda outcome: token.run_sync_soon(trio.lowlevel.reschedule, task, outcome),
    )
    return await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)


def _lacks_space(exc: sqlite3.Error) -> bool:
    # SQLite reports a full quota as an I/O error.
    return getattr(exc, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


@define
class _Group:
    statements: list[Statement] = field(factory=list)
    length: int = 0
    ended: trio.Event = field(factory=trio.Event)
    committed: bool = False


class Writer:
    def __init__(
        self, connection: sqlite3.Connection, path: Path, reserve: Reserve, offload: Offload
    ) -> None:
        self._connection = connection
        self._path, self._log = path, Path(f"{path}-wal")
        self._reserve = reserve
        #: Whether the whole log has been copied into the file since the last commit.
        self._log_copied = False
        self._offload = offload
        self._syncing: bool | None = None
        self._log_bytes = _MAX_LOG_BYTES  # A daemon that was killed has left a log of unknown length.
        self._queue = trio.StrictFIFOLock()
        self._offloaded = False
        self._offload_done = trio.lowlevel.ParkingLot()
        self._small_waiting = 0
        self._group: _Group | None = None
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        # Some builds zero every freed page, so that a deletion needs as much space as it frees.
        connection.execute("PRAGMA secure_delete = FAST")

    def close(self) -> None:
        self._connection.close()

    def drop_cache(self) -> None:
        if not self._offloaded:
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA shrink_memory")

    async def commit(
        self, statements: list[Statement], *, sync: bool, length: int = 0, essential: bool = False
    ) -> None:
        """`length` is about how many bytes the rows hold. Only an `essential` commit may use the reserve."""
        self._log_bytes += length + _COMMIT_BYTES
        # Small commits skip the queue, which may hold hundreds of syncs, because a Stop is a small commit.
        if sync or length > _SMALL_BYTES or (self._log_bytes > _MAX_LOG_BYTES and not self._queue.locked()):
            await self._off_the_loop(self._checkpoint_and_commit, statements, sync, essential)
            return
        self._small_waiting += 1
        try:
            while self._offloaded:
                await self._offload_done.park()
        finally:
            self._small_waiting -= 1
        self._commit(statements, sync, essential)

    async def commit_with_others(self, statements: list[Statement], length: int) -> None:
        """Like `commit` with no sync, but in one transaction with the others that are ready in this pass.

        The rows of many sessions share pages, so this writes less, and the log needs fewer checkpoints.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        group = self._group or _Group()
        group.statements += statements
        group.length += length + _PAGE_BYTES
        with trio.CancelScope(shield=True):  # No caller may leave while its rows can still be committed.
            await (group.ended.wait() if self._group else self._lead(group))
        if not group.committed:
            await self.commit(statements, sync=False, length=length)  # Only a failure of its own is raised.

    async def _lead(self, group: _Group) -> None:
        self._group = group
        await trio.lowlevel.checkpoint()
        self._group = None
        try:
            with suppress(sqlite3.Error):
                await self.commit(group.statements, sync=False, length=group.length)
                group.committed = True
        finally:
            group.ended.set()

    async def delete(self, statements: list[Statement]) -> None:
        """Commit a deletion of bounded size, and give the pages that it frees back to the file system."""
        await self._off_the_loop(self._commit, statements, False, True)
        while await self._off_the_loop(self._using_reserve, self._shrink):
            pass

    async def empty_log(self) -> None:
        await self._off_the_loop(self._empty_log)
        await self._off_the_loop(self._reserve.refill)

    async def _off_the_loop(self, function: Callable[..., Any], *arguments: object) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._queue.locked():
            await self._queue.acquire()
        else:
            self._queue.acquire_nowait()
        try:
            while self._small_waiting:  # Small commits have been woken, and go first.
                await trio.lowlevel.checkpoint()
            self._offloaded = True
            return await self._offload(function, *arguments)
        finally:
            self._offloaded = False
            self._offload_done.unpark_all()
            self._queue.release()

    def _checkpoint_and_commit(self, statements: list[Statement], sync: bool, essential: bool) -> None:
        # Checkpoint first: the next commit syncs the log's new header, so it too must run in a thread.
        if self._log_bytes > _MAX_LOG_BYTES:
            self._log_bytes = 0
            self._checkpoint()
        self._commit(statements, sync, essential)

    def _checkpoint(self) -> bool:
        """Copy the log into the file. Returns False if a reader or a full disk prevented that."""
        with suppress(sqlite3.Error, OSError):
            (size,) = self._connection.execute(_SIZE).fetchone()
            # A copy that runs out of room would take the last free space, and gain nothing.
            if size - self._path.stat().st_size <= shutil.disk_usage(self._path).free:
                busy, frames, copied = self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                self._log_copied = not busy and copied == frames
                return self._log_copied
        return False

    def _commit(self, statements: list[Statement], sync: bool, essential: bool) -> None:
        if self._log_copied:
            statements = [(NEXT_LOG, [()]), *statements]
        if essential:
            self._using_reserve(self._transact, statements, sync)
        elif not self._reserve.refill():
            raise sqlite3.OperationalError("the disk is full")
        else:
            try:
                self._transact(statements, sync)
            except sqlite3.Error as exc:
                if _lacks_space(exc):
                    self._reserve.release()  # The next step is to record this failure.
                raise
        self._log_copied = False

    def _using_reserve(self, write: Callable[..., Any], *arguments: object) -> Any:
        while True:
            try:
                return write(*arguments)
            except sqlite3.Error as exc:
                if not (_lacks_space(exc) and self._reserve.release()):
                    raise

    def _transact(self, statements: list[Statement], sync: bool) -> None:
        if self._syncing != sync:
            # In WAL mode, NORMAL survives the death of the process, and FULL a power cut as well.
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for sql, rows in statements:
                self._connection.executemany(sql, rows)

    def _shrink(self) -> bool:
        """Returns whether there may be more to give back."""
        if self._log.stat().st_size > _SHRINK_LOG_BYTES:
            self._empty_log()
        before = self._free_pages()
        self._connection.executescript(f"PRAGMA incremental_vacuum({_SHRINK_PAGES})")
        # A journal that was rebuilt by hand may not allow this. Its free pages are reused instead.
        return 0 < self._free_pages() < before

    def _free_pages(self) -> int:
        return int(self._connection.execute("PRAGMA freelist_count").fetchone()[0])

    def _empty_log(self) -> None:
        """Copy the log into the file and truncate both, unless another process is reading an older state."""
        if self._checkpoint():
            # Truncating waits for readers, while it holds up every commit. The daemon's own reads are brief.
            self._connection.execute("PRAGMA busy_timeout = 50")
            try:
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                self._connection.execute("PRAGMA busy_timeout = 5000")
