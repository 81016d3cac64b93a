"""Handles agents that depart from ACP, such as by sending a retry as text or a failure as success.

A dialect is picked by the name that the agent gives, so it applies under any provider name.
"""

import re
from typing import Any, ClassVar

from msgspec.structs import replace

from ...protocol import acp, events
from ...protocol.text import JsonObject
from .. import shapes
from ..interface import Chunk, Report, ToolUpdate
from ..translation.common import CLAUDE_INPUT, amount, field, retrying, total
from ..translation.meter import Meter, Spent


def _text(report: Report | None) -> str:
    return field(report.content, "text", str) or "" if isinstance(report, Chunk) else ""


class Dialect:
    """Standard ACP. Each subclass overrides what one agent does differently."""

    #: False if the dialect adds up the cost, since the agent's own total has too much or too little.
    _takes_cost = True
    #: More parameters for the request that opens a conversation.
    setup: ClassVar[JsonObject] = {}
    #: Why a budget would not hold, although the agent's preset says that it does.
    blind_to_budgets: str | None = None
    #: The mode to show for an agent whose own `modes` say nothing about permissions.
    mode: JsonObject | None = None
    #: See `Finished`.
    may_miss_new_tools = False
    #: Whether the agent "loads" a conversation that it has lost, which only the empty replay shows.
    loads_what_is_gone = False
    #: The request with which the agent asks for steering texts, if it is never sent them.
    drain_method: str | None = None

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def created(self, reply: Any) -> None:
        pass

    def begin_turn(self) -> None:
        pass

    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        return report

    def usage(self, update: JsonObject) -> events.Usage:
        """Read a `usage_update`."""
        cost = {"cost": field(update, "cost", dict)} if self._takes_cost else {}
        return self._meter.note(used=field(update, "used", int), size=field(update, "size", int), **cost)

    def count(self, update: JsonObject) -> events.Usage | None:
        """Count what the update says was spent, if it says anything."""
        return None

    def count_turn(self, spent: Spent) -> events.Usage:
        """Count the `usage` in a prompt's reply."""
        return self._meter.reach_in_turn(spent)

    def usage_prompt(self, tool: ToolUpdate | None) -> list[JsonObject] | None:
        """The prompt that makes the agent give its totals, if one is due. The translator must send it.

        The translator asks as a conversation opens, at each update of a tool call, and as a turn ends.
        """
        return None

    def replayed(self, report: Report | None) -> Report | None:
        return report

    def notified(self, method: str, params: Any) -> Report | None:
        return None

    def failure(self) -> str | None:
        """Why the turn failed, although the agent has called it a success."""
        return None


#: Gemini's note on a command. The model writes the folder and the words in parentheses, so a note with an
#: extra `]` must not match: the end of the folder's name would be ambiguous.
_GEMINI_NOTE = re.compile(
    r"\[current working directory .*|\[in (?P<folder>[^\]]+)\]( \([^\]]*\))?( \[background\])?", re.DOTALL
)


def _gemini_command(call: dict[str, Any]) -> dict[str, Any]:
    """Take the title as the command, but only if the note is separate. Older versions join the two."""
    match call:
        case {"kind": "execute", "title": title, "content": [{"content": {"text": str(text)}}]}:
            if "raw_input" not in call and (note := _GEMINI_NOTE.fullmatch(text)):
                folder = {"dir_path": note["folder"]} if note["folder"] else {}
                return call | {"raw_input": {"command": title, **folder}}
    return call


class _CountsByContext(Dialect):
    """During a turn, the agent gives only each request's total, and not how much of that was output.

    The next request reads at least that much again, so count it as input then. The prompt's reply is exact.
    """

    _last_context = 0

    def begin_turn(self) -> None:
        self._last_context = 0

    def count(self, update: JsonObject) -> events.Usage | None:
        if update.get("sessionUpdate") != "usage_update" or not (used := field(update, "used", int)):
            return None
        read, self._last_context = min(used, self._last_context), used
        return self._meter.add(Spent(read)) if read else None


