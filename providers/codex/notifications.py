"""Codex's notifications other than items: plans, tokens, limits, retries and warnings."""

from typing import Any

from ...protocol import events
from ...protocol.acp import objects
from ...protocol.errors import Problem, Reason
from ...protocol.text import JsonObject, clip
from ..interface import Output
from ..shapes import plan_entry
from ..translation.common import field, mcp_server_failed, needs_sign_in, retrying, total
from ..translation.limits import CodexLimits
from ..translation.meter import Meter, Spent

#: Methods that are not recorded: they repeat other messages, or serve only Codex's terminal interface.
_UNRECORDED = frozenset(
    {
        *("thread/started", "thread/status/changed", "thread/compacted", "thread/goal/cleared"),
        *("thread/readState/changed", "thread/name/updated", "turn/diff/updated"),
        *("item/reasoning/summaryPartAdded", "item/commandExecution/terminalInteraction"),
        *("item/fileChange/outputDelta", "item/fileChange/patchUpdated", "item/mcpToolCall/progress"),
        *("account/updated", "remoteControl/status/changed"),
        *("hook/started", "hook/completed", "mcpServer/startupStatus/updated", "app/list/updated"),
        *("error", "deprecationNotice"),
    }
)


def _describe(error: Any) -> str:
    parts = (field(error, name, str) for name in ("message", "additionalDetails"))
    return clip(": ".join(filter(None, parts)), 2000) or "it gave no reason."


def problem(error: Any, sign_in: str, limits: CodexLimits) -> Problem:
    """Turn the error of a failed turn into a `Problem`."""
    text, details = _describe(error), field(error, "codexErrorInfo", dict) or {}
    unauthorized = field(error, "codexErrorInfo", str) == "unauthorized" or any(
        field(detail, "httpStatusCode", int) == 401 for detail in details.values()
    )
    if unauthorized or text.startswith("Missing environment variable"):
        return needs_sign_in(text, sign_in)
    return limits.problem(error, text) or Problem(Reason.AGENT_ERROR, f"Codex failed the prompt: {text}")


class Notifications:
    def __init__(self) -> None:
        self.limits = CodexLimits()
        #: Codex repeats some warnings at every turn.
        self._last_warning = ""

    def hear(self, method: str, params: JsonObject) -> list[Output]:
        match method, params:
            case "turn/plan/updated", {"plan": list(steps)}:
                statuses = {"inProgress": "in_progress", "completed": "completed"}
                entries = [
                    plan_entry(str(s.get("step")), statuses.get(str(s.get("status")))) for s in objects(steps)
                ]
                return [events.Plan(entries)]
            case "account/rateLimits/updated", _:
                return self.limits.note(params.get("rateLimits"))
            case "thread/name/updated", {"threadName": str(name)}:
                return [events.Info(name)]
            case "error", {"willRetry": True, "error": error}:
                return [retrying(_describe(error))]
            case ("warning" | "guardianWarning", {"message": str(text)}) | (
                "configWarning",
                {"summary": str(text)},
            ):
                repeated, self._last_warning = text == self._last_warning, text
                notice = events.Notice("warning", clip(text, 2000), field(params, "details", str))
                return [] if repeated else [notice]
            case "mcpServer/startupStatus/updated", {"status": "failed", "name": str(name)}:
                return [mcp_server_failed(name, field(params, "error", str))]
            case "model/rerouted", {"toModel": str(model)}:
                title = f"This turn was handed to the model `{clip(model)}`"
                return [events.Notice("warning", title, code="rerouted")]
        return [] if method in _UNRECORDED else [events.Raw({"method": method, "params": params})]


class Tokens:
    """Counts the tokens that this process's turns use, those of subagents included.

    Codex's totals are each thread's own, and include the history of a thread that is a fork or an import.
    """

    def __init__(self, earlier: events.Usage | None) -> None:
        self._meter = Meter(earlier)
        self._meter.begin_turn()
        #: The last totals of each thread.
        self._totals: dict[str, Spent] = {}
        self._have_worked: set[str] = set()

    def turn_started(self, thread: str) -> None:
        self._have_worked.add(thread)

    def count(self, thread: str, usage: JsonObject, *, own: bool) -> events.Usage:
        totals, last = (
            Spent(total(usage.get(part), "inputTokens"), total(usage.get(part), "outputTokens"))
            for part in ("total", "last")
        )
        before, self._totals[thread] = self._totals.get(thread), totals
        used, size = field(usage.get("last"), "totalTokens", int), field(usage, "modelContextWindow", int)
        report = self._meter.note(used=used, size=size) if own else self._meter.note()
        if thread not in self._have_worked:
            return report  # Codex is only repeating an earlier process's figures.
        return self._meter.add(totals.beyond(before) if before and totals >= before else last)
