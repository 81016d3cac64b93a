"""An agent's program and environment: reading them from the config, and finding the program."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from ..interface import Command
from ..redaction import is_secret
from .table import Table

# These variables describe what launched the daemon, and would mislead an agent.
_NOT_INHERITED = re.compile(
    r"CLAUDECODE|CLAUDE_CODE_(ENTRYPOINT|SSE_PORT|SESSION_ID)|CODEX_(THREAD_ID|SANDBOX\w*)"
    r"|NOTIFY_SOCKET|LISTEN_(PID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)"
)


class CannotStart(Exception):
    pass


def inherited_environment(asked_for: Collection[str] = ()) -> dict[str, str]:
    """The daemon's environment, without keys that were not asked for: a stray key bills the wrong account."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in asked_for or not (is_secret(name) or _NOT_INHERITED.fullmatch(name))
    }


def python_module(name: str) -> tuple[str, ...]:
    """The command line that runs one of Turnkeeper's modules in a process of its own."""
    # -P keeps the working directory, which may be any repository, off the module search path.
    return sys.executable, "-P", "-m", name


def _expand_home(word: str) -> str:
    return str(Path.home()) + word[1:] if word[:2] == "~/" else word


def read_own_environment(table: Table) -> dict[str, str]:
    """The variables that `pass_env` and `env` name."""
    passed = {name: os.environ[name] for name in table.names("pass_env") if name in os.environ}
    return passed | {name: _expand_home(value) for name, value in table.variables("env").items()}


def read_words(table: Table, key: str) -> list[str]:
    words = table.texts(key)
    try:
        return list(map(_expand_home, shlex.split(words) if isinstance(words, str) else words))
    except ValueError as exc:
        raise table.wrong(key, f"cannot be split into words: {exc}") from None


def read_environment(table: Table, *asked_for: str) -> dict[str, str]:
    return inherited_environment(asked_for) | read_own_environment(table)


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


def locate(command: Command) -> str:
    """The absolute path of the program, or `CannotStart`."""
    program, path = command.argv[0], command.env.get("PATH", os.defpath)
    if found := shutil.which(program, path=path):
        return str(Path(found).absolute())
    setting = command.setting and f"`{command.setting}` in config.toml"
    if "/" not in program:
        advice = f"Install it, or give its full path as {setting}." if setting else "Install it."
        raise CannotStart(f"The program `{program}` was not found on the daemon's PATH ({path}). {advice}")
    fault = "is not an executable file" if os.path.lexists(program) else "does not exist"
    advice = f"Correct {setting}." if setting else "Install it again."
    raise CannotStart(f"The program `{program}` {fault}. {advice}")
