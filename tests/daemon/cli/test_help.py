"""The commands are found where they are defined."""

import importlib
import pkgutil

import click

from turnkeeper.daemon.cli import commands, main


def test_every_command_is_listed():
    context = click.Context(main)
    listed = [main.get_command(context, name) for name in main.list_commands(context)]
    nested = [sub for group in listed if isinstance(group, click.Group) for sub in group.commands.values()]
    defined = {
        value
        for module in pkgutil.walk_packages(commands.__path__, f"{commands.__name__}.")
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, click.Command)
    }
    assert defined == {*listed, *nested} and len(set(listed)) == len(listed)
