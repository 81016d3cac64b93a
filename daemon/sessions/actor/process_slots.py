"""The cap on live agents. A session holds a process slot from before its spawn until its tree is gone."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio
from attrs import define, field


@define
class _Slot:
    evict: Callable[[], None]
    granted: trio.Event = field(factory=trio.Event)
    #: None unless the process can be suspended with nothing lost.
    idle_since: float | None = None
    leaving: bool = False


class ProcessSlots:
    def __init__(self, limit: int = 0) -> None:
        self._limit = limit
        self._taken: dict[str, _Slot] = {}
        self._waiting: dict[str, _Slot] = {}
        self._lent = Counter[str]()

    def resize(self, limit: int) -> None:
        """0 means no limit."""
        self._limit = limit
        self._rearrange()

    def claim(self, session_id: str, evict: Callable[[], None]) -> trio.Event:
        """The event is set when the slot is granted, in order of asking. `evict` suspends the session."""
        self._waiting[session_id] = slot = _Slot(evict)
        self._rearrange()
        return slot.granted

    def take(self, session_id: str, evict: Callable[[], None]) -> None:
        """Count a process that is running already, even if that exceeds the limit."""
        self._taken[session_id] = _Slot(evict)

    def report(self, session_id: str, idle_since: float | None, *, leaving: bool) -> None:
        if (slot := self._taken.get(session_id)) and (slot.idle_since, slot.leaving) != (idle_since, leaving):
            slot.idle_since, slot.leaving = idle_since, leaving
            self._rearrange()

    def release(self, session_id: str) -> None:
        self._taken.pop(session_id, None)
        self._waiting.pop(session_id, None)
        self._rearrange()

    @contextmanager
    def lending(self, session_id: str) -> Iterator[None]:
        """During the block, the session's process does not count, unless it can simply be suspended."""
        self._lent[session_id] += 1
        try:
            self._rearrange()
            yield
        finally:
            self._lent -= Counter([session_id])

    def _in_use(self) -> int:
        lent = (self._taken[session_id] for session_id in self._lent if session_id in self._taken)
        return len(self._taken) - sum(slot.idle_since is None and not slot.leaving for slot in lent)

    def _rearrange(self) -> None:
        while self._waiting and (not self._limit or self._in_use() < self._limit):
            session_id = next(iter(self._waiting))
            self._taken[session_id] = slot = self._waiting.pop(session_id)
            slot.granted.set()
        if not self._waiting:
            return
        needed = len(self._waiting) - sum(slot.leaving for slot in self._taken.values())
        idle = [slot for slot in self._taken.values() if slot.idle_since is not None and not slot.leaving]
        for slot in sorted(idle, key=lambda slot: slot.idle_since or 0)[: max(0, needed)]:
            slot.leaving = True
            slot.evict()
