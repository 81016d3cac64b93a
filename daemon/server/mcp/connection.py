"""One bridge's connection to `/mcp`. It carries MCP, with the additions that `mcp_bridge.relay` lists."""

import trio
from attrs import frozen

from ....protocol import jsonrpc
from ....protocol.convert import from_params
from ....protocol.errors import Invalid, NotFound, Refused
from ....protocol.text import JsonObject, clip, dumps
from ....protocol.version import VERSION
from ....providers.sandbox.places import BRIDGE_CALLER, BRIDGE_PATH
from ...jobs.starts import Caller, Outsider
from ...mcp_bridge import relay
from ...sessions.api import Task
from ..channel import Call, Channel
from ..control import DaemonControl
from ..handshake import AcceptedClient
from . import tools
from .calls import Calls

#: The revisions of MCP that begin with `initialize`, and the one that needs no handshake.
_WITH_HANDSHAKE, _CURRENT = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"), "2026-07-28"
_SERVER = {"name": "turnkeeper", "version": VERSION}
_OFFER = {"capabilities": {"tools": {}}, "instructions": tools.INSTRUCTIONS}
_UNCACHED = {"cacheScope": "private", "ttlMs": 0}


@frozen
class _Hello:
    session_id: str | None = None
    outsider: Outsider | None = None


@frozen
class _Receipt:
    keys: list[str]


class _UnknownRevision(Invalid):
    def __init__(self, asked: str) -> None:
        super().__init__(f"MCP's revision {asked} is not supported.", code=-32022)
        self._asked = asked

    def to_failure(self, id: jsonrpc.Id) -> jsonrpc.Failure:
        return jsonrpc.Failure(id, self.code, str(self), {"supported": [_CURRENT], "requested": self._asked})


class McpConnection:
    def __init__(self, client: AcceptedClient, control: DaemonControl) -> None:
        self._control = control
        self._channel = Channel(client.websocket, client.outgoing, lambda refusal, id: refusal.to_failure(id))
        #: A sandbox's bridge is not believed about its caller. The holder names that in the request.
        self._fixed = client.path == BRIDGE_PATH
        named = dict(client.request.headers).get(BRIDGE_CALLER, b"").decode(errors="replace")
        self._caller = Caller(named) if self._fixed else None
        #: By the id of a request: the results that its reply has claimed.
        self._claimed: dict[jsonrpc.Id, list[Task]] = {}

    async def run(self) -> None:
        try:
            async with self._channel.opened() as nursery:
                await self._channel.serve(nursery, self._answer, self._notice)
        finally:
            for tasks in self._claimed.values():
                self._control.delegation.release(tasks)

    async def close(self) -> None:
        await self._channel.close()

    def _notice(self, message: jsonrpc.Message) -> None:
        match message:
            case jsonrpc.Notification("notifications/cancelled", {"requestId": int(id) | str(id)}):
                self._channel.cancel(id)
                self._control.delegation.release(self._claimed.pop(id, ()))

    async def _answer(self, call: Call) -> str:
        call.placed.set()  # A receipt still takes effect before any later `wait`.
        params = call.message.params if isinstance(call.message.params, dict) else {}
        with call.cancellable():
            return dumps(await self._call(call.id, call.message.method, params))

    async def _call(self, id: jsonrpc.Id, method: str, params: JsonObject) -> JsonObject:
        if method == relay.HELLO:
            hello = from_params(params, _Hello, ignore_unknown=True)
            if not self._fixed:
                self._caller = (
                    Caller.outside(hello.outsider) if hello.outsider else Caller(hello.session_id or "")
                )
            return {}
        if self._caller is None:
            raise Invalid("Connect through `turnkeeper mcp`.")
        meta = params.get("_meta")
        asked = meta.get("io.modelcontextprotocol/protocolVersion") if isinstance(meta, dict) else None
        if asked not in (None, _CURRENT, *_WITH_HANDSHAKE):
            raise _UnknownRevision(clip(str(asked)))
        complete = {"resultType": "complete"}
        match method:
            case "initialize":
                asked = params.get("protocolVersion")
                agreed = asked if asked in _WITH_HANDSHAKE else _WITH_HANDSHAKE[-1]
                return {"protocolVersion": agreed, "serverInfo": _SERVER, **_OFFER}
            case "server/discover":
                about = {"_meta": {"io.modelcontextprotocol/serverInfo": _SERVER}}
                return {"supportedVersions": [_CURRENT], **_OFFER, **_UNCACHED, **complete, **about}
            case "ping":
                return {}
            case "tools/list":
                return {"tools": tools.listing(), **_UNCACHED, **complete}
            case "tools/call":
                return await self._call_tool(self._caller, id, params) | complete
            case relay.RECEIVED:
                await self._confirm(self._caller, from_params(params, _Receipt).keys).wait()
                return {}
        raise NotFound(f"There is no method `{clip(method)}`.", code=jsonrpc.METHOD_NOT_FOUND)

    def _confirm(self, caller: Caller, keys: list[str]) -> trio.Event:
        self._claimed = {id: tasks for id, tasks in self._claimed.items() if tasks[0].key not in keys}
        return self._control.delegation.confirm(caller, keys)

    async def _call_tool(self, caller: Caller, id: jsonrpc.Id, params: JsonObject) -> JsonObject:
        if not isinstance(name := params.get("name"), str) or name not in tools.TOOLS:
            raise Invalid(f"There is no tool `{clip(str(name))}`. Use one of: {', '.join(tools.TOOLS)}.")
        try:
            tool = tools.read_call(name, params.get("arguments"))
            key, waited = str(params.get(relay.KEY)), params.get(relay.WAITED) or 0
            reply = await Calls(self._control, caller).call(tool, key, waited)
        except Refused as refusal:
            if self._control.stopping.is_set():
                await trio.sleep_forever()  # The bridge asks the next daemon.
            return relay.tool_error(str(refusal))
        except ValueError as exc:
            return relay.tool_error(f"The request {exc}.")
        content = [{"type": "text", "text": dumps(reply.content)}]
        result = {"content": content, "structuredContent": reply.content, "isError": reply.failed}
        if reply.claimed:
            self._claimed.setdefault(id, []).extend(reply.claimed)
            result[relay.RECEIPT] = [task.key for task in reply.claimed]
        return result