class _CountsByTotals(Dialect):
    """The agent gives its conversation's totals, which include the history of an import."""

    _takes_cost = _has_totals = False

    def _reach(self, totals: Spent) -> events.Usage:
        if not self._has_totals:  # The first reading comes before any request.
            self._meter.totals, self._has_totals = totals, True
        return self._meter.reach(totals)


class _Gemini(_CountsByContext):
    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        if isinstance(report, ToolUpdate) and update["sessionUpdate"] == "tool_call":
            return replace(report, call=_gemini_command(report.call))
        if (text := _text(report)).startswith("[MODE_UPDATE] "):
            return None
        return retrying(text) if re.match(r"\[Retry \d+/\d+\] ", text) else report

    def replayed(self, report: Report | None) -> Report | None:
        """Drop the parts of Gemini's history that were meant only for the model."""
        hidden = _text(report).startswith(("<session_context>", "[Function Call: ", "[Function Response: "))
        return None if hidden else report


class _Qwen(Dialect):
    drain_method = "craft/drainMidTurnQueue"

    def count(self, update: JsonObject) -> events.Usage | None:
        usage = field(update.get("_meta"), "usage", dict)
        return self._meter.add(Spent.of(usage)) if usage else None


class _BuiltIn(_Qwen):
    drain_method = acp.DRAIN


class _OpenCode(Dialect):
    """Reads what `opencode_plugin.js` sends."""

    blind_to_budgets: str | None = (
        "OpenCode has not loaded Turnkeeper's plug-in, which counts what it spends. "
        "Unset OPENCODE_CONFIG_CONTENT and OPENCODE_PURE"
    )

    def notified(self, method: str, params: Any) -> Report | None:
        match method, params:
            case "_turnkeeper/counting", _:
                self.blind_to_budgets, self._takes_cost = None, False
            case "_turnkeeper/request", {"tokens": dict(tokens)}:
                read = total(tokens, "input") + total(tokens.get("cache"), "read", "write")
                written = total(tokens, "output", "reasoning")
                return self._meter.add(Spent(read, written, amount(params, "cost")))
        return None


class _ClaudeAdapter(Dialect):
    """Claude's own messages give each request's input, a subagent's too. The output follows in an update."""

    # The adapter's own updates leave out any news of the plan that comes before a turn's first reply.
    setup: ClassVar[JsonObject] = {
        "_meta": {"claudeCode": {"emitRawSDKMessages": [{"type": "assistant"}, {"type": "rate_limit_event"}]}}
    }

    def __init__(self, meter: Meter) -> None:
        super().__init__(meter)
        self.begin_turn()

    def begin_turn(self) -> None:
        #: The ids of this turn's requests. Claude sends a message for each block of a reply.
        self._counted: set[str] = set()
        #: The input of the main conversation's latest request, until its output has been counted.
        self._read = 0

    def notified(self, method: str, params: Any) -> Report | None:
        match method, field(params, "message", dict) or {}:
            case "_claude/sdkMessage", {"message": {"id": str(id), "usage": usage}} as line:
                if id not in self._counted:
                    self._counted.add(id)
                    read = total(usage, *CLAUDE_INPUT)
                    self._read = self._read if line.get("parent_tool_use_id") else read
                    return self._meter.add(Spent(read))
        return None

    def count(self, update: JsonObject) -> events.Usage | None:
        if update.get("sessionUpdate") != "usage_update" or not 0 < self._read < total(update, "used"):
            return None
        written, self._read = update["used"] - self._read, 0
        return self._meter.add(Spent(written=written))


class _Vibe(_CountsByTotals):
    may_miss_new_tools = True
    _has_made_a_request = False

    def count(self, update: JsonObject) -> events.Usage | None:
        if (read := field(stats := update.get("_meta"), "promptTokens", int)) is None:
            return None
        # Just after a load Vibe may give zeros, so count from its last reading before any request.
        self._has_made_a_request |= field(stats, "lastTurnTotalTokens", int) != 0
        self._has_totals &= self._has_made_a_request
        dollars = amount(update.get("cost"), "amount")
        return self._reach(Spent(read, total(stats, "completionTokens"), dollars))

    def count_turn(self, spent: Spent) -> events.Usage:
        return self._meter.reach(spent._replace(dollars=self._meter.totals.dollars))

    def notified(self, method: str, params: Any) -> Report | None:
        return retrying(field(params, "detail", str) or "") if method == "_session/retrying" else None


