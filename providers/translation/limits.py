"""Plans, usage limits and outages, as Claude Code and Codex report them, directly or through ACP adapters.

Only structured fields count. An agent's prose may be about anything, such as a 429 that a tool has met.
"""

from typing import Any

from ...protocol.acp import dig
from ...protocol.errors import Problem, Reason
from ...protocol.text import clip
from ..interface import Output, Quota, Window
from .common import field

#: The year 10000. A later reset time is not in Unix seconds.
_END_OF_TIME = 253_402_300_800
_CLAUDE_WINDOWS = {"five_hour": "5h", "seven_day": "7d"}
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


def _quota(windows: dict[str, Any], key: str, whole: int) -> list[Output]:
    """`windows` has each window's fields by its name. The field `key` is what is used, out of `whole`."""
    known = [
        Window(clip(name, 60), used / whole, reset_time(fields))
        for name, fields in windows.items()
        if type(used := dig(fields, key)) in (int, float) and 0 <= used < 1e6
    ]
    return [Quota(known)] if known else []


def usage_limit(cause: str, resets_at: float | None = None) -> Problem:
    message = f"The agent has reached a usage limit: {clip(cause, 2000)}"
    return Problem(Reason.USAGE_LIMIT, message, resets_at=resets_at)


def outage(cause: str) -> Problem:
    """An outage counts as a usage limit with no reset time, since waiting or another provider helps."""
    message = f"The agent's service is overloaded or cannot be reached: {clip(cause, 2000)}"
    return Problem(Reason.USAGE_LIMIT, message)


def no_credit(cause: str) -> Problem:
    return Problem(Reason.NO_CREDIT, f"The agent's account has no credit left: {clip(cause, 2000)}")


class ClaudeLimits:
    """Claude Code sends `rate_limit_info` only when it changes, so the latest is kept for later turns."""

    def __init__(self) -> None:
        self._rejection: Any = None

    def note(self, info: Any) -> list[Output]:
        if status := field(info, "status", str):
            self._rejection = info if status == "rejected" else None
        # An older Claude Code tells only of the window that is nearest to its limit.
        nearest, windows = {field(info, "rateLimitType", str) or "plan": info}, {}
        for name, fields in (nearest | (field(info, "unifiedWindows", dict) or {})).items():
            for long, short in _CLAUDE_WINDOWS.items():
                name = name.replace(long, short)
            windows[name.replace("_", " ")] = fields
        return _quota(windows, "utilization", 1)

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

    def note(self, snapshot: Any) -> list[Output]:
        """Read `rateLimits`. Some models have a limit of their own, beside the plan's."""
        self._latest, limit, windows = snapshot, field(snapshot, "limitId", str), {}
        for name in ("primary", "secondary"):
            fields = field(snapshot, name, dict)
            if minutes := field(fields, "windowDurationMins", int):
                name = f"{minutes / 1440:g}d" if minutes >= 1440 else f"{minutes / 60:.2g}h"
            windows[name if limit in (None, "codex") else f"{name} {limit}"] = fields
        return _quota(windows, "usedPercent", 100)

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
