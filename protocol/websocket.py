"""A small blocking WebSocket to the daemon, which carries text. One thread at a time may use it."""

import math
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self, TypeAlias
from urllib.parse import urlsplit

import wsproto
from wsproto import events as ws

from .home import Home
from .limits import HANDSHAKE_SECONDS
from .version import VERSION_HEADER

if TYPE_CHECKING:
    import ssl

#: Called once a second while the daemon leaves a handshake, a ping or a write unanswered, with the number of
#: calls in a row. It raises `Unreachable` to end the wait. A connection with none sends no pings.
OnSilence: TypeAlias = Callable[[int], None]
_QUIET_SECONDS_BEFORE_PING = 2


class Unreachable(ConnectionError):
    """No daemon answers, or the one that did has gone."""


class NotAnswering(Unreachable):
    """A daemon is there, but waiting for it is no use, and no other can start."""

    def __init__(self, fault: str, fix: str) -> None:
        super().__init__(f"{fault} {fix}")
        self.fault = fault
        self.fix = fix


class Broken(Unreachable):
    def __init__(self, cause: object) -> None:
        super().__init__(f"The connection to the daemon broke ({cause}).")


class Rejected(Unreachable):
    def __init__(self, status: int, body: str = "") -> None:
        super().__init__(f"The daemon refused the connection with HTTP {status}. {body}".strip())
        self.status = status


def _would_block(exc: Exception) -> bool:
    ssl = sys.modules.get("ssl")  # Not imported here: that is slow, and only `wss://` needs it.
    if isinstance(exc, TimeoutError):
        return exc.errno is None  # With an errno, it is TCP that has given up.
    return isinstance(exc, (BlockingIOError, *([ssl.SSLWantReadError] if ssl else [])))


