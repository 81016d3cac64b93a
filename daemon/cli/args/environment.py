"""`--env` and `--pass-env`, and what a command tells the daemon of its own environment."""

import os
from typing import Any

import click
from click.core import ParameterSource

from ....protocol.text import JsonObject
from ..connect.autostart import Target
from .options import combined


def _complete_name(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    return sorted(name for name in os.environ if name.startswith(start))


environment_options = combined(
    click.option(
        "--env", metavar="NAME=VALUE", multiple=True, help="Set a variable for the session. May be repeated."
    ),
    click.option(
        "--pass-env",
        metavar="NAME",
        multiple=True,
        shell_complete=_complete_name,
        help="Pass on this variable, though it looks like a secret. May be repeated.",
    ),
)


def own_environment() -> JsonObject:
    return {name: value for name, value in os.environ.items() if name and "=" not in name}


def environment_for(target: Target) -> JsonObject | None:
    """The environment to send unasked. A daemon that may be on another machine gets none."""
    return None if target.is_remote else own_environment()


def environment_fields(base: JsonObject | None, options: dict[str, Any]) -> dict[str, Any]:
    """The fields of a request, from `base` and the values of `environment_options`."""
    if odd := [word for word in options["env"] if "=" not in word[1:]]:
        raise click.UsageError(f"--env needs NAME=VALUE, not {odd[0]!r}. --pass-env takes a name alone.")
    names = list(options["pass_env"])
    # With no `base`, a default comes from a far daemon's config, which must not ask for this machine's keys.
    typed = click.get_current_context().get_parameter_source("pass_env") is ParameterSource.COMMANDLINE
    passed = {name: os.environ[name] for name in names if base is None and typed and name in os.environ}
    chosen = passed | dict(word.split("=", 1) for word in options["env"])
    return {"env": base, "set_env": chosen or None, "pass_env": names or None}
