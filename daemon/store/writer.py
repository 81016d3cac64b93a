"""The journal's one writing connection, and the one task that uses it.

The task commits all that is queued in one transaction. A commit that waits for the disk runs in a thread. The
others only fill the kernel's cache, which takes less time than waking a thread. So they run on the event
loop. They also go first, so that a Stop waits for one sync at most.
"""

import shutil
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable, MutableSequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import trio
from attrs import define

from .reserve import Reserve
from .stale_log import NEXT_LOG
from .tables import Statement

#: What a commit adds to the write-ahead log besides its rows, and the log size that starts a checkpoint.
_COMMIT_BYTES, _MAX_LOG_BYTES = 8 * 1024, 3 * 1024 * 1024
#: What each session in a commit adds: a page of the events' index.
SESSION_BYTES = 4096
#: A larger write runs in a thread even if it needs no sync.
_SMALL_BYTES = 1024 * 1024
#: How many commits may go ahead of a sync. A session's Stop may be behind a step or two of its own.
_QUICK_IN_A_ROW = 3
#: How many free pages one step gives back, and how long the log may grow between such steps.
_SHRINK_PAGES, _SHRINK_LOG_BYTES = 128, 1024 * 1024
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"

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


@define(eq=False)
class Request:
    """Rows to commit, or else a chore that needs the connection to itself."""

    statements: list[Statement]
    #: About how many bytes the rows hold.
    length: int = 0
    sync: bool = False
    #: Whether the commit may use the reserve.
    essential: bool = False
    chore: Callable[[], Any] | None = None
    #: Called by the writer's task, once `result` or `error` is known. It must not raise.
    done: Callable[[], object] = lambda: None
    result: Any = None
    error: Exception | None = None


def _take_all(queue: list[Request]) -> list[Request]:
    requests = queue.copy()
    queue.clear()
    return requests


def _do_chore(requests: list[Request]) -> None:
    (request,) = requests
    assert request.chore
    request.result = request.chore()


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
        self._offloaded = False
        self._quick: list[Request] = []
        self._slow: list[Request] = []
        self._chores: deque[Request] = deque()
        self._queued = trio.lowlevel.ParkingLot()
        self._running = False
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        # Some builds zero every freed page, so that a deletion needs as much space as it frees.
        connection.execute("PRAGMA secure_delete = FAST")

    def close(self) -> None:
        self._connection.close()

    def drop_cache(self) -> None:
        if not self._offloaded:
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA shrink_memory")

    async def commit(self, request: Request) -> None:
        is_slow = request.sync or request.length > _SMALL_BYTES
        await self._submit(self._slow if is_slow else self._quick, request)

    def commit_soon(self, request: Request) -> None:
        """Queue a small commit that needs no sync. Rows may be added to it until it is `done`."""
        self._quick.append(request)
        self._wake()

    async def delete(self, statements: list[Statement]) -> None:
        """Commit a deletion of bounded size, and give the pages that it frees back to the file system."""
        await self._chore(lambda: self._commit(statements, False, True))
        while await self._chore(lambda: self._using_reserve(self._shrink)):
            pass

    async def empty_log(self) -> None:
        await self._chore(self._empty_log)
        await self._chore(self._reserve.refill)

    async def _chore(self, chore: Callable[[], Any]) -> Any:
        return await self._submit(self._chores, Request([], chore=chore))

    async def _submit(self, queue: MutableSequence[Request], request: Request) -> Any:
        def withdraw(_: object) -> trio.lowlevel.Abort:
            if request not in queue:  # No caller may leave while its rows can still be committed.
                return trio.lowlevel.Abort.FAILED
            queue.remove(request)
            return trio.lowlevel.Abort.SUCCEEDED

        request.done = partial(trio.lowlevel.reschedule, trio.lowlevel.current_task())
        queue.append(request)
        self._wake()
        await trio.lowlevel.wait_task_rescheduled(withdraw)
        if request.error:
            raise request.error
        return request.result

    def _wake(self) -> None:
        if not self._running:
            self._running = True
            trio.lowlevel.spawn_system_task(self._run)
        elif self._queued:
            self._queued.unpark()

    async def _run(self) -> None:
        """This is a system task, so that it outlasts the cancellation of every caller."""
        try:
            while True:
                await self._commit_quick()
                if self._slow or self._log_bytes > _MAX_LOG_BYTES:
                    await self._off_the_loop(self._checkpoint_and_commit, _take_all(self._slow))
                    await self._commit_quick()
                if self._chores:
                    await self._off_the_loop(_do_chore, [self._chores.popleft()])
                elif not (self._quick or self._slow):
                    await self._queued.park()
        finally:
            self._running = False

    async def _commit_quick(self) -> None:
        for _ in range(_QUICK_IN_A_ROW):
            if not self._quick:
                return
            self._commit_together(requests := _take_all(self._quick))
            await self._answer(requests)

    async def _off_the_loop(self, write: Callable[[list[Request]], None], requests: list[Request]) -> None:
        self._offloaded = True
        try:
            await self._offload(write, requests)
        except Exception as exc:  # A chore has failed, or no thread could be started.
            for request in requests:
                request.error = exc
        finally:
            self._offloaded = False
        await self._answer(requests)

    async def _answer(self, requests: list[Request]) -> None:
        for request in requests:
            request.done()
        if self._slow or self._chores:
            # Let the callers take their next steps before the connection is busy. Tasks run in any order.
            await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint()

    def _checkpoint_and_commit(self, requests: list[Request]) -> None:
        # Checkpoint first: the next commit syncs the log's new header, so it too must run in a thread.
        if self._log_bytes > _MAX_LOG_BYTES:
            self._log_bytes = 0
            self._checkpoint()
        self._commit_together(requests)

    def _commit_together(self, requests: list[Request]) -> None:
        """If the transaction fails, each request is tried alone, and gets only a failure of its own."""
        statements: list[Statement] = []
        sync, essential = False, bool(requests)
        self._log_bytes += _COMMIT_BYTES
        for request in requests:
            statements += request.statements
            sync, essential = sync or request.sync, essential and request.essential
            self._log_bytes += request.length + SESSION_BYTES
        try:
            self._commit(statements, sync, essential)
        except Exception as exc:
            for request in requests:
                if len(requests) == 1:
                    request.error = exc
                else:
                    self._commit_together([request])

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
