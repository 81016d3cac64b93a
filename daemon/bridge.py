"""The loop of both bridges, `turnkeeper acp` and `mcp_bridge`. It joins stdio to a WebSocket of the daemon's.

The loop moves the messages, and decides when to reconnect and when to start the daemon. A relay, which
does no I/O, knows the protocol and hides each reconnection from the peer: the editor or the agent.

Every agent that may delegate runs this, so it imports little: no attrs, click or Trio.
"""

import json
import math
import os
import queue
import re
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from ..protocol.backoff import backoff
from ..protocol.websocket import NotAnswering, Unreachable, WebSocket

_GOING_AWAY = 1001
_FIRST_RETRY, _LONGEST_RETRY = 0.05, 1.0
#: A connection that lasts this long has worked. Shorter ones count as one outage, of up to this length.
_STABLE_SECONDS, _OUTAGE_SECONDS = 2.0, 30.0
#: How long to let something else, such as systemd, restart a crashed daemon before the bridge does.
_RESTART_SECONDS = 1.0
#: How long to wait for outstanding replies after stdin ends. A running turn goes on in the daemon.
_LINGER_SECONDS = 2.0
_LEADING_ID = re.compile(
    rb'\s*\{\s*(?:"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,\s*)*"id"\s*:\s*(0|[1-9]\d{0,17}|"[\w-]*")\s*,'
)


class Relay(Protocol):
    #: Whether the latest connection has brought the peer anything new.
    made_progress: bool

    @property
    def has_open_requests(self) -> bool: ...

    @property
    def has_new_requests(self) -> bool:
        """Whether a request has come since the connection was lost."""

    @property
    def needs_daemon(self) -> bool: ...

    def from_peer(self, line: str) -> None: ...

    def too_large(self, id: Any) -> None:
        """The peer's message with this id, or with an id that is unknown, was too long to read."""

    def peer_left(self) -> None: ...

    def from_daemon(self, text: str) -> None: ...

    def connected(self) -> None: ...

    def lost(self) -> None: ...

    def unreachable(self, cause: Exception, seconds: float) -> None:
        """The daemon has been away for this long. Fail the requests that should wait no more."""


