"""`turnkeeper serve`."""

import shlex
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from ...protocol.errors import first_cause
from ...protocol.home import Home
from ...protocol.version import VERSION
from .. import service
from ..config import Config
from ..server.rpc import describe_provider
from .terminal import failure, printable


def serve() -> None:
    home = Home.find()
    try:
        service.serve(home, partial(_announce, home))
    except* service.START_FAILURES as group:
        raise failure(str(first_cause(group))) from None


def _announce(home: Home, url: str, config: Config) -> None:
    invoked = Path(sys.argv[0]).absolute()
    program = "turnkeeper" if shutil.which("turnkeeper") == str(invoked) else shlex.quote(str(invoked))
    if home.config_folder == home.state_folder:
        program = f"TURNKEEPER_HOME={shlex.quote(str(home.state_folder))} {program}"
    width = max(map(len, config.providers))
    providers = (describe_provider(*entry) for entry in config.providers.items())
    lines = [
        f"Turnkeeper {VERSION} is listening on {url}/rpc",
        f"  token   {home.token}",
        f"  config  {home.config}{'' if home.config.exists() else ' (create it to add your own agents)'}",
        "",
        "Providers",
        *(
            f"  {p['name']:{width}}  {p['description'] if p['available'] else 'Unavailable: ' + p['reason']}"
            for p in providers
        ),
        "",
        "Try this in another terminal, or press Ctrl-C to stop:",
        f"  {program} run --provider demo ask",
    ]
    with suppress(OSError):  # Nobody may be reading, which is no reason not to serve.
        click.echo(printable("\n".join(lines)))
