"""One connection to an MCP server, in whichever revision of the protocol the server speaks.

Revision 2026-07-28 has no handshake: each request names its revision. Earlier ones begin with `initialize`.
"""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from ....protocol import jsonrpc
from ....protocol.acp import objects
from ....protocol.backoff import backoff
from ....protocol.text import JsonObject, clip
from ....protocol.version import VERSION
from ...translation.common import field
from ..peer import Answer, Hangup, NotSent
from ..tools.tool import ToolError
from .http import Http
from .stdio import Stdio
from .transport import EXIT_SECONDS, VERSION_KEY

_CURRENT, _WITH_HANDSHAKE = "2026-07-28", "2025-11-25"
_CLIENT = {"name": "turnkeeper", "version": VERSION}
_HELLO = {"protocolVersion": _WITH_HANDSHAKE, "capabilities": {}, "clientInfo": _CLIENT}
_META = {
    VERSION_KEY: _CURRENT,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
#: An older server may never answer a method that it does not know.
_DISCOVER_SECONDS = 5
_PAGES = 50
_ROUND_TRIPS = 10
_LONGEST_WAIT = 60
#: Changes made before a subscription was acknowledged are not announced, so that counts as a change too.
_CHANGES = ("notifications/tools/list_changed", "notifications/subscriptions/acknowledged")


def _result(answer: Answer, method: str) -> Any:
    if isinstance(answer, jsonrpc.Failure):
        raise ToolError(f"The server refused `{method}`: {clip(answer.message, 2000)}")
    return answer.result


class Connection:
    def __init__(self, settings: JsonObject) -> None:
        #: Whether the server's tools may have changed since they were last listed.
        self.stale = False
        self._settings = settings
        self._transport = (
            Http(settings, self._on_notification) if "url" in settings else Stdio(self._on_notification)
        )
        self._is_current = False
        self._tools_capability: JsonObject | None = None
        self._listening = trio.CancelScope()

    async def open(self, cwd: Path, nursery: trio.Nursery, *, discover: bool) -> None:
        """Agree on a revision. With `discover`, try the current one first."""
        if isinstance(self._transport, Stdio):
            await self._transport.start(self._settings, cwd, nursery)
        server = (await self._discover(_DISCOVER_SECONDS) if discover else None) or await self._shake_hands()
        self._tools_capability = field(field(server, "capabilities", dict), "tools", dict)
        if self._tools_capability is not None:
            nursery.start_soon(self._listen)

    async def aclose(self) -> None:
        self._listening.cancel()
        with trio.move_on_after(EXIT_SECONDS + 0.2, shield=True):
            await self._transport.aclose()

    async def _discover(self, seconds: float) -> Any:
        """The server's description, if it speaks the current revision."""
        with trio.move_on_after(seconds):
            answer = await self._transport.call("server/discover", {"_meta": _META})
            server = answer.result if isinstance(answer, jsonrpc.Success) else None
            self._is_current = _CURRENT in (field(server, "supportedVersions", list) or [])
            return server if self._is_current else None
        return None

    async def _shake_hands(self) -> Any:
        answer = await self._transport.call("initialize", _HELLO)
        # A server of the current revision refuses the handshake, and may only have been slow to start.
        if isinstance(answer, jsonrpc.Failure) and (server := await self._discover(math.inf)):
            return server
        server = _result(answer, "initialize")
        await self._transport.initialized(field(server, "protocolVersion", str) or _WITH_HANDSHAKE)
        return server

    async def _request(self, method: str, params: JsonObject) -> Any:
        meta = {"_meta": _META} if self._is_current else {}
        return _result(await self._transport.call(method, params | meta), method)

    def _on_notification(self, notification: jsonrpc.Notification) -> None:
        self.stale |= notification.method in _CHANGES

    @property
    def _announces_changes(self) -> bool:
        return bool(field(self._tools_capability, "listChanged", bool))

    async def _listen(self) -> None:
        with self._listening, suppress(ToolError):
            if not self._is_current:
                await self._transport.listen()
                return
            pauses = backoff(1, _LONGEST_WAIT)
            while self._announces_changes:
                with suppress(Hangup):
                    await self._request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
                await trio.sleep(next(pauses))

    async def list_tools(self) -> tuple[list[JsonObject], list[str]]:
        """The tools that can be called, and the names of those that cannot."""
        self.stale = False
        listed: list[JsonObject] = []
        params: JsonObject = {}
        for _ in range(0 if self._tools_capability is None else _PAGES):
            page = await self._request("tools/list", params)
            listed += (tool for tool in objects(field(page, "tools", list)) if field(tool, "name", str))
            if not (cursor := field(page, "nextCursor", str)):
                break
            params = {"cursor": cursor}
        usable = self._transport.usable(listed)
        return usable, sorted({tool["name"] for tool in listed} - {tool["name"] for tool in usable})

    async def call_tool(self, name: str, arguments: JsonObject) -> Any:
        params = {"name": name, "arguments": arguments}
        result = await self._request("tools/call", params)
        # The announcement of a change that this call made may arrive after the model's next request.
        self.stale |= self._announces_changes
        for _ in range(_ROUND_TRIPS):
            if field(result, "resultType", str) != "input_required":
                return result
            if result.get("inputRequests"):
                raise ToolError("The server asked for input, which this agent cannot give.")
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            try:
                result = await self._request("tools/call", params | state)
            except NotSent as exc:
                raise Hangup(*exc.args) from None  # The server has acted on the call's first request.
        raise ToolError(f"The server had not finished after {_ROUND_TRIPS} requests.")
