"""A small blocking WebSocket to the daemon, which carries text. One thread at a time may use it."""

import socket
import sys
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

import wsproto
from wsproto import events as ws

from .home import Home
from .limits import HANDSHAKE_SECONDS

if TYPE_CHECKING:
    import ssl


class Unreachable(ConnectionError):
    """No daemon answers, or the one that did has gone."""


def _would_block(exc: Exception) -> bool:
    ssl = sys.modules.get("ssl")  # Not imported here: that is slow, and only `wss://` needs it.
    return isinstance(exc, (TimeoutError, BlockingIOError, *([ssl.SSLWantReadError] if ssl else [])))


class WebSocket:
    def __init__(self, connection: socket.socket, host: str, path: str, token: str | None = None) -> None:
        #: The messages that `read` has completed.
        self.received: deque[str] = deque()
        #: The code with which the daemon closed the connection, if it has.
        self.close_code: int | None = None
        self._socket = connection
        self._ws = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._fragments: list[str] = []
        self._close_message: str | None = None
        self._accepted = False
        headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
        try:
            self._write(ws.Request(host=host, target=path, extra_headers=headers))
            deadline = time.monotonic() + HANDSHAKE_SECONDS
            while not self._accepted:
                if not self.read(deadline):
                    raise Unreachable("The daemon did not answer the handshake.")
        except BaseException:
            connection.close()
            raise

    @classmethod
    def local(cls, path: str, home: Home | None = None) -> Self:
        """Connect as the owner, through the Unix socket."""
        home = home or Home.find()
        connection = socket.socket(socket.AF_UNIX)
        try:
            with home.socket_address() as address:
                connection.connect(address)
        except OSError as exc:
            connection.close()
            raise Unreachable(
                f"No daemon answers at {home.socket} ({exc.strerror}). Run `turnkeeper daemon start`."
            ) from None
        return cls(connection, "localhost", path)

    @classmethod
    def remote(cls, path: str, url: str, token: str, tls: "ssl.SSLContext | None" = None) -> Self:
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
            raise Unreachable(f"No daemon answers at {url} ({exc}).") from None
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return cls(connection, parts.netloc, path, token)

    def close(self) -> None:
        if self._ws.state is wsproto.connection.ConnectionState.OPEN:
            with suppress(Unreachable):
                self._write(ws.CloseConnection(code=1000))
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, text: str) -> None:
        self._write(ws.TextMessage(text))

    def _write(self, event: ws.Event) -> None:
        try:
            self._socket.settimeout(None)
            self._socket.sendall(self._ws.send(event))
        except (OSError, wsproto.utilities.LocalProtocolError) as exc:
            raise Unreachable(self._close_message or f"The connection to the daemon broke ({exc}).") from None

    def read(self, deadline: float | None) -> bool:
        """Read from the socket into `received`. Return False if nothing arrived by the deadline."""
        if self._close_message:
            raise Unreachable(self._close_message)
        try:
            self._socket.settimeout(None if deadline is None else max(0, deadline - time.monotonic()))
            data = self._socket.recv(256 * 1024)
            if not data:
                raise Unreachable("it hung up")
            self._ws.receive_data(data)
        except (OSError, wsproto.utilities.RemoteProtocolError) as exc:
            if _would_block(exc):
                return False
            raise Unreachable(f"The connection to the daemon broke ({exc}).") from None
        for event in self._ws.events():
            match event:
                case ws.AcceptConnection():
                    self._accepted = True
                case ws.RejectConnection(status_code=status):
                    self._close_message = f"The daemon refused the connection with HTTP {status}. "
                case ws.RejectData(data=body):
                    self._close_message = f"{self._close_message}{body.decode(errors='replace')}".strip()
                case ws.CloseConnection(code=code, reason=reason):
                    self.close_code = code
                    self._close_message = f"The daemon closed the connection ({reason or code})."
                case ws.Ping():
                    self._write(event.response())
                case ws.TextMessage():
                    self._fragments.append(event.data)
                    if event.message_finished:
                        self.received.append("".join(self._fragments))
                        self._fragments = []
        return True
