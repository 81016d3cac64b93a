"""Tools from MCP servers, over stdio or streamable HTTP.

The official SDK would double the agent's memory and start-up time, for three methods.
"""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import httpx
import trio

from ...protocol import jsonrpc
from ...protocol.acp import objects
from ...protocol.limits import AGENT_LINE_BYTES
from ...protocol.lines import LineTooLong
from ...protocol.text import JsonObject, clip, dumps
from ...protocol.version import VERSION
from ..acp.updates import field
from .apis.reply import ToolSpec
from .content import from_block
from .endpoint import http_client, read_some
from .history import Content, Text
from .peer import Answer, Hangup, Peer
from .repair import NAME_LENGTH, valid_name
from .sse import SseReader
from .tools.tool import Action, Tool, ToolError, Unfinished

PROTOCOL = "2025-11-25"
START_SECONDS = 30
_PAGES = 50


class Unusable(Exception):
    pass


class _Transport(Protocol):
    async def call(self, method: str, params: JsonObject) -> Answer: ...

    async def initialized(self, version: str) -> None: ...


def _pairs(server: JsonObject, name: str) -> dict[str, str]:
    return {str(pair.get("name")): str(pair.get("value")) for pair in objects(server.get(name))}


def _cancelled(id: jsonrpc.Id) -> jsonrpc.Notification:
    return jsonrpc.Notification("notifications/cancelled", {"requestId": id})


def _reply_to(request: jsonrpc.Request) -> Answer:
    if request.method == "ping":
        return jsonrpc.Success(request.id, {})
    return jsonrpc.Failure(request.id, jsonrpc.METHOD_NOT_FOUND, "Method not found")


class _Stdio(Peer):
    """The server is a child of this process, so it is killed with the rest of the tree."""

    async def start(self, server: JsonObject, cwd: Path, nursery: trio.Nursery) -> None:
        argv = [server["command"], *server.get("args", [])]
        env = {**os.environ, **_pairs(server, "env")}
        pipe = subprocess.PIPE
        self.process = await trio.lowlevel.open_process(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe)
        assert self.process.stdin and self.process.stdout
        nursery.start_soon(self.run, self.process.stdout, self.process.stdin, self._handle)

    def _handle(self, message: jsonrpc.Request | jsonrpc.Notification) -> None:
        if isinstance(message, jsonrpc.Request):
            self.send(_reply_to(message))

    async def initialized(self, version: str) -> None:
        self.send(jsonrpc.Notification("notifications/initialized"))


class _Http:
    def __init__(self, server: JsonObject) -> None:
        self._url = server["url"]
        self._client = http_client(self._url)
        self._headers = {**_pairs(server, "headers"), "accept": "application/json, text/event-stream"}
        self._calls = jsonrpc.Calls[bool]()

    async def initialized(self, version: str) -> None:
        self._headers["mcp-protocol-version"] = version
        await self._tell(jsonrpc.Notification("notifications/initialized"))

    async def _tell(self, message: jsonrpc.Message) -> None:
        with suppress(httpx.HTTPError):
            await self._client.post(self._url, headers=self._headers, content=jsonrpc.encode(message))

    async def call(self, method: str, params: JsonObject) -> Answer:
        request = self._calls.make(method, params, True)
        try:
            return await self._exchange(request)
        except (httpx.HTTPError, jsonrpc.Malformed, LineTooLong) as exc:
            raise Hangup(type(exc).__name__) from None
        except trio.Cancelled:
            with trio.move_on_after(0.2, shield=True):
                await self._tell(_cancelled(request.id))
            raise

    async def _exchange(self, request: jsonrpc.Request) -> Answer:
        body = jsonrpc.encode(request)
        async with self._client.stream("POST", self._url, headers=self._headers, content=body) as response:
            if not response.is_success:
                raise Hangup(f"HTTP {response.status_code}")
            if session := response.headers.get("mcp-session-id"):
                self._headers["mcp-session-id"] = session
            if "text/event-stream" not in response.headers.get("content-type", ""):
                if answer := await self._take(await read_some(response, AGENT_LINE_BYTES)):
                    return answer
            else:
                reader = SseReader()
                async for data in response.aiter_bytes():
                    for event in filter(None, reader.feed(data)):
                        if answer := await self._take(event):
                            return answer
        raise Hangup("it sent no answer")

    async def _take(self, text: str) -> Answer | None:
        message = jsonrpc.decode(text)
        if isinstance(message, jsonrpc.Request):
            await self._tell(_reply_to(message))
        elif isinstance(message, jsonrpc.Success | jsonrpc.Failure) and self._calls.settle(message):
            return message
        return None


