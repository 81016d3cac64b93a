"""Finds the daemon that a command is meant for, and starts the local one if it is not running."""

import fcntl
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import click
from attrs import evolve, frozen

from ....protocol.backoff import backoff
from ....protocol.client import Client, Unreachable
from ....protocol.encoding import read_token
from ....protocol.home import Home
from ....protocol.methods import Method, Result
from ....protocol.version import VERSION
from ....protocol.websocket import Broken, NotAnswering, OnSilence, Rejected, WebSocket
from ...system.home_lock import is_running
from ..terminal.text import hint, warn
from .silence import FROZEN_SECONDS, LONG_SECONDS, local_silence, pauses, remote_silence

_RECONNECT_SECONDS = 15
# These describe the terminal or the service that the caller runs in, which the daemon outlives.
_CALLER_VARIABLES = re.compile(
    r"(OLD)?PWD|COLUMNS|LINES|TMUX(_PANE)?|STY|(GPG|SSH)_TTY|TURNKEEPER_(URL|HOST|TOKEN|TOKEN_FILE)"
    r"|NOTIFY_SOCKET|LISTEN_(PID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)|JOURNAL_STREAM|INVOCATION_ID"
)


def _with_advice(exc: Unreachable) -> Unreachable:
    """For a failure to connect to a `--url`."""
    match exc:
        case Rejected(status=401):  # The daemon's own text is advice for authors of clients.
            advice = "Give --token-file or TURNKEEPER_TOKEN what `turnkeeper token` prints on its machine."
            return Rejected(401, f"\n{advice}")
        case Broken():
            return Unreachable(f"{exc}\nA daemon that has a certificate is reached by wss://.")
        case _ if hasattr(exc.__cause__, "verify_code"):
            return Unreachable(f"{exc}\nIf the certificate is your own, name its authority in SSL_CERT_FILE.")
    return exc


@frozen
class Target:
    """The daemon at `url`, or on `host`, or else the local one. `options.pass_target` makes a Target."""

    url: str | None = None
    token_file: Path | None = None
    host: str | None = None
    #: These two are as for `SshWebSocket`.
    seconds: float | None = None
    forward: str | None = None

    @property
    def is_remote(self) -> bool:
        return self.url is not None or self.host is not None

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
        if self.is_remote:
            fix = f"Install the same version on both machines. Then, on the daemon's machine: {fix}"
        raise NotAnswering(f"The daemon is {theirs}, and this command is {VERSION}.", fix)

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
        if self.host is not None:
            from ....protocol.ssh import SshWebSocket

            on_silence = on_silence or partial(remote_silence, self.host, limit=FROZEN_SECONDS)
            return SshWebSocket(
                path,
                self.host,
                start=start,
                seconds=self.seconds,
                forward=self.forward,
                on_silence=on_silence,
            )
        if self.url is not None:
            try:
                on_silence = on_silence or partial(remote_silence, self.url)
                return WebSocket.remote(path, self.url, self.token(), None, on_silence)
            except ValueError:
                raise click.UsageError(
                    f"--url needs an address like ws://127.0.0.1:7433 or wss://HOST:PORT, not {self.url!r}."
                ) from None
            except Unreachable as exc:
                raise _with_advice(exc) from None
        home = Home.find()
        on_silence = on_silence or partial(local_silence, home)
        if start:
            with unless_unreachable():
                return WebSocket.local(path, home, on_silence)
            start_daemon(home)
        return WebSocket.local(path, home, on_silence)

    def reconnect(self, client: Client, lost: Unreachable) -> None:
        """Wait briefly for a daemon that is restarting, or longer for a network. This starts no daemon."""
        from ....protocol.ssh import SshFailed

        client.close()
        warn(f"{lost} Trying again…")
        began, patience = time.monotonic(), _RECONNECT_SECONDS
        # ssh may have to ask for a password again, which takes a terminal and the user's time.
        again = self if os.isatty(0) else evolve(self, seconds=_RECONNECT_SECONDS)
        for pause in backoff(0.2, 5 if self.host else 0.2):
            if time.monotonic() - began > patience:
                break
            time.sleep(pause)
            if self.is_remote or is_running(Home.find()):
                try:
                    client.resume(again.open("/rpc", start=False))
                except Unreachable as exc:
                    patience = LONG_SECONDS if isinstance(exc, SshFailed) else patience
                    lost = exc if self.host else lost
                else:
                    hint("Connected again.")
                    return
            elif isinstance(lost, NotAnswering):
                lost = Unreachable("The daemon has gone. Run `turnkeeper daemon start`.")
        raise lost

    def new_key(self) -> str | None:
        """A key for a request that `insist` is to repeat. Only a connection over ssh is expected to drop."""
        return os.urandom(16).hex() if self.host else None

    def insist(self, client: Client, request: Method[Result]) -> Result:
        """Make the call. If it has a key and the connection drops, reconnect and make it again."""
        call = partial(client.call, request)
        return self.persist(client, call) if getattr(request, "key", None) else call()

    def persist(self, client: Client, work: Callable[[], Result]) -> Result:
        """Do the work, and begin it again on a new connection whenever the client's is lost."""
        while True:
            try:
                return work()
            except Unreachable as lost:
                self.reconnect(client, lost)

    @property
    def program(self) -> str:
        """The start of any command that is suggested to the user, with the flags that reach this daemon."""
        url = [] if self.url in (None, os.environ.get("TURNKEEPER_URL")) else ["--url", str(self.url)]
        token_file = ["--token-file", str(self.token_file)] if url and self.token_file else []
        host = [] if self.host in (None, os.environ.get("TURNKEEPER_HOST")) else ["--host", str(self.host)]
        return shlex.join(["turnkeeper", *url, *token_file, *host])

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


def _launch(home: Home) -> str:
    """Launch the daemon. Returns the explanation to show if the daemon then turns out not to be running."""
    import subprocess

    from ....protocol.ssh import FAR_VARIABLE
    from ....providers.process.table import marker_variable
    from ...system.invocation import as_module
    from . import systemd

    if systemd.manages(home):
        systemd.start()
        return f"`turnkeeper doctor` or `journalctl --user -u {systemd.SERVICE}` says why."
    env = {name: value for name, value in os.environ.items() if not _CALLER_VARIABLES.fullmatch(name)}
    env.pop(marker_variable(home.state_folder), None)  # Or the daemon would end with the calling agent.
    if home.is_explicit:
        env["TURNKEEPER_HOME"] = str(home.state_folder)
    argv, shell = [*as_module(), "serve", "--detach"], None
    if env.pop(FAR_VARIABLE, None):
        # These end with the connection, and a forwarded agent would lend the user's keys to every session.
        env = {name: value for name, value in env.items() if not name.startswith("SSH_")}
        # ssh runs a command without the user's profile. A leading `-` makes any shell read that.
        if shell := env.get("SHELL"):
            argv = [f"-{Path(shell).name}", "-c", f"exec {shlex.join(argv)}"]
    try:
        launcher = subprocess.Popen(
            argv,
            executable=shell or None,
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
