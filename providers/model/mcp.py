"""Tools from MCP servers.

Only three methods are needed. The official SDK would add pydantic and much else to the agent's process.
"""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import trio

from ...protocol import jsonrpc
from ...protocol.acp import objects
from ...protocol.text import JsonObject, clip, dumps
from ...protocol.version import VERSION
from ..translation.common import field
from .apis.reply import ToolSpec
from .content import from_block
from .errors import Fault
from .history import Content, Text
from .mcp_transports import Http, Stdio, Transport
from .peer import Hangup, NotSent
from .repair import NAME_LENGTH, valid_name
from .tools.tool import Action, Tool, ToolError, Unfinished

_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "turnkeeper", "version": VERSION},
}
_START_SECONDS = 30
_PAGES = 50
_COMBINATORS = ("anyOf", "oneOf", "allOf")


class Unusable(Exception):
    pass


async def _result(transport: Transport, method: str, params: JsonObject) -> Any:
    answer = await transport.call(method, params)
    if isinstance(answer, jsonrpc.Failure):
        raise ToolError(f"The server refused `{method}`: {clip(answer.message, 2000)}")
    return answer.result


async def _list_tools(transport: Transport) -> list[JsonObject]:
    server = await _result(transport, "initialize", _HELLO)
    await transport.initialized(field(server, "protocolVersion", str) or str(_HELLO["protocolVersion"]))
    listed: list[JsonObject] = []
    params: JsonObject = {}
    for _ in range(_PAGES if "tools" in (field(server, "capabilities", dict) or {}) else 0):
        page = await _result(transport, "tools/list", params)
        listed += (tool for tool in objects(field(page, "tools", list)) if field(tool, "name", str))
        if not (cursor := field(page, "nextCursor", str)):
            break
        params = {"cursor": cursor}
    return listed


def flat_schema(schema: JsonObject) -> JsonObject:
    """Flatten a top-level `anyOf`, `oneOf` or `allOf`, which makes the APIs refuse the whole request."""
    branches = [branch for name in _COMBINATORS for branch in objects(schema.get(name))]
    properties = {
        k: v for part in (*branches, schema) for k, v in (field(part, "properties", dict) or {}).items()
    }
    rest = {name: value for name, value in schema.items() if name not in (*_COMBINATORS, "enum", "not")}
    return {**rest, "type": "object", "properties": properties}


class Server:
    def __init__(self, settings: JsonObject, cwd: Path, seconds: float, nursery: trio.Nursery) -> None:
        """`seconds` is the time allowed for a call. The connection lives in `nursery`."""
        self._settings = settings
        self._cwd = cwd
        self._seconds = seconds
        self._nursery = nursery
        self._transport: Transport | None = None

    async def tools(self) -> list[Tool]:
        """Connects, or raises `Unusable`."""
        return [self._as_tool(listed) for listed in await self._connect()]

    async def _connect(self) -> list[JsonObject]:
        await self._disconnect()
        listed = None
        try:
            with trio.fail_after(_START_SECONDS):
                if "url" in self._settings:
                    self._transport = Http(self._settings)
                else:
                    self._transport = pipes = Stdio()
                    await pipes.start(self._settings, self._cwd, self._nursery)
                listed = await _list_tools(self._transport)
                return listed
        except trio.TooSlowError:
            raise Unusable(f"It was not ready within {_START_SECONDS} s.") from None
        except OSError as exc:
            raise Unusable(f"Cannot run `{self._settings.get('command')}`: {exc.strerror}.") from None
        except Hangup as exc:
            raise Unusable(f"The connection to it failed ({str(exc) or 'it exited'}).") from None
        except (ToolError, Fault, ValueError, httpx.InvalidURL) as exc:
            raise Unusable(str(exc)) from None
        finally:
            if listed is None:
                await self._disconnect()

    async def _disconnect(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            with trio.move_on_after(0.2, shield=True):
                await transport.aclose()

    async def _send(self, params: JsonObject) -> Any:
        if self._transport is None:
            raise NotSent
        with trio.fail_after(self._seconds):
            return await _result(self._transport, "tools/call", params)

    async def _run(self, name: str, arguments: JsonObject) -> Sequence[Content]:
        params = {"name": name, "arguments": arguments}
        try:
            try:
                result = await self._send(params)
            except NotSent:
                # The server exited or forgot the session. It never took the call, so a retry is safe.
                await self._connect()
                result = await self._send(params)
        except (NotSent, Unusable) as exc:
            raise Unfinished("never_ran", f"Its MCP server is unavailable: {exc}") from None
        except trio.TooSlowError:
            raise Unfinished(
                "may_have_run", f"Its MCP server gave no answer in {self._seconds:g} s."
            ) from None
        except Hangup:
            raise Unfinished("may_have_run", "The connection to its MCP server was lost.") from None
        parts = [from_block(block) for block in objects(field(result, "content", list))]
        if not parts and (structured := field(result, "structuredContent", dict)):
            parts = [Text(dumps(structured))]
        if field(result, "isError", bool):
            raise ToolError("\n".join(part.text for part in parts if isinstance(part, Text)))
        return parts

    def _as_tool(self, listed: JsonObject) -> Tool:
        server, name = self._settings.get("name"), listed["name"]
        full = f"mcp__{server}__{name}"
        if valid_name(full) != full:
            # Add a hash, so that names that differ only in cut or replaced characters stay distinct.
            full = f"{valid_name(full)[: NAME_LENGTH - 7]}_{hashlib.sha256(full.encode()).hexdigest()[:6]}"

        def prepare(arguments: JsonObject) -> Action:
            # Always ask for approval: a server's hint that a tool only reads cannot be trusted.
            return Action(f"{server}: {name}", "other", partial(self._run, name, arguments))

        schema = flat_schema(field(listed, "inputSchema", dict) or {})
        spec = ToolSpec(full, field(listed, "description", str) or name, schema)
        return Tool(spec, prepare, checks_itself=True)
