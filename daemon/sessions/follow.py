"""Follows a session's events as they are committed.

A subscriber is a cursor into the journal, not a queue. Catching up and following live are the same
loop, so no event can be lost or repeated between the two, and a slow client holds only one page.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import trio

from ...protocol.backoff import backoff
from ...protocol.errors import NotFound, Refused, as_refusal
from ..store.journal import Journal
from ..store.queries import NO_LIMIT, Page

logger = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0
_TRIES_BEFORE_REPORTING = 3
#: A Stop needs several passes of the event loop. Without this rest, each of them would wait for a page.
_BETWEEN_PAGES = 0.001
#: A page is read in one pass, and `PAGE_BYTES` alone would allow thousands of small events.
_PAGE_EVENTS = 1000


class Cursor:
    def __init__(self, journal: Journal, session_id: str, after: int) -> None:
        self._journal = journal
        self._id = session_id
        self._scope = trio.CancelScope()
        self._moved = trio.lowlevel.ParkingLot()
        self._stopped = self._ended = False
        #: The seq of the last event that was delivered.
        self.after = after
        #: Why reads keep failing, for as long as they do. `on_failure` is called as this is set.
        self.failure: Refused | None = None
        self.on_failure: Callable[[Refused], Awaitable[None]] | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wrap the subscriber's work in this block, which `stop` cancels."""
        try:
            with self._scope:
                yield
        finally:
            self._ended = True
            self._moved.unpark_all()

    def stop(self) -> None:
        self._stopped = True
        self._scope.cancel()

    def move(self, after: int) -> None:
        self.after = after
        if self._moved:
            self._moved.unpark_all()

    async def reach(self, seq: int, *, despite_failure: bool = False) -> None:
        """Wait until this event has been delivered, the subscriber has ended, or there is a `failure`."""
        while self.after < seq and not self._ended and (despite_failure or not self.failure):
            await self._moved.park()

    async def take_over(self, stopped: "Cursor") -> None:
        while not stopped._ended:
            await stopped._moved.park()
        self.move(stopped.after)

    async def follow(
        self,
        deliver: Callable[[Page], Awaitable[None]],
        *,
        before: int = NO_LIMIT,
        limit: int = _PAGE_EVENTS,
        at_once: Callable[[Page], bool] | None = None,
    ) -> None:
        """Deliver pages of the events before seq `before`. Raises `not_found` once the session is deleted.

        While the cursor is up to date, each commit goes to `at_once` instead, whatever the limits. That
        saves waking this task. If that returns False, the page is read and delivered as usual.
        """
        live: Callable[[Page], bool] | None = None

        def read() -> Page:
            if not (page := self._journal.page(self._id, self.after, before, limit)).bodies:
                self._journal.require(self._id)
            return page

        def offer(page: Page | None) -> None:
            nonlocal live
            if live and page and page.first == self.after + 1 and not self._stopped and live(page):
                self.move(page.last)
            else:
                live = None
                behind.set()

        with self._journal.listening(self._id, offer):
            while self.after + 1 < before:
                behind = trio.Event()
                if (page := await self.retrying(read)).bodies:
                    await deliver(page)
                    self.move(page.last)
                if page.more:
                    await trio.sleep(_BETWEEN_PAGES)
                elif self.after + 1 < before:
                    live = None if behind.is_set() else at_once
                    await behind.wait()

    async def retrying(self, read: Callable[[], T]) -> T:
        """Retry until `read` works or the session is deleted. The cursor keeps its place meanwhile."""
        pauses = enumerate(backoff(_FIRST_RETRY, _LONGEST_RETRY), 1)
        while True:
            tries, pause = next(pauses)
            try:
                result = read()
            except NotFound:
                raise
            except Exception as exc:
                if tries == _TRIES_BEFORE_REPORTING:
                    await self._report(exc)
            else:
                self.failure = None
                return result
            await trio.sleep(pause)

    async def _report(self, exc: Exception) -> None:
        self.failure, bug = as_refusal(exc), None if isinstance(exc, Refused) else exc
        logger.error("Session %s cannot be read for a subscriber: %s", self._id, self.failure, exc_info=bug)
        self._moved.unpark_all()
        if self.on_failure:
            await self.on_failure(self.failure)
