"""The bridge's loop: moves lines between the agent and the daemon, and reconnects. See `launch`."""

import json
import math
import os
import select
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from ...protocol.limits import CLIENT_MESSAGE_BYTES
from ...protocol.lines import LineFramer, LineTooLong
from ...protocol.websocket import Unreachable, WebSocket
from .relay import PATIENCE_SECONDS, Relay

_RETRY_SECONDS = 0.1
#: How long to let something else restart the daemon, before a bridge that may start it does so.
_START_SECONDS = 2
#: How long to wait for outstanding replies after stdin ends.
_LINGER_SECONDS = 2
#: Escaping can make a line six times as long on its way to the daemon.
_LINE_BYTES = CLIENT_MESSAGE_BYTES // 8


def _write(line: str) -> None:
    unwritten = memoryview(f"{line}\n".encode())
    while unwritten:
        select.select([], [1], [])
        with suppress(BlockingIOError):
            unwritten = unwritten[os.write(1, unwritten) :]


class Bridge:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        hello: dict[str, Any] = {
            name: settings[name] for name in ("sessionId", "outsider") if name in settings
        }
        if "outsider" in hello and "socket" in settings:
            hello["outsider"]["env"] = {name: value for name, value in os.environ.items() if name}
        self._relay = Relay(os.urandom(6).hex(), hello, _write)
        self._lines = LineFramer(_LINE_BYTES)
        self._skipping = False
        self._daemon: WebSocket | None = None
        self._retry_at = self._start_at = self._leave_at = math.inf

    def run(self) -> None:
        while self._leave_at == math.inf or (self._has_work and time.monotonic() < self._leave_at):
            if self._has_work and not self._daemon and self._retry_at == math.inf:
                self._retry_at, self._start_at = time.monotonic(), time.monotonic() + _START_SECONDS
            sources = [0] * (self._leave_at == math.inf) + ([self._daemon.fileno()] if self._daemon else [])
            wait = min(self._retry_at, self._leave_at) - time.monotonic()
            ready, _, _ = select.select(sources, [], [], None if wait == math.inf else max(wait, 0))
            if 0 in ready:
                self._read_agent()
            if self._daemon and self._daemon.fileno() in ready:
                self._read_daemon(self._daemon)
            if self._retry_at <= time.monotonic():
                self._connect()
        if self._daemon:
            self._daemon.close()

    @property
    def _has_work(self) -> bool:
        return self._relay.has_requests or self._relay.has_receipts

    def _read_agent(self) -> None:
        if not (data := os.read(0, 64 * 1024)):
            self._leave_at, data = time.monotonic() + _LINGER_SECONDS, b"\n"
        if self._skipping:
            _, newline, data = data.partition(b"\n")
            self._skipping = not newline
        try:
            lines = self._lines.feed(data)
        except LineTooLong as exc:
            self._relay.refuse(
                None, f"The message is too large: {exc}. Put the text in a file, and name that."
            )
            _, newline, rest = data.partition(b"\n")
            self._skipping, lines = not newline, self._lines.feed(rest)
        for line in filter(bytes.strip, lines):
            self._relay.from_agent(line.decode("utf-8-sig", "replace"), time.monotonic())

    def _read_daemon(self, daemon: WebSocket) -> None:
        broken = False
        try:
            daemon.read(0)
        except Unreachable:
            broken = True
        while daemon.received:
            self._relay.from_daemon(daemon.received.popleft())
        if broken or daemon.close_code is not None:
            daemon.close()
            self._daemon = None
            self._relay.disconnected()
            self._relay.give_up("Turnkeeper's daemon hung up.", time.monotonic() - PATIENCE_SECONDS)
            time.sleep(_RETRY_SECONDS)

    def _send(self, text: str) -> None:
        # Leave a lost connection for `_read_daemon` to notice, after it has read what the daemon did send.
        with suppress(Unreachable):
            assert self._daemon
            self._daemon.send(text)

    def _connect(self) -> None:
        try:
            self._daemon = self._open()
        except PermissionError as exc:
            self._relay.give_up(f"A sandbox keeps this agent from Turnkeeper's daemon ({exc}).", math.inf)
        except OSError as exc:
            reason = f"Turnkeeper's daemon does not answer ({exc})."
            self._relay.give_up(reason, time.monotonic() - PATIENCE_SECONDS)
            if "start" in self._settings and self._relay.has_requests and self._start_at <= time.monotonic():
                self._start_at = math.inf
                self._start_daemon()
        else:
            self._relay.connected(self._send, time.monotonic())
            self._read_daemon(self._daemon)  # The daemon's close may have arrived with its handshake.
        self._retry_at = (
            time.monotonic() + _RETRY_SECONDS if self._has_work and not self._daemon else math.inf
        )

    def _open(self) -> WebSocket:
        if url := self._settings.get("url"):
            return WebSocket.remote("/mcp", url, os.environ["TURNKEEPER_TOKEN"])
        folder, name = os.path.split(self._settings["socket"])
        os.chdir(folder)  # The whole path may be too long for a socket's address.
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(name)
        except OSError:
            connection.close()
            raise
        return WebSocket(connection, "localhost", "/mcp")

    def _start_daemon(self) -> None:
        import subprocess

        subprocess.run(self._settings["start"], stdin=subprocess.DEVNULL, stdout=2, check=False)


if __name__ == "__main__":
    with suppress(BrokenPipeError, KeyboardInterrupt):
        Bridge(json.loads(sys.argv[1])).run()
