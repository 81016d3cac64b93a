"""A small blocking client for `/rpc`. One thread at a time may use it."""

import time
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self, cast

from attrs import evolve

from . import jsonrpc
from .convert import to_json
from .errors import Refused
from .events import Event
from .home import Home
from .limits import JSON_DEPTH
from .methods import Method, Result, SessionHistory, SessionSubscribe, SessionUnsubscribe
from .text import JsonObject
from .websocket import Unreachable as Unreachable
from .websocket import WebSocket

if TYPE_CHECKING:
    import ssl


class Client:
    """Connect with `Client.local()`, `.ssh()` or `.remote()`, in a `with` block, which closes the client."""

    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._calls = jsonrpc.Calls[list[jsonrpc.Success | jsonrpc.Failure]]()
        self._events: dict[str, deque[Event]] = {}
        self._changes: deque[JsonObject] = deque()

    @classmethod
    def local(cls, home: Home | None = None) -> Self:
        """Connect as the owner, through the Unix socket."""
        return cls(WebSocket.local("/rpc", home))

    @classmethod
    def remote(cls, url: str, token: str, tls: "ssl.SSLContext | None" = None) -> Self:
        """Connect over TCP. A `wss://` address is checked by `tls`, or else by the system's authorities."""
        return cls(WebSocket.remote("/rpc", url, token, tls))

    @classmethod
    def ssh(cls, host: str) -> Self:
        """Connect through `ssh` to the daemon on that host, and start it if need be."""
        from .ssh import SshWebSocket

        return cls(SshWebSocket("/rpc", host))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._websocket.close()

    def resume(self, websocket: WebSocket) -> None:
        """After `close`: carry on over a new connection. Subscriptions and open calls are not renewed."""
        self._websocket = websocket
        self._events.clear()
        self._changes.clear()

    def fileno(self) -> int:
        """The descriptor for `select`. Drain `next_event(…, 0)` first: events may have been read already."""
        return self._websocket.fileno()

    def call(self, method: Method[Result]) -> Result:
        """Make a call and return its result as JSON values, or raise `Refused`."""
        replies = self.begin(method)
        while not replies:
            self._read(None)
        if isinstance(reply := replies[0], jsonrpc.Failure):
            raise Refused.from_failure(reply)
        return cast(Result, reply.result)

    def begin(self, method: Method[Any]) -> list[jsonrpc.Success | jsonrpc.Failure]:
        """Make a call without waiting. The list gets the reply once any later method has read it."""
        replies: list[jsonrpc.Success | jsonrpc.Failure] = []
        self._send(self._calls.make(method.method, to_json(method), replies))
        return replies

    def notify(self, method: Method[Any]) -> None:
        """Make a call as a notification, which gets no result and no error."""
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
        return events.popleft() if self._wait_for(events, timeout) else None

    def events(self, session_id: str) -> Iterator[Event]:
        """The events of a subscribed session, without end."""
        while event := self.next_event(session_id):
            yield event

    def history(self, start: SessionHistory) -> Iterator[JsonObject]:
        """Every event from this page on, as JSON values. With `before` alone, they come newest first."""
        backwards = start.after is None and start.before is not None
        while events := (page := self.call(start))["events"]:
            yield from reversed(events) if backwards else events
            if not page["more"]:
                return
            start = (
                evolve(start, before=events[0]["seq"])
                if backwards
                else evolve(start, after=events[-1]["seq"])
            )

    def next_change(self, timeout: float | None = None) -> JsonObject | None:
        """After `session.watch`: the next session that changed, or None if none does in time."""
        return self._changes.popleft() if self._wait_for(self._changes, timeout) else None

    def _wait_for(self, queue: deque[Any], timeout: float | None) -> bool:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not queue and self._read(deadline):
            pass
        return bool(queue)

    def _send(self, message: jsonrpc.Message) -> None:
        self._websocket.send(jsonrpc.encode(message))

    def _read(self, deadline: float | None) -> bool:
        """Handle the messages that have arrived. Return False if nothing arrived by the deadline."""
        received = self._websocket.received
        if not received and not self._websocket.read(deadline):
            return False
        while received:
            # Allow extra depth: the daemon nests values that may already have been at the depth limit.
            self._dispatch(jsonrpc.decode(received.popleft(), depth=2 * JSON_DEPTH))
        return True

    def _dispatch(self, message: jsonrpc.Message) -> None:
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
