"""How a turn or a job ended, in words. The command line, the console, hooks and editors all show these."""

from typing import TypeAlias

from attrs import frozen

from .errors import Problem
from .events import JobEnded, LandingEnded, TurnEnded

#: The events that can be a session's last outcome.
Ended: TypeAlias = TurnEnded | JobEnded | LandingEnded

INTERRUPTED = Problem("interrupted", "The daemon stopped during this turn.")


@frozen
class Ending:
    #: `turn`, `job` or `landing`.
    subject: str
    #: What became of it, in a word or two, such as `done` or `cut short`.
    result: str
    #: Why, in a sentence. A turn that completed or that a person stopped has none.
    message: str | None = None
    #: The seq of the event.
    seq: int | None = None


def ending_of(ended: Ended, seq: int | None = None) -> Ending:
    if not isinstance(ended, TurnEnded):
        return Ending(
            "job" if isinstance(ended, JobEnded) else "landing",
            ended.outcome.replace("_", " "),
            ended.message,
            seq,
        )
    failure = failure_of(ended)
    return Ending(
        "turn", "cut short" if ended.cut_short else ended.outcome, failure.message if failure else None, seq
    )


def failure_of(ended: Ended) -> Problem | None:
    """Why the work did not get done. The agent's stderr is left out."""
    if isinstance(ended, LandingEnded):
        return None
    if isinstance(ended, JobEnded):
        return None if ended.outcome in ("done", "cancelled") else Problem(ended.reason, ended.message)
    if ended.error:
        return Problem(ended.error.reason, ended.error.message, resets_at=ended.error.resets_at)
    if ended.cut_short:
        return Problem(ended.stop_reason or "", ended.cut_short)
    if ended.outcome == "interrupted":
        return INTERRUPTED
    return None
