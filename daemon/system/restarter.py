"""A process that starts the next daemon once this one has gone: `sh`, blocked on a pipe."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

# The kernel closes the pipe however the daemon dies. An orderly exit writes a word to it first.
_SCRIPT = """trap '' HUP INT; read -r why; trap - HUP INT; [ "$why" = stop ] || exec "$@" "${why:-crash}" """


class Restarter:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """`argv` is run with one more argument: "crash" or "restart"."""
        self._argv = ["/bin/sh", "-c", _SCRIPT, "turnkeeper-restarter", *argv]
        self._env = env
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
