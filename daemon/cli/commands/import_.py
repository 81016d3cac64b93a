"""`import`: takes over a conversation from an agent's own terminal."""

import shlex
import time
from typing import Any

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.text import JsonObject
from ..args.environment import environment_fields, environment_for, environment_options
from ..args.lookup import provider_option
from ..args.new_session import approve_option, busy, checked_request, cwd_option, directory, title_option
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..terminal.tables import span, table
from ..terminal.text import Line, failure, remark, show_json, show_rows
from .fork import present


def _default_provider(client: Client, env: JsonObject | None) -> str:
    if not (name := client.call(m.ProviderList(env))["default"]):
        raise failure("No agent is installed. Name one with --provider; `turnkeeper providers` lists them.")
    return str(name)


def _show_list(target: Target, request: m.ProviderConversations, found: list[JsonObject]) -> None:
    if not found:
        remark(Line(f"{request.provider} has no conversations in {request.cwd}.", "dim"))
        return
    rows = [
        [
            one["agentSessionId"],
            span(time.time() - one["updated"]) if one["updated"] else "-",
            one["sessionId"] or "-",
            one["title"] or "-",
        ]
        for one in found
    ]
    show_rows(table(["AGENT'S ID", "ACTIVE", "SESSION", "TITLE"], rows, elastic=["TITLE"]))
    remark(
        Line(
            f"Take one over with: {target.program} import --provider {shlex.quote(request.provider)} ID",
            "dim",
        )
    )


@click.command("import")
@click.argument("agent_session_id", required=False)
@click.option(
    "-l", "--list", "listing", is_flag=True, help="List the agent's conversations in this directory."
)
@provider_option("The agent that has it. Default: the one that `run` uses.")
@cwd_option
@title_option
@approve_option
@environment_options
@json_option
@pass_target
def import_session(
    target: Target,
    agent_session_id: str | None,
    listing: bool,
    provider: str | None,
    cwd: str | None,
    title: str | None,
    approve: m.Approve,
    as_json: bool,
    **options: Any,
) -> None:
    """Adopt a conversation from an agent's own terminal.

    Agents keep conversations by directory, so run this in the one where it was held, or give --cwd.
    """
    if listing == (agent_session_id is not None):
        raise click.UsageError("Give either the agent's id for a conversation, or --list to see the ids.")
    cwd, variables = directory(target, cwd), environment_fields(environment_for(target), options)
    with target.connect() as client:
        provider = provider or _default_provider(client, variables["env"])
        request: m.ProviderConversations | m.SessionCreate
        with checked_request():
            if agent_session_id is None:
                request = m.ProviderConversations(provider, cwd, **variables)
            else:
                id = agent_session_id.strip()
                request = m.SessionCreate(
                    provider, cwd, title, approve=approve, agent_session_id=id, **variables
                )
        with busy(f"{'Asking' if listing else 'Starting'} {provider}"):
            result = client.call(request)
    if isinstance(request, m.SessionCreate):
        present(target, result, as_json)
    elif as_json:
        show_json(result["conversations"])
    else:
        _show_list(target, request, result["conversations"])
