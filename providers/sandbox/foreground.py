"""Runs a sandboxed command for a person, on this process's own input and output."""

import signal
import subprocess
from contextlib import suppress

import psutil
import trio

from ...protocol.convert import from_json
from ...protocol.text import JsonObject
from ..interface import Command
from .running import placed

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH)


def run(launch: JsonObject) -> tuple[int, list[str]]:
    """`launch` is a `Command` with its `cwd`. Returns the exit status, and the hosts that were refused."""
    return trio.run(_run, from_json(launch, Command), launch["cwd"])


async def _run(command: Command, cwd: str) -> tuple[int, list[str]]:
    """The command gets a POSIX session of its own, so the terminal's signals are passed on from here.

    With the person's terminal as its controlling one, it could type commands into their shell.
    """
    refused = list[str]()
    with trio.open_signal_receiver(*_FORWARDED) as signals:
        async with placed(command, cwd, refused.append) as ready, trio.open_nursery() as nursery:
            # Not Trio's spawn, whose thread may retire: --die-with-parent would take that for our death.
            argv = ready.argv[0], "--die-with-parent", *ready.argv[1:]
            process = subprocess.Popen(  # noqa: ASYNC220
                argv, env=ready.env, pass_fds=ready.descriptors, start_new_session=True
            )

            @nursery.start_soon
            async def forward() -> None:
                async for number in signals:
                    with suppress(psutil.Error):
                        for member in psutil.Process(process.pid).children(recursive=True):
                            with suppress(psutil.Error):
                                member.send_signal(number)

            status = await trio.to_thread.run_sync(process.wait)
            nursery.cancel_scope.cancel()
    return (status if status >= 0 else 128 - status), refused
