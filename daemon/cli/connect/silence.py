"""Tells a frozen daemon from a busy one, when it has stopped answering.

The daemon answers pings while a request waits, so a long request is never silence. Silence is counted in
checks, one a second, and not by the clock, so that time in which this command was stopped does not count.
"""

import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ....protocol.home import Home
from ....protocol.websocket import NotAnswering
from ...system.home_lock import daemon_process
from ..terminal.text import Line, remark

if TYPE_CHECKING:
    import psutil

#: The seconds after which a stopped daemon counts as frozen. A shorter pause goes unreported.
STOPPED_SECONDS = 3
_NOTE_SECONDS = 5
#: A daemon that neither answers nor runs for this long is deadlocked, or in a frozen cgroup.
_IDLE_SECONDS = 8
#: Start-up includes the sweep of a dead daemon's agents, and any migration of the journal.
_GIVE_UP_SECONDS = 120
_FORCE = "`turnkeeper daemon stop --force` ends it and its agents"


class _Sample(NamedTuple):
    status: str
    cpu_seconds: float


class LocalSilence:
    """The `on_silence` of a connection to the local daemon. It says why a command waits, or ends the wait."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._samples = deque[_Sample](maxlen=_IDLE_SECONDS)
        self._polls, self._next_poll = 0, time.monotonic() + 1

    def poll(self) -> None:
        """Count silence with no connection. Call this often while waiting for a daemon to start or exit."""
        if time.monotonic() >= self._next_poll:
            self._polls, self._next_poll = self._polls + 1, time.monotonic() + 1
            self(self._polls)

    def __call__(self, seconds: int) -> None:
        import psutil

        if seconds == 1:
            self._samples.clear()
        name = f"The daemon in {self._home.state_folder}"
        if process := daemon_process(self._home):
            name = f"The daemon (pid {process.pid})"
            with suppress(psutil.Error):
                self._examine(process, name)
        if seconds >= _GIVE_UP_SECONDS:
            raise NotAnswering(f"{name} has not answered for {seconds} s.", f"See its log. {_FORCE}.")
        if seconds == _NOTE_SECONDS and process:
            remark(Line(f"{name} is slow to answer. Still waiting. If it stays so, {_FORCE}.", "yellow"))

    def _examine(self, process: "psutil.Process", name: str) -> None:
        import psutil

        self._samples.append(now := _Sample(process.status(), sum(process.cpu_times()[:2])))
        if len(self._samples) < STOPPED_SECONDS:
            return
        stopped = now.status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        if stopped and self._samples.count(now) >= STOPPED_SECONDS:
            fault = f"{name} is frozen: a signal or a debugger has stopped it."
            raise NotAnswering(fault, f"`kill -CONT {process.pid}` lets it go on, and {_FORCE}.")
        if not stopped and _lost_socket(process, self._home):
            fix = "`turnkeeper daemon restart --force` makes a new one, and interrupts running turns."
            raise NotAnswering(f"{name} is running, but {self._home.socket} has been deleted.", fix)
        # A daemon that waits for a processor or for the disk has another status.
        if now.status == psutil.STATUS_SLEEPING and self._samples.count(now) == _IDLE_SECONDS:
            raise NotAnswering(f"{name} is frozen: it does not answer, and does no work.", f"{_FORCE}.")


def _lost_socket(process: "psutil.Process", home: Home) -> bool:
    """Whether the socket's file is missing though the daemon has bound it, as a starting daemon has not."""
    return not home.socket.exists() and any(
        str(bound.laddr).endswith(home.socket.name) for bound in process.net_connections("unix")
    )


def remote_silence(url: str, seconds: int) -> None:
    """The `on_silence` of a connection over TCP, where the cause cannot be seen."""
    fault = f"The daemon at {url} has not answered for {seconds} s."
    fix = "On its machine, `turnkeeper daemon status` says whether it is frozen."
    if seconds >= _GIVE_UP_SECONDS:
        raise NotAnswering(fault, fix)
    if seconds == _NOTE_SECONDS:
        remark(Line(f"{fault} Still waiting. {fix}", "yellow"))
