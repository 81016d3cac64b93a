"""Ends the local daemon with signals, which works when it does not answer."""

import signal
import time
from contextlib import suppress

import psutil
import trio

from ....protocol.home import Home
from ....providers.holder.launch import Launcher
from ....providers.process.kill import KILL_SECONDS, await_exit, is_alive
from ....providers.process.manager import TreeManager
from ...system import home_files
from ...system.home_lock import daemon_process, is_running
from ..terminal.text import failure
from . import systemd

#: How long the daemon has to shut down by itself, which is enough with the default `kill_grace`.
_GRACE_SECONDS = 5


def force_stop(home: Home, *, for_a_successor: bool = False) -> int | None:
    """End the daemon, but not its holders. Returns its pid, or None if it was not running."""
    if not (process := daemon_process(home)):
        if is_running(home):
            raise failure(
                f"The daemon in {home.state_folder} is not among the processes that you can see. "
                "Run this as its user, and in its container if it has one."
            )
        return None
    home.address.unlink(missing_ok=True)  # Or the kill would be taken for a crash, and the daemon restarted.
    if not for_a_successor and systemd.runs(home, process.pid):
        systemd.systemctl("stop", "--no-block", systemd.SERVICE)  # Or systemd would restart it after a kill.
    # A stopped process cannot act on SIGTERM until it is continued.
    if not (
        _ends(process, _GRACE_SECONDS, signal.SIGUSR2 if for_a_successor else signal.SIGTERM, signal.SIGCONT)
        or _ends(process, KILL_SECONDS, signal.SIGKILL)
    ):
        raise failure(f"The daemon (pid {process.pid}) survived SIGKILL. It may be waiting for a disk.")
    return process.pid


def sweep(home: Home) -> None:
    """Kill the holders and agents that a dead daemon has left. If a new daemon has the home, they are its."""
    with suppress(home_files.HomeUnusable), home_files.occupied(home):
        trio.run(Launcher(home, TreeManager(home.state_folder, kill_grace=1)).sweep)


def _ends(process: psutil.Process, seconds: float, *signals: signal.Signals) -> bool:
    with suppress(psutil.NoSuchProcess):
        for number in signals:
            process.send_signal(number)
    await_exit({process}, time.monotonic() + seconds)
    return not is_alive(process)
