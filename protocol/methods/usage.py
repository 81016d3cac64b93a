"""The method that adds up what all sessions have spent, and shows what is left of each plan."""

from typing import TypedDict

from attrs import frozen

from ..errors import BadParameters
from ..text import JsonObject, clip
from .base import Method

USAGE_GROUPS = ("provider", "day", "repository")


class Spending(TypedDict):
    #: The provider, the daemon's local date or the repository's folder.
    name: str
    #: The turns that completed.
    turns: int
    #: Null if no agent has reported any, as is `outputTokens`.
    inputTokens: int | None
    outputTokens: int | None
    #: An `amount` for each `currency`.
    costs: list[JsonObject]
    #: The providers that worked and reported no tokens, whose share these totals lack.
    withoutTokens: list[str]
    withoutCost: list[str]


class PlanWindow(TypedDict):
    #: Such as `5h` or `7d`.
    name: str
    #: The share that has been used, from 0 to 1.
    used: float
    resetsAt: float | None
    #: When an agent reported this.
    seenAt: float


class Plan(TypedDict):
    provider: str
    #: Tells apart the logins with which the provider has been used. Null if nothing is known of any.
    account: str | None
    #: Empty if nothing has been reported since the windows were last reset.
    windows: list[PlanWindow]
    #: The share of each window that jobs leave unused.
    reserve: float
    #: If a session has met a limit: when jobs will try again.
    limitedUntil: float | None


class UsageTotals(TypedDict):
    groups: list[Spending]
    total: Spending
    plans: list[Plan]


@frozen
class UsageGet(Method[UsageTotals]):
    """Tokens and cost as the agents reported them, of deleted sessions too, and each provider's plan."""

    method = "usage.get"
    #: In Unix seconds. A time more than two days ago is rounded down to a quarter of an hour.
    since: float | None = None
    #: `provider`, `day` or `repository`.
    by: str = "provider"

    def __attrs_post_init__(self) -> None:
        if self.by not in USAGE_GROUPS:
            raise BadParameters(f"needs `by` to be one of {', '.join(USAGE_GROUPS)}, not `{clip(self.by)}`")
        if not abs(self.since or 0) < 1e12:
            raise BadParameters("needs `since` to be a time in Unix seconds")
