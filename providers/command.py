"""An agent's program and environment: reading them from the config, and finding the program."""

import os
import re
import shlex
import shutil
from collections.abc import Collection
from pathlib import Path

from .interface import Command
from .redaction import is_secret
from .table import Table

# These describe the daemon's own place in the world, and mislead an agent that sees them.
_NOT_INHERITED = re.compile(r"CLAUDECODE|NOTIFY_SOCKET|LISTEN_(PID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)")


class CannotStart(Exception):
    pass


def inherited_environment(asked_for: Collection[str] = ()) -> dict[str, str]:
    """A key meant for one agent would make another bill the wrong account, so keys pass only by name."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in asked_for or not (is_secret(name) or _NOT_INHERITED.fullmatch(name))
    }


def read_environment(table: Table, *asked_for: str) -> dict[str, str]:
    return inherited_environment([*asked_for, *table.names("pass_env")]) | table.variables("env")


def read_command(table: Table, folder: Path, key: str = "command") -> Command:
    """Read `command`, `env` and `pass_env`. `folder` is the one that holds the config."""
    argv = table.texts(key)
    env = read_environment(table)
    if isinstance(argv, str):
        try:
            argv = shlex.split(argv)
        except ValueError as exc:
            raise table.wrong(key, f"cannot be split into words: {exc}") from None
    if not argv or not argv[0]:
        table.finish()  # A misspelt key is the likelier fault, and the more helpful one to name.
        raise table.wrong(key, 'must name a program, as in ["my-agent", "--acp"]')
    program, *arguments = (str(Path.home()) + word[1:] if word[:2] == "~/" else word for word in argv)
    # Never relative to a session's directory: a repository must not choose the program.
    return Command((str(folder / program) if "/" in program else program, *arguments), env)


def locate(command: Command) -> str:
    """The absolute path of the program, or `CannotStart`."""
    program, path = command.argv[0], command.env.get("PATH", os.defpath)
    if found := shutil.which(program, path=path):
        return str(Path(found).absolute())
    if "/" not in program:
        raise CannotStart(
            f"The program `{program}` was not found on the daemon's PATH ({path}). "
            "Install it, or give its full path as `command` in config.toml."
        )
    fault = "is not an executable file" if os.path.lexists(program) else "does not exist"
    raise CannotStart(f"The program `{program}` {fault}. Correct `command` in config.toml.")
