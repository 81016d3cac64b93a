"""An MCP server on pipes. It is a child of this process, so it is killed with the rest of the tree."""

import os
import subprocess
from pathlib import Path

import trio

from ....protocol import jsonrpc
from ....protocol.text import JsonObject
from ...shapes import by_name
from ..peer import Peer
from .transport import EXIT_SECONDS, OnNotification, cancelled, reply_to


class Stdio(Peer):
    def __init__(self, on_notification: OnNotification) -> None:
        super().__init__(cancelled)
        self._on_notification = on_notification
        self._process: trio.Process | None = None

    async def start(self, server: JsonObject, cwd: Path, nursery: trio.Nursery) -> None:
        argv = [server["command"], *server.get("args", [])]
        env = {**os.environ, **by_name(server.get("env"))}
        pipe = subprocess.PIPE
        self._process = await trio.lowlevel.open_process(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe)
        assert self._process.stdin and self._process.stdout
        nursery.start_soon(self.run, self._process.stdout, self._process.stdin, self._handle)

    async def aclose(self) -> None:
        if not (process := self._process):
            return
        # MCP asks a client to close the server's input first, so that the server can tidy up.
        assert process.stdin
        with trio.move_on_after(EXIT_SECONDS):
            await process.stdin.aclose()
            await process.wait()
        process.kill()
        await process.wait()

    def _handle(self, message: jsonrpc.Request | jsonrpc.Notification) -> None:
        if isinstance(message, jsonrpc.Request):
            self.send(reply_to(message))
        else:
            self._on_notification(message)

    async def initialized(self, version: str) -> None:
        self.send(jsonrpc.Notification("notifications/initialized"))

    async def listen(self) -> None:
        """Do nothing: every message comes through the one pipe."""

    def usable(self, tools: list[JsonObject]) -> list[JsonObject]:
        return tools
