"""Completes turns, checkpoints and branches in a shell."""

from collections.abc import Callable
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from ....protocol import methods as m
from ....protocol.client import Client
from .lookup import completer, find
from .options import F


def _from_checkpoints(offer: Callable[[m.Checkpoint], str | None]) -> Callable[..., list[CompletionItem]]:
    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
        def offers(client: Client) -> dict[str, str]:
            # While an option lacks its value, click leaves the arguments unparsed.
            name = context.params.get("name") or next(iter(context.args), "")
            listed = client.call(m.SessionCheckpoints(find(client, name)["sessionId"]))["checkpoints"]
            return {word: point["description"] for point in listed if (word := offer(point))}

        return completer(offers)(context, parameter, begun)

    return complete


complete_checkpoint = _from_checkpoints(lambda point: point["name"])
_complete_turn = _from_checkpoints(lambda point: str(point["beforeTurn"] or ""))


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
