"""What Codex asks of a person: approvals, its questions, and its MCP servers' forms."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from attrs import evolve
from msgspec.structs import replace

from ...protocol import events, jsonrpc
from ...protocol.acp import objects
from ...protocol.text import JsonObject, clip, dumps
from ..interface import Answer, Asked, Output, Questioned, Respond, ToolUpdate, Withdrawn, Write, given
from ..shapes import ALLOW, REJECT, approval_option, text_content
from ..translation import choices
from ..translation.common import field, write
from .items import Items, command_call

#: An option, and the reply that choosing it sends.
_Offer: TypeAlias = tuple[JsonObject, JsonObject]
#: A request's report, and the function that builds the reply from the order that answers it.
_Pending: TypeAlias = tuple[Asked | Questioned, Callable[[Any], JsonObject]]

_ALLOW_FOR_SESSION = approval_option("session", "Allow for this session", "allow_always")

_ASYNC_TOOL, _REPLY_TAG = "request_user_input_async", "send_user_message_question_reply"
_DECLINED = "The user chose not to answer."


def _option(decision: Any) -> JsonObject | None:
    match decision:
        case "accept":
            return ALLOW
        case "acceptForSession":
            return _ALLOW_FOR_SESSION
        case {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": list(words)}}:
            name = f"Always allow commands that start with `{' '.join(map(str, words))}`"
            return approval_option("always", name, "allow_always")
        case {"applyNetworkPolicyAmendment": {"network_policy_amendment": {"host": host, "action": action}}}:
            verb = "allow" if action == "allow" else "reject"
            return approval_option(f"{verb} {host}", f"Always {verb} {host}", f"{verb}_always")
    return None


def _approval(
    ref: str, tool: str, call: events.Call, allowances: list[_Offer], refusal: JsonObject
) -> _Pending:
    replies = {option["optionId"]: reply for option, reply in allowances}
    options = [*(option for option, _ in allowances), REJECT]
    asked = Asked(ref, ToolUpdate(tool, True, None, given(call)), options, takes_message=True)
    return asked, lambda order: replies.get(order.option_id, refusal)


def _decision(ref: str, params: JsonObject, call: events.Call) -> _Pending:
    decisions = field(params, "availableDecisions", list) or ["accept", "acceptForSession"]
    offers = [(option, {"decision": decision}) for decision in decisions if (option := _option(decision))]
    # To refuse, Codex often lists only "cancel", which ends the turn. "decline" works too, and does not.
    return _approval(ref, str(params.get("itemId")), call, offers, {"decision": "decline"})


def _command(params: JsonObject) -> events.Call:
    command, host = field(params, "command", str), field(params.get("networkApprovalContext"), "host", str)
    call = events.Call(title=host and f"Reach {host}", kind="execute")
    if command:
        call = command_call(command, params.get("cwd"))
    more = params.get("additionalPermissions")
    notes = [
        field(params, "reason", str),
        host and f"It would reach {host}.",
        more and f"It asks for {dumps(more)}.",
    ]
    return evolve(call, content=[text_content(note) for note in notes if note] or None)


def _edit(params: JsonObject) -> events.Call:
    """Describe any lasting write access that Codex asks for. The item has already shown the changes."""
    if not (root := field(params, "grantRoot", str)):
        return events.Call()
    return events.Call(title=f"Edit, and write anywhere in {root} from now on", raw_input={"grantRoot": root})


def _permissions(ref: str, params: JsonObject) -> _Pending:
    wanted = {name: value for name, value in (field(params, "permissions", dict) or {}).items() if value}
    reason = field(params, "reason", str)
    call = events.Call(
        title=f"Widen the sandbox: {dumps(wanted)}",
        kind="other",
        content=[text_content(reason)] if reason else None,
        raw_input=wanted,
    )
    for_turn = approval_option("allow", "Allow for this turn", "allow_once")
    scopes = {"turn": for_turn, "session": _ALLOW_FOR_SESSION}
    offers = [(option, {"permissions": wanted, "scope": scope}) for scope, option in scopes.items()]
    return _approval(ref, str(params.get("itemId")), call, offers, {"permissions": {}, "scope": "turn"})


def _answer_questions(ids: list[str], asked: list[choices.Choice], order: Respond) -> JsonObject:
    found = zip(ids, choices.answers(asked, order.content or {}), strict=True)
    return {"answers": {id: {"answers": texts} for id, texts in found if texts}}


class Requests:
    def __init__(self, items: Items) -> None:
        self._items = items
        self._refs = map(str, itertools.count(1))
        self._open: dict[str, tuple[jsonrpc.Id, Callable[[Any], JsonObject]]] = {}
        #: By request id: the update that closes a call that has no item, and exists only for its approval.
        self._results: dict[jsonrpc.Id, ToolUpdate] = {}

    def hear(self, request: jsonrpc.Request) -> list[Output]:
        ref = next(self._refs)
        if not (pending := self._read(ref, request.method, request.params)):
            message = f"Turnkeeper does not support this `{clip(request.method)}` request."
            refusal = jsonrpc.Failure(request.id, jsonrpc.METHOD_NOT_FOUND, message)
            return [write(refusal), events.Raw({"method": request.method, "params": request.params})]
        report, respond = pending
        self._open[ref] = request.id, respond
        if isinstance(report, Asked) and report.tool.ref not in self._items.open:
            self._results[request.id] = ToolUpdate(report.tool.ref, False, "failed", {})
        return [report]

    def _read(self, ref: str, method: str, params: Any) -> _Pending | None:
        match method, params:
            case "item/commandExecution/requestApproval", dict():
                return _decision(ref, params, _command(params))
            case "item/fileChange/requestApproval", dict():
                return _decision(ref, params, _edit(params))
            case "item/permissions/requestApproval", dict():
                return _permissions(ref, params)
            case "item/tool/requestUserInput", {"questions": list(listed)}:
                questions = objects(listed)
                asked = [choices.Choice.read(one, other=one.get("isOther") is True) for one in questions]
                ids = [str(one.get("id")) for one in questions]
                return choices.ask(ref, asked), partial(_answer_questions, ids, asked)
            case "mcpServer/elicitation/request", {"_meta": {"codex_approval_kind": "mcp_tool_call"}}:
                return self._mcp_approval(ref, params)
            case "mcpServer/elicitation/request", {"message": str(message), "requestedSchema": dict(schema)}:
                question = Questioned(ref, message, schema)
                return question, lambda order: {"action": order.action, "content": order.content}
        return None

    def _mcp_approval(self, ref: str, params: JsonObject) -> _Pending:
        """Codex asks about an MCP tool with an empty form and no call id, so match the call by arguments."""
        server, arguments = params.get("serverName"), params["_meta"].get("tool_params") or {}
        calls = [
            id
            for id, (_, item) in self._items.open.items()
            if item.get("server") == server and (item.get("arguments") or {}) == arguments
        ]
        tool, call = f"approval {ref}", events.Call(title=field(params, "message", str), raw_input=arguments)
        if len(calls) == 1:
            tool, call = calls[0], events.Call()
        accept = {"action": "accept", "content": {}}
        return _approval(ref, tool, call, [(ALLOW, accept)], {"action": "decline"})

    def is_open(self, ref: str) -> bool:
        return ref in self._open

    def resolved(self, id: int | str) -> list[Output]:
        """Close a request that Codex has resolved, because it got the answer or no longer needs one."""
        refs = [ref for ref, (asked, _) in self._open.items() if asked == id]
        withdrawn = [Withdrawn(ref) for ref in refs if self._open.pop(ref)]
        return [*withdrawn, self._results.pop(id)] if id in self._results else [*withdrawn]

    def reply(self, order: Answer | Respond) -> list[Write]:
        if order.ref not in self._open:
            return []
        id, respond = self._open.pop(order.ref)
        if id in self._results and isinstance(order, Answer) and order.option_id not in (None, "reject"):
            self._results[id] = replace(self._results[id], status="completed")
        return [write(jsonrpc.Success(id, respond(order)))]


def _async_choice(question: JsonObject) -> choices.Choice:
    labels = [label for label in field(question, "options", list) or [] if isinstance(label, str)]
    text = field(question, "title", str) or ""
    return choices.Choice(text, None, dict.fromkeys(labels), many=False, other=True)


class AsyncQuestions:
    """The questions that Codex asks without waiting. They come as a message, and are answered as input."""

    def __init__(self) -> None:
        #: By ref: the id of the message, and its questions.
        self._open: dict[str, tuple[str, list[choices.Choice]]] = {}

    def __contains__(self, ref: str) -> bool:
        return ref in self._open

    def ask(self, item: JsonObject) -> list[Questioned]:
        """Report the questions of a completed item, if it has any."""
        if item.get("type") != "agentMessage" or not (listed := objects(item.get("questions"))):
            return []
        id, asked = str(item.get("id")), list(map(_async_choice, listed))
        self._open[ref := f"message {id}"] = id, asked
        return [choices.ask(ref, asked, blocking=False)]

    def reply(self, order: Respond) -> str | None:
        """The input that answers the question, or None if it has lapsed."""
        id, asked = self._open.pop(order.ref)
        if order.action == "cancel":
            return None
        answers = choices.answers(asked, order.content or {})
        replies = [
            {
                "questionItemId": dumps([_ASYNC_TOOL, id, n]),
                "question": one.text,
                "answer": "\n".join(texts) or _DECLINED,
            }
            for n, (one, texts) in enumerate(zip(asked, answers, strict=True))
        ]
        return f"<{_REPLY_TAG}>\n{dumps(replies)}\n</{_REPLY_TAG}>"
