"""Checks the environment variables that a client sends for a session."""

from collections.abc import Iterable

from .errors import BadParameters
from .limits import ENVIRONMENT_BYTES, MIB, VARIABLE_BYTES
from .text import JsonObject, clip


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def check_environment(
    env: JsonObject | None, set_env: JsonObject | None = None, pass_env: Iterable[str] | None = None
) -> None:
    """Raise ValueError if no process could have these variables. The message never holds a value."""
    total = 0
    for given in (env, set_env, dict.fromkeys(pass_env or (), "")):
        for name, value in (given or {}).items():
            if not name or "=" in name or "\0" in name:
                shown = clip("".join(name.partition("=")[:2]))
                raise BadParameters(f"has the variable name {shown!r}, which is empty or holds `=` or a NUL")
            if not isinstance(value, str) or "\0" in value:
                raise BadParameters(f"needs the variable {clip(name)!r} to be a string with no NUL")
            total += (size := _size(name) + _size(value) + len("=\0"))
            if total > ENVIRONMENT_BYTES:
                raise BadParameters(
                    f"has an environment larger than the limit of {ENVIRONMENT_BYTES // MIB} MiB"
                )
            if size > VARIABLE_BYTES:
                limit = f"Linux's limit of {VARIABLE_BYTES // 1024} KiB"
                raise BadParameters(f"has the variable {clip(name)!r}, which is larger than {limit}")
