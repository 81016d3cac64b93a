"""Keeps the machine from suspending, through systemd, for as long as anyone needs it awake."""

import logging
import math
import os
import shutil

import trio

from ...providers.config.command import inherited_environment
from ...providers.interface import Command
from ...providers.process.manager import TreeManager
from . import run_program

logger = logging.getLogger(__name__)

_INHIBIT = ("systemd-inhibit", "--what=idle:sleep", "--who=Turnkeeper", "--why=A job is at work")
#: One job often ends as the next begins, and the machine must not suspend in between.
_LINGER_SECONDS = 1


def _has_systemd() -> bool:
    has_bus = "DBUS_SYSTEM_BUS_ADDRESS" in os.environ or os.path.exists("/run/dbus/system_bus_socket")  # noqa: PTH110
    return has_bus and shutil.which(_INHIBIT[0]) is not None


class SleepInhibitor:
    def __init__(self, trees: TreeManager) -> None:
        self._trees = trees
        self._needed_by: set[str] = set()
        self._needed = trio.Event()
        self._holding = trio.CancelScope()

    def need(self, who: str, *, awake: bool) -> None:
        (self._needed_by.add if awake else self._needed_by.discard)(who)
        if self._needed_by:
            self._needed.set()
            self._holding.deadline = math.inf
        elif self._needed.is_set():
            self._needed = trio.Event()
            self._holding.deadline = trio.current_time() + _LINGER_SECONDS

    async def run(self) -> None:
        while True:
            await self._needed.wait()
            with trio.CancelScope() as self._holding:
                if self._needed_by:
                    await self._hold()

    async def _hold(self) -> None:
        if _has_systemd():
            # If the daemon is killed, the machine must not stay awake for ever.
            until_exit = "tail", f"--pid={os.getpid()}", "--follow", os.devnull
            command = Command((*_INHIBIT, *until_exit), inherited_environment())
            outcome = await run_program.run(self._trees, command, "/", seconds=0)
            logger.warning("The machine may suspend while a job is at work: %s", outcome.output_tail)
        await trio.sleep_forever()
