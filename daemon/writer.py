"""The journal's one writing connection. It commits one transaction at a time, and never makes the event
loop wait for a sync."""

import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import trio

#: What a commit adds to the log besides its rows, and how much may be added between trips to a thread.
_COMMIT_BYTES, _UNFOLDED_BYTES = 12 * 1024, 1024 * 1024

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
        self._mode: tuple[bool, bool] | None = None
        self._unfolded = 0
        self._queue = trio.StrictFIFOLock()
        self._away = False
        self._back = trio.lowlevel.ParkingLot()

    def close(self) -> None:
        self._connection.close()

    def drop_cache(self) -> None:
        if not self._away:
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA shrink_memory")

    async def commit(self, statements: list[Statement], *, sync: bool, length: int = 0) -> None:
        """`length` is about how many bytes the rows hold."""
        # A small commit that is not synced only fills the kernel's cache, in less time than a thread takes to
        # wake. Every so often one goes to a thread all the same, to fold the log into the file there.
        self._unfolded += length + _COMMIT_BYTES
        if sync or self._unfolded > _UNFOLDED_BYTES:
            self._unfolded = 0
            await self._off_the_loop(self._transact, statements, sync)
            return
        # Not in the queue, where a Stop could stand behind hundreds of syncs.
        while self._away:
            await self._back.park()
        self._transact(statements, sync, checkpoints=False)

    async def give_back_space(self) -> None:
        # A little at a time, so that other sessions' commits get their turn. The pages are reused anyway.
        with suppress(sqlite3.Error):
            while await self._off_the_loop(self._shrink):
                pass

    async def _off_the_loop(self, function: Callable[..., Any], *arguments: object) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        if queued := self._queue.locked():
            await self._queue.acquire()
        else:
            self._queue.acquire_nowait()
        try:
            if queued:
                await trio.lowlevel.checkpoint()  # The small commits that were parked meanwhile go first.
            self._away = True
            return await self._offload(function, *arguments)
        finally:
            self._away = False
            self._back.unpark_all()
            self._queue.release()

    def _transact(self, statements: list[Statement], sync: bool, checkpoints: bool = True) -> None:
        if self._mode != (sync, checkpoints):
            # In WAL mode, NORMAL survives the death of the process, and FULL a power cut as well.
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._connection.execute(f"PRAGMA wal_autocheckpoint = {1000 if checkpoints else 0}")
            self._mode = sync, checkpoints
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
