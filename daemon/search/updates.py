"""The one task that writes the index. It works in a thread, a moment after sessions change.

Streamed text is not a change, so streaming costs nothing here: it is indexed once its turn ends, or when
a search asks for it.
"""

import logging
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import TypeVar

import trio

from ...protocol.errors import Refused
from ...protocol.home import Home
from ...protocol.limits import MIB
from ..sessions.api import Sessions
from ..store.reader import JournalReader
from . import index_file
from .indexer import Indexer, remove_traces

logger = logging.getLogger(__name__)
T = TypeVar("T")

#: How long changes are gathered, how long one step works, and how long to wait after a failure.
_DELAY, _STEP, _RETRY = 1, 0.25, 30
#: How long a deletion waits for its session's words to leave the file.
_DELETION_WAIT = 2
#: On a nearly full disk, the space is left to the journal.
_LEAST_FREE_BYTES = 32 * MIB


class Updates:
    def __init__(self, sessions: Sessions, home: Home) -> None:
        self._sessions = sessions
        self._home = home
        #: The sessions to index, the most urgent last. The values are unused.
        self._behind: dict[str, None] = {}
        #: The last seq of each session that was awake at the latest search.
        self._awake: dict[str, int] = {}
        self._must_compare, self._must_rebuild = True, False
        self._changed, self._hurry = trio.Event(), trio.Event()
        #: Set, and then replaced, when a pass has indexed all that it was given, and when it has ended.
        self._indexed, self._ended = trio.Event(), trio.Event()
        self._running = self._indexing = False
        self._deletions = 0

    def _note(self, session_id: str) -> None:
        self._behind[session_id] = None
        self._changed.set()

    def rebuild(self) -> None:
        self._must_rebuild = self._must_compare = True

    def _hasten(self) -> None:
        self._changed.set()
        self._hurry.set()

    async def catch_up(self, seconds: float) -> bool:
        """Wait until the index has all that is committed now. Returns whether it did so in time."""
        known, self._awake = self._awake, self._sessions.describe.awake()
        for session_id, seq in self._awake.items():
            if known.get(session_id) != seq:
                self._note(session_id)
        if not (self._behind or self._must_compare or self._indexing):
            return True
        indexed = self._indexed
        self._hasten()
        with trio.move_on_after(seconds if self._running else 0):
            await indexed.wait()
        return indexed.is_set() and not self._must_compare

    @asynccontextmanager
    async def deleting(self) -> AsyncIterator[None]:
        """Rewrite the file once for all the sessions that the block deletes, and wait a little for that."""
        self._deletions += 1
        try:
            yield
        finally:
            self._deletions -= 1
            self._hasten()
        if self._running and not self._deletions:
            with trio.move_on_after(_DELETION_WAIT):
                await self._ended.wait()

    async def run(self) -> None:
        self._running = self._must_compare = True
        self._changed.set()
        with self._sessions.watch(self._note):
            while True:
                await self._changed.wait()
                with trio.move_on_after(_DELAY):
                    await self._hurry.wait()
                self._changed, self._hurry = trio.Event(), trio.Event()
                if not await self._try_pass():
                    with trio.move_on_after(_RETRY):
                        await self._hurry.wait()
                    self._changed.set()

    async def _try_pass(self) -> bool:
        # Whoever begins to wait during this pass may have changes that only the next one sees.
        indexed, ended = self._indexed, self._ended
        self._indexed, self._ended = trio.Event(), trio.Event()
        succeeded = False
        try:
            try:
                succeeded = await self._pass(indexed)
            except index_file.Damaged:
                self.rebuild()
                succeeded = await self._pass(indexed)
        except (index_file.Damaged, Refused, OSError, sqlite3.Error) as exc:
            if not isinstance(exc, Refused):
                # The file may hold a deleted session's words, and the disk may need the space.
                with suppress(OSError):
                    index_file.remove(self._home.search_index)
            logger.warning("Cannot update the search index: %s", exc)
        finally:
            self._indexing = False
            self._must_compare |= not succeeded
            indexed.set()
            ended.set()
        return succeeded

    async def _pass(self, indexed: trio.Event) -> bool:
        """Returns False if the disk is too full to add to the index."""
        path, self._indexing = self._home.search_index, True
        may_grow = shutil.disk_usage(path.parent).free >= _LEAST_FREE_BYTES
        if self._must_rebuild or not path.exists():
            if path.exists():
                logger.warning("The search index is damaged or outdated, so it is being built again.")
            self._must_rebuild, self._must_compare = False, True
            await trio.to_thread.run_sync(index_file.create if may_grow else index_file.remove, path)
            if not may_grow:
                return False
        work: dict[str, None] = {}
        if self._must_compare:
            self._must_compare = False
            work = dict.fromkeys(await self._in_thread(Indexer.compare))
        work, self._behind = work | self._behind, {}
        while work:
            newest_first = list(reversed(work))
            done = await self._in_thread(Indexer.update, newest_first, _STEP, may_grow)
            if not (done or may_grow):
                break
            for session_id in done:
                del work[session_id]
        if not work:
            self._indexing = False
            indexed.set()
        if not self._deletions:
            await trio.to_thread.run_sync(self._remove_traces)
        return not work

    async def _in_thread(self, method: Callable[..., T], *arguments: object) -> T:
        def call() -> T:
            with (
                index_file.opened(self._home.search_index, trio.from_thread.check_cancelled) as index,
                closing(JournalReader(self._home.journal)) as journal,
            ):
                return method(Indexer(index, journal), *arguments)

        return await trio.to_thread.run_sync(call)

    def _remove_traces(self) -> None:
        with index_file.opened(self._home.search_index, trio.from_thread.check_cancelled) as index:
            remove_traces(index)
