"""Exit statuses, and the message and status that each kind of failure gets."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from .terminal.text import Line, discard_stdout, remark

if TYPE_CHECKING:
    from ...protocol.events import JobEnded, TurnEnded

#: 124 and 130 mean what they do for `timeout` and shells. click exits with 2 for a usage error.
FAILED, UNREACHABLE, EXHAUSTED, NEEDS_REVIEW, TIMED_OUT, CANCELLED = 1, 3, 4, 5, 124, 130


class TimedOut(Exception):
    pass


def status_of(ended: "TurnEnded") -> int:
    if ended.outcome == "cancelled":
        return TIMED_OUT if ended.error and ended.error.reason == "limit" else CANCELLED
    return 0 if ended.outcome == "completed" and not ended.cut_short else FAILED


def status_of_job(ended: "JobEnded") -> int:
    statuses = {"done": 0, "exhausted": EXHAUSTED, "needs_review": NEEDS_REVIEW, "cancelled": CANCELLED}
    return statuses.get(ended.outcome, FAILED)


def error_lines(message: str, stderr: str | None = None) -> list[Line]:
    tail = [Line(f"Its output ends:\n{stderr.rstrip()}", "dim")] if stderr else []
    return [Line(f"Error: {message}", "red"), *tail]


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `TimedOut` in the block after `seconds`. A connection that it interrupts cannot be used again."""
    import signal

    def expire(*_: object) -> None:
        raise TimedOut(f"Timed out after {seconds:g} s.")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(CANCELLED)
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except Exception as exc:
        if os.environ.get("TURNKEEPER_DEBUG"):
            raise
        with suppress(OSError):
            discard_stdout()
        sys.exit(_explain(exc))


def _explain(exc: Exception) -> int:
    from ...protocol.client import Unreachable
    from ...protocol.errors import Refused

    match exc:
        case BrokenPipeError():
            return 0  # The reader of stdout wants no more, as with `head`.
        case Refused():
            remark(*error_lines(f"{exc} See --{exc.parameter}." if exc.parameter else str(exc), exc.stderr))
        case Unreachable() | TimedOut():
            remark(*error_lines(str(exc)))
            return TIMED_OUT if isinstance(exc, TimedOut) else UNREACHABLE
        case OSError():
            remark(*error_lines(f"{exc.strerror or exc}{f': {exc.filename}' if exc.filename else ''}."))
        case _:
            remark(*error_lines(f"Turnkeeper hit a bug: {exc!r}. TURNKEEPER_DEBUG=1 shows where."))
    return FAILED
