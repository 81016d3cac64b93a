"""The `turnkeeper` command. A subcommand's module is imported when it is called, so that each starts fast."""

import gc
import importlib
import io
import os
import sys
from typing import Any

import click

from ...protocol.version import VERSION
from .args.options import remote_options
from .exit_status import explained

#: For each section of the help: its commands, and the `module:function` of each.
_SECTIONS = {
    "Talk to an agent": {
        "run": "commands.run:run",
        "send": "commands.run:send",
        "attach": "commands.run:attach",
        "acp": "bridge:acp",
        "mcp": "commands.mcp:mcp",
        "approvals": "commands.approvals:approvals",
        "approve": "commands.approvals:approve",
        "deny": "commands.approvals:deny",
        "answer": "commands.approvals:answer",
    },
    "Look": {
        "ls": "commands.ls:ls",
        "search": "commands.search:search",
        "top": "commands.top:top",
        "web": "commands.web:web",
        "inspect": "commands.inspect:inspect",
        "logs": "commands.logs:logs",
        "export": "commands.export:export",
        "wait": "commands.control:wait",
    },
    "Review the work": {
        "diff": "commands.diff:diff",
        "checkpoints": "commands.undo:checkpoints",
        "undo": "commands.undo:undo",
        "redo": "commands.undo:redo",
        "land": "commands.land:land",
    },
    "Manage sessions": {
        "cancel": "commands.control:cancel",
        "set": "commands.control:set_options",
        "rename": "commands.control:rename",
        "fork": "commands.fork:fork",
        "import": "commands.import_:import_session",
        "suspend": "commands.control:suspend",
        "archive": "commands.control:archive",
        "rm": "commands.control:rm",
        "prune": "commands.prune:prune",
    },
    "Set up": {
        "providers": "commands.setup:providers",
        "doctor": "commands.doctor.command:doctor",
        "config": "commands.setup:config",
        "rules": "commands.rules:rules",
        "daemon": "commands.daemon:daemon",
        "service": "commands.service:service",
        "serve": "commands.daemon:serve",
        "backup": "commands.daemon:backup",
        "token": "commands.daemon:token",
        "completion": "commands.setup:completion",
        "demo": "commands.setup:demo",
    },
}
_COMMANDS = {name: place for section in _SECTIONS.values() for name, place in section.items()}
#: The command to suggest for a word that a user of docker or systemctl may type.
_SUGGESTIONS = {
    "ps": "ls",
    "list": "ls",
    "stop": "cancel",
    "kill": "cancel",
    "exec": "send",
    "stats": "top",
    "help": "--help",
}
_SUGGESTIONS |= {verb: f"daemon {verb}" for verb in ("start", "restart", "reload", "status")}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        # Imported objects live as long as the process, and collecting them is a sixth of `ls`'s time.
        gc.disable()
        try:
            command: click.Command = getattr(importlib.import_module(f".{module}", __name__), name)
        finally:
            gc.freeze()
            gc.enable()
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if (name := args[0]) not in _COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            meant = [_SUGGESTIONS[name]] if name in _SUGGESTIONS else get_close_matches(name, _COMMANDS, 1)
            ctx.fail(f"No such command {name!r}." + (f" Did you mean `{meant[0]}`?" if meant else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, names in _SECTIONS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl([(n.ljust(width), c.get_short_help_str(64)) for n, c in commands if c])

    def invoke(self, ctx: click.Context) -> Any:
        for name in ("stdout", "stderr"):
            if getattr(sys, name) is None:  # The stream was closed, as by `>&-`.
                setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", encoding="utf-8"))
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
    or its worktree's name.
    """
