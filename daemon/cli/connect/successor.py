"""Starts the daemon that follows one that has crashed, or that was told to restart itself."""

import os
import time

from ....protocol.home import Home
from ...system.restarter import Restarter
from .autostart import as_module, start_daemon

#: Hands the times of the latest crashes from each daemon to the next.
_CRASHES = "TURNKEEPER_CRASHES"
_RESTARTS_A_MINUTE = 5


def restarter(home: Home) -> Restarter:
    """For the daemon that is starting. Its successor gets the same environment."""
    env = dict(os.environ)
    os.environ.pop(_CRASHES, None)
    if home.is_explicit:
        env["TURNKEEPER_HOME"] = str(home.state_folder)
    return Restarter([*as_module(), "daemon", "start", "--after"], env)


def start_after(home: Home, event: str) -> None:
    if event == "crash":
        if not home.address.exists():
            return  # `daemon stop --force` has killed the daemon, or the home has been removed.
        now = time.monotonic()
        recent = [then for then in os.environ.get(_CRASHES, "").split() if now - float(then) < 60]
        if len(recent) >= _RESTARTS_A_MINUTE:
            with home.log.open("a", encoding="utf-8") as log:
                log.write(f"The daemon crashed {len(recent) + 1} times in a minute, and is left stopped.\n")
            return
        os.environ[_CRASHES] = " ".join([*recent, str(now)])
    start_daemon(home)
