"""Completes turns, checkpoints and branches in a shell."""

from collections.abc import Callable
from contextlib import suppress

import click

from ....protocol import methods as m
from ....protocol.client import Client
from .lookup import completer, find_id
from .options import F


def _checkpoints(client: Client, context: click.Context) -> list[m.Checkpoint]:
    # While an option lacks its value, click leaves the arguments unparsed.
    name = context.params.get("name") or next(iter(context.args), "")
    return client.call(m.SessionCheckpoints(find_id(client, name)))["checkpoints"]


@completer
def complete_checkpoint(client: Client, context: click.Context, _: str) -> dict[str, str]:
    return {point["name"]: point["description"] for point in _checkpoints(client, context)}


@completer
def _complete_turn(client: Client, context: click.Context, _: str) -> dict[str, str]:
    return {str(p["beforeTurn"]): p["description"] for p in _checkpoints(client, context) if p["beforeTurn"]}


def turn_option(name: str, text: str) -> Callable[[F], F]:
    number = click.IntRange(1, 2**31)
    return click.option(name, type=number, metavar="N", shell_complete=_complete_turn, help=text)


def complete_branch(_: click.Context, __: click.Parameter, begun: str) -> list[str]:
    """Offer the branches of the current directory's repository."""
    import subprocess

    with suppress(OSError):
        argv = ("git", "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        listed = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False).stdout
        return [name for name in listed.split("\n") if name and name.startswith(begun)]
    return []
