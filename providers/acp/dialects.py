"""Handles agents that depart from ACP, such as by sending a retry as text or a failure as success.

A dialect is picked by the name that the agent gives, so it applies under any provider name.
"""

import re
from typing import Any

from attrs import evolve

from ...protocol import acp
from ...protocol.text import JsonObject
from .. import shapes
from ..interface import Chunk, Report, ToolUpdate
from ..translation.common import field, retrying


def _text(report: Report | None) -> str:
    return field(report.content, "text", str) or "" if isinstance(report, Chunk) else ""


class Dialect:
    """Standard ACP. Each subclass overrides what one agent does differently."""

    #: Whether a prompt's reply counts the tokens of the whole conversation, rather than of that turn.
    counts_all_turns = False
    #: Whether an update's `_meta.usage` has the tokens of one request.
    counts_requests = False
    #: The mode to show for an agent whose own `modes` say nothing about permissions.
    mode: JsonObject | None = None
    #: See `Finished`.
    may_miss_new_tools = False
    #: Whether the agent "loads" a conversation that it has lost, which only the empty replay shows.
    loads_what_is_gone = False
    #: The request with which the agent asks for steering texts, if it is never sent them.
    drain_method: str | None = None

    def created(self, reply: Any) -> None:
        pass

    def begin_turn(self) -> None:
        pass

    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        return report

    def request_usage(self, update: JsonObject) -> JsonObject | None:
        """The tokens of one request to the model, if the update tells of them."""
        return field(update["_meta"], "usage", dict) if "_meta" in update and self.counts_requests else None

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


class _Gemini(Dialect):
    _last_context = 0

    def begin_turn(self) -> None:
        self._last_context = 0

    def request_usage(self, update: JsonObject) -> JsonObject | None:
        """During a turn, Gemini gives only each request's total. The next request reads that much again."""
        if update.get("sessionUpdate") != "usage_update" or not (used := field(update, "used", int)):
            return None
        read, self._last_context = min(used, self._last_context), used
        return {"inputTokens": read} if read else None

    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        if isinstance(report, ToolUpdate) and update["sessionUpdate"] == "tool_call":
            return evolve(report, call=_gemini_command(report.call))
        if (text := _text(report)).startswith("[MODE_UPDATE] "):
            return None
        return retrying(text) if re.match(r"\[Retry \d+/\d+\] ", text) else report

    def replayed(self, report: Report | None) -> Report | None:
        """Drop the parts of Gemini's history that were meant only for the model."""
        hidden = _text(report).startswith(("<session_context>", "[Function Call: ", "[Function Response: "))
        return None if hidden else report


class _Qwen(Dialect):
    counts_requests = True
    drain_method = "craft/drainMidTurnQueue"


class _BuiltIn(Dialect):
    counts_requests = True
    drain_method = acp.DRAIN


class _Vibe(Dialect):
    counts_all_turns = may_miss_new_tools = True

    def notified(self, method: str, params: Any) -> Report | None:
        return retrying(field(params, "detail", str) or "") if method == "_session/retrying" else None


class _Pi(Dialect):
    """pi does not report a model's error. The turn just ends with no output."""

    mode = shapes.select(
        "mode", "Mode", shapes.NEVER_ASKS, {shapes.NEVER_ASKS: "pi runs every tool without asking"}
    )
    loads_what_is_gone = True
    _answered = False
    _banner: str | None = None

    def created(self, reply: Any) -> None:
        # pi also sends this banner as a message a moment later, possibly during the first turn.
        self._banner = field(field(field(reply, "_meta", dict), "piAcp", dict), "startupInfo", str)

    def begin_turn(self) -> None:
        self._answered = False

    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        if (text := _text(report)).startswith("Retrying (attempt "):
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


class _CodexAdapter(Dialect):
    """On failure, codex-acp marks the thread as broken, then sends the error as the model's text."""

    _error: str | None = None

    def begin_turn(self) -> None:
        self._error = None

    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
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
    "@agentclientprotocol/codex-acp": _CodexAdapter,
}


def dialect_of(agent_info: Any) -> Dialect:
    return _BY_NAME.get(field(agent_info, "name", str) or "", Dialect)()
