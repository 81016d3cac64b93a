"""Prints the commands and options of the Turnkeeper that runs this file, one a line."""

import click

from turnkeeper.daemon.cli import main


def lines(name, command):
    yield name
    options = (one for one in command.params if isinstance(one, click.Option) and not one.hidden)
    yield from (f"{name} {word}{'' if one.is_flag else ' VALUE'}" for one in options for word in one.opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from lines(f"{name} {word}", command.get_command(context, word))


if __name__ == "__main__":
    print(*sorted(lines("turnkeeper", main)), sep="\n")
