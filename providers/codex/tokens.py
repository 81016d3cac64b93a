"""Counts the tokens that this process's turns use, those of subagents included.

Codex's totals are each thread's own, and include the history of a thread that is a fork or an import.
"""

from ...protocol import events
from ...protocol.text import JsonObject
from ..translation.common import field, total
from ..translation.meter import Meter, Spent


class Tokens:
    def __init__(self, earlier: events.Usage | None) -> None:
        self._meter = Meter(earlier)
        self._meter.begin_turn()
        #: The last totals of each thread.
        self._totals: dict[str, Spent] = {}
        self._have_worked: set[str] = set()

    def turn_started(self, thread: str) -> None:
        self._have_worked.add(thread)

    def count(self, thread: str, usage: JsonObject, *, own: bool) -> events.Usage:
        totals, last = (
            Spent(total(usage.get(part), "inputTokens"), total(usage.get(part), "outputTokens"))
            for part in ("total", "last")
        )
        before, self._totals[thread] = self._totals.get(thread), totals
        used, size = field(usage.get("last"), "totalTokens", int), field(usage, "modelContextWindow", int)
        report = self._meter.note(used=used, size=size) if own else self._meter.note()
        if thread not in self._have_worked:
            return report  # Codex is only repeating an earlier process's figures.
        return self._meter.add(totals.beyond(before) if before and totals >= before else last)
