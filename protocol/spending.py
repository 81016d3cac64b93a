"""What a session and its descendants have spent together."""

from collections.abc import Iterable

from attrs import frozen

from .events import Usage
from .text import JsonObject


@frozen
class TotalUsage:
    """A figure is absent if no agent has reported it."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    #: In the session's own currency, or else in that of its oldest descendant.
    cost: JsonObject | None = None
    #: A total for each other currency.
    other_costs: list[JsonObject] | None = None

    @classmethod
    def of(cls, usages: Iterable[Usage | None], currency: str | None = None) -> "TotalUsage":
        known = [usage for usage in usages if usage]
        read, written = (
            sum(counts) if (counts := [count for count in side if count is not None]) else None
            for side in ([usage.input_tokens for usage in known], [usage.output_tokens for usage in known])
        )
        amounts: dict[object, float] = {currency: 0} if currency else {}
        for usage in known:
            match usage.cost:
                case {"amount": int(amount) | float(amount), **rest}:
                    name = rest["currency"] if isinstance(rest.get("currency"), str) else None
                    amounts[name] = amounts.get(name, 0) + amount
        costs = [{"amount": round(amount, 9), "currency": name} for name, amount in amounts.items()]
        return cls(read, written, costs[0] if costs else None, costs[1:] or None)

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    @property
    def currency(self) -> str | None:
        return (self.cost or {}).get("currency")
