"""The cap on live agent processes. A session holds a seat from before its spawn until its tree is gone."""

from collections.abc import Callable

import trio
from attrs import define, field


@define
class _Seat:
    evict: Callable[[], None]
    granted: trio.Event = field(factory=trio.Event)
    #: Set only while the process could be suspended with nothing lost.
    idle_since: float | None = None
    leaving: bool = False


class Seats:
    def __init__(self, limit: int = 0) -> None:
        self._limit = limit
        self._taken: dict[str, _Seat] = {}
        self._waiting: dict[str, _Seat] = {}

    def resize(self, limit: int) -> None:
        """A limit of 0 is none."""
        self._limit = limit
        self._rearrange()

    def claim(self, session_id: str, evict: Callable[[], None]) -> trio.Event:
        """Set once the seat is the session's, in order of asking. `evict` asks it to suspend."""
        self._waiting[session_id] = seat = _Seat(evict)
        self._rearrange()
        return seat.granted

    def report(self, session_id: str, idle_since: float | None, *, leaving: bool) -> None:
        if (seat := self._taken.get(session_id)) and (seat.idle_since, seat.leaving) != (idle_since, leaving):
            seat.idle_since, seat.leaving = idle_since, leaving
            self._rearrange()

    def release(self, session_id: str) -> None:
        self._taken.pop(session_id, None)
        self._waiting.pop(session_id, None)
        self._rearrange()

    def _rearrange(self) -> None:
        while self._waiting and (not self._limit or len(self._taken) < self._limit):
            session_id = next(iter(self._waiting))
            self._taken[session_id] = seat = self._waiting.pop(session_id)
            seat.granted.set()
        if not self._waiting:
            return
        needed = len(self._waiting) - sum(seat.leaving for seat in self._taken.values())
        idle = [seat for seat in self._taken.values() if seat.idle_since is not None and not seat.leaving]
        for seat in sorted(idle, key=lambda seat: seat.idle_since or 0)[: max(0, needed)]:
            seat.leaving = True
            seat.evict()
