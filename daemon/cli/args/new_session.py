"""The options and helpers of the commands that create a session."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import click

from ....protocol import acp
from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.errors import Refused
from ....protocol.text import JsonObject
from ..connect.autostart import Target
from ..render.asking import truth
from ..terminal.keyboard import in_foreground
from ..terminal.tables import elapsed
from ..terminal.text import failure, fitted, is_terminal, one_line, painted, spinner, terminal_size
from .options import combined, list_option

cwd_option = click.option(
    "--cwd",
    type=click.Path(file_okay=False, readable=False),
    metavar="DIR",
    help="The session's directory. Default: the current one.",
)
title_option = click.option("--title", metavar="TEXT", help="A name for the session, which serves as its ID.")
LEVELS = click.Choice(get_args(m.Approve), case_sensitive=False)
approve_option = click.option(
    "--approve",
    type=LEVELS,
    help="What to allow without asking; none denies instead. Default: ask, or all in a sandbox.",
)
_HOSTS = "Let the sandbox reach this host: NAME, *.NAME, or * for any public one. May be repeated."
_PORTS = "Let the sandbox reach this port of the machine's loopback. May be repeated."
allow_options = combined(
    list_option("--allow-host", "allow_hosts", metavar="HOST", help=_HOSTS),
    list_option("--allow-port", "allow_ports", type=int, metavar="PORT", help=_PORTS),
)


def under_far_home(path: str) -> str:
    """A path in this machine's home, as the same path in another's. Any other path stays as it is."""
    for home in (Path.home(), Path.home().resolve()):
        if Path(path).is_relative_to(home):
            return str("~" / Path(path).relative_to(home))
    return path


def located(target: Target, client: Client, cwd: str) -> str:
    """Once connected: the absolute path of what `directory` returned."""
    try:
        return client.call(m.DaemonDirectory(cwd))["path"] if target.host else cwd
    except Refused as refusal:
        raise click.UsageError(f"On {target.host}: {refusal} Give --cwd, with a directory there.") from None


def directory(target: Target, cwd: str | None) -> str:
    if target.host and cwd:
        return cwd if cwd.startswith(("/", "~")) else f"~/{cwd}"
    if target.url and cwd and cwd.startswith("/"):
        return cwd  # The path is on the daemon's machine, so the daemon checks it.
    try:
        path = Path(os.path.realpath(os.path.expanduser("." if cwd is None else cwd)))  # noqa: PTH111
    except FileNotFoundError:
        raise failure("The current directory no longer exists. Change to another, or give --cwd.") from None
    if cwd == "" or not path.is_dir():
        raise click.BadParameter(f"The directory {cwd!r} does not exist.", param_hint="--cwd")
    if target.host and not under_far_home(str(path)).startswith("~"):
        raise click.UsageError(f"{path} is outside your home. Give --cwd, with a directory on {target.host}.")
    return under_far_home(str(path)) if target.host else str(path)


def chosen_provider(client: Client, provider: str | None, env: JsonObject | None = None) -> str:
    if provider is None and (provider := client.call(m.ProviderList(env))["default"]) is None:
        raise failure(
            "No agent is installed. `turnkeeper providers` lists those it knows, "
            "and `--provider demo` needs none."
        )
    return provider


def config_for(given: dict[str, str], offered: list[JsonObject] | None) -> JsonObject:
    """Give NAME=VALUE pairs their types. `offered` is None before the agent has listed its options."""
    config: JsonObject = {}
    for name, text in given.items():
        if offered is None:
            boolean = text.lower() in ("true", "false")
        else:
            boolean = (acp.find_option(offered, name) or {}).get("type") == "boolean"
        config[name] = None if not text else truth(text) if boolean else text
    return config


@contextmanager
def busy(text: str, progress: Callable[[], str] = str) -> Iterator[None]:
    """On a terminal, show a spinner while the block runs. A thread asks `progress` what to add to it."""
    if not (is_terminal(sys.stderr) and is_terminal(sys.stdout) and in_foreground(2)):
        yield
        return
    import threading
    import time

    done, began = threading.Event(), time.monotonic()

    def spin() -> None:
        with suppress(OSError):
            while not done.wait(0.1):
                line = f"{spinner()} {one_line(text)}{progress()} {elapsed(time.monotonic() - began)}"
                line = painted(fitted(line, terminal_size()[0] - 1), "dim", sys.stderr)
                click.echo(f"\r{line}\x1b[K", nl=False, err=True)
            click.echo("\r\x1b[K", nl=False, err=True)

    (thread := threading.Thread(target=spin)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
