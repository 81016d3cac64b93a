"""`providers`, `config`, `completion` and `demo`: getting ready to work."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import click

from ....protocol import methods as m
from ....protocol.errors import Invalid
from ....protocol.home import Home
from ..args.environment import environment_for
from ..args.options import json_and_target, json_option
from ..connect.autostart import Target
from ..terminal.tables import show_table
from ..terminal.text import (
    Line,
    failure,
    ignore_broken_pipe,
    show,
    show_json,
    show_result,
    wrapped,
    write,
)

if TYPE_CHECKING:
    from ...config import Config

_SHELLS = ("bash", "zsh", "fish")
_ZSH_SET_UP = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }"


def _notes(provider: m.Provider) -> str:
    notes = [provider["description"]]
    if provider.get("preset") and not provider.get("tested"):
        notes.append("untested")
    if provider.get("login") is False:
        notes.append("no login found" + (f": run `{sign_in}`" if (sign_in := provider.get("signIn")) else ""))
    return "; ".join(notes)


@click.command()
@click.option("-a", "--all", "everything", is_flag=True, help="Give a row to those not installed, too.")
@json_and_target
def providers(target: Target, everything: bool, as_json: bool) -> None:
    """List the agents that the daemon can run."""
    with target.connect() as client:
        listed = client.call(m.ProviderList(environment_for(target)))
    found, default = listed["providers"], listed["default"]
    if as_json:
        show_json([{**provider, "default": provider["name"] == default} for provider in found])
        return
    rows: list[list[Line | str]] = []
    absent = []
    for p in sorted(found, key=lambda p: not p["available"]):
        if p["available"]:
            rows.append([p["name"], Line("default" if p["name"] == default else "ready", "green"), _notes(p)])
        elif not p.get("preset"):
            rows.append([p["name"], Line("broken", "red"), p["reason"] or ""])
        elif everything:
            rows.append([p["name"], Line("not installed", "dim"), p.get("install") or p["reason"] or ""])
        else:
            absent.append(p["name"])
    show_table(["PROVIDER", "STATE", "NOTES"], rows)
    if absent:
        show("", *(Line(row, "dim") for row in wrapped(f"Not installed: {', '.join(absent)}.", 0)))
        show(Line("`turnkeeper providers --all` says how to get them.", "dim"))


def checked_config(file: Path, consequence: str = "") -> "Config":
    from ... import config
    from ..args.defaults import WithDefaults
    from .run import run

    try:
        settings = config.load_file(file)
        assert isinstance(run, WithDefaults)
        run.check(file)
        return settings
    except (Invalid, click.ClickException) as exc:
        raise failure(f"{exc}{consequence}") from None


@click.group()
def config() -> None:
    """Check the configuration, or find its file."""


@config.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
def check(file: Path | None, as_json: bool) -> None:
    """Read config.toml, or FILE, as the daemon would.

    Exits with 1 if it is bad. With --json, prints the settings that would be in force.
    """
    path = file or Home.find().config
    try:
        settings = checked_config(path)
    except click.ClickException as exc:
        if as_json:
            with ignore_broken_pipe():
                show_json({"path": str(path), "valid": False, "error": exc.message})
        raise
    if as_json:

        def plain(_: object, __: object, value: object) -> object:
            if isinstance(value, frozenset):
                return sorted(value)
            return str(value) if isinstance(value, Path) else value

        tables = {
            n: attrs.asdict(getattr(settings, n), value_serializer=plain) for n in ("server", "supervision")
        }
        commands = {name: provider.command.argv for name, provider in settings.providers.items()}
        show_json({"path": str(path), "valid": True, **tables, "providers": commands})
    else:
        show(f"{path} is valid." if path.exists() else f"{path} does not exist, so the defaults apply.")


@config.command()
@json_option
def path(as_json: bool) -> None:
    """Print where config.toml is, or would be."""
    file = str(Home.find().config)
    show_result(as_json, {"path": file}, file)


@click.command()
@click.argument("shell", required=False, type=click.Choice(_SHELLS, case_sensitive=False))
def completion(shell: str | None) -> None:
    """Print the script for a shell's completion.

    \b
    bash:  eval "$(turnkeeper completion bash)"    in ~/.bashrc
    zsh:   eval "$(turnkeeper completion zsh)"     in ~/.zshrc
    fish:  turnkeeper completion fish | source     in config.fish
    """
    from click.shell_completion import get_completion_class

    if not (kind := get_completion_class(shell or Path(os.environ.get("SHELL", "")).name)):
        raise click.UsageError(f"Name the shell: {', '.join(_SHELLS)}.")
    root = click.get_current_context().find_root().command
    script = kind(root, {}, "turnkeeper", "_TURNKEEPER_COMPLETE").source()
    if kind.name == "zsh":
        # zsh has no `compdef` until its completion is set up. The first line must stay first, for `fpath`.
        script = script.replace("\n", f"\n{_ZSH_SET_UP}\n", 1)
    write(script)


@click.command()
def demo() -> None:
    """Watch a throwaway daemon supervise a scripted agent.

    Needs no account, network or input. Exits with 1 if any step does not happen.
    """
    from .demo import demo

    demo()
