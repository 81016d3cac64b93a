"""Translates Claude Code's text, tool calls and usage."""

from typing import Any

from ...protocol import acp, events
from ...protocol.errors import Problem, Reason
from ...protocol.text import JsonObject
from ..interface import Chunk, Lost, Output, SubagentSaid, ToolUpdate
from ..translation.common import CLAUDE_INPUT, amount, field, total
from ..translation.meter import Meter, Spent
from . import tools

_ROLES = {"text": "agent", "thinking": "thought"}
_DELTAS = {"text_delta": ("agent", "text"), "thinking_delta": ("thought", "thinking")}


def _models(totals: JsonObject) -> JsonObject:
    return field(totals, "modelUsage", dict) or field(totals, "model_usage", dict) or {}


def _spent(totals: JsonObject) -> Spent:
    inputs, counts = (
        ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"),
        _models(totals).values(),
    )
    read = sum(total(count, *inputs) for count in counts)
    return Spent(
        read, sum(total(count, "outputTokens") for count in counts), amount(totals, "total_cost_usd")
    )


class Stream:
    def __init__(self, cwd: str, usage: events.Usage | None = None) -> None:
        #: The kind of API error that Claude's last message reported, in Claude's own terms.
        self.fault: str | None = None
        self._cwd = cwd
        self._message_id: str | None = None
        #: The roles already streamed for the current message. Claude later repeats each block whole.
        self._streamed: set[str] = set()
        self._todos = tools.Todos()
        self._todo_calls: dict[str, tuple[str, JsonObject, bool]] = {}
        #: The titles of the calls that have started a subagent, and the refs of those that have spoken.
        self._subagents: dict[str, str] = {}
        self._spoken: set[str] = set()
        self._context: JsonObject = {}
        self._model: str | None = None
        self._meter = Meter(usage)
        self._meter.begin_turn()
        #: What has been counted for the current request.
        self._request = Spent()

    def event(self, event: Any) -> list[Output]:
        """Translate one of the Messages API's streaming events, from the main conversation."""
        delta = field(event, "delta", dict)
        if delta and (known := _DELTAS.get(str(delta.get("type")))):
            role, name = known
            if not (text := field(delta, name, str)):
                return []
            self._streamed.add(role)
            return [Chunk(role, self._message_id, {"type": "text", "text": text})]
        match event:
            case {"type": "message_start", "message": dict(message)}:
                self._message_id, self._streamed = field(message, "id", str), set()
                self._context, self._model = field(message, "usage", dict) or {}, field(message, "model", str)
                self._request = Spent()
            case {"type": "message_delta", "usage": dict(usage)}:
                self._context |= {name: count for name, count in usage.items() if count}
                return [self._count_request()]
        return []

    def _count_request(self) -> events.Usage:
        """Add a request's tokens at once, since Claude gives its totals only as the turn ends."""
        request = Spent(total(self._context, *CLAUDE_INPUT), total(self._context, "output_tokens"))
        counted, self._request = self._request, request
        self._meter.note(used=request.read + request.written)
        return self._meter.add(request.beyond(counted))

    def assistant(self, line: JsonObject, message: JsonObject) -> list[Output]:
        own = line.get("parent_tool_use_id") is None
        if own:
            self.fault = field(line, "error", str)
        if line.get("error"):
            return []  # This is an error's text, not the model's. The turn's result repeats it.
        outputs: list[Output] = []
        id = field(message, "id", str)
        for block in acp.objects(message.get("content")):
            match block:
                case {"type": "text", "text": str(said)} if not own and said.strip():
                    self._spoken.add(parent := str(line["parent_tool_use_id"]))
                    outputs.append(SubagentSaid(parent, self._subagents.get(parent, "Subagent"), said))
                case {"type": "text" | "thinking" as kind}:
                    repeated = id == self._message_id and _ROLES[kind] in self._streamed
                    if own and not repeated and (text := field(block, kind, str)):
                        outputs.append(Chunk(_ROLES[kind], id, acp.text_block(text)))
                case {"type": "tool_use", "id": str(ref), "name": str(name), "input": dict(given)}:
                    if name in tools.TODO_TOOLS:
                        self._todo_calls[ref] = name, given, own
                    else:
                        outputs.append(self._announce(ref, name, given))
                case {"type": "redacted_thinking"}:
                    pass
                case _:
                    outputs.append(events.Raw(block))
        return outputs

    def _announce(self, ref: str, name: str, given: JsonObject) -> ToolUpdate:
        call = tools.describe(name, given, self._cwd)
        if name in tools.SUBAGENTS:
            self._subagents[ref] = call["title"]
        return ToolUpdate(ref, True, "in_progress", call)

    def show(self, ref: str) -> None:
        """Show this call as a tool call even if it only edits the plan, because it needs approval."""
        self._todo_calls.pop(ref, None)

    def results(self, line: JsonObject, message: JsonObject, *, stopping: bool) -> list[Output]:
        outputs: list[Output] = []
        details = line.get("tool_use_result")
        for block in acp.objects(message.get("content")):
            if block.get("type") != "tool_result" or not (ref := field(block, "tool_use_id", str)):
                continue
            failed = block.get("is_error") is True
            if call := self._todo_calls.pop(ref, None):
                name, given, own = call
                if not failed:
                    outputs += self._todos.apply(name, given, details) if own else []
                    continue
                outputs.append(self._announce(ref, name, given))
            status = "completed" if not failed else "cancelled" if stopping else "failed"
            # A subagent's result repeats its last message, and would replace all of them.
            repeats = ref in self._subagents and ref in self._spoken and not failed
            outputs.append(ToolUpdate(ref, False, status, {} if repeats else tools.result(block, details)))
            text = field(block, "content", str) or ""
            if failed and text.startswith("Tool permission request failed") and "closed" in text[:200]:
                why = "Claude Code has lost its way to ask for approval. The next prompt restarts it."
                outputs.append(Lost(Problem(Reason.AGENT_ERROR, why)))
        return outputs

    def count_from(self, totals: JsonObject) -> None:
        """Take Claude's totals at its start, which it has restored from the conversation, as paid for."""
        self._meter.totals = _spent(totals)

    def usage(self, totals: JsonObject, *, final: bool = True) -> list[events.Usage]:
        """Read a result, or an answer to `get_usage`. Both cover the conversation and its subagents."""
        if not (models := _models(totals)):
            return []
        current = [count for name, count in models.items() if name.partition("[")[0] == self._model]
        meter, spent = self._meter, _spent(totals)
        meter.note(size=max(total(count, "contextWindow") for count in current or models.values()) or None)
        if spent.dollars < meter.totals.dollars:  # Claude has begun to count again, as after /clear.
            meter.totals = Spent()
        usage = meter.reach_in_turn(spent.beyond(meter.totals))
        if final:  # During a turn, the totals may lack a request that has only just been counted.
            meter.totals = spent
            meter.begin_turn()
        return [usage]
