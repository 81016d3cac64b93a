"""The other machines: those that the config lists, and those that a session's `HOST:ID` names."""

import queue
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

import click

from ....protocol import ssh
from ....protocol.client import Client, Unreachable
from ....protocol.errors import Refused
from ....protocol.home import Home
from ..terminal.text import one_line, warn
from .autostart import Target

T = TypeVar("T")

#: How long all the hosts together have to answer.
_SECONDS = 6
_AN_ID = re.compile(r"[0-9a-f]{6,12}|(approval|question)-[0-9a-f]{12}-\d+", re.IGNORECASE)


def configured() -> list[str]:
    """`hosts` in config.toml. Reading the whole config would take longer than most commands do."""
    import tomllib

    from ....providers.config.table import Table
    from ...system.config_file import read_text, reading

    with reading(path := Home.find().config, text := read_text(path)):
        return Table(tomllib.loads(text)).hosts("hosts")


def split(name: str, chosen: str | None) -> tuple[str | None, str]:
    """The host in `HOST:ID`, and the rest.

    A title may have a colon too. So the rest must look like an id, unless the host is a known one.
    """
    host, _, rest = name.strip().rpartition(":")
    if ssh.is_host(host) and _AN_ID.fullmatch(rest):
        return host, rest
    known = [one for one in [chosen, *configured()] if one and name.startswith(f"{one}:")]
    return (known[0], name[len(known[0]) + 1 :]) if known else (None, name)


def ask_all(target: Target, ask: Callable[[Client], T]) -> Iterator[tuple[str | None, T]]:
    """Ask this machine, the target and each configured host at once. A failure or a delay costs one line."""
    targets = {None: Target(), target.host: target}
    targets |= {host: Target(host=host, seconds=_SECONDS) for host in configured()}
    answers = {host: queue.SimpleQueue[T | Exception]() for host in targets}

    def ask_one(host: str | None) -> None:
        try:
            with targets[host].connect(on_silence=give_up) as client:
                answers[host].put(ask(client))
        except Exception as exc:
            answers[host].put(exc)

    def give_up(_: int) -> None:
        if time.monotonic() > deadline:
            raise Unreachable(f"It did not answer in {_SECONDS} s.")

    deadline = time.monotonic() + _SECONDS
    for host in targets:
        threading.Thread(target=ask_one, args=[host], daemon=True).start()
    for host in targets:
        try:
            # The extra moment lets a thread end its ssh, which would otherwise outlive this command.
            answer = answers[host].get(timeout=max(0, deadline + 0.5 - time.monotonic()))
        except queue.Empty:
            answer = Unreachable(f"It did not answer in {_SECONDS} s.")
        if isinstance(answer, Unreachable | Refused):
            warn(one_line(f"{host or 'This machine'} is left out: {answer}"))
        elif isinstance(answer, Exception):
            raise answer
        else:
            yield host, answer


def run_this_command_there(host: str) -> NoReturn:
    """Run the current command on the host, and exit as it does. Its options must all be flags."""
    context = click.get_current_context()
    flags = [one.opts[-1] for one in context.command.params if context.params.get(one.name or "") is True]
    names = context.command_path.removeprefix(context.find_root().command_path).split()
    status = subprocess.run(ssh.command(host, [*names, *flags], ["-T", "-n"]), check=False).returncode
    if status in (ssh.SSH_FAILED, ssh.NOT_FOUND):
        raise ssh.failure(host, status)
    sys.exit(status)
