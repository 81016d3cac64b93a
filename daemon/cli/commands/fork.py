"""`fork`: a session that begins with another's history."""

from typing import Any

import click

from ....protocol import methods as m
from ....protocol.text import JsonObject
from ..args.completion import turn_option
from ..args.lookup import find, provider_option, session_argument
from ..args.new_session import approve_option, busy, title_option, unless_default
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..terminal.text import hint, show, show_json


def present(target: Target, session: JsonObject, as_json: bool) -> None:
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
@json_option
@pass_target
def fork(target: Target, name: str, approve: m.Approve, as_json: bool, **fields: Any) -> None:
    """Make a new session with this one's history, and print its id.

    The original's conversation is untouched, and so is its worktree unless it is shared.
    No approval carries over, nor does --approve.
    """
    config = {option: value for option in ("model", "mode") if (value := fields.pop(option)) is not None}
    with target.connect() as client:
        original = find(client, name)
        request = m.SessionFork(
            original["sessionId"], config=config, approve=unless_default(approve), **fields
        )
        with busy(f"Starting {request.provider or original['provider']}"):
            session = client.call(request)
    present(target, session, as_json)
