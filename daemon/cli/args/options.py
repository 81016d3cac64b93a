"""The options that many commands share."""

import functools
import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from ..connect.autostart import Target

F = TypeVar("F", bound=Callable[..., Any])
_ID_METAVARS = ("ID", "[ID]", "ID...")


def combined(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator that adds these options, in this order."""
    return lambda command: functools.reduce(lambda wrapped, add: add(wrapped), reversed(options), command)


def list_option(*names: str, **settings: Any) -> Callable[[F], F]:
    """An option that may be repeated. Its value is a list, or None if it is not given."""
    return click.option(*names, multiple=True, callback=lambda _, __, given: list(given) or None, **settings)


def _remember(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    # All contexts of a command line share `meta`, so these options work before or after the subcommand.
    if value is not None:
        context.meta[f"turnkeeper.{parameter.name}"] = value


def _complete_host(_: click.Context, __: click.Parameter, begun: str) -> list[str]:
    from ..connect.hosts import configured

    with suppress(click.ClickException, OSError):
        return [host for host in configured() if host.startswith(begun)]
    return []


def remote_options(command: F) -> F:
    for name, metavar, text in [
        ("--token-file", "FILE", "Read that daemon's token from this file, not from TURNKEEPER_TOKEN."),
        ("--url", "URL", "Use the daemon at this ws:// or wss:// address. Default: TURNKEEPER_URL."),
        ("--host", "NAME", "Use the daemon on this machine, through ssh. Default: TURNKEEPER_HOST."),
    ]:
        complete = _complete_host if name == "--host" else None
        command = click.option(
            name, metavar=metavar, help=text, expose_value=False, callback=_remember, shell_complete=complete
        )(command)
    return command


def target_of(context: click.Context) -> "Target":
    """A flag beats both variables, so `--host ""` means this machine."""
    from ..connect.autostart import Target

    url, host, token_file = (context.meta.get(f"turnkeeper.{name}") for name in ("url", "host", "token_file"))
    if url is None and host is None:
        url, host = os.environ.get("TURNKEEPER_URL") or None, os.environ.get("TURNKEEPER_HOST")
    if host := (host or "").strip():
        from ....protocol.ssh import is_host

        if url is not None:
            raise click.UsageError(
                "Give --host or --url, and set TURNKEEPER_HOST or TURNKEEPER_URL: not both."
            )
        if not is_host(host):
            raise click.UsageError(f"--host needs a name like build or me@build.example.com, not {host!r}.")
    token_file = os.environ.get("TURNKEEPER_TOKEN_FILE") if token_file is None else token_file
    return Target(url, Path(token_file) if token_file else None, host or None)


def _take_host_from_ids(context: click.Context, parameters: dict[str, Any]) -> None:
    """Make each `HOST:ID` among the parameters an ID, and act as if `--host HOST` had been given."""
    for name in (one.name or "" for one in context.command.params if one.metavar in _ID_METAVARS):
        given = parameters[name] if isinstance(parameters[name], tuple) else (parameters[name] or "",)
        if any(":" in word for word in given):
            from ..connect.hosts import split

            chosen = target_of(context).host
            hosts, ids = zip(*(split(word, chosen) for word in given), strict=True)
            if len({host or chosen for host in hosts}) > 1:
                raise click.UsageError("These sessions are on several machines. Give one command for each.")
            parameters[name] = ids if isinstance(parameters[name], tuple) else ids[0]
            if host := hosts[0]:
                context.meta["turnkeeper.host"] = host
    if any(":" in word for word in parameters.get("after") or ()):
        from ..connect.hosts import split

        chosen = target_of(context).host
        followed = [split(word, chosen) for word in parameters["after"]]
        if others := {host for host, _ in followed} - {None, chosen}:
            raise click.UsageError(
                f"A job follows only those of its own machine. Give --host {others.pop()}."
            )
        parameters["after"] = [name for _, name in followed]


def pass_target(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--host`, `--url` and `--token-file` to a command, whose first argument is then the `Target`."""

    @functools.wraps(command)
    def with_target(**parameters: Any) -> Any:
        _take_host_from_ids(context := click.get_current_context(), parameters)
        from ....protocol.errors import BadParameters

        try:
            return command(target_of(context), **parameters)
        except BadParameters as exc:
            raise click.UsageError(f"The request {exc}.") from None

    return remote_options(with_target)


def pass_target_or_run_there(command: Callable[..., Any]) -> Callable[..., Any]:
    """`pass_target`, for a command about the daemon's own process or files. With `--host`, it runs there."""

    @functools.wraps(command)
    def here_or_there(target: "Target", **parameters: Any) -> Any:
        if target.host:
            from ..connect.hosts import run_this_command_there

            run_this_command_there(target.host)
        return command(target, **parameters)

    return pass_target(here_or_there)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
#: What nearly every command takes.
json_and_target = combined(json_option, pass_target)


def read_seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    from ....providers.config.table import duration

    if not (seconds := duration(text)) or seconds > 1e8:
        raise click.BadParameter(f"{text!r} is not a time such as 90, 90s, 30m or 2h.")
    return seconds


def timeout_option(text: str) -> Callable[[F], F]:
    return click.option(
        "--timeout", metavar="TIME", callback=read_seconds, help=f"{text} As in 90s, 30m or 2h."
    )


def read_age(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """Read a span that ends now, or the local date and time at which it began. Returns its seconds."""
    if text is None:
        return None

    from ....providers.config.table import duration

    if (seconds := duration(text)) is not None and seconds < 1e11:
        return seconds
    try:
        return time.time() - datetime.fromisoformat(text.strip().upper()).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a time such as 30m, 12h, 7d or 2026-03-01.") from None


def since_option(text: str) -> Callable[[F], F]:
    def read(context: click.Context, parameter: click.Parameter, given: str | None) -> float | None:
        return None if (age := read_age(context, parameter, given)) is None else time.time() - age

    return click.option("--since", metavar="TIME", callback=read, help=f"{text} As in 12h, 7d or 2026-03-01.")


def _folders_here(_: click.Context, __: click.Parameter, wanted: bool) -> list[str] | None:
    """Every checkout of the current directory's repository or, outside one, the directory itself."""
    if not wanted:
        return None
    import subprocess

    listed: list[bytes] = []
    with suppress(FileNotFoundError):
        argv = ("git", "worktree", "list", "--porcelain", "-z")
        listed = subprocess.run(argv, capture_output=True, check=False).stdout.split(b"\0")
    checkouts = [os.fsdecode(line.partition(b" ")[2]) for line in listed if line.startswith(b"worktree ")]
    return [*checkouts, str(Path.cwd())]


def here_option(text: str) -> Callable[[F], F]:
    return click.option("--here", "within", is_flag=True, callback=_folders_here, help=text)


def assignments(words: tuple[str, ...]) -> dict[str, str]:
    if odd := [word for word in words if "=" not in word[1:]]:
        raise click.UsageError(f"Expected NAME=VALUE, not {odd[0]!r}.")
    return dict(word.split("=", 1) for word in words)