#: The answer to pi-acp's `/session`.
_PI_TOTALS = re.compile(
    r"Session: .*^Cost: (?P<cost>\d+(\.\d+)?(e-\d+)?)\n"
    r"Tokens: in \d+, out (?P<written>\d+),.* total (?P<all>\d+)",
    re.DOTALL | re.MULTILINE,
)


class _Pi(_CountsByTotals):
    """pi does not report a model's error: the turn just ends with no output. It gives its usage if asked."""

    mode = shapes.select(
        "mode", "Mode", shapes.NEVER_ASKS, {shapes.NEVER_ASKS: "pi runs every tool without asking"}
    )
    loads_what_is_gone = True
    _answered = False
    _banner: str | None = None
    _last_tool: str | None = None
    _totals_due = 0

    def created(self, reply: Any) -> None:
        # pi also sends this banner as a message a moment later, possibly during the first turn.
        self._banner = field(field(field(reply, "_meta", dict), "piAcp", dict), "startupInfo", str)

    def begin_turn(self) -> None:
        self._answered = False

    def usage_prompt(self, tool: ToolUpdate | None) -> list[JsonObject] | None:
        if tool:
            # When a call starts to run, the request that made it has been counted.
            if tool.status in (None, "pending") or tool.ref == self._last_tool:
                return None
            self._last_tool = tool.ref
        self._totals_due += 1
        return [acp.text_block("/session")]

    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        text = _text(report)
        if self._totals_due and (stats := _PI_TOTALS.match(text)):
            self._totals_due -= 1
            written = int(stats["written"])
            return self._reach(Spent(int(stats["all"]) - written, written, float(stats["cost"])))
        if text.startswith("Retrying (attempt "):
            self._answered = False
            return retrying(text)
        if text == self._banner:
            self._banner = None
            return None
        if text == "Retry finished, resuming.":
            return None
        self._answered |= isinstance(report, Chunk | ToolUpdate)
        return report

    def failure(self) -> str | None:
        return None if self._answered else "its model gave no answer. Run `pi` in a terminal to see why."


class _CodexAdapter(_CountsByContext):
    """On failure, codex-acp marks the thread as broken, then sends the error as the model's text."""

    _error: str | None = None
    _worked_since_count = False

    def begin_turn(self) -> None:
        super().begin_turn()
        self._error = None

    def count(self, update: JsonObject) -> events.Usage | None:
        if update.get("sessionUpdate") != "usage_update":
            return None
        # Codex may repeat its last request's figures, and the adapter passes each repeat on.
        is_repeat = update.get("used") == self._last_context and not self._worked_since_count
        self._worked_since_count = False
        return None if is_repeat else super().count(update)

    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        self._worked_since_count |= isinstance(report, Chunk | ToolUpdate)
        match field(update.get("_meta"), "codex", dict), report:
            case {"threadStatus": {"type": status}}, _:
                self._error = "" if status == "systemError" else None
            case {"error": {"message": str(message)} as error}, _:
                return retrying(field(error, "additionalDetails", str) or message)
            case _, Chunk(ref=None) if self._error is not None:
                self._error += _text(report)
                return None
        return report

    def failure(self) -> str | None:
        return None if self._error is None else self._error.strip() or "it gave no reason."


_BY_NAME: dict[str, type[Dialect]] = {
    "gemini-cli": _Gemini,
    "@mistralai/mistral-vibe": _Vibe,
    "qwen-code": _Qwen,
    "turnkeeper-model": _BuiltIn,
    "pi-acp": _Pi,
    "OpenCode": _OpenCode,
    "@agentclientprotocol/claude-agent-acp": _ClaudeAdapter,
    "@agentclientprotocol/codex-acp": _CodexAdapter,
}


def dialect_of(agent_info: Any, meter: Meter) -> Dialect:
    return _BY_NAME.get(field(agent_info, "name", str) or "", Dialect)(meter)
