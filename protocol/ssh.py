"""Reaches the daemon on another machine through the user's own `ssh`, with no port and no token.

`ssh` runs `turnkeeper daemon stdio` there, which writes `STDIO_READY` and then joins its stdio to the
daemon's socket. The usual WebSocket runs over that.
"""

import re
import select
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from .version import STDIO_READY
from .websocket import NotAnswering, OnSilence, Unreachable, WebSocket

#: Set for the far command, which then gives any daemon that it starts the environment of a login.
FAR_VARIABLE = "TURNKEEPER_THROUGH_SSH"
#: The exit statuses of ssh itself, of a shell that finds no program, and of `turnkeeper`.
SSH_FAILED, NOT_FOUND, _USAGE, _NO_DAEMON = 255, 127, 2, 3

_HOST = re.compile(r"(ssh://)?(\w[\w.-]*@)*[\w\[][\w.:%\[\]-]*", re.ASCII)
_PLAIN_WORD = re.compile(r"[a-z0-9-]+")
# A user's config may have these for logins. They would replace the command, or write among its output.
_OPTIONS = ("-x", "-oRemoteCommand=none", "-oPermitLocalCommand=no")
_SHOWN_BYTES = 1000


class SshFailed(Unreachable):
    """`ssh` could not connect or sign in. The network may come back."""


def is_host(name: str) -> bool:
    """Whether ssh can only take this for a destination. It may put the name in a `ProxyCommand`."""
    return bool(_HOST.fullmatch(name))


def command(host: str, words: Sequence[str], options: Sequence[str] = ()) -> list[str]:
    """The command line that runs `turnkeeper WORDS` on the host. The words mean nothing to any shell."""
    if not is_host(host):
        raise ValueError(f"Expected a host like build or me@build.example.com, not {host!r}.")
    assert all(map(_PLAIN_WORD.fullmatch, words))
    # pipx installs into ~/.local/bin, which only a login shell has on its PATH.
    variables = f'PATH="$PATH:$HOME/.local/bin" {FAR_VARIABLE}=1 TURNKEEPER_HOST= TURNKEEPER_URL='
    line = f"exec sh -c '{variables} exec turnkeeper {' '.join(words)}'"
    # ssh takes the first value that it is given for an option.
    return ["ssh", *options, *_OPTIONS, "-oClearAllForwardings=yes", "--", host, line]


def failure(host: str, status: int, said: str = "") -> Unreachable:
    """Why the far command failed, from its exit status and its stderr."""
    if status == SSH_FAILED:
        return SshFailed(f"ssh cannot reach {host}. Check that `ssh {host} true` works.\n{said}".strip())
    if status == NOT_FOUND:
        fix = "Install it there, in ~/.local/bin or on the PATH that ssh's commands have."
        return NotAnswering(f"There is no `turnkeeper` on {host}.", fix)
    if status == _USAGE:
        fix = "Install the same version on both machines."
        return NotAnswering(f"The Turnkeeper on {host} is of another version, which lacks this command.", fix)
    said = said.removeprefix("Error: ") if status == _NO_DAEMON else f"It exited with {status}. {said}"
    return Unreachable(f"On {host}: {said}".strip())


class SshWebSocket(WebSocket):
    def __init__(
        self,
        path: str,
        host: str,
        *,
        start: bool = True,
        seconds: float | None = None,
        forward: str | None = None,
        on_silence: OnSilence | None = None,
    ) -> None:
        """With `seconds`, ssh asks for no password and has that long. `forward` is as for `ssh -L`."""
        options = ["-T", *(["-oBatchMode=yes"] if seconds else [])]
        if forward:
            # A shared connection would keep the port after this one had closed.
            options += ["-L", forward, "-Snone", "-oClearAllForwardings=no", "-oExitOnForwardFailure=yes"]
            options.append("-oStreamLocalBindUnlink=yes")
        argv = command(host, ["daemon", "stdio", *([] if start else ["--no-start"])], options)
        self._forwards = bool(forward)
        near, far = socket.socketpair()
        # stderr is a file, since a connection that ssh keeps for sharing would hold a pipe open.
        with ExitStack() as unless_connected, tempfile.TemporaryFile() as stderr:
            unless_connected.enter_context(near)
            with far:
                self._process = _spawn(argv, far, stderr.fileno())
            unless_connected.callback(self._end)
            if not select.select([near], [], [], seconds)[0]:
                raise SshFailed(f"{host} did not answer in {seconds:g} s.")
            if not (first := _first_bytes(near)):
                status = self._process.wait()
                stderr.seek(0)
                raise failure(host, status, stderr.read()[-_SHOWN_BYTES:].decode(errors="replace").strip())
            if first != STDIO_READY:
                greeting = first.decode(errors="replace").partition("\n")[0]
                raise NotAnswering(
                    f"The shell on {host} prints text as it starts, beginning {greeting!r}.",
                    f"Change its start-up files, so that `ssh {host} true` prints nothing.",
                )
            super().__init__(near, "localhost", path, None, on_silence)
            unless_connected.pop_all()

    def close(self) -> None:
        super().close()
        if self._failure or self._forwards:
            self._end()
        else:  # ssh delivers the last messages, and then exits.
            threading.Thread(target=self._process.wait, daemon=True).start()

    def _end(self) -> None:
        self._process.terminate()
        self._process.wait()


def _spawn(argv: list[str], stdio: socket.socket, stderr: int) -> "subprocess.Popen[bytes]":
    # Ctrl-C reaches ssh too, and must leave the connection open for the Stop. ssh inherits this mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return subprocess.Popen(argv, stdin=stdio.fileno(), stdout=stdio.fileno(), stderr=stderr)
    except OSError as exc:
        raise NotAnswering(f"Cannot run `ssh`: {exc.strerror}.", "Install OpenSSH's client.") from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _first_bytes(connection: socket.socket) -> bytes:
    """`STDIO_READY`, or what came instead. The far side says no more until it has the handshake."""
    read = b""
    with suppress(ConnectionResetError):
        while STDIO_READY.startswith(read) and read != STDIO_READY and (data := connection.recv(100)):
            read += data
    return read
