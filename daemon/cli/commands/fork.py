"""`fork` and `import`: sessions that begin with a history."""

from typing import Any

import click

from ....protocol import methods as m
from ....protocol.text import JsonObject
from ..args.completion import turn_option
from ..args.environment import environment_fields, environment_for, environment_options
from ..args.lookup import find, provider_option, session_argument
from ..args.new_session import approve_option, busy, checked_request, cwd_option, directory, title_option
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..terminal.text import Line, remark, show, show_json


def _present(target: Target, session: JsonObject, as_json: bool) -> None:
    if as_json:
        show_json(session)
    else:
        show(session["sessionId"])
        remark(Line(f"Continue with: {target.program} send {session['sessionId']} PROMPT", "dim"))


@click.command()
@session_argument()
@provider_option("Hand the conversation to this agent. Default: the same one.")
@title_option
@click.option("--model", metavar="NAME", help="Use this model in the new session.")
@click.option("--mode", metavar="NAME", help="Use this mode of the agent's in the new session.")
@approve_option
@turn_option("--at", "Leave out all that came after this turn.")
@click.option(
    "--worktree", metavar="NAME", help="Work in a new worktree, which begins with this one's files."
)
@json_option
@pass_target
def fork(
    target: Target,
    name: str,
    provider: str | None,
    title: str | None,
    approve: m.Approve,
    at: int | None,
    worktree: str | None,
    as_json: bool,
    **chosen: str | None,
) -> None:
    """Make a new session with this one's history, and print its id.

    The original is untouched. No approval carries over, nor does --approve.
    """
    config = {option: value for option, value in chosen.items() if value is not None}
    with target.connect() as client:
        original = find(client, name)
        with checked_request():
            request = m.SessionFork(
                original["sessionId"], provider, title, config, approve=approve, at=at, worktree=worktree
            )
        with busy(f"Starting {provider or original['provider']}"):
            session = client.call(request)
    _present(target, session, as_json)


@click.command("import")
@click.argument("agent_session_id")
@provider_option("The agent that has it.", required=True)
@cwd_option
@title_option
@approve_option
@environment_options
@json_option
@pass_target
def import_session(
    target: Target,
    agent_session_id: str,
    provider: str,
    cwd: str | None,
    title: str | None,
    approve: m.Approve,
    as_json: bool,
    **options: Any,
) -> None:
    """Adopt a conversation from an agent's own terminal.

    Agents keep conversations by directory, so run this in the one where it was held, or give --cwd.
    """
    cwd, variables = directory(target, cwd), environment_fields(environment_for(target), options)
    with checked_request():
        request = m.SessionCreate(
            provider, cwd, title, approve=approve, agent_session_id=agent_session_id.strip(), **variables
        )
    with target.connect() as client, busy(f"Starting {provider}"):
        session = client.call(request)
    _present(target, session, as_json)
