"""`rules test`: what the approval rules would do."""

import shlex
from typing import Any

import click

from ....protocol import methods as m
from ..args.new_session import approve_option, cwd_option, directory, located
from ..args.options import json_and_target
from ..connect.autostart import Target
from ..terminal.text import show_result, warn


@click.group()
def rules() -> None:
    """Try a command against the approval rules."""


@rules.command()
@click.argument("words", metavar="COMMAND", nargs=-1, required=True)
@cwd_option
@click.option("--provider", metavar="NAME", help="Include the rules that name this provider.")
@approve_option
@json_and_target
def test(target: Target, words: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Print allow, deny or ask, and the reason. Nothing is run.

    Quote COMMAND as one shell line, or give its words after `--`.
    """
    command = shlex.join(words) if words[1:] else words[0]
    with target.connect() as client:
        cwd = located(target, client, directory(target, options["cwd"]))
        result = client.call(m.RuleTest(command, cwd, options["provider"], options["approve"] or "ask"))
        if client.call(m.DaemonInfo())["configChanged"]:
            warn("config.toml has changed. `turnkeeper daemon reload` puts it in force.")
    show_result(as_json, result, f"{result['verdict']}  {result['why']}")
