"""Says why a command is waiting for a daemon that does not answer, and ends the wait at a deadline.

The daemon answers pings while a request waits, so a long request is never silence. Silence is counted in
checks, one a second, and not by the clock, so that time in which this command was stopped does not count.
"""

import time
from collections.abc import Callable

from ....protocol.home import Home
from ....protocol.websocket import NotAnswering
from ...system.home_lock import daemon_process
from ..terminal.text import warn

_NOTE_SECONDS = 5
FROZEN_SECONDS = 20
#: For a network that may come back, and for a start-up, which includes any migration of the journal.
LONG_SECONDS = 120
_PAUSES_A_SECOND = 50
_FORCE = "`turnkeeper daemon stop --force` ends it and its agents."


def _name(home: Home) -> str:
    process = daemon_process(home)
    return f"The daemon (pid {process.pid})" if process else f"The daemon in {home.state_folder}"


def local_silence(home: Home, seconds: int, limit: int = FROZEN_SECONDS) -> None:
    if seconds == _NOTE_SECONDS:
        warn(f"{_name(home)} is slow to answer. Still waiting. If it stays so, {_FORCE}")
    elif seconds >= limit and home.socket.exists():
        raise NotAnswering(f"{_name(home)} is frozen: it has not answered for {seconds} s.", _FORCE)
    elif seconds >= limit:
        fault = f"{_name(home)} is still starting, or else {home.socket} has been deleted."
        raise NotAnswering(
            fault, "If its log shows that it started, run `turnkeeper daemon restart --force`."
        )


def remote_silence(place: str, seconds: int, limit: int = LONG_SECONDS) -> None:
    fault = f"The daemon at {place} has not answered for {seconds} s."
    fix = "On its machine, `turnkeeper daemon status` says whether it is frozen."
    if seconds >= limit:
        raise NotAnswering(fault, fix)
    if seconds == _NOTE_SECONDS:
        warn(f"{fault} Still waiting. {fix}")


def pauses(home: Home) -> Callable[[], None]:
    """The pause of a loop that waits for the daemon to start or to exit. The pauses count as silence."""
    count = 0

    def pause() -> None:
        nonlocal count
        time.sleep(1 / _PAUSES_A_SECOND)
        if not (count := count + 1) % _PAUSES_A_SECOND:
            local_silence(home, count // _PAUSES_A_SECOND)

    return pause
