"""The journal's one writing connection. It commits one transaction at a time, and syncs in a thread."""

import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import trio

#: What a commit adds to the write-ahead log besides its rows, and the log size that starts a checkpoint.
_COMMIT_BYTES, _MAX_LOG_BYTES = 12 * 1024, 3 * 1024 * 1024
#: A commit that is not synced only fills the kernel's cache. Up to this size, it runs on the event loop.
_SMALL_BYTES = 1024 * 1024
#: How many free pages one step gives back, and how long the log may grow between such steps.
_SHRINK_PAGES, _SHRINK_LOG_BYTES = 128, 1024 * 1024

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


class Writer:
    def __init__(self, connection: sqlite3.Connection, log: Path, offload: Offload) -> None:
        self._connection = connection
        self._log = log
        self._offload = offload
        self._syncing: bool | None = None
        self._log_bytes = _MAX_LOG_BYTES  # A daemon that was killed has left a log of unknown length.
        self._queue = trio.StrictFIFOLock()
        self._offloaded = False
        self._offload_done = trio.lowlevel.ParkingLot()
        self._small_waiting = 0
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        # Some builds zero every freed page, so that a deletion needs as much space as it frees.
        connection.execute("PRAGMA secure_delete = FAST")

    def close(self) -> None:
        self._connection.close()

    def drop_cache(self) -> None:
        if not self._offloaded:
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA shrink_memory")

    async def commit(self, statements: list[Statement], *, sync: bool, length: int = 0) -> None:
        """`length` is about how many bytes the rows hold."""
        self._log_bytes += length + _COMMIT_BYTES
        # Small commits skip the queue, which may hold hundreds of syncs, because a Stop is a small commit.
        if sync or length > _SMALL_BYTES or (self._log_bytes > _MAX_LOG_BYTES and not self._queue.locked()):
            await self._off_the_loop(self._checkpoint_and_transact, statements, sync)
            return
        self._small_waiting += 1
        try:
            while self._offloaded:
                await self._offload_done.park()
        finally:
            self._small_waiting -= 1
        self._transact(statements, sync)

    async def delete(self, statements: list[Statement]) -> None:
        """Commit a deletion of bounded size, and give the pages that it frees back to the file system."""
        await self._off_the_loop(self._transact, statements, False)
        while await self._off_the_loop(self._shrink):
            pass

    async def empty_log(self) -> None:
        await self._off_the_loop(self._empty_log)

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

    def _checkpoint_and_transact(self, statements: list[Statement], sync: bool) -> None:
        # Checkpoint first: the next commit syncs the log's new header, so it too must run in a thread.
        if self._log_bytes > _MAX_LOG_BYTES:
            self._log_bytes = 0
            with suppress(sqlite3.Error):  # The commit may find room all the same.
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._transact(statements, sync)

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
        busy, frames, copied = self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if not busy and copied == frames:
            # Truncating waits for readers, while it holds up every commit. The daemon's own reads are brief.
            self._connection.execute("PRAGMA busy_timeout = 50")
            try:
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                self._connection.execute("PRAGMA busy_timeout = 5000")
