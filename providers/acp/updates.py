"""Reads `session/update` leniently: a field of the wrong type counts as absent, and an update
that makes no sense without it is kept whole as `raw`."""

from collections import OrderedDict
from typing import Any

from ...protocol import events
from ...protocol.acp import SYNTHETIC, objects
from ...protocol.limits import OPEN_TOOL_CALLS
from ...protocol.text import JsonObject
from ..interface import CLOSED, Chunk, Report, ToolUpdate
from ..shapes import text_content
from ..tail import Spool
from ..translation.common import field

_ROLES = {"agent_message_chunk": "agent", "agent_thought_chunk": "thought"}
_STATUSES = ("pending", "in_progress", *CLOSED)
#: For each field of a tool call: its name in `events.Call`, and its type (None allows any type).
_CALL_FIELDS = {
    "title": ("title", str),
    "name": ("name", str),
    "kind": ("kind", str),
    "content": ("content", list),
    "locations": ("locations", list),
    "rawInput": ("raw_input", None),
    "rawOutput": ("raw_output", None),
    "_meta": ("meta", dict),
}
_TERMINAL_OUTPUT = ("terminal_output", "terminal_output_delta")
#: More than a session keeps, open or closed. An update to a call that has been forgotten begins a new call.
_CALLS_REMEMBERED = 2 * OPEN_TOOL_CALLS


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
    """Translates every update but those to options and to usage, which `Options` and `Dialect` read."""

    def __init__(self) -> None:
        #: The latest calls' ids, with the one that was last heard of at the end.
        self._announced: OrderedDict[str, None] = OrderedDict()
        self._spools: dict[str, Spool] = {}

    def tool(self, fields: JsonObject, ref: str, *, announces: bool = False) -> ToolUpdate:
        # Some agents update, or ask about, a call that they never announced.
        begins = announces or ref not in self._announced
        self._announced[ref] = None
        self._announced.move_to_end(ref)
        if len(self._announced) > _CALLS_REMEMBERED:
            self._spools.pop(self._announced.popitem(last=False)[0], None)
        call, status, execution = {}, fields.get("status"), None
        for key in fields:
            if key in _CALL_FIELDS:
                (name, cls), value = _CALL_FIELDS[key], fields[key]
                if type(value) is cls and value != {}:
                    call[name] = objects(value) if cls is list else value
                elif cls is None and value is not None:
                    call[name] = value
        if meta := call.get("meta"):
            execution = field(meta, SYNTHETIC, str)
            if not (call.get("content") or meta.keys().isdisjoint(_TERMINAL_OUTPUT)):
                self._show_terminal_output(ref, call)
        if ref in self._spools and status in CLOSED:
            whole = text_content(self._spools.pop(ref).whole())
            call["content"] = [whole, *(item for item in objects(fields.get("content")) if item != whole)]
        return ToolUpdate(ref, begins, status if status in _STATUSES else None, call, execution)

    def _show_terminal_output(self, ref: str, call: dict[str, Any]) -> None:
        """Some agents put a command's output only in `_meta`, where no client would look for it."""
        for name in _TERMINAL_OUTPUT:
            if piece := field(call["meta"].get(name), "data", str):
                call["content"] = self._spools.setdefault(ref, Spool()).add(piece)
                if rest := {key: value for key, value in call.pop("meta").items() if key != name}:
                    call["meta"] = rest
                return

    def translate(self, update: JsonObject) -> Report | None:
        # Nearly every update is a chunk or a call, and `match` is slow to rule a case out.
        kind, id = str(update.get("sessionUpdate")), update.get("toolCallId")
        if kind in _ROLES:
            return chunk(_ROLES[kind], update)
        if kind in ("tool_call", "tool_call_update") and isinstance(id, (str, int)):
            return self.tool(update, str(id), announces=kind == "tool_call")
        match update:
            case {"sessionUpdate": "user_message_chunk"}:
                return None  # An echo: the prompt is in `turn.queued` already.
            case {"sessionUpdate": "plan", "entries": list(entries)}:
                return events.Plan(objects(entries))
            case {"sessionUpdate": "plan_update", "plan": {"planId": str(id)} as plan}:
                return events.Plan(objects(plan.get("entries")), id, field(plan, "content", str))
            case {"sessionUpdate": "plan_removed", "planId": str(id)}:
                return events.Plan([], id, removed=True)
            case {"sessionUpdate": "available_commands_update", "availableCommands": list(commands)}:
                return events.Commands(objects(commands))
            case {"sessionUpdate": "session_info_update"}:
                return events.Info(field(update, "title", str)) if "title" in update else None
            case {"sessionUpdate": "notice", "title": str(title)}:
                severity = field(update, "severity", str) or "info"
                return events.Notice(severity, title, field(update, "description", str))
            case {"sessionUpdate": "compaction_update" | "compaction_summary_chunk", "compactionId": str(id)}:
                return events.Compaction(
                    id,
                    status=field(update, "status", str),
                    summary=(summary := field(update, "summary", list)) and objects(summary),
                    content=field(update, "content", dict),
                    error=field(update, "error", str),
                )
            case {"sessionUpdate": "subagent_update" | "session_message" | "session_message_chunk"}:
                return events.Subagent(update)
        return events.Raw(update)
