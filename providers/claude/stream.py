"""Translates Claude Code's text, tool calls and usage."""

from typing import Any

from attrs import evolve

from ...protocol import acp, events
from ...protocol.errors import Problem, Reason
from ...protocol.text import JsonObject
from ..interface import Chunk, Lost, Output, SubagentSaid, ToolUpdate
from ..translation.common import CLAUDE_INPUT, field, total
from . import todos, tools

_ROLES = {"text": "agent", "thinking": "thought"}
_DELTAS = {"text_delta": ("agent", "text"), "thinking_delta": ("thought", "thinking")}


def _models(totals: JsonObject) -> JsonObject:
    return field(totals, "modelUsage", dict) or field(totals, "model_usage", dict) or {}


def _tokens(models: JsonObject) -> tuple[int, int]:
    inputs = "inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"
    counts = acp.objects(list(models.values()))
    return sum(total(count, *inputs) for count in counts), sum(
        total(count, "outputTokens") for count in counts
    )


def _cost(totals: JsonObject) -> float | None:
    return cost if isinstance(cost := totals.get("total_cost_usd"), int | float) else None


class Stream:
    def __init__(self, cwd: str, usage: events.Usage | None = None) -> None:
        #: The kind of API error that Claude's last message reported, in Claude's own terms.
        self.fault: str | None = None
        self._cwd = cwd
        self._message_id: str | None = None
        #: The roles already streamed for the current message. Claude later repeats each block whole.
        self._streamed: set[str] = set()
        self._todos = todos.Todos()
        self._todo_calls: dict[str, tuple[str, JsonObject, bool]] = {}
        #: The titles of the calls that have started a subagent, and the refs of those that have spoken.
        self._subagents: dict[str, str] = {}
        self._spoken: set[str] = set()
        self._context: JsonObject = {}
        self._model: str | None = None
        self._usage = usage or events.Usage()
        #: The input and output tokens that have been counted for the current request.
        self._request = 0, 0
        #: What to add to Claude's totals of tokens and cost. They leave out the turns of a process that was
        #: killed, and include the history of a fork or an import.
        self._missing, self._missing_cost = (0, 0), 0.0
        self._last_cost = 0.0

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
                self._request = 0, 0
            case {"type": "message_delta", "usage": dict(usage)}:
                self._context |= {name: count for name, count in usage.items() if count}
                return [self._count_request()]
        return []

    def _count_request(self) -> events.Usage:
        """Add a request's tokens at once, since Claude gives its totals only as the turn ends."""
        read, written = total(self._context, *CLAUDE_INPUT), total(self._context, "output_tokens")
        counted, self._request = self._request, (read, written)
        self._usage = evolve(
            self._usage,
            used=read + written,
            input_tokens=(self._usage.input_tokens or 0) + max(0, read - counted[0]),
            output_tokens=(self._usage.output_tokens or 0) + max(0, written - counted[1]),
        )
        return self._usage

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
                    if name in todos.TOOLS:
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
        read, written = _tokens(_models(totals))
        self._missing = (self._usage.input_tokens or 0) - read, (self._usage.output_tokens or 0) - written
        self._last_cost = _cost(totals) or 0
        self._missing_cost = (self._usage.cost or {}).get("amount", 0) - self._last_cost

    def _total_cost(self, totals: JsonObject) -> JsonObject | None:
        if (cost := _cost(totals)) is None:
            return None
        if cost < self._last_cost:  # Claude has begun to count again, as after /clear.
            self._missing_cost += self._last_cost
        self._last_cost = cost
        return {"amount": round(cost + self._missing_cost, 6), "currency": "USD"}

    def usage(self, totals: JsonObject, *, final: bool = True) -> list[events.Usage]:
        """Read a result, or an answer to `get_usage`. Both cover the conversation and its subagents."""
        if not (models := _models(totals)):
            return []
        counts = acp.objects(list(models.values()))
        current = [count for name, count in models.items() if name.partition("[")[0] == self._model] or counts
        read, written = _tokens(models)
        counted = self._usage.input_tokens or 0, self._usage.output_tokens or 0
        if final:  # During a turn, the totals may lack a request that has only just been counted.
            self._missing = (
                max(self._missing[0], counted[0] - read),
                max(self._missing[1], counted[1] - written),
            )
        self._usage = evolve(
            self._usage,
            size=max((total(count, "contextWindow") for count in current), default=0) or None,
            cost=self._total_cost(totals),
            input_tokens=max(read + self._missing[0], counted[0]),
            output_tokens=max(written + self._missing[1], counted[1]),
        )
        return [self._usage]
