"""Gives `run` the config's `[[defaults]]`, with `--profile`, `--dry-run` and each option's `--no-` flag."""

import difflib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ....protocol import methods as m
from ....protocol.errors import Refused
from ....protocol.home import Home
from ....protocol.text import JsonObject
from ..terminal.tables import show_table
from ..terminal.text import failure, show, show_json
from .grouped_help import GroupedHelp
from .new_session import directory
from .options import target_of

#: These say where the command runs, and so which defaults apply. A far daemon must not name an `image` here.
_NOT_DEFAULTS = ("cwd", "session", "after", "image", "host", "url", "token_file", "help")
#: In the context's `meta`: the options as they were typed, and the number of each default's table.
_TYPED, _TABLES = "turnkeeper.typed", "turnkeeper.tables"
_COMMAND_LINE = "command line"


def _name(option: click.Parameter) -> str:
    return max(option.opts, key=len).lstrip("-").replace("-", "_")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _complete_profile(_: click.Context, __: click.Parameter, begun: str) -> list[str]:
    from ...defaults import in_force, load_defaults

    with suppress(Refused):
        profiles = in_force(load_defaults(Home.find().config), "/", None)["profiles"]
        return [name for name in profiles if name.startswith(begun)]
    return []


def _as_typed(option: click.Option, value: object) -> object:
    """The config's value in the form that the command line would give."""
    if option.is_flag != isinstance(value, bool):
        raise click.BadParameter("must be true or false." if option.is_flag else "cannot be true or false.")
    if isinstance(value, dict):
        value = [f"{name}={one}" for name, one in value.items()]
    if isinstance(value, list) and not option.multiple:
        raise click.BadParameter("takes one value.")
    if option.multiple:
        return [str(one) for one in (value if isinstance(value, list) else [value])]
    return value if option.is_flag else str(value)


class WithDefaults(GroupedHelp):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        options = (one for one in self.params if isinstance(one, click.Option))
        self._options = {_name(one): one for one in options if _name(one) not in _NOT_DEFAULTS}
        self.params += [
            click.Option(
                ["--profile"],
                metavar="NAME",
                expose_value=False,
                shell_complete=_complete_profile,
                help="Use this profile of [[defaults]] too. To drop a default, give --no-OPTION.",
            ),
            click.Option(
                ["--dry-run"], is_flag=True, help="Only print the options in force, and their sources."
            ),
        ]
        for name in self._options:
            self.params += [
                click.Option([_flag(f"no_{name}")], is_flag=True, hidden=True, expose_value=False)
            ]

    def _default_map(self, context: click.Context, options: JsonObject, tables: JsonObject) -> JsonObject:
        """Check each value as its flag's would be checked."""
        found = {}
        for name, value in options.items():
            key = f"`defaults.{tables[name]}.{name}` in config.toml"
            if (option := self._options.get(name)) is None:
                nearest = difflib.get_close_matches(name, self._options, 1)
                hint = "".join(f" Did you mean `{one}`?" for one in nearest)
                raise failure(f"{key} is not an option that can have a default.{hint}")
            try:
                option.process_value(context, typed := _as_typed(option, value))
            except click.UsageError as exc:
                raise failure(f"{key}: {exc.message}") from None
            if typed is not False:
                found[str(option.name)] = typed
        return found

    def check(self, config: Path) -> None:
        """Check every table of this file, whichever directory or profile it is for."""
        from ...defaults import load_defaults
        from .job_options import job_settings

        for one in load_defaults(config):
            values = self._default_map(
                click.Context(self), one.options, dict.fromkeys(one.options, one.number)
            )
            with self.make_context("run", [], default_map=values) as context:
                try:
                    # Another table may have the check that `protect` needs.
                    job_settings(context.params | {"until": values.get("until", "true")})
                except ValueError as exc:
                    raise failure(f"`defaults.{one.number}` in config.toml {exc}.") from None

    def _find(self, context: click.Context, given: JsonObject) -> m.Defaults:
        for name in ("url", "host", "token_file"):
            if name in given:
                context.meta[f"turnkeeper.{name}"] = given[name]
        target, profile = target_of(context), given.get("profile")
        if target.is_remote:
            with target.connect() as client:
                return client.call(m.DefaultsGet(directory(target, given.get("cwd")), profile))
        from ...defaults import in_force, load_defaults

        tables = load_defaults(Home.find().config)
        return in_force(tables, directory(target, given.get("cwd")) if tables else os.sep, profile)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and ctx.default_map is None:
            typed = self.make_parser(ctx).parse_args([*args])[0]
            given = {name: one for name, one in typed.items() if isinstance(one, str | bool | list)}
            ctx.meta[_TYPED] = given
            if given.keys().isdisjoint(("help", "session")):
                found = self._find(ctx, given)
                ctx.meta[_TABLES] = found["tables"]
                wanted = {name: one for name, one in found["options"].items() if f"no_{name}" not in given}
                ctx.default_map = self._default_map(ctx, wanted, found["tables"])
        return super().parse_args(ctx, args)

    def _in_force(self, context: click.Context) -> Iterator[tuple[str, object, str]]:
        """Each option that is set, with its value as it was given, and where that came from."""
        for name, option in self._options.items():
            if (key := str(option.name)) in context.meta[_TYPED]:
                yield name, context.meta[_TYPED][key], _COMMAND_LINE
            elif context.default_map and key in context.default_map:
                yield name, context.default_map[key], f"defaults.{context.meta[_TABLES][name]}"

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.params.pop("dry_run"):
            options = [one for one in self._in_force(ctx) if one[0] != "json"]
            return _show_options(options, as_json=ctx.params["as_json"])
        try:
            return super().invoke(ctx)
        except click.UsageError as exc:
            for name, _, source in self._in_force(ctx):
                if source != _COMMAND_LINE and _flag(name) in exc.message:
                    advice = f"{_flag(name)} is a default; {_flag(f'no_{name}')} drops it."
                    raise click.UsageError(f"{exc.message} {advice}", ctx) from None
            raise


def _as_words(value: bool | str | list[str]) -> str:
    return "yes" if isinstance(value, bool) else ", ".join(value) if isinstance(value, list) else value


def _show_options(options: list[tuple[str, Any, str]], *, as_json: bool) -> None:
    # A variable's value may be a key.
    options = [
        (name, [f"{one.partition('=')[0]}=…" for one in value] if name == "env" else value, source)
        for name, value, source in options
    ]
    if as_json:
        show_json({name: {"value": value, "from": source} for name, value, source in options})
    elif options:
        rows = [[_flag(name), _as_words(value), source] for name, value, source in options]
        show_table(["OPTION", "VALUE", "FROM"], rows)
    else:
        show("No option is set, by a flag or by the config's [[defaults]].")
