"""Finds the daemon that a command is meant for, and starts the local one if it is not running."""

import fcntl
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import click
from attrs import frozen

from ....protocol.client import Client, Unreachable
from ....protocol.encoding import read_token
from ....protocol.home import Home
from ....protocol.version import VERSION
from ....protocol.websocket import NotAnswering, OnSilence, WebSocket
from ...system.home_lock import is_running
from ..terminal.text import Line, remark
from .silence import LONG_SECONDS, local_silence, pauses, remote_silence

_RECONNECT_SECONDS = 15
# These describe the terminal or the service that the caller runs in, which the daemon outlives.
_CALLER_VARIABLES = re.compile(
    r"(OLD)?PWD|COLUMNS|LINES|TMUX(_PANE)?|STY|(GPG|SSH)_TTY|TURNKEEPER_(URL|TOKEN|TOKEN_FILE)"
    r"|NOTIFY_SOCKET|LISTEN_(PID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)|JOURNAL_STREAM|INVOCATION_ID"
)
_REMOTE_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "If the certificate is your own, name its authority in SSL_CERT_FILE.",
    "connection to the daemon broke": "A daemon that has a certificate is reached by wss://.",
    "HTTP 401": "Give --token-file or TURNKEEPER_TOKEN what `turnkeeper token` prints on its machine.",
}


@frozen
class Target:
    """The daemon at `url`, or the local daemon if `url` is None. `options.pass_target` makes a Target."""

    url: str | None = None
    token_file: Path | None = None

    def connect(self, *, start: bool = True, on_silence: OnSilence | None = None) -> Client:
        """Raises `Unreachable`, or `click.UsageError` for a bad address or a missing token."""
        return Client(self.checked(self.open("/rpc", start=start, on_silence=on_silence)))

    def checked(self, websocket: WebSocket) -> WebSocket:
        """Refuse a daemon of another version. A reconnection skips this, so that it outlasts an upgrade."""
        if websocket.version == VERSION:
            return websocket
        websocket.close()
        theirs = f"version {websocket.version}" if websocket.version else "an earlier version"
        fix = "Run `turnkeeper daemon restart`. Running turns go on."
        raise NotAnswering(
            f"The daemon is {theirs}, and this command is {VERSION}.",
            "Install the same version on both machines, and restart the daemon." if self.url else fix,
        )

    def connect_if_running(self) -> Client | None:
        """Connect to a daemon of any version, and start none. Waits while a local daemon starts or stops."""
        if self.url:
            return Client(self.open("/rpc"))
        pause = pauses(home := Home.find())
        while is_running(home):
            with unless_unreachable():
                return Client(self.open("/rpc", start=False))
            pause()
        return None

    def open(self, path: str, *, start: bool = True, on_silence: OnSilence | None = None) -> WebSocket:
        """A plain WebSocket to any path, whatever the daemon's version."""
        if self.url is not None:
            try:
                on_silence = on_silence or partial(remote_silence, self.url)
                return WebSocket.remote(path, self.url, self.token(), None, on_silence)
            except ValueError:
                raise click.UsageError(
                    f"--url needs an address like ws://127.0.0.1:7433 or wss://HOST:PORT, not {self.url!r}."
                ) from None
            except Unreachable as exc:
                advice = [text for sign, text in _REMOTE_ADVICE.items() if sign in str(exc)]
                # Drop the daemon's text after "HTTP 401.", which is advice for authors of clients.
                fault = "".join(str(exc).partition("HTTP 401.")[:2])
                raise Unreachable("\n".join([fault, *advice])) from None
        home = Home.find()
        on_silence = on_silence or partial(local_silence, home)
        if start:
            with unless_unreachable():
                return WebSocket.local(path, home, on_silence)
            start_daemon(home)
        return WebSocket.local(path, home, on_silence)

    def reconnect(self, lost: Unreachable) -> Client:
        """Wait briefly for a daemon that may be restarting, and connect. This never starts a daemon."""
        remark(Line(f"{lost} Trying again…", "yellow"))
        deadline = time.monotonic() + _RECONNECT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.2)
            if self.url or is_running(Home.find()):
                with suppress(Unreachable):
                    client = Client(self.open("/rpc", start=False))
                    remark(Line("Connected again.", "dim"))
                    return client
            elif isinstance(lost, NotAnswering):
                lost = Unreachable("The daemon has gone. Run `turnkeeper daemon start`.")
        raise lost

    @property
    def program(self) -> str:
        """The start of any command that is suggested to the user, with the flags that reach this daemon."""
        import shlex

        url = [] if self.url in (None, os.environ.get("TURNKEEPER_URL")) else ["--url", str(self.url)]
        token_file = ["--token-file", str(self.token_file)] if url and self.token_file else []
        return shlex.join(["turnkeeper", *url, *token_file])

    def token(self) -> str:
        """The token for `url`. The local token is no default, since a mistyped address would receive it."""
        token = os.environ.get("TURNKEEPER_TOKEN", "")
        if self.token_file:
            try:
                token = read_token(self.token_file.expanduser())
            except OSError as exc:
                raise click.UsageError(f"Cannot read the token in {exc.filename}: {exc.strerror}.") from None
        if not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise click.UsageError(
                "--url needs that daemon's token, which is one word: give --token-file FILE, or set "
                "TURNKEEPER_TOKEN. `turnkeeper token` prints it on the daemon's machine."
            )
        return token


