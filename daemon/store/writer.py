"""The journal's one writing connection. It commits one transaction at a time, and syncs in a thread."""

import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import trio

#: What a commit adds to the log besides its rows, and how much may be added before the log is folded.
_COMMIT_BYTES, _UNFOLDED_BYTES = 12 * 1024, 3 * 1024 * 1024
#: A commit that is not synced only fills the kernel's cache. Up to this size, the event loop does it itself.
_SMALL_BYTES = 1024 * 1024

#: SQL, and the rows to run it with.
Statement: TypeAlias = tuple[str, Sequence[Sequence[object]]]
Offload: TypeAlias = Callable[..., Awaitable[Any]]


async def in_thread(function: Callable[..., Any], *arguments: object) -> Any:
    """Unlike `trio.to_thread.run_sync`, this starts at once: that first yields, to share out threads."""
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    trio.lowlevel.start_thread_soon(
        lambda: function(*arguments),
        lambda outcome: token.run_sync_soon(trio.lowlevel.reschedule, task, outcome),
    )
    return await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)


class Writer:
    def __init__(self, connection: sqlite3.Connection, offload: Offload) -> None:
        self._connection = connection
        self._offload = offload
        self._syncing: bool | None = None
        self._unfolded = _UNFOLDED_BYTES  # A daemon that was killed has left a log of unknown length.
        self._queue = trio.StrictFIFOLock()
        self._away = False
        self._back = trio.lowlevel.ParkingLot()
        self._small_waiting = 0
        connection.execute("PRAGMA wal_autocheckpoint = 0")

    def close(self) -> None:
        self._connection.close()

    def drop_cache(self) -> None:
        if not self._away:
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA shrink_memory")

    async def commit(self, statements: list[Statement], *, sync: bool, length: int = 0) -> None:
        """`length` is about how many bytes the rows hold."""
        self._unfolded += length + _COMMIT_BYTES
        # A Stop is a small commit, so those never join a queue, which may hold hundreds of syncs.
        if sync or length > _SMALL_BYTES or (self._unfolded > _UNFOLDED_BYTES and not self._queue.locked()):
            await self._off_the_loop(self._fold_and_transact, statements, sync)
            return
        self._small_waiting += 1
        try:
            while self._away:
                await self._back.park()
        finally:
            self._small_waiting -= 1
        self._transact(statements, sync)

    async def give_back_space(self) -> None:
        # A little at a time, so that other sessions' commits get their turn. The pages are reused anyway.
        with suppress(sqlite3.Error):
            while await self._off_the_loop(self._shrink):
                pass

    async def _off_the_loop(self, function: Callable[..., Any], *arguments: object) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._queue.locked():
            await self._queue.acquire()
        else:
            self._queue.acquire_nowait()
        try:
            while self._small_waiting:  # They have been woken, and go first.
                await trio.lowlevel.checkpoint()
            self._away = True
            return await self._offload(function, *arguments)
        finally:
            self._away = False
            self._back.unpark_all()
            self._queue.release()

    def _fold_and_transact(self, statements: list[Statement], sync: bool) -> None:
        # In this order, because the first commit after a fold syncs the log's new header.
        if self._unfolded > _UNFOLDED_BYTES:
            self._unfolded = 0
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
        """Returns whether there is more to give back."""
        self._connection.executescript("PRAGMA incremental_vacuum(2048)")
        if self._connection.execute("PRAGMA freelist_count").fetchone()[0]:
            return True
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        return False
