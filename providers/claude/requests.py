"""Claude Code's control requests: approvals, its questions, and its MCP servers' forms."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...protocol import events
from ...protocol.acp import objects
from ...protocol.text import JsonObject, clip, dumps
from .. import shapes
from ..interface import Answer, Asked, Output, Questioned, Respond, ToolUpdate, Withdrawn, Write
from ..translation import choices
from ..translation.common import elicitation_reply, field
from . import tools

_FOR_A_PERSON = ("safetyCheck", "rule", "hook", "classifier", "sandboxOverride")


def control_response(id: str, subtype: str, **fields: Any) -> Write:
    response = {"subtype": subtype, "request_id": id, **fields}
    return Write(dumps({"type": "control_response", "response": response}))


def _deny(message: str) -> JsonObject:
    return {"behavior": "deny", "message": message}


def _grants(suggestion: JsonObject) -> list[str]:
    """What one of Claude's suggested permissions would allow, in words."""
    match suggestion:
        case {"type": "addRules", "behavior": "allow", "rules": list(rules)}:
            return [
                f"{rule.get('toolName')}" + (f"({rule['ruleContent']})" if rule.get("ruleContent") else "")
                for rule in objects(rules)
            ]
        case {"type": "addDirectories", "directories": list(folders)}:
            return [f"files in {folder}" for folder in folders]
        case {"type": "setMode", "mode": "acceptEdits"}:
            return ["all edits"]
    return []


def _decide(given: JsonObject, lasting: list[JsonObject], order: Answer) -> JsonObject:
    match order.option_id:
        case "allow":
            return {"behavior": "allow", "updatedInput": given}
        case "always":
            return {"behavior": "allow", "updatedInput": given, "updatedPermissions": lasting}
        case None:
            return _deny(order.message or "The request was cancelled before the user answered.")
    return _deny(order.message or "The user rejected this call.")


def _reservation(request: JsonObject) -> str | None:
    """Why Claude wants a person to decide, if it does: a safety check, or the user's own rule or hook."""
    kind = request.get("decision_reason_type")
    # A safety check inside a compound command shows only in `classifier_approvable`.
    marked = "classifier_approvable" in request or request.get("requires_user_interaction")
    if marked or request.get("matched_ask_rule") or kind in _FOR_A_PERSON:
        return clip(field(request, "decision_reason", str) or f"{kind or 'it gives no reason'}.", 500)
    return None


def _answer_questions(given: JsonObject, asked: list[choices.Choice], order: Respond) -> JsonObject:
    if order.content is None:
        return _deny("The user did not answer.")
    found = zip(asked, choices.answers(asked, order.content), strict=True)
    answers = {choice.text: ", ".join(texts) for choice, texts in found if texts}
    return {"behavior": "allow", "updatedInput": {**given, "answers": answers}}


class Requests:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._open: dict[str, Callable[[Any], JsonObject]] = {}

    def hear(self, id: str, request: JsonObject) -> list[Output]:
        match request:
            case {"subtype": "can_use_tool", "tool_name": "AskUserQuestion", "input": dict(given)}:
                asked = [choices.Choice.read(one, other=True) for one in objects(given.get("questions"))]
                self._open[id] = partial(_answer_questions, given, asked)
                return [choices.ask(id, asked)]
            case {"subtype": "can_use_tool", "tool_name": str(name), "input": dict(given)}:
                return [self._approval(id, request, name, given)]
            case {"subtype": "elicitation", "message": str(message), "requested_schema": dict(schema)}:
                self._open[id] = elicitation_reply
                return [Questioned(id, message, schema)]
        error = f"Turnkeeper does not support this `{clip(str(request.get('subtype')))}` request."
        return [control_response(id, "error", error=error), events.Raw(request)]

    def _approval(self, id: str, request: JsonObject, name: str, given: JsonObject) -> Asked:
        # Keep grants to the session. Claude would save some in the project's settings, which outlast it.
        suggested = [] if request.get("suppress_always_allow_rule") else request.get("permission_suggestions")
        lasting = [{**one, "destination": "session"} for one in objects(suggested) if _grants(one)]
        # For a command, Claude also suggests accepting all edits. That grants too much, so prefer the rules.
        lasting = [one for one in lasting if one["type"] == "addRules"] or lasting
        options = [shapes.ALLOW, shapes.REJECT]
        if lasting:
            granted = ", ".join(grant for one in lasting for grant in _grants(one))
            always = shapes.approval_option("always", f"Allow {granted} from now on", "allow_always")
            options.insert(1, always)
        self._open[id] = partial(_decide, given, lasting)
        ref = field(request, "tool_use_id", str) or id
        tool = ToolUpdate(ref, True, None, tools.describe(name, given, self._cwd))
        return Asked(id, tool, options, _reservation(request), takes_message=True)

    def withdraw(self, id: str) -> list[Output]:
        return [Withdrawn(id)] if self._open.pop(id, None) else []

    def reply(self, order: Answer | Respond) -> list[Write]:
        respond = self._open.pop(order.ref, None)
        return [control_response(order.ref, "success", response=respond(order))] if respond else []
