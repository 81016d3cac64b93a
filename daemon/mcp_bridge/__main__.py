"""Runs the bridge, with the settings that `launch` gives it."""

import json
import os
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from ...protocol.limits import CLIENT_MESSAGE_BYTES
from ...protocol.websocket import Unreachable, WebSocket
from ..bridge import Bridge
from .relay import Relay

#: Escaping can make a line six times as long on its way to the daemon.
_LINE_BYTES = CLIENT_MESSAGE_BYTES // 8


def _connect(settings: dict[str, Any], start: bool) -> WebSocket:
    if url := settings.get("url"):
        return WebSocket.remote("/mcp", url, os.environ["TURNKEEPER_TOKEN"])
    folder, name = os.path.split(settings["socket"])
    connection = socket.socket(socket.AF_UNIX)
    try:
        os.chdir(folder)  # The whole path may be too long for a socket's address.
        connection.connect(name)
    except PermissionError as exc:
        connection.close()
        raise Unreachable(f"A sandbox keeps this agent from Turnkeeper's daemon ({exc}).") from exc
    except OSError as exc:
        connection.close()
        if not (start and "start" in settings):
            raise Unreachable(f"Turnkeeper's daemon does not answer ({exc}).") from None
        import subprocess

        subprocess.run(settings["start"], stdin=subprocess.DEVNULL, stdout=2, check=False)
        return _connect(settings, start=False)
    return WebSocket(connection, "localhost", "/mcp")


def main(settings: dict[str, Any]) -> None:
    hello: dict[str, Any] = {name: settings[name] for name in ("sessionId", "outsider") if name in settings}
    if "outsider" in hello and "socket" in settings:
        hello["outsider"]["env"] = {name: value for name, value in os.environ.items() if name}
    bridge = Bridge(partial(_connect, settings), _LINE_BYTES)
    bridge.run(Relay(os.urandom(6).hex(), hello, bridge.to_peer, bridge.to_daemon))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(json.loads(sys.argv[1]))
