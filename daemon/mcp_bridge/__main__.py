"""Runs the bridge, with the settings that `launch` gives it."""

import json
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...protocol.home import Home
from ...protocol.limits import CLIENT_MESSAGE_BYTES
from ...protocol.websocket import Unreachable, WebSocket
from ..bridge import Bridge
from .relay import Relay

#: Escaping can make a line six times as long on its way to the daemon.
_LINE_BYTES = CLIENT_MESSAGE_BYTES // 8
_SSH_SECONDS = 15


def _give_up(silent_seconds: int) -> None:
    if silent_seconds >= _SSH_SECONDS:
        raise Unreachable("The connection to Turnkeeper's daemon has gone silent.")


def _connect(settings: dict[str, Any], start: bool) -> WebSocket:
    if host := settings.get("host"):
        from ...protocol.ssh import SshWebSocket

        return SshWebSocket("/mcp", host, start=start, seconds=_SSH_SECONDS, on_silence=_give_up)
    if url := settings.get("url"):
        return WebSocket.remote("/mcp", url, os.environ["TURNKEEPER_TOKEN"])
    try:
        return WebSocket.local("/mcp", Home.at(Path(settings["socket"]).parent))
    except Unreachable:
        if not (start and "start" in settings):
            raise
    import subprocess

    subprocess.run(settings["start"], stdin=subprocess.DEVNULL, stdout=2, check=False)
    return _connect(settings, start=False)


def main(settings: dict[str, Any]) -> None:
    hello: dict[str, Any] = {name: settings[name] for name in ("sessionId", "outsider") if name in settings}
    if "outsider" in hello and "socket" in settings:
        hello["outsider"]["env"] = {name: value for name, value in os.environ.items() if name}
    bridge = Bridge(partial(_connect, settings), _LINE_BYTES)
    bridge.run(Relay(os.urandom(6).hex(), hello, bridge.to_peer, bridge.to_daemon))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(json.loads(sys.argv[1]))
