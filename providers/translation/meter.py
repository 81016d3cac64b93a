"""Adds up a conversation's tokens and cost. Agents give them by request, by turn, or as running totals."""

from typing import Any, NamedTuple

from attrs import evolve

from ...protocol import events
from .common import amount, total


class Spent(NamedTuple):
    read: int = 0
    written: int = 0
    dollars: float = 0

    @classmethod
    def of(cls, usage: Any) -> "Spent":
        """Read ACP's `usage`. Only its total tells whether input and output include cache and thoughts."""
        read = total(usage, "inputTokens", "cachedReadTokens", "cachedWriteTokens")
        written, thought = total(usage, "outputTokens"), total(usage, "thoughtTokens")
        if not (whole := total(usage, "totalTokens")):
            return cls(read, written)
        if whole - thought - written in (read, total(usage, "inputTokens")):
            written += thought
        return cls(min(read, max(whole - written, 0)), written)

    def beyond(self, other: "Spent") -> "Spent":
        read, written = max(self.read - other.read, 0), max(self.written - other.written, 0)
        return Spent(read, written, max(self.dollars - other.dollars, 0))


class Meter:
    def __init__(self, usage: events.Usage | None) -> None:
        self.count_from(usage)

    def count_from(self, usage: events.Usage | None) -> None:
        self._usage = usage or events.Usage()
        #: The agent's running totals, as it last gave them.
        self.totals = self._spent
        #: What had been spent when the latest turn began. Before the first turn, an agent only replays.
        self._before_turn: Spent | None = None

    @property
    def _spent(self) -> Spent:
        usage = self._usage
        return Spent(usage.input_tokens or 0, usage.output_tokens or 0, amount(usage.cost, "amount"))

    def begin_turn(self) -> None:
        self._before_turn = self._spent

    def note(self, **figures: Any) -> events.Usage:
        """Set fields of `Usage` that are not added up, such as the size of the context."""
        self._usage = evolve(self._usage, **figures)
        return self._usage

    def add(self, more: Spent) -> events.Usage:
        """Count a request at once, so that a budget can stop the turn."""
        if self._before_turn is not None:
            read, written, dollars = self._spent
            self.note(input_tokens=read + more.read, output_tokens=written + more.written)
            if more.dollars:
                self.note(cost={"amount": round(dollars + more.dollars, 9), "currency": "USD"})
        return self._usage

    def reach(self, totals: Spent) -> events.Usage:
        """Count what the agent's running totals have gained."""
        before, self.totals = self.totals, totals
        return self.add(totals.beyond(before))

    def reach_in_turn(self, turn: Spent) -> events.Usage:
        """Count a turn so far, less those of its requests that have been counted already."""
        return self.add(turn.beyond(self._spent.beyond(self._before_turn or Spent())))
