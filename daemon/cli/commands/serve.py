"""`turnkeeper serve`."""

import gc
import linecache
import shlex
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from ....protocol.home import Home
from ....protocol.version import VERSION
from ...system import logs
from ..connect.autostart import as_typed
from ..terminal.text import failure, printable
from .setup import not_installed

if TYPE_CHECKING:
    from ...config import Config


@click.command()
@click.option("--detach", is_flag=True, hidden=True)
def serve(detach: bool) -> None:
    """Run the daemon in the foreground.

    Its files are in TURNKEEPER_HOME if that is set, and otherwise in the XDG folders.
    """
    # Defining a class with attrs leaves garbage, and its methods' source in `linecache`. Freed as the imports
    # go, that memory is used again by the later ones, which saves 3 MB.
    gc.unfreeze()
    gc.callbacks.append(lambda *_: linecache.clearcache())
    gc.collect()
    from ... import startup

    gc.callbacks.pop()
    home = Home.find()
    if detach:
        startup.serve_detached(home)
    elif fault := startup.serve_foreground(home, partial(_announce, home)):
        raise failure(fault)


def _announce(home: Home, url: str, config: "Config") -> None:
    from ....providers.registry import describe_provider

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
