"""Watches what a turn spends. The link does this, so that a budget holds at once, and with no daemon."""

from attrs import evolve

from ...protocol.events import Usage
from ..interface import Budget, OverBudget
from ..translation.common import amount


class Allowance:
    """This never counts more than the session does, so the job always agrees that its budget is spent."""

    def __init__(self, earlier: Usage | None) -> None:
        self._turn_id = ""
        #: What is left of that turn's budget.
        self._left: Budget | None = None
        #: The conversation's totals, as they were last reported.
        self._tokens, self._cost = 0, 0.0
        self.spend(earlier or Usage())

    def grant(self, turn_id: str, budget: Budget | None) -> None:
        self._turn_id, self._left = turn_id, budget

    def spend(self, usage: Usage) -> OverBudget | None:
        """Returns a report the first time that nothing is left."""
        # An agent that fails may report zeros, which say nothing about its count.
        tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0) or self._tokens
        cost = amount(usage.cost, "amount") or self._cost
        more_tokens, more_cost = max(tokens - self._tokens, 0), max(cost - self._cost, 0)
        self._tokens, self._cost = tokens, cost
        if (left := self._left) is None:
            return None
        if left.tokens is not None:
            left = evolve(left, tokens=left.tokens - more_tokens)
        if left.cost is not None and left.currency in (None, (usage.cost or {}).get("currency")):
            left = evolve(left, cost=round(left.cost - more_cost, 9))
        is_spent = any(rest is not None and rest <= 0 for rest in (left.tokens, left.cost))
        self._left = None if is_spent else left
        return OverBudget(self._turn_id) if is_spent else None
