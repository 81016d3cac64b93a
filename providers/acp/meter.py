"""Adds up a conversation's tokens and cost. Agents give them by request, by turn, or as running totals."""

from typing import Any, NamedTuple

from attrs import evolve

from ...protocol import events
from ...protocol.text import JsonObject
from ..translation.common import amount, field, total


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
        #: False if the dialect adds up the cost, since the agent's own total has too much or too little.
        self.takes_cost = True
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

    def observe(self, update: JsonObject) -> events.Usage:
        """Read a `usage_update`."""
        cost = field(update, "cost", dict) if self.takes_cost else self._usage.cost
        used, size = field(update, "used", int), field(update, "size", int)
        self._usage = evolve(self._usage, used=used, size=size, cost=cost)
        return self._usage

    def add(self, more: Spent) -> events.Usage:
        """Count a request at once, so that a budget can stop the turn."""
        if self._before_turn is not None:
            read, written, dollars = self._spent
            usage = evolve(self._usage, input_tokens=read + more.read, output_tokens=written + more.written)
            cost = {"amount": round(dollars + more.dollars, 9), "currency": "USD"}
            self._usage = evolve(usage, cost=cost) if more.dollars else usage
        return self._usage

    def reach(self, totals: Spent) -> events.Usage:
        """Count what the agent's running totals have gained."""
        before, self.totals = self.totals, totals
        return self.add(totals.beyond(before))

    def end_turn(self, turn: Spent) -> events.Usage:
        """Count a whole turn, less those of its requests that have been counted already."""
        return self.add(turn.beyond(self._spent.beyond(self._before_turn or Spent())))
