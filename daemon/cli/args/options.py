"""The options that many commands share."""

import functools
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from ..connect.autostart import Target

F = TypeVar("F", bound=Callable[..., Any])


def _remember(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    # All contexts of a command line share `meta`, so these options work before or after the subcommand.
    if value is not None:
        context.meta[f"turnkeeper.{parameter.name}"] = value


def remote_options(command: F) -> F:
    for name, metavar, text in [
        ("--token-file", "FILE", "Read that daemon's token from this file, not from TURNKEEPER_TOKEN."),
        ("--url", "URL", "Use the daemon at this ws:// or wss:// address. Default: TURNKEEPER_URL."),
    ]:
        add = click.option(name, metavar=metavar, help=text, expose_value=False, callback=_remember)
        command = add(command)
    return command


def target_of(context: click.Context) -> "Target":
    from ..connect.autostart import Target

    url, token_file = (
        context.meta.get(f"turnkeeper.{name}", os.environ.get(f"TURNKEEPER_{name.upper()}") or None)
        for name in ("url", "token_file")
    )
    return Target(url, Path(token_file) if token_file else None)


def pass_target(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--url` and `--token-file` to a command, and pass it the `Target` as its first argument."""

    @functools.wraps(command)
    def with_target(**parameters: Any) -> Any:
        return command(target_of(click.get_current_context()), **parameters)

    return remote_options(with_target)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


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
    from datetime import datetime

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
