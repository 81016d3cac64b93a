"""Recognises a job's own check. The daemon runs it after every turn, so the agent may run it unasked."""

import re

from attrs import evolve

from . import shell
from .request import PolicyRequest

_SHORTENS_OUTPUT = re.compile(r"(head|tail)( -n)?( -?\d+)?")


def runs_only(request: PolicyRequest, check: str) -> bool:
    """Agents like to put a `cd` to their own directory before a command, and `| tail` after it."""
    if request.kind != "execute" or request.line.doubt:
        return False
    placed, wanted, here = request.commands, shell.parse(check), {request.cwd}
    if len(placed) > 1 and placed[0].targets == here and _only_words(placed[0].command):
        placed = placed[1:]
    if wanted.doubt or placed[0].folders != here:
        return False
    first, *rest = (one.command for one in placed)
    if len(placed) < len(request.commands) and first.operators[:1] == ["&&"]:
        first = evolve(first, operators=first.operators[1:])
    commands, count = [first, *rest], len(wanted.commands)
    return commands[:count] == wanted.commands and all(map(_shortens_output, commands[count:]))


def _only_words(command: shell.Command) -> bool:
    return not (command.assignments or command.reads or command.writes or command.inputs)


def _shortens_output(command: shell.Command) -> bool:
    text = " ".join(word.text for word in command.words)
    return command.operators == ["|"] and _only_words(command) and bool(_SHORTENS_OUTPUT.fullmatch(text))
