"""The two ways to reach an MCP server: its pipes, and streamable HTTP."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import httpx
import trio

from ...protocol import jsonrpc
from ...protocol.limits import AGENT_LINE_BYTES
from ...protocol.lines import LineTooLong
from ...protocol.text import JsonObject
from ..shapes import by_name
from .endpoint import http_client, read_some
from .peer import Answer, Hangup, NotSent, Peer
from .sse import SseReader


class Transport(Protocol):
    async def call(self, method: str, params: JsonObject) -> Answer: ...

    async def initialized(self, version: str) -> None: ...

    async def aclose(self) -> None: ...


def _cancelled(id: jsonrpc.Id) -> jsonrpc.Notification:
    return jsonrpc.Notification("notifications/cancelled", {"requestId": id})


def _reply_to(request: jsonrpc.Request) -> Answer:
    if request.method == "ping":
        return jsonrpc.Success(request.id, {})
    return jsonrpc.Failure(request.id, jsonrpc.METHOD_NOT_FOUND, "Method not found")


class Stdio(Peer):
    """The server is a child of this process, so it is killed with the rest of the tree."""

    def __init__(self) -> None:
        super().__init__(_cancelled)
        self.process: trio.Process | None = None

    async def start(self, server: JsonObject, cwd: Path, nursery: trio.Nursery) -> None:
        argv = [server["command"], *server.get("args", [])]
        env = {**os.environ, **by_name(server.get("env"))}
        pipe = subprocess.PIPE
        self.process = await trio.lowlevel.open_process(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe)
        assert self.process.stdin and self.process.stdout
        nursery.start_soon(self.run, self.process.stdout, self.process.stdin, self._handle)

    async def aclose(self) -> None:
        if self.process:
            self.process.kill()
            await self.process.wait()

    def _handle(self, message: jsonrpc.Request | jsonrpc.Notification) -> None:
        if isinstance(message, jsonrpc.Request):
            self.send(_reply_to(message))

    async def initialized(self, version: str) -> None:
        self.send(jsonrpc.Notification("notifications/initialized"))


class Http:
    def __init__(self, server: JsonObject) -> None:
        self._url = server["url"]
        self._client = http_client(self._url)
        self._headers = {**by_name(server.get("headers")), "accept": "application/json, text/event-stream"}
        self._calls = jsonrpc.Calls[bool]()

    async def initialized(self, version: str) -> None:
        self._headers["mcp-protocol-version"] = version
        await self._tell(jsonrpc.Notification("notifications/initialized"))

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _tell(self, message: jsonrpc.Message) -> None:
        with suppress(httpx.HTTPError):
            await self._client.post(self._url, headers=self._headers, content=jsonrpc.encode(message))

    async def call(self, method: str, params: JsonObject) -> Answer:
        request = self._calls.make(method, params, True)
        try:
            return await self._exchange(request)
        except httpx.ConnectError:
            raise NotSent("it cannot be reached") from None
        except (httpx.HTTPError, jsonrpc.Malformed, LineTooLong) as exc:
            raise Hangup(type(exc).__name__) from None
        except trio.Cancelled:
            with trio.move_on_after(0.2, shield=True):
                await self._tell(_cancelled(request.id))
            raise

    async def _exchange(self, request: jsonrpc.Request, redirects: int = 2) -> Answer:
        body = jsonrpc.encode(request)
        async with self._client.stream("POST", self._url, headers=self._headers, content=body) as response:
            # Follow a redirect only to the same server, since the headers may hold a key.
            target = response.next_request.url if response.next_request else None
            origin = response.url.scheme, response.url.netloc
            same_server = target and (target.scheme, target.netloc) == origin
            if response.status_code in (307, 308) and same_server and redirects:
                self._url = str(target)
                return await self._exchange(request, redirects - 1)
            if not response.is_success:
                raise (Hangup if response.is_server_error else NotSent)(f"HTTP {response.status_code}")
            if session := response.headers.get("mcp-session-id"):
                self._headers["mcp-session-id"] = session
            if "text/event-stream" in response.headers.get("content-type", ""):
                reader = SseReader()
                async for data in response.aiter_bytes():
                    for event in filter(None, reader.feed(data)):
                        if answer := await self._take(event):
                            return answer
            elif answer := await self._take(await read_some(response, AGENT_LINE_BYTES)):
                return answer
        raise Hangup("it sent no answer")

    async def _take(self, text: str) -> Answer | None:
        message = jsonrpc.decode(text)
        if isinstance(message, jsonrpc.Request):
            await self._tell(_reply_to(message))
        elif isinstance(message, jsonrpc.Success | jsonrpc.Failure) and self._calls.settle(message):
            return message
        return None
