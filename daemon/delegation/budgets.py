"""A child's share of its parent's budgets. No I/O."""

from collections.abc import Iterable

from ...protocol.errors import Reason, Refused
from ...protocol.jobs import JobSettings

#: A child gets this part of what is free, which leaves room for its siblings and for the parent's own work.
_SHARE = 1 / 3


def share(parent: JobSettings | None, siblings: Iterable[JobSettings], until: str | None) -> JobSettings:
    """The settings of a child's job. `parent` and `siblings` hold what remains of each one's budgets."""
    if parent is None:
        return JobSettings(until=until)
    seconds, tokens, cost = parent.max_time, parent.max_tokens, parent.max_cost
    for sibling in siblings:
        tokens = tokens and tokens - max(sibling.max_tokens or 0, 0)
        cost = cost and cost - max(sibling.max_cost or 0, 0)
    tokens, cost = tokens and int(tokens * _SHARE), cost and round(cost * _SHARE, 6)
    if any(budget is not None and budget <= 0 for budget in (seconds, tokens, cost)):
        message = (
            "Your budget has nothing left for a child. Wait for those that are working, or finish alone."
        )
        raise Refused(Reason.LIMIT, message)
    return JobSettings(
        until=until,
        max_turns=parent.max_turns,
        max_time=seconds and round(seconds, 3),
        max_tokens=tokens,
        max_cost=cost,
        on_limit=parent.on_limit,
        on_crash=parent.on_crash,
    )
