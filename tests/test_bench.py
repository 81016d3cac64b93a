"""The benchmark has a row for every command and method, so that a new one is timed too."""

from itertools import takewhile

import click

from bench.rows import ROWS
from turnkeeper.daemon.cli import main
from turnkeeper.protocol.methods import METHODS


def _commands(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from (f"{name} {inner}" for inner in _commands(command))
        else:
            yield name


def test_every_command_and_method_has_a_row():
    lines = (row.partition(",")[0].split() for row in ROWS)
    timed = {" ".join(takewhile(lambda word: not word.startswith("-"), words)) for words in lines}
    assert timed - {""} == {*METHODS, *_commands(main)}