@contextmanager
def unless_unreachable() -> Iterator[None]:
    """Skip the rest of the block if the daemon is absent or goes away. A frozen daemon is still an error."""
    try:
        yield
    except NotAnswering:
        raise
    except Unreachable:
        pass


def start_daemon(home: Home) -> bool:
    """Start the daemon if need be, and wait until it answers, or raise `Unreachable`.

    Returns whether this call started the daemon.
    """
    pause, started, explanation = pauses(home), False, ""
    while not _answers(home):
        if is_running(home):
            pause()  # The daemon is starting or stopping.
        elif started:
            raise Unreachable(f"The daemon could not start. {explanation}")
        else:
            with _start_lock(home):
                if not is_running(home):
                    started, explanation = True, _launch(home)
    return started


def await_daemon(home: Home) -> None:
    """Give a daemon that something else is about to start the time to take the home."""
    deadline = time.monotonic() + _RECONNECT_SECONDS
    while not is_running(home) and time.monotonic() < deadline:
        time.sleep(0.02)


def _answers(home: Home) -> bool:
    with unless_unreachable():
        WebSocket.local("/rpc", home, partial(local_silence, home)).close()
        return True
    return False


@contextmanager
def _start_lock(home: Home) -> Iterator[None]:
    """Lock the state folder, so that of several racing commands only the first starts a daemon."""
    try:
        home.state_folder.mkdir(0o700, parents=True, exist_ok=True)
        folder = os.open(home.state_folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as exc:
        cause = "it is not a directory" if isinstance(exc, FileExistsError) else exc.strerror
        raise Unreachable(f"The daemon could not start. Cannot use {exc.filename}: {cause}.") from None
    try:
        with suppress(OSError):  # NFS cannot lock a folder. The daemon's own lock still admits only one.
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def as_module() -> tuple[str, ...]:
    """The command line that runs `turnkeeper` with this Python."""
    from ....providers.config.command import python_module  # Most commands never need it.

    return python_module(__name__.rsplit(".", 2)[0])


def as_invoked() -> tuple[str, ...]:
    """The command line that runs `turnkeeper` again, from any directory and with any PATH."""
    script = Path(sys.argv[0]).absolute()
    return (str(script),) if script.name == "turnkeeper" and os.access(script, os.X_OK) else as_module()


def as_typed() -> str:
    """What a person should type to run `turnkeeper` again."""
    import shlex
    import shutil

    return "turnkeeper" if (words := as_invoked()) == (shutil.which("turnkeeper"),) else shlex.join(words)


def _launch(home: Home) -> str:
    """Launch the daemon. Returns the explanation to show if the daemon then turns out not to be running."""
    import subprocess

    from ....providers.process.table import marker_variable
    from . import systemd

    if systemd.manages(home):
        systemd.start()
        return f"`turnkeeper doctor` or `journalctl --user -u {systemd.SERVICE}` says why."
    env = {name: value for name, value in os.environ.items() if not _CALLER_VARIABLES.fullmatch(name)}
    env.pop(marker_variable(home.state_folder), None)  # Or the daemon would end with the calling agent.
    if home.is_explicit:
        env["TURNKEEPER_HOME"] = str(home.state_folder)
    try:
        launcher = subprocess.Popen(
            [*as_module(), "serve", "--detach"],
            cwd="/",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as exc:
        return f"{exc}."
    seconds = 0
    while True:
        try:
            # The daemon closes its stdout when it is ready. If it cannot start, it first writes the reason.
            output, _ = launcher.communicate(timeout=1)
        except subprocess.TimeoutExpired:
            local_silence(home, seconds := seconds + 1, LONG_SECONDS)
        else:
            return output.decode(errors="replace").strip() or "`turnkeeper serve` shows why."
