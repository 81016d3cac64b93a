"""Exit statuses, and how a failure becomes a sentence and one of them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from .terminal.text import Line, discard_stdout, remark

if TYPE_CHECKING:
    from ...protocol.events import TurnEnded

#: As `timeout` and shells have them, where they have one. Usage errors are click's, with 2.
FAILED, UNREACHABLE, TIMED_OUT, CANCELLED = 1, 3, 124, 130


class TimedOut(Exception):
    pass


def status_of(ended: "TurnEnded") -> int:
    if ended.outcome == "cancelled":
        return TIMED_OUT if ended.error and ended.error.reason == "limit" else CANCELLED
    return 0 if ended.outcome == "completed" else FAILED


def error_lines(message: str, stderr: str | None = None) -> list[Line]:
    tail = [Line(f"Its output ends:\n{stderr.rstrip()}", "dim")] if stderr else []
    return [Line(f"Error: {message}", "red"), *tail]


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `TimedOut` wherever the block has got to. The connection is of no use afterwards."""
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
            return 0  # The reader has had enough, as `head` has.
        case Refused():
            remark(*error_lines(str(exc), exc.stderr))
        case Unreachable() | TimedOut():
            remark(*error_lines(str(exc)))
            return TIMED_OUT if isinstance(exc, TimedOut) else UNREACHABLE
        case OSError():
            remark(*error_lines(f"{exc.strerror or exc}{f': {exc.filename}' if exc.filename else ''}."))
        case _:
            remark(*error_lines(f"Turnkeeper hit a bug: {exc!r}. TURNKEEPER_DEBUG=1 shows where."))
    return FAILED
