"""`turnkeeper mcp`: the delegation tools, for an agent that Turnkeeper does not run."""

import os
import secrets

import click

from ....protocol import methods as m
from ....protocol.acp import given
from ....protocol.client import Client
from ....protocol.home import Home
from ....protocol.limits import NAME_CHARACTERS
from ....protocol.text import JsonObject, clip
from ...system.invocation import as_module
from ..args.environment import environment_for
from ..args.lookup import provider_option
from ..args.new_session import approve_option, cwd_option, directory, located
from ..args.options import pass_target
from ..connect.autostart import Target
from ..terminal.text import failure


def _require_available(target: Target, client: Client, name: str) -> None:
    """Refuse a misspelt or missing provider now, rather than at the agent's first `spawn`."""
    listed = client.call(m.ProviderList(environment_for(target)))["providers"]
    known = [provider["name"] for provider in listed if provider["available"]]
    if name.lower() not in map(str.lower, known):
        cause = f"There is no installed provider `{clip(name)}` for --provider"
        raise failure(f"{cause}. Use one of: {', '.join(known)}.")


@click.command()
@provider_option("The agent for a child that names none. Default: the daemon's default.")
@cwd_option
@approve_option
@click.option("--name", metavar="NAME", help="Keep the same children each time that this name is given.")
@pass_target
def mcp(target: Target, provider: str | None, cwd: str | None, approve: str | None, name: str | None) -> None:
    """Let another agent delegate, as its MCP server.

    Put this command in that agent's MCP settings. It speaks on stdin and stdout, starts the daemon if need
    be, and carries on when the daemon restarts. The options are for the children.
    """
    from ...mcp_bridge import launch

    if name is not None and not 0 < len(name) <= NAME_CHARACTERS // 2:
        raise click.BadParameter(f"It needs 1 to {NAME_CHARACTERS // 2} characters.", param_hint="--name")
    cwd = directory(target, cwd)
    with target.connect() as client:
        if provider:
            _require_available(target, client, provider)
        outsider = given(cwd=located(target, client, cwd), approve=approve, provider=provider or None)
    settings: JsonObject = {"outsider": {"name": name or secrets.token_hex(6), **outsider}}
    if target.host:
        settings["host"] = target.host
    elif target.url:
        settings["url"], os.environ["TURNKEEPER_TOKEN"] = target.url, target.token()
    else:
        if (home := Home.find()).is_explicit:
            os.environ["TURNKEEPER_HOME"] = str(home.state_folder)
        settings |= {"socket": str(home.socket), "start": [*as_module(), "daemon", "start"]}
    # The bridge runs for as long as the agent does, and needs half the memory of this command.
    command = launch.command(settings)
    os.execv(command[0], command)
