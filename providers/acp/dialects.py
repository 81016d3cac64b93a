"""What particular agents say outside the protocol: retries as text, and failures as success.

A dialect is picked by the name that the agent gives, so it applies however the agent was configured.
"""

import re
from typing import Any

from attrs import evolve

from ...protocol.text import JsonObject
from .. import shapes
from ..interface import Chunk, Report, ToolUpdate
from ..translation.common import field, retrying


def _text(report: Report | None) -> str:
    return field(report.content, "text", str) or "" if isinstance(report, Chunk) else ""


class Dialect:
    """The protocol as it is written."""

    #: Whether the usage in a prompt's reply is the conversation's so far, and not that turn's.
    counts_all_turns = False
    #: The mode to show for an agent whose own `modes` say nothing about permissions.
    mode: JsonObject | None = None

    def created(self, reply: Any) -> None:
        pass

    def begin_turn(self) -> None:
        pass

    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        return report

    def replayed(self, report: Report | None) -> Report | None:
        return report

    def notified(self, method: str, params: Any) -> Report | None:
        return None

    def failure(self) -> str | None:
        """Why the turn failed, although the agent has called it a success."""
        return None


#: Gemini's note on a command. The model writes the folder and the words in parentheses, so with a further
#: `]` there is no telling where the folder's name ends.
_GEMINI_NOTE = re.compile(
    r"\[current working directory .*|\[in (?P<folder>[^\]]+)\]( \([^\]]*\))?( \[background\])?", re.DOTALL
)


def _gemini_command(call: dict[str, Any]) -> dict[str, Any]:
    """The title is the command alone only where the note comes apart from it. Older versions join them."""
    match call:
        case {"kind": "execute", "title": title, "content": [{"content": {"text": str(text)}}]}:
            if "raw_input" not in call and (note := _GEMINI_NOTE.fullmatch(text)):
                folder = {"dir_path": note["folder"]} if note["folder"] else {}
                return call | {"raw_input": {"command": title, **folder}}
    return call


class _Gemini(Dialect):
    def reword(self, update: JsonObject, report: Report | None) -> Report | None:
        if isinstance(report, ToolUpdate) and update["sessionUpdate"] == "tool_call":
            return evolve(report, call=_gemini_command(report.call))
        if (text := _text(report)).startswith("[MODE_UPDATE] "):
            return None
        return retrying(text) if re.match(r"\[Retry \d+/\d+\] ", text) else report

    def replayed(self, report: Report | None) -> Report | None:
        """Its history holds what only the model was told."""
        hidden = _text(report).startswith(("<session_context>", "[Function Call: ", "[Function Response: "))
        return None if hidden else report


class _Vibe(Dialect):
    counts_all_turns = True

    def notified(self, method: str, params: Any) -> Report | None:
        return retrying(field(params, "detail", str) or "") if method == "_session/retrying" else None


class _Pi(Dialect):
    """It never passes a model's error on: the turn only ends with nothing said."""

    mode = shapes.select("mode", "Mode", "never-asks", {"never-asks": "pi runs every tool without asking"})
    _answered = False
    _banner: str | None = None

    def created(self, reply: Any) -> None:
        # It says this a moment later, which can be within the first turn.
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
    """It marks the thread as broken, and then sends the error as if the model had said it."""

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
    "pi-acp": _Pi,
    "@agentclientprotocol/codex-acp": _CodexAdapter,
}


def dialect_of(agent_info: Any) -> Dialect:
    return _BY_NAME.get(field(agent_info, "name", str) or "", Dialect)()
