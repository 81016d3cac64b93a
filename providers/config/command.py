"""An agent's program and environment: reading them from the config, and finding the program."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..interface import Command
from .environment import Environment
from .table import Table


class CannotStart(Exception):
    pass


def inherited_environment() -> dict[str, str]:
    """The environment for the daemon's own programs, such as git."""
    return Environment.of_this_process().variables()


def python_module(name: str) -> tuple[str, ...]:
    """The command line that runs one of Turnkeeper's modules in a process of its own."""
    # -P keeps the working directory, which may be any repository, off the module search path.
    return sys.executable, "-P", "-m", name


def python_module_in_session(name: str) -> tuple[str, ...]:
    """Like `python_module`, for a module that runs in a session's environment."""
    # -E keeps a project's PYTHONPATH for its tools alone. A daemon that has such a variable may depend on it.
    needed = any(map(os.environ.get, ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE")))
    if needed and not sys.flags.ignore_environment:
        return python_module(name)
    return sys.executable, "-PE", "-m", name


def _expand_home(word: str) -> str:
    return str(Path.home()) + word[1:] if word[:2] == "~/" else word


def _read_variables(table: Table) -> tuple[list[str], dict[str, str]]:
    names = table.names("pass_env")
    return names, {name: _expand_home(value) for name, value in table.variables("env").items()}


def read_own_environment(table: Table) -> dict[str, str]:
    """The variables that `pass_env` and `env` name, and those that the session names."""
    return table.environment.chosen(*_read_variables(table))


def read_words(table: Table, key: str) -> list[str]:
    words = table.texts(key)
    try:
        return list(map(_expand_home, shlex.split(words) if isinstance(words, str) else words))
    except ValueError as exc:
        raise table.wrong(key, f"cannot be split into words: {exc}") from None


def read_environment(table: Table, *login: str) -> dict[str, str]:
    return table.environment.variables(read_own_environment(table), login)


def read_argv(
    table: Table, folder: Path, default: Sequence[str] = (), key: str = "command"
) -> tuple[str, ...]:
    """Read a program and its arguments. A relative path starts at `folder`, which holds the config."""
    program, *arguments = read_words(table, key) or default or [""]
    if not program:
        table.finish()  # A misspelt key is the likelier mistake, so report that first.
        raise table.wrong(key, 'must name a program, as in ["my-agent", "--acp"]')
    if not arguments and [Path(program).name] == list(default[:1]):
        arguments = list(default[1:])  # Only a path was given. The preset's arguments select the protocol.
    # Never relative to a session's directory: a repository must not choose the program.
    return str(folder / program) if "/" in program else program, *arguments


def read_command(table: Table, folder: Path, key: str = "command") -> Command:
    """Read `command`, `env` and `pass_env`."""
    env = read_environment(table)
    return Command(read_argv(table, folder, key=key), env, key)


def read_session_command(table: Table, folder: Path, key: str) -> Callable[[Environment], Command]:
    """Like `read_command`, for a program that runs in a session's environment."""
    variables, argv = _read_variables(table), read_argv(table, folder, key=key)
    table.environment.requested.update(variables[0])
    return lambda environment: Command(argv, environment.variables(environment.chosen(*variables)), key)


def locate(command: Command) -> str:
    """The absolute path of the program, or `CannotStart`."""
    program, path = command.argv[0], command.env.get("PATH", os.defpath)
    if found := shutil.which(program, path=path):
        return str(Path(found).absolute())
    setting = command.setting and f"`{command.setting}` in config.toml"
    if "/" not in program:
        advice = f"Install it, or give its full path as {setting}." if setting else "Install it."
        raise CannotStart(f"The program `{program}` was not found on the PATH ({path}). {advice}")
    fault = "is not an executable file" if os.path.lexists(program) else "does not exist"
    advice = f"Correct {setting}." if setting else "Install it again."
    raise CannotStart(f"The program `{program}` {fault}. {advice}")
