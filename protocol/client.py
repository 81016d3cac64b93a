"""A small blocking client for `/rpc`. One thread at a time may use it."""

import socket
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

import wsproto
from wsproto import events as ws

from . import jsonrpc
from .convert import to_json
from .errors import Refused
from .events import Event
from .home import Home
from .limits import HANDSHAKE_SECONDS, JSON_DEPTH
from .methods import Method, SessionSubscribe, SessionUnsubscribe
from .text import JsonObject

if TYPE_CHECKING:
    import ssl


class Unreachable(ConnectionError):
    """No daemon answers, or the one that did has gone."""


def _nothing_yet(exc: Exception) -> bool:
    ssl = sys.modules.get("ssl")  # It is slow to import, and only a `wss://` connection has need of it.
    return isinstance(exc, (TimeoutError, BlockingIOError, *([ssl.SSLWantReadError] if ssl else [])))


class Client:
    """Open one with `Client.local()` or `Client.remote()`, and close it by `with`."""

    def __init__(self, connection: socket.socket, host: str, token: str | None = None) -> None:
        self._socket = connection
        self._ws = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._calls = jsonrpc.Calls[list[jsonrpc.Success | jsonrpc.Failure]]()
        self._fragments: list[str] = []
        self._events: dict[str, deque[Event]] = {}
        self._changes: deque[JsonObject] = deque()
        self._farewell: str | None = None
        self._accepted = False
        headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
        try:
            self._write(ws.Request(host=host, target="/rpc", extra_headers=headers))
            deadline = time.monotonic() + HANDSHAKE_SECONDS
            while not self._accepted:
                if not self._read(deadline):
                    raise Unreachable("The daemon did not answer the handshake.")
        except BaseException:
            connection.close()
            raise

    @classmethod
    def local(cls, home: Home | None = None) -> Self:
        """Connect as the owner, through the Unix socket."""
        home = home or Home.find()
        connection = socket.socket(socket.AF_UNIX)
        try:
            with home.socket_address() as address:
                connection.connect(address)
        except OSError as exc:
            connection.close()
            raise Unreachable(
                f"No daemon answers at {home.socket} ({exc.strerror}). Start one with `turnkeeper serve`."
            ) from None
        return cls(connection, "localhost")

    @classmethod
    def remote(cls, url: str, token: str, tls: "ssl.SSLContext | None" = None) -> Self:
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
        return cls(connection, parts.netloc, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._ws.state is wsproto.connection.ConnectionState.OPEN:
            with suppress(Unreachable):
                self._write(ws.CloseConnection(code=1000))
        self._socket.close()

    def fileno(self) -> int:
        """For `select`. Drain `next_event(…, 0)` first: events may have been read already."""
        return self._socket.fileno()

    def call(self, method: Method) -> Any:
        """Make a call and return its result as JSON values, or raise `Refused`."""
        replies: list[jsonrpc.Success | jsonrpc.Failure] = []
        self._send(self._calls.make(method.method, to_json(method), replies))
        while not replies:
            self._read(None)
        if isinstance(reply := replies[0], jsonrpc.Failure):
            raise Refused.from_failure(reply)
        return reply.result

    def notify(self, method: Method) -> None:
        """Make a call without hearing how it goes."""
        self._send(jsonrpc.Notification(method.method, to_json(method)))

    def subscribe(self, session_id: str, after: int = 0) -> None:
        """Start, or start again, to collect the session's events from `after + 1`."""
        if session_id in self._events:
            self.call(SessionUnsubscribe(session_id))
        self._events[session_id] = deque()
        self.call(SessionSubscribe(session_id, after))

    def next_event(self, session_id: str, timeout: float | None = None) -> Event | None:
        """The next event of a subscribed session, or None if none comes in time."""
        events = self._events[session_id]
        return events.popleft() if self._fill(events, timeout) else None

    def events(self, session_id: str) -> Iterator[Event]:
        """The events of a subscribed session, without end."""
        while event := self.next_event(session_id):
            yield event

    def next_change(self, timeout: float | None = None) -> JsonObject | None:
        """After `session.watch`: the next session that changed, or None if none does in time."""
        return self._changes.popleft() if self._fill(self._changes, timeout) else None

    def _fill(self, queue: deque[Any], timeout: float | None) -> bool:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not queue and self._read(deadline):
            pass
        return bool(queue)

    def _send(self, message: jsonrpc.Message) -> None:
        self._write(ws.TextMessage(jsonrpc.encode(message)))

    def _write(self, event: ws.Event) -> None:
        try:
            self._socket.settimeout(None)
            self._socket.sendall(self._ws.send(event))
        except (OSError, wsproto.utilities.LocalProtocolError) as exc:
            raise Unreachable(self._farewell or f"The connection to the daemon broke ({exc}).") from None

    def _read(self, deadline: float | None) -> bool:
        """Take in what the socket has, and say whether it had anything by the deadline."""
        if self._farewell:
            raise Unreachable(self._farewell)
        try:
            self._socket.settimeout(None if deadline is None else max(0, deadline - time.monotonic()))
            data = self._socket.recv(256 * 1024)
            if not data:
                raise Unreachable("it hung up")
            self._ws.receive_data(data)
        except (OSError, wsproto.utilities.RemoteProtocolError) as exc:
            if _nothing_yet(exc):
                return False
            raise Unreachable(f"The connection to the daemon broke ({exc}).") from None
        for event in self._ws.events():
            match event:
                case ws.AcceptConnection():
                    self._accepted = True
                case ws.RejectConnection(status_code=status):
                    self._farewell = f"The daemon refused the connection with HTTP {status}. "
                case ws.RejectData(data=body):
                    self._farewell = f"{self._farewell}{body.decode(errors='replace')}".strip()
                case ws.CloseConnection(code=code, reason=reason):
                    self._farewell = f"The daemon closed the connection ({reason or code})."
                case ws.Ping():
                    self._write(event.response())
                case ws.TextMessage():
                    self._fragments.append(event.data)
                    if event.message_finished:
                        text, self._fragments = "".join(self._fragments), []
                        # The daemon wraps values that were at the limit when it took them in.
                        self._take(jsonrpc.decode(text, depth=2 * JSON_DEPTH))
        return True

    def _take(self, message: jsonrpc.Message) -> None:
        match message:
            case jsonrpc.Failure(id=None):
                raise Refused.from_failure(message)
            case jsonrpc.Success() | jsonrpc.Failure():
                if (replies := self._calls.settle(message)) is not None:
                    replies.append(message)
            case jsonrpc.Notification("session.events", params):
                queue = self._events.setdefault(params["sessionId"], deque())
                queue.extend(map(Event.from_json, params["events"]))
            case jsonrpc.Notification("session.changed", params):
                self._changes.append(params)
