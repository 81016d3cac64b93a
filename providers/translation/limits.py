"""Usage limits and outages, as Claude Code and Codex report them, directly or through their ACP adapters.

Only structured fields count. An agent's prose may be about anything, such as a 429 that a tool has met.
"""

from typing import Any

from ...protocol.errors import Problem, Reason
from ...protocol.text import clip
from .common import field

#: The year 10000. A later reset time is not in Unix seconds.
_END_OF_TIME = 253_402_300_800
_CODEX_LIMITS = ("usageLimitExceeded", "rateLimitExceeded")
_CODEX_REQUESTS = (
    "httpConnectionFailed",
    "responseStreamConnectionFailed",
    "responseStreamDisconnected",
    "responseTooManyFailedAttempts",
)
_CODEX_OUTAGES = ("serverOverloaded", "internalServerError")
_CODEX_SPEND_CAPS = (
    "apiKeySpendLimitExceeded",
    "projectSpendLimitExceeded",
    "organizationSpendLimitExceeded",
)


def reset_time(fields: Any) -> float | None:
    """Read `resetsAt`, in Unix seconds."""
    time = field(fields, "resetsAt", int) or field(fields, "resetsAt", float)
    return time if time and 0 < time < _END_OF_TIME else None


def usage_limit(cause: str, resets_at: float | None = None) -> Problem:
    message = f"The agent has reached a usage limit: {clip(cause, 2000)}"
    return Problem(Reason.USAGE_LIMIT, message, resets_at=resets_at)


def outage(cause: str) -> Problem:
    """Waiting, or another provider, helps here as it does at a usage limit that has no reset time."""
    message = f"The agent's service is overloaded or cannot be reached: {clip(cause, 2000)}"
    return Problem(Reason.USAGE_LIMIT, message)


def no_credit(cause: str) -> Problem:
    return Problem(Reason.NO_CREDIT, f"The agent's account has no credit left: {clip(cause, 2000)}")


class ClaudeLimits:
    """Claude Code sends `rate_limit_info` only when it changes, so the latest is kept for later turns."""

    def __init__(self) -> None:
        self._rejection: Any = None

    def note(self, info: Any) -> None:
        if status := field(info, "status", str):
            self._rejection = info if status == "rejected" else None

    def problem(self, error_kind: str | None, cause: str) -> Problem | None:
        if error_kind == "billing_error":
            return no_credit(cause)
        if error_kind in ("server_error", "overloaded"):
            return outage(cause)
        if error_kind != "rate_limit":
            return None
        resets_at = reset_time(self._rejection)
        if not resets_at and field(self._rejection, "errorCode", str) == "credits_required":
            return no_credit(cause)
        return usage_limit(cause, resets_at)


class CodexLimits:
    """Codex's error has no reset time. That comes just before, in `account/rateLimits/updated`."""

    def __init__(self) -> None:
        self._latest: Any = None

    def note(self, snapshot: Any) -> None:
        self._latest = snapshot

    def problem(self, error: Any, cause: str) -> Problem | None:
        kind, details = field(error, "codexErrorInfo", str), field(error, "codexErrorInfo", dict) or {}
        if kind in _CODEX_SPEND_CAPS:
            return no_credit(cause)
        # A request that failed with no status got no answer, or only the start of one.
        statuses = [field(d, "httpStatusCode", int) for name, d in details.items() if name in _CODEX_REQUESTS]
        if kind in _CODEX_OUTAGES or any(
            status is None or status == 408 or status >= 500 for status in statuses
        ):
            return outage(cause)
        if kind not in _CODEX_LIMITS and 429 not in statuses:
            return None
        windows = (field(self._latest, name, dict) for name in ("primary", "secondary"))
        full = [window for window in windows if (field(window, "usedPercent", int) or 0) >= 100]
        if field(self._latest, "spendControlReached", bool):
            full.append(field(self._latest, "individualLimit", dict))
        resets_at = max(filter(None, map(reset_time, full)), default=None)
        reached = field(self._latest, "rateLimitReachedType", str) or ""
        if not resets_at and reached.endswith("credits_depleted"):
            return no_credit(cause)
        return usage_limit(cause, resets_at)
