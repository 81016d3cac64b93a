"""What the agent tells, and asks, its ACP client about one session."""

from collections.abc import Callable

from attrs import frozen

from ...protocol import acp, jsonrpc
from ...protocol.text import JsonObject
from ..shapes import ALLOW, REJECT
from ..translation.common import field
from .history import Call, Result, Text
from .peer import Peer
from .tools.tool import Action

_CHUNKS = {"text": "agent_message_chunk", "thinking": "agent_thought_chunk"}


@frozen
class Permission:
    granted: bool
    why_not: str | None = None
    #: Regular expressions for the paths that a search must skip.
    hidden_paths: tuple[str, ...] = ()


@frozen
class Client:
    _peer: Peer
    _session_id: str
    _redact: Callable[[str], str]

    def _update(self, kind: str, fields: JsonObject) -> None:
        params = {"sessionId": self._session_id, "update": {"sessionUpdate": kind, **fields}}
        self._peer.send(jsonrpc.Notification("session/update", params))

    def _redacted(self, diff: JsonObject) -> JsonObject:
        return {name: value and self._redact(value) for name, value in diff.items()}

    def _description(self, call: Call, action: Action | None) -> JsonObject:
        described = {"toolCallId": call.id, "name": call.name, "title": call.name, "rawInput": call.arguments}
        if action is None:
            return described
        locations = [{"path": str(action.path)}] if action.path else []
        shown = {"title": action.title, "kind": action.kind, "locations": locations}
        return described | shown | ({"content": [self._redacted(action.diff)]} if action.diff else {})

    def say(self, kind: str, words: str) -> None:
        self._update(_CHUNKS[kind], {"content": acp.text_block(words)})

    def notice(self, title: str, description: str) -> None:
        description = self._redact(description)  # Servers quote keys in their errors.
        self._update("notice", {"severity": "warning", "title": title, "description": description})

    def usage(self, read: int, written: int, size: int) -> None:
        """Report one request's tokens."""
        meta = {"usage": {"inputTokens": read, "outputTokens": written}}
        self._update("usage_update", {"used": read + written, "size": size, "_meta": meta})

    def announce(self, call: Call, action: Action | None = None) -> None:
        self._update("tool_call", {**self._description(call, action), "status": "pending"})

    def running(self, call: Call) -> None:
        self._update("tool_call_update", {"toolCallId": call.id, "status": "in_progress"})

    def result(self, result: Result, action: Action | None = None) -> None:
        blocks = [
            acp.text_block(part.text)
            if isinstance(part, Text)
            else {"type": "image", "mimeType": part.media_type, "data": part.data}
            for part in result.parts
        ]
        content = [{"type": "content", "content": block} for block in blocks]
        fields: JsonObject = {"toolCallId": result.id, "status": "failed" if result.is_error else "completed"}
        if action and action.diff and not result.is_error:
            content.insert(0, self._redacted(action.diff))
        if result.synthetic:
            fields["_meta"] = {acp.SYNTHETIC: result.synthetic}
        self._update("tool_call_update", {**fields, "content": content})

    async def steering(self) -> list[list[JsonObject]]:
        """Ask for the prompts that the user has sent to the running turn, and that have not been read."""
        answer = await self._peer.call(acp.DRAIN, {"sessionId": self._session_id})
        items = field(answer.result, "items", list) if isinstance(answer, jsonrpc.Success) else None
        return [acp.objects(item.get("content")) for item in acp.objects(items)]

    async def permission(self, call: Call, action: Action) -> Permission:
        """Ask for approval. A read that needs none is still put to the client's rules, if it has any."""
        params = {
            "sessionId": self._session_id,
            "toolCall": self._description(call, action),
            "options": [ALLOW, REJECT],
            "_meta": {acp.DENIAL: True},
        }
        answer = await self._peer.call(
            "session/request_permission" if action.needs_approval else acp.SCREEN, params
        )
        if isinstance(answer, jsonrpc.Failure):
            return Permission(not action.needs_approval and answer.code == jsonrpc.METHOD_NOT_FOUND)
        outcome, meta = field(answer.result, "outcome", dict), field(answer.result, "_meta", dict)
        chosen = field(outcome, "optionId", str) if field(outcome, "outcome", str) == "selected" else None
        hidden = tuple(map(str, field(meta, acp.HIDDEN_PATHS, list) or ()))
        return Permission(chosen == ALLOW["optionId"], field(meta, acp.DENIAL, str), hidden)
