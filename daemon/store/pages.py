"""Pages of events, and a cache of each session's latest page for its live subscribers."""

import json

from attrs import define

from ...protocol.events import Event
from ...protocol.limits import PAGE_BYTES

_KEPT_BYTES = 2 * PAGE_BYTES
_OVERHEAD = 500


@define(eq=False)
class Page:
    """Consecutive events, as JSON text, from seq `first` to `last`."""

    bodies: list[str]
    first: int
    last: int
    more: bool

    def events(self) -> list[Event]:
        return [Event.from_json(json.loads(body)) for body in self.bodies]


def size(body: str) -> int:
    """The bytes that an event takes in a frame, with its comma."""
    return 1 + (len(body) if body.isascii() else len(body.encode()))


class LatestPages:
    """Each session's last commit, so that any number of live subscribers cost one encoding and no read."""

    def __init__(self) -> None:
        self._pages: dict[str, tuple[Page, int]] = {}
        self._bytes = 0

    def forget(self, session_id: str) -> None:
        if kept := self._pages.pop(session_id, None):
            self._bytes -= kept[1]

    def keep(self, session_id: str, page: Page) -> None:
        self.forget(session_id)
        self._pages[session_id] = page, (cost := _OVERHEAD + sum(map(size, page.bodies)))
        self._bytes += cost
        while self._bytes > _KEPT_BYTES:
            self.forget(next(iter(self._pages)))

    def after(self, session_id: str, seq: int) -> Page | None:
        """The page of all events after this seq, or None if that page is not cached."""
        page, _ = self._pages.get(session_id, (None, 0))
        if page and seq == page.last:
            return Page([], seq + 1, seq, more=False)
        return page if page and seq == page.first - 1 else None
