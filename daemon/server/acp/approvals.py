"""The approvals and questions that have been put to one editor.

The session decides whose answer is first. Only a person's choice counts as an answer:
if an editor fails a request, or drops it as it closes, the request stays open for the other clients.
"""

import itertools

from ....protocol import acp, events, jsonrpc
from ....protocol.events import Asked, id_of
from ....protocol.methods import ApprovalAnswer, QuestionAnswer
from ....protocol.text import JsonObject


class OpenRequests:
    def __init__(self) -> None:
        self._ids = itertools.count(1)
        #: By request id: the session, and the id of its approval or question.
        self._open: dict[jsonrpc.Id, tuple[str, str, type[Asked]]] = {}

    def put(self, session_id: str, asked: Asked, method: str, params: JsonObject) -> str:
        request = jsonrpc.Request(next(self._ids), method, {"sessionId": session_id, **params})
        self._open[request.id] = session_id, id_of(asked), type(asked)
        return jsonrpc.encode(request)

    def withdraw(self, session_id: str, name: str | None = None) -> list[str]:
        """The frames that cancel the named request or, with no name, all of the session's."""
        ids = [id for id, ask in self._open.items() if ask[0] == session_id and name in (None, ask[1])]
        for id in ids:
            del self._open[id]
        return [jsonrpc.encode(acp.cancel_request(id)) for id in ids]

    def settle(self, reply: jsonrpc.Success | jsonrpc.Failure) -> ApprovalAnswer | QuestionAnswer | None:
        if (ask := self._open.pop(reply.id, None)) is None or isinstance(reply, jsonrpc.Failure):
            return None
        session_id, name, kind = ask
        match kind is events.ApprovalRequested, reply.result:
            case True, {"outcome": {"outcome": "selected", "optionId": str(option_id)}}:
                return ApprovalAnswer(session_id, name, option_id)
            case False, {"action": "accept"}:
                content = reply.result.get("content")
                return QuestionAnswer(session_id, name, content if isinstance(content, dict) else {})
            case False, {"action": "decline" | "cancel" as action}:
                return QuestionAnswer(session_id, name, action=action)
        return None
