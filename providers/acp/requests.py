"""An agent's requests that wait for a person: approvals and questions."""

import itertools
from typing import Any

from ...protocol import acp, events, jsonrpc
from ...protocol.jsonrpc import Failure, Request, Success
from ...protocol.text import JsonObject, clip
from ..interface import Answer, Asked, Output, Questioned, Respond, Withdrawn, Write
from ..translation.common import elicitation_reply, field, write
from .updates import Updates

_CANCELLED = {"outcome": {"outcome": "cancelled"}}


class Requests:
    def __init__(self, updates: Updates) -> None:
        self._updates = updates
        self._refs = map(str, itertools.count(1))
        #: By ref: each open request's id, and whether it has shown that it knows Turnkeeper's extensions.
        self._open: dict[str, tuple[jsonrpc.Id, bool]] = {}

    def hear(self, request: Request, *, replaying: bool) -> list[Output]:
        ref, params, takes_message = next(self._refs), request.params, False
        report: Asked | Questioned
        match request.method, params:
            case ("session/request_permission" | acp.SCREEN) as method, _:
                offered = acp.objects(field(params, "options", list))
                if not (options := [o for o in offered if isinstance(o.get("optionId"), str)]):
                    return _refuse(request, jsonrpc.INVALID_PARAMS, "The request offers no options.")
                call = field(params, "toolCall", dict) or {}
                if replaying:
                    return _decline(request.id, _CANCELLED, "an approval", field(call, "title", str))
                tool = self._updates.tool(call, str(call.get("toolCallId", f"unnamed {ref}")))
                takes_message = acp.dig(params, "_meta", acp.DENIAL) is True
                report = Asked(ref, tool, options, takes_message=takes_message, routine=method == acp.SCREEN)
            case "elicitation/create", {"message": str(message), "requestedSchema": dict(schema)}:
                if replaying:
                    return _decline(request.id, {"action": "cancel"}, "a question", message)
                report = Questioned(ref, message, schema)
            case "elicitation/create", _:
                return _refuse(request, jsonrpc.INVALID_PARAMS, "Only forms are supported.")
            case method, _:
                return _refuse(request, jsonrpc.METHOD_NOT_FOUND, f"Method not found: {clip(method)}")
        self._open[ref] = request.id, takes_message
        return [report]

    def withdraw(self, id: Any) -> list[Output]:
        return [Withdrawn(ref) for ref, (asked, _) in self._open.items() if asked == id]

    def reply(self, order: Answer | Respond) -> list[Write]:
        if order.ref not in self._open:
            return []
        id, takes_message = self._open.pop(order.ref)
        result: JsonObject = _CANCELLED
        if isinstance(order, Respond):
            result = elicitation_reply(order)
        elif order.option_id is not None:
            result = {"outcome": {"outcome": "selected", "optionId": order.option_id}}
        if isinstance(order, Answer) and takes_message:
            result = {**result, "_meta": {acp.DENIAL: order.message, acp.HIDDEN_PATHS: order.hidden_paths}}
        return [write(Success(id, result))]


def _refuse(request: Request, code: int, message: str) -> list[Output]:
    return [write(Failure(request.id, code, message))]


def _decline(id: jsonrpc.Id, result: JsonObject, what: str, detail: str | None) -> list[Output]:
    title = f"Declined {what} that the agent asked for while it was resuming"
    return [write(Success(id, result)), events.Notice("warning", title, detail, "declined")]
