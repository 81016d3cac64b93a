"""Counts the tokens that this process's turns use, those of subagents included.

Codex's totals are each thread's own, and include the history of a thread that is a fork or an import.
"""

from attrs import evolve

from ...protocol import events
from ...protocol.text import JsonObject
from ..translation.common import field, total

_SIDES = ("inputTokens", "outputTokens")


class Tokens:
    def __init__(self, earlier: events.Usage | None) -> None:
        self._usage = earlier or events.Usage()
        #: The last totals of each thread.
        self._totals: dict[str, list[int]] = {}
        self._have_worked: set[str] = set()

    def turn_started(self, thread: str) -> None:
        self._have_worked.add(thread)

    def count(self, thread: str, usage: JsonObject, *, own: bool) -> events.Usage:
        totals, last = (
            [total(field(usage, part, dict) or {}, side) for side in _SIDES] for part in ("total", "last")
        )
        before, self._totals[thread] = self._totals.get(thread), totals
        if own:
            used = field(usage.get("last"), "totalTokens", int)
            self._usage = evolve(self._usage, used=used, size=field(usage, "modelContextWindow", int))
        if thread in self._have_worked:  # Before that, Codex is only repeating an earlier process's figures.
            read, written = last
            if before and totals >= before:
                read, written = totals[0] - before[0], max(totals[1] - before[1], 0)
            self._usage = evolve(
                self._usage,
                input_tokens=(self._usage.input_tokens or 0) + read,
                output_tokens=(self._usage.output_tokens or 0) + written,
            )
        return self._usage