class WebSocket:
    def __init__(
        self,
        connection: socket.socket,
        host: str,
        path: str,
        token: str | None = None,
        on_silence: OnSilence | None = None,
    ) -> None:
        #: The messages that `read` has completed.
        self.received: deque[str] = deque()
        #: The code with which the daemon closed the connection, if it has.
        self.close_code: int | None = None
        #: The version that the daemon named in its handshake, if it named one.
        self.version = ""
        self._socket = connection
        self._ws = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._fragments: list[str] = []
        #: Why the daemon refused or closed the connection.
        self._closed: Unreachable | None = None
        self._accepted = False
        self._on_silence = on_silence
        #: What `on_silence` raised. The connection cannot be used after that.
        self._failure: Unreachable | None = None
        #: The checks since the daemon was last heard, or None if it owes no answer.
        self._silent: int | None = 0 if on_silence else None
        self._next_check = time.monotonic() + 1 if on_silence else math.inf
        headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
        try:
            self._write(ws.Request(host=host, target=path, extra_headers=headers))
            # On this machine, `on_silence` decides how long to wait.
            patient = on_silence and connection.family == socket.AF_UNIX
            deadline = None if patient else time.monotonic() + HANDSHAKE_SECONDS
            while not self._accepted:
                if not self.read(deadline):
                    raise Unreachable("The daemon did not answer the handshake.")
        except BaseException:
            connection.close()
            raise

    @classmethod
    def local(cls, path: str, home: Home | None = None, on_silence: OnSilence | None = None) -> Self:
        """Connect as the owner, through the Unix socket."""
        home = home or Home.find()
        try:
            with ExitStack() as unless_connected, home.socket_address() as address:
                connection = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
                connection.setblocking(not on_silence)  # A frozen daemon's backlog may be full.
                connection.connect(address)
                unless_connected.pop_all()
        except PermissionError as exc:
            raise NotAnswering(
                f"This process may not connect to {home.socket} ({exc.strerror}).",
                "A sandbox, such as an agent's, or the folder's owner forbids it. Run the command outside "
                "the sandbox. An agent can use the tools of `run --delegate` or `turnkeeper mcp` instead.",
            ) from exc
        except OSError as exc:
            raise Unreachable(
                f"No daemon answers at {home.socket} ({exc.strerror}). Run `turnkeeper daemon start`."
            ) from None
        return cls(connection, "localhost", path, None, on_silence)

    @classmethod
    def remote(
        cls,
        path: str,
        url: str,
        token: str,
        tls: "ssl.SSLContext | None" = None,
        on_silence: OnSilence | None = None,
    ) -> Self:
        """Connect over TCP. A `wss://` address is checked by `tls`, or else by the system's authorities."""
        parts = urlsplit(url)
        if parts.scheme not in ("ws", "wss") or not parts.hostname:
            raise ValueError(f"Expected an address like ws://127.0.0.1:7433, not {url!r}.")
        secure = parts.scheme == "wss"
        address = parts.hostname, parts.port or (443 if secure else 80)
        try:
            connection = socket.create_connection(address, HANDSHAKE_SECONDS)
            if secure:
                import ssl

                tls = tls or ssl.create_default_context()
                connection = tls.wrap_socket(connection, server_hostname=parts.hostname)
        except OSError as exc:
            raise Unreachable(f"No daemon answers at {url} ({exc}).") from exc
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return cls(connection, parts.netloc, path, token, on_silence)

    def close(self) -> None:
        if self._accepted and self._silent is not None:
            # Wait for the pong. If the daemon cannot send it, it drops the messages that followed the ping.
            with suppress(Unreachable):
                self.read(time.monotonic() + 1)
        if self._ws.state is wsproto.connection.ConnectionState.OPEN and not self._failure:
            with suppress(OSError):  # Do not wait: the daemon may have stopped reading.
                self._socket.settimeout(0)
                self._socket.send(self._ws.send(ws.CloseConnection(code=1000)))
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, text: str) -> None:
        self._write(ws.TextMessage(text))

    def _require_open(self) -> None:
        if failure := self._failure or self._closed:
            raise failure

    def _write(self, event: ws.Event) -> None:
        self._require_open()
        try:
            unsent, silent = memoryview(self._ws.send(event)), 0
        except wsproto.utilities.LocalProtocolError as exc:
            raise Broken(exc) from None
        while unsent:
            try:
                self._socket.settimeout(1 if self._on_silence else None)
                unsent, silent = unsent[self._socket.send(unsent) :], 0
            except OSError as exc:
                if not _would_block(exc):
                    raise Broken(exc) from None
                self._report_silence(silent := silent + 1)

    def _report_silence(self, checks: int) -> None:
        assert self._on_silence
        try:
            self._on_silence(checks)
        except Unreachable as exc:
            self._failure = exc
            raise

    def _receive(self, deadline: float) -> bytes | None:
        """Wait for bytes until the deadline, and check meanwhile that the daemon still answers."""
        while True:
            try:
                wait = min(deadline, self._next_check) - time.monotonic()
                self._socket.settimeout(None if wait == math.inf else max(0, wait))
                data = self._socket.recv(256 * 1024)
            except OSError as exc:
                if not _would_block(exc):
                    raise Broken(exc) from None
            else:
                if self._on_silence:
                    self._silent, self._next_check = None, time.monotonic() + _QUIET_SECONDS_BEFORE_PING
                return data
            if time.monotonic() >= self._next_check:
                self._check_silence()
            if time.monotonic() >= deadline:
                return None

    def _check_silence(self) -> None:
        if self._silent is None:
            self._silent = 0
            if self._accepted:
                self._write(ws.Ping())
        else:
            self._silent += 1
            self._report_silence(self._silent)
        self._next_check = time.monotonic() + 1

    def read(self, deadline: float | None) -> bool:
        """Read from the socket into `received`. Return False if nothing arrived by the deadline."""
        self._require_open()
        if (data := self._receive(math.inf if deadline is None else deadline)) is None:
            return False
        if not data:
            raise Broken("it hung up")
        try:
            self._ws.receive_data(data)
        except wsproto.utilities.RemoteProtocolError as exc:
            raise Broken(exc) from None
        for event in self._ws.events():
            match event:
                case ws.AcceptConnection(extra_headers=headers):
                    self._accepted = True
                    self.version = dict(headers).get(VERSION_HEADER, b"").decode(errors="replace")
                case ws.RejectConnection(status_code=status):
                    self._closed = Rejected(status)
                case ws.RejectData(data=body) if body and isinstance(self._closed, Rejected):
                    self._closed = Rejected(self._closed.status, body.decode(errors="replace"))
                case ws.CloseConnection(code=code, reason=reason):
                    self.close_code = code
                    self._closed = Unreachable(f"The daemon closed the connection ({reason or code}).")
                case ws.Ping():
                    self._write(event.response())
                case ws.TextMessage():
                    self._fragments.append(event.data)
                    if event.message_finished:
                        self.received.append("".join(self._fragments))
                        self._fragments = []
        return True
