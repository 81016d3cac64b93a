"""The bridge's loop: moves messages, and decides when to reconnect, to start the daemon, or to give up."""

import math
import select
import time
from contextlib import suppress
from urllib.parse import urlencode

import click

from ....protocol.websocket import NotAnswering, Unreachable, WebSocket
from ..args.environment import environment_for
from ..connect.autostart import Target
from .relay import Relay
from .stdio import Stdio

_GOING_AWAY = 1001
_FIRST_RETRY, _LONGEST_RETRY = 0.05, 2.0
#: How long open requests wait for a daemon that has gone.
_GIVE_UP_SECONDS = 15.0
#: How long to let something else, such as systemd, restart a crashed daemon before the bridge does.
_RESTART_SECONDS = 1.0
#: How long to wait for outstanding replies after stdin ends. A running turn goes on in the daemon.
_LINGER_SECONDS = 2.0


def _complain(text: str) -> None:
    with suppress(OSError):
        click.echo(f"turnkeeper acp: {text}", err=True)


class Pump:
    def __init__(self, target: Target, provider: str | None) -> None:
        self._target = target
        self._path = f"/acp?{urlencode({'provider': provider})}" if provider else "/acp"
        self._stdio = Stdio()
        self._relay = Relay(self._stdio.write, self._send, environment_for(target))
        self._daemon: WebSocket | None = None
        self._connected_at = self._lost_at = self._retry_at = -math.inf
        self._retry = _FIRST_RETRY
        self._stopped_on_purpose = False

    def run(self) -> None:
        leave_at = math.inf
        with suppress(BrokenPipeError, ConnectionResetError):
            while not self._stdio.ended or (self._relay.has_open_requests and time.monotonic() < leave_at):
                self._step(min(leave_at, self._next_attempt))
                self._stdio.flush()
                if self._stdio.ended:
                    leave_at = min(leave_at, time.monotonic() + _LINGER_SECONDS)
        if self._daemon:
            self._relay.editor_left()
            self._daemon.close()

    @property
    def _next_attempt(self) -> float:
        wanted = self._relay.has_open_requests or self._relay.follows_sessions
        return self._retry_at if wanted and not self._daemon else math.inf

    def _step(self, deadline: float) -> None:
        sources = [] if self._stdio.ended else [self._stdio.fileno()]
        sources += [self._daemon.fileno()] if self._daemon else []
        # Each read also checks that the daemon still answers, which matters only while the editor waits.
        if waiting := self._daemon and self._relay.has_open_requests:
            deadline = min(deadline, time.monotonic() + 1)
        timeout = None if deadline == math.inf else max(0, deadline - time.monotonic())
        ready, _, _ = select.select(sources, [], [], timeout)
        if self._stdio.fileno() in ready:
            for line in self._stdio.take():
                self._relay.from_editor(line)
        if self._daemon and (waiting or self._daemon.fileno() in ready):
            self._receive(self._daemon)
        elif self._next_attempt <= time.monotonic():
            self._connect()

    def _send(self, text: str) -> None:
        assert self._daemon
        # Leave a lost connection for `_receive` to notice, after it has read what the daemon did send.
        with suppress(Unreachable):
            self._daemon.send(text)

    def _receive(self, daemon: WebSocket) -> None:
        broken = False
        try:
            daemon.read(0)
        except Unreachable as exc:
            broken = True
            if isinstance(exc, NotAnswering):
                _complain(str(exc))
        while daemon.received:
            self._relay.from_daemon(daemon.received.popleft())
        if broken or daemon.close_code is not None:
            self._lose(daemon)

    def _lose(self, daemon: WebSocket) -> None:
        daemon.close()
        self._daemon, now = None, time.monotonic()
        self._relay.lost()
        # Connections that fail as soon as they are made count as one long outage.
        worked = self._relay.made_progress or now - self._connected_at > _LONGEST_RETRY
        if worked or now - self._lost_at > 2 * _GIVE_UP_SECONDS:
            self._lost_at, self._retry, self._stopped_on_purpose = now, _FIRST_RETRY, False
        self._stopped_on_purpose |= daemon.close_code == _GOING_AWAY
        self._try_later("The daemon keeps dropping the connection. See its log.")

    def _connect(self) -> None:
        # A daemon that was stopped on purpose is started again only for a new request from the editor.
        crashed = not self._stopped_on_purpose and time.monotonic() - self._lost_at >= _RESTART_SECONDS
        start = self._relay.has_new_requests or (crashed and self._relay.has_open_requests)
        try:
            daemon = self._target.open(self._path, start=start)
            self._daemon = self._target.checked(daemon) if self._connected_at == -math.inf else daemon
        except (Unreachable, click.UsageError) as exc:
            self._try_later(str(exc))
        else:
            self._connected_at = time.monotonic()
            self._relay.connected()
            self._receive(self._daemon)  # The daemon's close may have arrived with its handshake.

    def _try_later(self, reason: str) -> None:
        if (now := time.monotonic()) - self._lost_at >= _GIVE_UP_SECONDS:
            if self._relay.has_open_requests:
                _complain(reason)
            self._relay.give_up(reason)
        self._retry_at, self._retry = now + self._retry, min(2 * self._retry, _LONGEST_RETRY)
