"""An MCP server's tools, as the agent's own. The server is connected again when it has gone."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import trio
from attrs import define

from ....protocol.acp import objects, text_block
from ....protocol.text import JsonObject, dumps
from ...translation.common import field
from ..apis.reply import ToolSpec
from ..content import from_block
from ..errors import Fault
from ..history import Content, Text
from ..peer import Hangup, NotSent
from ..repair import NAME_LENGTH, valid_name
from ..tools.tool import Action, Tool, ToolError, Unfinished
from .connection import Connection

_START_SECONDS = 30
_LIST_SECONDS = 10
_COMBINATORS = ("anyOf", "oneOf", "allOf")


class Unusable(Exception):
    pass


def flat_schema(schema: JsonObject) -> JsonObject:
    """Flatten a top-level `anyOf`, `oneOf` or `allOf`, which makes the APIs refuse the whole request."""
    branches = [branch for name in _COMBINATORS for branch in objects(schema.get(name))]
    properties = {
        k: v for part in (*branches, schema) for k, v in (field(part, "properties", dict) or {}).items()
    }
    rest = {name: value for name, value in schema.items() if name not in (*_COMBINATORS, "enum", "not")}
    return {**rest, "type": "object", "properties": properties}


def _content(result: object) -> list[Content]:
    blocks = list(objects(field(result, "content", list)))
    has_text = any((field(block, "text", str) or "").strip() for block in blocks)
    if not has_text and isinstance(result, dict) and result.get("structuredContent") is not None:
        others = (block for block in blocks if block.get("type") != "text")
        blocks = [text_block(dumps(result["structuredContent"])), *others]
    return list(map(from_block, blocks))


@define(eq=False)
class Server:
    _settings: JsonObject
    _cwd: Path
    #: The time allowed for a call.
    _seconds: float
    #: Where the connection's tasks run.
    _nursery: trio.Nursery
    _notice: Callable[[str, str], None]
    tools: Sequence[Tool] = ()
    _connection: Connection | None = None
    _left_out: Sequence[str] = ()

    async def start(self) -> None:
        """Connect. If that fails, send a notice, and go on with no tools."""
        try:
            await self._connect()
        except Unusable as exc:
            self._notice(f"The MCP server `{self._settings.get('name')}` is unavailable", str(exc))

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.aclose()

    async def refresh(self) -> None:
        """List the tools again if they may have changed. If that fails, the last list stays."""
        if self._connection and self._connection.stale:
            with trio.move_on_after(_LIST_SECONDS), suppress(Hangup, ToolError):
                await self._list(self._connection)

    async def _list(self, connection: Connection) -> None:
        listed, left_out = await connection.list_tools()
        self.tools = list(map(self._as_tool, listed))
        if left_out and left_out != self._left_out:
            title = f"Tools of the MCP server `{self._settings.get('name')}` are left out"
            self._notice(title, f"The `x-mcp-header` annotations of {', '.join(left_out)} are invalid.")
        self._left_out = left_out

    async def _connect(self) -> None:
        try:
            try:
                await self._open(discover=True)
            except (Hangup, trio.TooSlowError):
                # Some older servers exit or hang when their first request is not `initialize`.
                await self._open(discover=False)
        except trio.TooSlowError:
            raise Unusable(f"It was not ready within {_START_SECONDS} s.") from None
        except OSError as exc:
            raise Unusable(f"Cannot run `{self._settings.get('command')}`: {exc.strerror}.") from None
        except Hangup as exc:
            raise Unusable(f"The connection to it failed ({str(exc) or 'it exited'}).") from None
        except (ToolError, Fault, ValueError, httpx.InvalidURL) as exc:
            raise Unusable(str(exc)) from None

    async def _open(self, *, discover: bool) -> None:
        await self.aclose()
        connection = Connection(self._settings)
        try:
            with trio.fail_after(_START_SECONDS):
                await connection.open(self._cwd, self._nursery, discover=discover)
                await self._list(connection)
        except BaseException:
            await connection.aclose()
            raise
        self._connection = connection

    async def _send(self, name: str, arguments: JsonObject) -> Any:
        if self._connection is None:
            raise NotSent
        with trio.fail_after(self._seconds):
            return await self._connection.call_tool(name, arguments)

    async def _run(self, name: str, arguments: JsonObject) -> Sequence[Content]:
        try:
            try:
                result = await self._send(name, arguments)
            except NotSent:
                # The server exited or forgot the session. It never took the call, so a retry is safe.
                await self._connect()
                result = await self._send(name, arguments)
        except (NotSent, Unusable) as exc:
            raise Unfinished("never_ran", f"Its MCP server is unavailable: {exc}") from None
        except trio.TooSlowError:
            why = f"Its MCP server gave no answer in {self._seconds:g} s."
            raise Unfinished("may_have_run", why) from None
        except Hangup:
            raise Unfinished("may_have_run", "The connection to its MCP server was lost.") from None
        parts = _content(result)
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
