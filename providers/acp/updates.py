"""Reads `session/update` leniently: a field of the wrong type counts as absent, and an update
that makes no sense without it is kept whole as `raw`."""

from typing import Any, TypeVar

from ...protocol import events
from ...protocol.acp import SYNTHETIC, objects
from ...protocol.text import JsonObject
from ..interface import Chunk, Report, ToolUpdate

T = TypeVar("T")

_ROLES = {"agent_message_chunk": "agent", "agent_thought_chunk": "thought"}
_STATUSES = ("pending", "in_progress", "completed", "failed", "cancelled")


def field(fields: Any, name: str, cls: type[T]) -> T | None:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if type(value) is cls else None


def _objects(fields: JsonObject, name: str) -> list[JsonObject] | None:
    return objects(fields[name]) if isinstance(fields.get(name), list) else None


def _chunk(role: str, update: JsonObject) -> Report | None:
    content = update.get("content")
    if not isinstance(content, dict) or not isinstance(kind := content.get("type"), str):
        return events.Raw(update)
    if kind == "text":
        if not isinstance(text := content.get("text"), str):
            return events.Raw(update)
        if not text:
            return None
    return Chunk(role, field(update, "messageId", str), content)


class Updates:
    """Translates all but the updates to modes and config options, which `Options` handles."""

    def __init__(self) -> None:
        self._announced: set[str] = set()

    def tool(self, fields: JsonObject, ref: str, *, announces: bool = False) -> ToolUpdate:
        # Some agents update, or ask about, a call that they never announced.
        begins = announces or ref not in self._announced
        self._announced.add(ref)
        call = events.Call(
            title=field(fields, "title", str),
            name=field(fields, "name", str),
            kind=field(fields, "kind", str),
            content=_objects(fields, "content"),
            locations=_objects(fields, "locations"),
            raw_input=fields.get("rawInput"),
            raw_output=fields.get("rawOutput"),
            meta=field(fields, "_meta", dict) or None,
        )
        status = fields.get("status")
        execution = field(call.meta, SYNTHETIC, str)
        return ToolUpdate(ref, begins, status if status in _STATUSES else None, call, execution)

    def translate(self, update: JsonObject) -> Report | None:
        if role := _ROLES.get(str(update.get("sessionUpdate"))):
            return _chunk(role, update)
        match update:
            case {"sessionUpdate": "user_message_chunk"}:
                return None  # An echo: the prompt is in `turn.queued` already.
            case {
                "sessionUpdate": "tool_call" | "tool_call_update" as kind,
                "toolCallId": str() | int() as id,
            }:
                return self.tool(update, str(id), announces=kind == "tool_call")
            case {"sessionUpdate": "plan", "entries": list(entries)}:
                return events.Plan(objects(entries))
            case {"sessionUpdate": "plan_update", "plan": {"planId": str(id)} as plan}:
                return events.Plan(objects(plan.get("entries")), id, field(plan, "content", str))
            case {"sessionUpdate": "plan_removed", "planId": str(id)}:
                return events.Plan([], id, removed=True)
            case {"sessionUpdate": "available_commands_update", "availableCommands": list(commands)}:
                return events.Commands(objects(commands))
            case {"sessionUpdate": "usage_update"}:
                used, size = field(update, "used", int), field(update, "size", int)
                return events.Usage(used, size, field(update, "cost", dict))
            case {"sessionUpdate": "session_info_update"}:
                return events.Info(field(update, "title", str)) if "title" in update else None
            case {"sessionUpdate": "notice", "title": str(title)}:
                severity = field(update, "severity", str) or "info"
                return events.Notice(severity, title, field(update, "description", str))
            case {"sessionUpdate": "compaction_update" | "compaction_summary_chunk", "compactionId": str(id)}:
                return events.Compaction(
                    id,
                    status=field(update, "status", str),
                    summary=_objects(update, "summary"),
                    content=field(update, "content", dict),
                    error=field(update, "error", str),
                )
            case {"sessionUpdate": "subagent_update" | "session_message" | "session_message_chunk"}:
                return events.Subagent(update)
        return events.Raw(update)
