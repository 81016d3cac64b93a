"""`fork` and `import`: a session that begins with another's history, or with an agent's own."""

import shlex
import time
from typing import Any

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.text import JsonObject
from ..args.completion import turn_option
from ..args.environment import environment_fields, environment_for, environment_options
from ..args.lookup import completer, find, provider_option, session_argument
from ..args.new_session import (
    approve_option,
    busy,
    chosen_provider,
    cwd_option,
    directory,
    located,
    title_option,
)
from ..args.options import json_and_target, target_of
from ..connect.autostart import Target
from ..terminal.tables import show_table, span
from ..terminal.text import hint, ignore_broken_pipe, show, show_json


def _present(target: Target, session: JsonObject, as_json: bool) -> None:
    if as_json:
        show_json(session)
    else:
        show(session["sessionId"])
        hint(f"Continue with: {target.program} send {session['sessionId']} PROMPT")


@click.command()
@session_argument()
@provider_option("Hand the conversation to this agent. Default: the same one.")
@title_option
@click.option("--model", metavar="NAME", help="Use this model in the new session.")
@click.option("--mode", metavar="NAME", help="Use this mode of the agent's in the new session.")
@approve_option
@turn_option("--at", "Leave out all that came after this turn.")
@click.option(
    "--worktree",
    metavar="NAME",
    help="Work in a new worktree, with this one's files. Default: NAME-fork, if the original has one.",
)
@click.option("--same-worktree", is_flag=True, help="Share the original's worktree.")
@json_and_target
def fork(target: Target, name: str, as_json: bool, **fields: Any) -> None:
    """Make a new session with this one's history, and print its id.

    The original's conversation is untouched, and so is its worktree unless it is shared.
    No approval carries over, nor does --approve.
    """
    config = {option: value for option in ("model", "mode") if (value := fields.pop(option)) is not None}
    with target.connect() as client:
        original = find(client, name)
        request = m.SessionFork(original["sessionId"], config=config, **fields)
        with busy(f"Starting {request.provider or original['provider']}"):
            session = client.call(request)
    _present(target, session, as_json)


@completer
def _complete_id(client: Client, context: click.Context, _: str) -> dict[str, str]:
    env = environment_for(target := target_of(context))
    provider = chosen_provider(client, context.params.get("provider"), env)
    request = m.ProviderConversations(provider, directory(target, context.params.get("cwd")), env)
    found = client.call(request)["conversations"]
    return {one["agentSessionId"]: one["title"] or "" for one in found if not one["sessionId"]}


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
            show_table(["AGENT'S ID", "ACTIVE", "SESSION", "TITLE"], rows, elastic=["TITLE"])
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
@json_and_target
def import_(
    target: Target, agent_session_id: str | None, listing: bool, as_json: bool, **options: Any
) -> None:
    """Adopt a conversation from an agent's own terminal.

    Agents keep conversations by directory, so run this in the one where it was held, or give --cwd.
    """
    if listing == (agent_session_id is not None):
        raise click.UsageError("Give either the agent's id for a conversation, or --list to see the ids.")
    cwd, variables = directory(target, options["cwd"]), environment_fields(environment_for(target), options)
    with target.connect() as client:
        cwd = located(target, client, cwd)
        provider = chosen_provider(client, options["provider"], variables["env"])
        if agent_session_id is None:
            _list(target, client, m.ProviderConversations(provider, cwd, **variables), as_json)
            return
        id, title, approve = agent_session_id.strip(), options["title"], options["approve"]
        request = m.SessionCreate(provider, cwd, title, approve=approve, agent_session_id=id, **variables)
        with busy(f"Starting {provider}"):
            session = client.call(request)
    _present(target, session, as_json)
