"""Reads `session/update` leniently: a field of the wrong type counts as absent, and an update
that makes no sense without it is kept whole as `raw`."""

from typing import Any

from attrs import evolve

from ...protocol import events
from ...protocol.acp import SYNTHETIC, objects
from ...protocol.text import JsonObject
from ..interface import Chunk, Report, ToolUpdate
from ..shapes import Spool, text_content
from ..wire import field, total

_ROLES = {"agent_message_chunk": "agent", "agent_thought_chunk": "thought"}
_STATUSES = ("pending", "in_progress", "completed", "failed", "cancelled")
_TERMINAL_OUTPUT = ("terminal_output", "terminal_output_delta")


def _objects(fields: JsonObject, name: str) -> list[JsonObject] | None:
    return objects(fields[name]) if isinstance(fields.get(name), list) else None


def chunk(role: str, update: JsonObject) -> Report | None:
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
        self._spools: dict[str, Spool] = {}
        self._usage = events.Usage()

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
        call = self._with_terminal_output(ref, call, closes=status in _STATUSES[2:])
        return ToolUpdate(ref, begins, status if status in _STATUSES else None, call, execution)

    def _with_terminal_output(self, ref: str, call: events.Call, *, closes: bool) -> events.Call:
        """Some agents put a command's output only in `_meta`, where no client would look for it."""
        for name in _TERMINAL_OUTPUT:
            if call.meta and (piece := field(call.meta.get(name), "data", str)) and not call.content:
                rest = {key: value for key, value in call.meta.items() if key != name}
                call = evolve(
                    call, content=self._spools.setdefault(ref, Spool()).add(piece), meta=rest or None
                )
        if closes and (spool := self._spools.pop(ref, None)):
            return evolve(call, content=[text_content(spool.whole())])
        return call

    def count(self, usage: Any, *, all_turns: bool) -> list[events.Usage]:
        """Take in the tokens that a prompt's reply reports."""
        if field(usage, "inputTokens", int) is None:
            return []
        written, before = total(usage, "outputTokens"), events.Usage() if all_turns else self._usage
        read = total(usage, "inputTokens", "cachedReadTokens", "cachedWriteTokens")
        if whole := total(usage, "totalTokens"):
            read = min(read, max(whole - written, 0))  # Some count cached tokens as input too.
        self._usage = evolve(
            self._usage,
            input_tokens=(before.input_tokens or 0) + read,
            output_tokens=(before.output_tokens or 0) + written,
        )
        return [self._usage]

    def translate(self, update: JsonObject) -> Report | None:
        if role := _ROLES.get(str(update.get("sessionUpdate"))):
            return chunk(role, update)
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
                self._usage = evolve(self._usage, used=used, size=size, cost=field(update, "cost", dict))
                return self._usage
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
