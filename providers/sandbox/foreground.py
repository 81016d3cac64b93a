"""Runs a sandboxed command for a person, on this process's own input and output."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import trio
from attrs import evolve, frozen

from ...protocol.convert import from_json
from ...protocol.text import JsonObject
from ..interface import Command
from . import gate
from .running import placed

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH)


@frozen
class Ended:
    status: int
    #: The hosts that the command was kept from.
    refused: list[str]
    #: Whether the daemon killed it, to change or remove its files.
    evicted: bool


def run(launch: JsonObject) -> Ended:
    """`launch` is a `Command` with its `cwd`."""
    return trio.run(_run, from_json(launch, Command), launch["cwd"])


def _start(command: Command, record: Path) -> subprocess.Popen[bytes]:
    """Not Trio's spawn, whose thread may retire: --die-with-parent would take that for our death."""
    ours, theirs = os.pipe()
    with open(ours, "rb") as facts:
        with open(theirs, "wb"):
            argv = command.argv[0], "--die-with-parent", "--info-fd", str(theirs), *command.argv[1:]
            process = subprocess.Popen(
                argv, env=command.env, pass_fds=(*command.descriptors, theirs), start_new_session=True
            )
        record.write_bytes(facts.read())
    return process


async def _run(command: Command, cwd: str) -> Ended:
    """The command gets a POSIX session of its own, so the terminal's signals are passed on from here.

    With the person's terminal as its controlling one, it could type commands into their shell.
    """
    sandbox = command.confinement
    assert sandbox
    refused, record = list[str](), gate.new_record(sandbox.folder)
    # A person may stop this process with Ctrl-Z, so it must not hold the gate for long.
    command = evolve(command, confinement=evolve(sandbox, gated=False))
    with trio.open_signal_receiver(*_FORWARDED) as signals:
        async with placed(command, cwd, refused.append) as ready, trio.open_nursery() as nursery:
            async with gate.entered(sandbox.folder):
                process = _start(ready, record)

            @nursery.start_soon
            async def forward() -> None:
                async for number in signals:
                    with suppress(psutil.Error):
                        for member in psutil.Process(process.pid).children(recursive=True):
                            with suppress(psutil.Error):
                                member.send_signal(number)

            status, evicted = await trio.to_thread.run_sync(process.wait), not record.exists()
            gate.kill_recorded(record)  # The command may have left processes behind.
            nursery.cancel_scope.cancel()
    return Ended(status if status >= 0 else 128 - status, refused, evicted)