async def _result(transport: _Transport, method: str, params: JsonObject) -> Any:
    answer = await transport.call(method, params)
    if isinstance(answer, jsonrpc.Failure):
        raise ToolError(f"The server refused `{method}`: {clip(answer.message, 2000)}")
    return answer.result


async def _run(transport: _Transport, name: str, arguments: JsonObject, seconds: float) -> Sequence[Content]:
    try:
        with trio.fail_after(seconds):
            result = await _result(transport, "tools/call", {"name": name, "arguments": arguments})
    except trio.TooSlowError:
        raise Unfinished(f"Its MCP server did not answer within {seconds:g} s.") from None
    except Hangup:
        raise Unfinished("The connection to its MCP server was lost.") from None
    parts = [from_block(block) for block in objects(field(result, "content", list))]
    if not parts and (structured := field(result, "structuredContent", dict)):
        parts = [Text(dumps(structured))]
    if field(result, "isError", bool):
        raise ToolError("\n".join(part.text for part in parts if isinstance(part, Text)))
    return parts


def _as_tool(transport: _Transport, server: str, listed: JsonObject, seconds: float) -> Tool:
    name = listed["name"]
    full = f"mcp__{server}__{name}"
    if valid_name(full) != full:
        # Two names that differ only in what was cut or replaced must stay apart.
        full = f"{valid_name(full)[: NAME_LENGTH - 7]}_{hashlib.sha256(full.encode()).hexdigest()[:6]}"
    schema = {"properties": {}, **(field(listed, "inputSchema", dict) or {}), "type": "object"}

    def prepare(arguments: JsonObject) -> Action:
        # It always asks: a server's own hint that a tool only reads is no evidence.
        return Action(f"{server}: {name}", "other", partial(_run, transport, name, arguments, seconds))

    return Tool(
        ToolSpec(full, field(listed, "description", str) or name, schema), prepare, checks_itself=True
    )


async def _list_tools(transport: _Transport) -> list[JsonObject]:
    hello = {
        "protocolVersion": PROTOCOL,
        "capabilities": {},
        "clientInfo": {"name": "turnkeeper", "version": VERSION},
    }
    server = await _result(transport, "initialize", hello)
    await transport.initialized(field(server, "protocolVersion", str) or PROTOCOL)
    listed: list[JsonObject] = []
    params: JsonObject = {}
    for _ in range(_PAGES if "tools" in (field(server, "capabilities", dict) or {}) else 0):
        page = await _result(transport, "tools/list", params)
        listed += (tool for tool in objects(field(page, "tools", list)) if field(tool, "name", str))
        if not (cursor := field(page, "nextCursor", str)):
            break
        params = {"cursor": cursor}
    return listed


async def connect(server: JsonObject, cwd: Path, seconds: float, nursery: trio.Nursery) -> list[Tool]:
    """The server's tools, or `Unusable`. The connection lives in `nursery`."""
    transport: _Transport
    try:
        with trio.fail_after(START_SECONDS):
            if "url" in server:
                transport = _Http(server)
            else:
                await (transport := _Stdio(_cancelled)).start(server, cwd, nursery)
            listed = await _list_tools(transport)
    except trio.TooSlowError:
        raise Unusable(f"It was not ready within {START_SECONDS} s.") from None
    except OSError as exc:
        raise Unusable(f"Cannot run `{server.get('command')}`: {exc.strerror}.") from None
    except Hangup as exc:
        raise Unusable(f"The connection to it failed ({str(exc) or 'it exited'}).") from None
    except (ToolError, ValueError, httpx.InvalidURL) as exc:
        raise Unusable(str(exc)) from None
    return [_as_tool(transport, str(server.get("name")), tool, seconds) for tool in listed]
