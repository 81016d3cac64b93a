"""`turnkeeper serve`."""

import os
import shlex
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from ....protocol.errors import first_cause
from ....protocol.home import Home
from ....protocol.version import VERSION
from ....providers.registry import describe_provider
from ... import app
from ...config import Config
from ...system import logs
from ...system.environment_file import read_environment_file
from ..connect import successor
from ..connect.autostart import as_typed
from ..terminal.text import failure, printable
from .setup import not_installed


def serve(*, detach: bool) -> None:
    home = Home.find()
    try:
        (_serve_detached if detach else _serve_foreground)(home)
    except click.ClickException:
        raise
    except Exception:
        # Other commands hide a traceback, but the daemon's log is where one belongs.
        logs.logger.critical("The daemon hit a bug, and exits.", exc_info=True)
        sys.exit(1)


def _serve_foreground(home: Home) -> None:
    logs.begin()
    restarter, under_systemd = successor.restarter(home), "NOTIFY_SOCKET" in os.environ
    if under_systemd:  # It has read this file too, but it skips `export` lines and keeps trailing comments.
        os.environ.update(read_environment_file(home.environment).variables)
    try:
        restart = app.serve(home, partial(_announce, home))
    except* app.START_FAILURES as group:
        raise failure(str(first_cause(group))) from None
    if restart and under_systemd:
        sys.exit(os.EX_TEMPFAIL)  # The unit restarts the daemon on this status.
    if restart:
        restarter.restart()


def _serve_detached(home: Home) -> None:
    """Serve for `autostart`, which reads stdout to its end. Only a failure to start is written there."""
    if os.fork():
        os._exit(0)  # The daemon must not stay the child of a long-lived caller, such as an editor.
    for number in (
        signal.SIGINT,
        signal.SIGHUP,
        signal.SIGQUIT,
        signal.SIGTERM,
        signal.SIGCHLD,
        signal.SIGUSR2,
    ):
        signal.signal(number, signal.SIG_DFL)  # Or agents would inherit the caller's ignored signals.
    with (
        os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace") as report,
        Path(os.devnull).open("wb") as null,
    ):
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)
        restarter = successor.restarter(home)

        def announce(url: str, config: Config) -> None:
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


def _announce(home: Home, url: str, config: Config) -> None:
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
        *(["", not_installed(absent)] if absent else []),
        "",
        "Try this in another terminal, or press Ctrl-C to stop:",
        f"  {program} run --provider demo ask",
    ]
    with suppress(OSError):  # Serve even if stdout has no reader.
        click.echo(printable("\n".join(lines)))
