"""`import`: takes over a conversation from an agent's own terminal."""

import shlex
import time
from contextlib import suppress
from typing import Any

import click
from click.shell_completion import CompletionItem

from ....protocol import methods as m
from ....protocol.client import Client
from ..args.environment import environment_fields, environment_for, environment_options
from ..args.lookup import completer, provider_option
from ..args.new_session import (
    approve_option,
    busy,
    chosen_provider,
    cwd_option,
    directory,
    located,
    title_option,
)
from ..args.options import json_option, pass_target, target_of
from ..connect.autostart import Target
from ..terminal.tables import span, table
from ..terminal.text import hint, ignore_broken_pipe, show_json, show_rows
from .fork import present


def _complete_id(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    def not_yet_imported(client: Client) -> dict[str, str]:
        env = environment_for(target := target_of(context))
        with suppress(click.ClickException):
            provider = chosen_provider(client, context.params.get("provider"), env)
            request = m.ProviderConversations(provider, directory(target, context.params.get("cwd")), env)
            found = client.call(request)["conversations"]
            return {one["agentSessionId"]: one["title"] or "" for one in found if not one["sessionId"]}
        return {}

    return completer(not_yet_imported)(context, parameter, begun)


def _list(target: Target, client: Client, request: m.ProviderConversations, as_json: bool) -> None:
    with busy(f"Asking {request.provider}"):
        found = client.call(request)["conversations"]
    rows = [
        [
            one["agentSessionId"],
            span(time.time() - one["updated"]) if one["updated"] else "-",
            one["sessionId"] or "-",
            one["title"] or "-",
        ]
        for one in found
    ]
    with ignore_broken_pipe():
        if as_json:
            show_json(found)
        elif found:
            show_rows(table(["AGENT'S ID", "ACTIVE", "SESSION", "TITLE"], rows, elastic=["TITLE"]))
            command = f"{target.program} import --provider {shlex.quote(request.provider)} ID"
            hint(f"Take one over with: {command}")
        else:
            hint(f"{request.provider} has no conversations in {request.cwd}.")


@click.command("import")
@click.argument("agent_session_id", required=False, shell_complete=_complete_id)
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
        cwd, provider = located(target, client, cwd), chosen_provider(client, provider, variables["env"])
        if agent_session_id is None:
            _list(target, client, m.ProviderConversations(provider, cwd, **variables), as_json)
            return
        id = agent_session_id.strip()
        request = m.SessionCreate(provider, cwd, title, approve=approve, agent_session_id=id, **variables)
        with busy(f"Starting {provider}"):
            session = client.call(request)
    present(target, session, as_json)
