"""Codex runs its commands in a login shell, and on Debian and others such a shell sets PATH afresh."""

from pathlib import Path

from attrs import evolve

from ..interface import Command


def keeping_its_path(command: Command) -> Command:
    """If the command is Codex, have it run its own commands with the PATH that it was given."""
    if Path(command.argv[0]).name != "codex":
        return command
    return evolve(command, argv=(command.argv[0], "-c", "allow_login_shell=false", *command.argv[1:]))