class Bridge:
    def __init__(self, connect: Callable[[bool], WebSocket], line_bytes: int) -> None:
        """`connect` is told whether to start the daemon, and raises `Unreachable`."""
        self._connect = connect
        self._line_bytes = line_bytes
        #: Each line of stdin or, for a line that is too long, its start as bytes.
        self._lines = queue.SimpleQueue[str | bytes]()
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        self._unwritten = bytearray()
        self._daemon: WebSocket | None = None
        self._connected_at = self._lost_at = self._retry_at = -math.inf
        self._leave_at = math.inf
        self._pauses = backoff(_FIRST_RETRY, _LONGEST_RETRY)
        self._stopped_on_purpose = False

    def run(self, relay: Relay) -> None:
        self._relay = relay
        # A thread reads stdin, so that a peer which writes without reading cannot deadlock the bridge.
        threading.Thread(target=self._read_stdin, daemon=True).start()
        with suppress(BrokenPipeError, ConnectionResetError):
            while self._leave_at == math.inf or (
                relay.has_open_requests and time.monotonic() < self._leave_at
            ):
                self._step()
                self._flush()
        if self._daemon:
            self._unwritten.clear()
            relay.peer_left()
            self._daemon.close()

    def to_peer(self, message: str) -> None:
        self._unwritten += message.encode() + b"\n"

    def to_daemon(self, message: str) -> None:
        """The peer first gets all that it is owed, since the message may say that the peer has it."""
        assert self._daemon
        self._flush()
        # Leave a lost connection for `_receive` to notice, after it has read what the daemon did send.
        with suppress(Unreachable):
            self._daemon.send(message)

    def _step(self) -> None:
        sources = [self._wakeup_reader] if self._leave_at == math.inf else []
        sources += [self._daemon.fileno()] if self._daemon else []
        deadline = min(self._leave_at, self._next_attempt)
        # Each read also checks that the daemon still answers, which matters only while the peer waits.
        if waiting := self._daemon and self._relay.has_open_requests:
            deadline = min(deadline, time.monotonic() + 1)
        timeout = None if deadline == math.inf else max(0, deadline - time.monotonic())
        ready, _, _ = select.select(sources, [], [], timeout)
        if self._wakeup_reader in ready:
            self._take_lines()
        if self._daemon and (waiting or self._daemon.fileno() in ready):
            self._receive(self._daemon)
        elif self._next_attempt <= time.monotonic():
            self._reconnect()

    # The peer

    def _read_stdin(self) -> None:
        def post(line: str | bytes) -> None:
            self._lines.put(line)
            os.write(self._wakeup_writer, b".")

        try:
            # Not `sys.stdin`, whose lock this thread would hold as the interpreter exits.
            with open(0, "rb", closefd=False) as stdin:
                while line := stdin.readline(self._line_bytes):
                    if len(line) == self._line_bytes:
                        post(line[:1024])
                        while line and not line.endswith(b"\n"):
                            line = stdin.readline(self._line_bytes)
                    elif (text := line.decode("utf-8-sig", "replace")).strip():
                        post(text)
        finally:
            os.close(self._wakeup_writer)

    def _take_lines(self) -> None:
        if not (wakeups := os.read(self._wakeup_reader, 1024)):
            self._leave_at = time.monotonic() + _LINGER_SECONDS
        for _ in wakeups:
            if isinstance(line := self._lines.get(), str):
                self._relay.from_peer(line)
            else:
                self._relay.too_large(json.loads(found[1]) if (found := _LEADING_ID.match(line)) else None)

    def _flush(self) -> None:
        """Block on a slow peer, which slows the daemon. Raises `BrokenPipeError` if the peer has left."""
        while self._unwritten:
            try:
                del self._unwritten[: os.write(1, self._unwritten)]
            except BlockingIOError:
                select.select([], [1], [])

    # The daemon

    @property
    def _next_attempt(self) -> float:
        return self._retry_at if self._relay.needs_daemon and not self._daemon else math.inf

    def _receive(self, daemon: WebSocket) -> None:
        broken = False
        try:
            daemon.read(0)
        except Unreachable as exc:
            broken = True
            if isinstance(exc, NotAnswering):
                _complain(exc)
        while daemon.received:
            self._relay.from_daemon(daemon.received.popleft())
        if broken or daemon.close_code is not None:
            self._lose(daemon)

    def _lose(self, daemon: WebSocket) -> None:
        daemon.close()
        self._daemon, now = None, time.monotonic()
        self._relay.lost()
        worked = self._relay.made_progress or now - self._connected_at > _STABLE_SECONDS
        if worked or now - self._lost_at > _OUTAGE_SECONDS:
            self._lost_at, self._stopped_on_purpose = now, False
            self._pauses = backoff(_FIRST_RETRY, _LONGEST_RETRY)
        self._stopped_on_purpose |= daemon.close_code == _GOING_AWAY
        self._try_later(Unreachable("The daemon keeps dropping the connection. See its log."))

    def _reconnect(self) -> None:
        # A daemon that was stopped on purpose is started again only for a new request.
        crashed = not self._stopped_on_purpose and time.monotonic() - self._lost_at >= _RESTART_SECONDS
        try:
            self._daemon = self._connect(
                self._relay.has_new_requests or (crashed and self._relay.has_open_requests)
            )
        except Unreachable as exc:
            self._try_later(exc)
        else:
            self._connected_at = time.monotonic()
            self._relay.connected()
            self._receive(self._daemon)  # The daemon's close may have arrived with its handshake.

    def _try_later(self, cause: Unreachable) -> None:
        now, waited = time.monotonic(), self._relay.has_open_requests
        self._relay.unreachable(cause, now - self._lost_at)
        if waited and not self._relay.has_open_requests:
            _complain(cause)
        self._retry_at = now + next(self._pauses)


def _complain(cause: Unreachable) -> None:
    with suppress(OSError):
        print(f"turnkeeper: {cause}", file=sys.stderr, flush=True)
