"""Starts the daemon that follows one that has crashed, or that was told to restart itself."""

import os
import subprocess
import time
from contextlib import suppress

from ...protocol.home import Home
from .invocation import as_module

#: Hands the times of the latest crashes from each daemon to the next.
_CRASHES = "TURNKEEPER_CRASHES"
_RESTARTS_A_MINUTE = 5
# The kernel closes the pipe however the daemon dies. An orderly exit writes a word to it first.
_SCRIPT = """trap '' HUP INT; read -r why; trap - HUP INT; [ "$why" = stop ] || exec "$@" "${why:-crash}" """


class Restarter:
    """`sh`, blocked on a pipe. Once this daemon has gone, it starts another with the same environment."""

    def __init__(self, home: Home) -> None:
        command = *as_module(), "daemon", "start", "--after"
        self._argv = ["/bin/sh", "-c", _SCRIPT, "turnkeeper-restarter", *command]
        self._env = os.environ | ({"TURNKEEPER_HOME": str(home.state_folder)} if home.is_explicit else {})
        os.environ.pop(_CRASHES, None)
        self._process: subprocess.Popen[bytes] | None = None

    def arm(self) -> None:
        if self._process is None or self._process.poll() is not None:
            null = subprocess.DEVNULL
            self._process = subprocess.Popen(
                self._argv,
                bufsize=0,
                cwd="/",
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=null,
                stderr=null,
                start_new_session=True,
            )

    def restart(self) -> None:
        """Call this only when the home's lock has been released."""
        self.arm()
        self._tell(b"restart\n")

    def disarm(self) -> None:
        if self._process:
            self._tell(b"stop\n")
            self._process.wait()

    def _tell(self, word: bytes) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(word)


def may_follow_crash(home: Home) -> bool:
    """Whether to start a successor now. If so, this adds the crash to the environment for it."""
    if not home.address.exists():
        return False  # `daemon stop --force` has killed the daemon, or the home has been removed.
    now = time.monotonic()
    recent = [then for then in os.environ.get(_CRASHES, "").split() if now - float(then) < 60]
    if len(recent) >= _RESTARTS_A_MINUTE:
        with home.log.open("a", encoding="utf-8") as log:
            log.write(f"The daemon crashed {len(recent) + 1} times in a minute, and is left stopped.\n")
        return False
    os.environ[_CRASHES] = " ".join([*recent, str(now)])
    return True
