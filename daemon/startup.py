"""The daemon as a process: in the foreground or detached, as a command starts it on demand."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..protocol.errors import first_cause
from ..protocol.home import Home
from . import app
from .system import logs
from .system.restarter import Restarter


@contextmanager
def _logging_bugs() -> Iterator[None]:
    try:
        yield
    except Exception:
        # Commands hide a traceback, but the daemon's log is where one belongs.
        logs.logger.critical("The daemon hit a bug, and exits.", exc_info=True)
        sys.exit(1)


@_logging_bugs()
def serve_foreground(home: Home, announce: app.Announce) -> str | None:
    """Returns why the daemon could not start, if the user can put that right."""
    logs.begin()
    restarter, under_systemd = Restarter(home), "NOTIFY_SOCKET" in os.environ
    fault = None
    try:
        if app.serve(home, announce):
            if under_systemd:
                sys.exit(os.EX_TEMPFAIL)  # The unit restarts the daemon on this status.
            restarter.restart()
    except* app.START_FAILURES as group:
        fault = str(first_cause(group))
    return fault


@_logging_bugs()
def serve_detached(home: Home) -> None:
    """Serve for `autostart`, which reads stdout to its end. Only a failure to start is written there."""
    if os.fork():
        os._exit(0)  # The daemon must not stay the child of a long-lived caller, such as an editor.
    for name in ("SIGINT", "SIGHUP", "SIGQUIT", "SIGTERM", "SIGCHLD", "SIGUSR2"):
        signal.signal(
            signal.Signals[name], signal.SIG_DFL
        )  # Or agents would inherit the caller's ignored signals.
    with (
        os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace") as report,
        Path(os.devnull).open("wb") as null,
    ):
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)
        restarter = Restarter(home)

        def announce(*_: object) -> None:
            restarter.arm()  # Nothing else watches over a daemon that was started on demand.
            report.close()

        try:
            logs.begin(home.log)
            if app.serve(home, announce):
                restarter.restart()
            else:
                restarter.disarm()
        except* (*app.START_FAILURES, OSError) as group:
            if report.closed:
                raise
            report.write(str(first_cause(group)))
