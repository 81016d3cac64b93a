"""How much of a plan has been used, as Claude Code and Codex report it."""

from typing import Any

from ...protocol.text import clip
from ..interface import Quota, Window
from .common import field
from .limits import reset_time

_CLAUDE_NAMES = {"five_hour": "5h", "seven_day": "7d"}


def _window(name: str, fields: Any, key: str, whole: int) -> list[Window]:
    used = fields[key] if isinstance(fields, dict) and type(fields.get(key)) in (int, float) else None
    return (
        [Window(clip(name, 60), used / whole, reset_time(fields))]
        if used is not None and 0 <= used < 1e6
        else []
    )


def of_claude(info: Any) -> list[Quota]:
    """Read `rate_limit_info`. An older Claude Code tells only of the window that is nearest to its limit."""
    reported = {field(info, "rateLimitType", str) or "plan": info} | (
        field(info, "unifiedWindows", dict) or {}
    )
    windows = []
    for name, fields in reported.items():
        for long, short in _CLAUDE_NAMES.items():
            name = name.replace(long, short)
        windows += _window(name.replace("_", " "), fields, "utilization", 1)
    return [Quota(windows)] if windows else []


def of_codex(snapshot: Any) -> list[Quota]:
    """Read `rateLimits`. Some models have a limit of their own, beside the plan's."""
    limit, windows = field(snapshot, "limitId", str), []
    for name in ("primary", "secondary"):
        fields = field(snapshot, name, dict)
        if minutes := field(fields, "windowDurationMins", int):
            name = f"{minutes / 1440:g}d" if minutes >= 1440 else f"{minutes / 60:.2g}h"
        windows += _window(
            name if limit in (None, "codex") else f"{name} {limit}", fields, "usedPercent", 100
        )
    return [Quota(windows)] if windows else []
