"""The daemon as a process: in the foreground or detached, as a command starts it on demand."""

import os
import shlex
import signal
import sys
import textwrap
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..protocol.errors import first_cause
from ..protocol.home import Home
from ..protocol.version import VERSION
from ..providers.registry import describe_provider
from . import app
from .config import Config
from .system import logs
from .system.invocation import as_typed
from .system.restarter import Restarter


def main(*, detach: bool) -> None:
    """`turnkeeper serve`."""
    try:
        (_serve_detached if detach else _serve_foreground)(Home.find())
    except Exception:
        # Commands hide a traceback, but the daemon's log is where one belongs.
        logs.logger.critical("The daemon hit a bug, and exits.", exc_info=True)
        sys.exit(1)


def _serve_foreground(home: Home) -> None:
    logs.begin()
    restarter, under_systemd = Restarter(home), "NOTIFY_SOCKET" in os.environ
    fault = None
    try:
        if app.serve(home, partial(_greet, home)):
            if under_systemd:
                sys.exit(os.EX_TEMPFAIL)  # The unit restarts the daemon on this status.
            restarter.restart()
    except* app.START_FAILURES as group:
        fault = str(first_cause(group))
    if fault:
        sys.exit("Error: " + "\n  ".join(map(logs.escaped, fault.split("\n"))))


def _greet(home: Home, url: str, config: Config) -> None:
    """Tell the person who has started the daemon what to do next."""
    if logs.to_journald():
        return
    logs.copy_to(home.log)
    program = as_typed()
    if home.is_explicit:
        program = f"TURNKEEPER_HOME={shlex.quote(str(home.state_folder))} {program}"
    providers = [describe_provider(*entry) for entry in config.providers.items()]
    absent = [p["name"] for p in providers if p.get("preset") and not p["available"]]
    providers = [p for p in providers if p["name"] not in absent]
    width = max(len(p["name"]) for p in providers)
    not_installed = textwrap.wrap(f"Not installed: {', '.join(absent)}.", 78, break_on_hyphens=False)
    lines = [
        f"Turnkeeper {VERSION} is listening on {url}/rpc",
        f"  token   {home.token}",
        f"  config  {home.config}{'' if home.config.exists() else ' (create it to add your own agents)'}",
        "",
        "Providers",
        *(
            f"  {p['name']:{width}}  {'Unavailable: ' + p['reason'] if p['reason'] else p['description']}"
            for p in providers
        ),
        *(["", *not_installed] if absent else []),
        "",
        "Try this in another terminal, or press Ctrl-C to stop:",
        f"  {program} run --provider demo ask",
    ]
    with suppress(OSError):  # Serve even if stdout has no reader.
        os.write(1, "".join(f"{logs.escaped(line)}\n" for line in lines).encode())


def _serve_detached(home: Home) -> None:
    """Serve for `autostart`, which reads stdout to its end. Only a failure to start is written there."""
    if os.fork():
        os._exit(0)  # The daemon must not stay the child of a long-lived caller, such as an editor.
    # Agents would otherwise inherit the signals that the caller ignores.
    for name in ("SIGINT", "SIGHUP", "SIGQUIT", "SIGTERM", "SIGCHLD", "SIGUSR2"):
        signal.signal(signal.Signals[name], signal.SIG_DFL)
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
