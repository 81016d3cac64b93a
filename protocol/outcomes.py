"""Tells a turn or a job that went wrong from one that succeeded, or that a person stopped."""

from .errors import Problem
from .events import JobEnded, TurnEnded


def failure_of(ended: TurnEnded | JobEnded) -> Problem | None:
    """Why the work did not get done. The agent's stderr is left out."""
    if isinstance(ended, JobEnded):
        return None if ended.outcome in ("done", "cancelled") else Problem(ended.reason, ended.message)
    if ended.error:
        return Problem(ended.error.reason, ended.error.message, resets_at=ended.error.resets_at)
    if ended.cut_short:
        return Problem(ended.stop_reason or "", ended.cut_short)
    if ended.outcome == "interrupted":
        return Problem("interrupted", "The daemon stopped during the turn.")
    return None
