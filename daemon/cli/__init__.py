"""The `turnkeeper` command. A subcommand's module is imported when it is called, so that each starts fast."""

import gc
import importlib
import io
import re
import sys
from itertools import chain
from typing import Any

import click

from ...protocol.version import VERSION
from .args.options import remote_options
from .exit_status import explained

#: For each section of the help: the modules of `commands` that define its commands.
_SECTIONS = {
    "Talk to an agent": ["run", "acp", "mcp", "approvals"],
    "Look": ["report", "ls", "search", "top", "web", "inspect", "logs", "export", "usage"],
    "Review the work": ["diff", "exec", "undo", "land"],
    "Manage sessions": ["control", "fork_and_import", "prune"],
    "Set up": ["setup", "doctor.command", "rules", "daemon", "service"],
}
#: Where to look first for a command that has no module of its own name.
_SHARED_MODULES = ["control", "approvals", "run", "undo", "daemon", "setup"]
_ONLY_LOCAL = ("config", "demo", "serve", "service")
#: The command to suggest for a word that a user of docker or systemctl may type.
_SUGGESTIONS = {
    "ps": "ls",
    "list": "ls",
    "stop": "cancel",
    "kill": "cancel",
    "stats": "top",
    "help": "--help",
}
_SUGGESTIONS |= {verb: f"daemon {verb}" for verb in ("start", "restart", "reload", "status")}


def _commands_in(module: str) -> dict[str, click.Command]:
    # Imported objects live as long as the process, and collecting them is a sixth of `ls`'s time.
    gc.disable()
    try:
        defined = vars(importlib.import_module(f".commands.{module}", __name__)).values()
    finally:
        gc.freeze()
        gc.enable()
    commands = [value for value in defined if isinstance(value, click.Command)]
    nested = [sub for group in commands if isinstance(group, click.Group) for sub in group.commands.values()]
    return {command.name: command for command in commands if command.name and command not in nested}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for module in chain(*_SECTIONS.values()) for name in _commands_in(module)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        modules = list(chain(*_SECTIONS.values()))
        namesakes = [module for module in modules if cmd_name in re.split("[_.]", module)]
        for module in chain(namesakes, _SHARED_MODULES, modules):
            if command := _commands_in(module).get(cmd_name):
                return command
        return None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing and not self.get_command(ctx, name := args[0]):
            from difflib import get_close_matches

            names = self.list_commands(ctx)
            meant = [_SUGGESTIONS[name]] if name in _SUGGESTIONS else get_close_matches(name, names, 1)
            ctx.fail(f"No such command {name!r}." + (f" Did you mean `{meant[0]}`?" if meant else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, modules in _SECTIONS.items():
            commands = (entry for module in modules for entry in _commands_in(module).items())
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), c.get_short_help_str(64)) for name, c in commands])

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        with explained():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@remote_options
@click.version_option(VERSION, prog_name="turnkeeper")
def main() -> None:
    """Supervise local coding agents. New here? Run `turnkeeper demo`.

    The daemon starts when a command needs it. An ID is a session's id, a unique prefix of it, its title
    or its worktree's name. HOST:ID is a session on another machine.
    """
    context = click.get_current_context()
    if context.meta.get("turnkeeper.host") and (name := context.invoked_subcommand) in _ONLY_LOCAL:
        raise click.UsageError(f"`{name}` acts only on its own machine. Log in there, and run it.")
