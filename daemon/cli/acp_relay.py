"""Passes messages between an editor and a daemon, and remembers enough to hide a reconnection. No I/O.

On a new connection the relay initialises again, follows each session from the last event that the editor
received, and repeats the open requests. A prompt or a new session carries a key, so that repeating it
neither runs a second turn nor creates a second session.
"""

import itertools
import json
import secrets
from collections.abc import Callable
from typing import Any

from attrs import define, evolve

from ...protocol import acp, jsonrpc
from ...protocol.acp import dig
from ...protocol.jsonrpc import Failure, Id, Notification, Request, Success
from ...protocol.limits import CLIENT_MESSAGE_BYTES, MIB
from ...protocol.text import JsonObject

#: Room for the `_meta` fields that are added to a request when it is repeated.
_SPARE_BYTES = 1024
#: How long open requests wait for a daemon that has gone.
_GIVE_UP_SECONDS = 15.0


@define(eq=False)
class _OpenRequest:
    request: Request
    #: Whether a daemon may have read the request.
    sent: bool = False
    cancelled: bool = False
    #: Set on a `session/close` once a later request has reopened the session. The close is not repeated.
    overtaken: bool = False

    @property
    def session_id(self) -> str | None:
        named = dig(self.request.params, "sessionId")
        return named if isinstance(named, str) else None

    @property
    def is_prompt(self) -> bool:
        return self.request.method == "session/prompt"


@define
class _Followed:
    """How much of a session the editor has received."""

    #: The cursor: the seq of the last event that the editor received.
    after: int
    #: The `session/load` whose replay is under way.
    load: _OpenRequest | None = None
    #: The seq at which the replay ended.
    loaded: int = 0
    #: Whether the list of commands is still to come. It follows the opening reply, and moves no cursor.
    lacks_commands: bool = False
    #: The cursor when Stop was last pressed. A cancel gets no reply, so it is repeated on reconnecting.
    stopped_at: int | None = None


def _with_meta(request: Request, name: str, value: Any) -> Request:
    if not isinstance(request.params, dict):
        return request  # The daemon will refuse these params, and say why.
    meta = given if isinstance(given := request.params.get("_meta"), dict) else {}
    return evolve(request, params={**request.params, "_meta": {**meta, name: value}})


class Relay:
    def __init__(
        self,
        to_editor: Callable[[str], None],
        to_daemon: Callable[[str], None],
        env: JsonObject | None = None,
        directory: Callable[[str], str] = str,
    ) -> None:
        """`env` is for the editor's new sessions. `directory` gives the daemon's name for a `cwd`."""
        self._directory = directory
        self._env = env
        self._to_editor = to_editor
        self._to_daemon = to_daemon
        self._name = secrets.token_hex(8)
        self._numbers = itertools.count(1)
        self._connected = False
        #: Whether the latest connection has moved a cursor.
        self.made_progress = False
        self._initialize: Request | None = None
        self._open: dict[Id, _OpenRequest] = {}
        self._followed: dict[str, _Followed] = {}
        #: An event's updates, held until its last arrives. After a reconnection the daemon resends them all.
        self._held: list[str] = []
        #: The relay's own requests, each with the id of the session that it follows, if any.
        self._own: dict[Id, str | None] = {}
        # The daemon's requests are renumbered, since each connection counts from 1. Otherwise a late
        # answer to an old request could approve a new one.
        self._asks: dict[Id, Id] = {}

    @property
    def has_open_requests(self) -> bool:
        return bool(self._open)

    @property
    def has_new_requests(self) -> bool:
        return any(not call.sent for call in self._open.values())

    @property
    def needs_daemon(self) -> bool:
        return bool(self._open or self._followed)

    # From the editor

    def from_peer(self, line: str) -> None:
        try:
            message = jsonrpc.decode(line, strict=True)
        except jsonrpc.Malformed as exc:
            self._tell(Failure(exc.id, exc.code, str(exc)))
            return
        match message:
            case Request():
                self._request(message)
            case Notification():
                self._notification(message)
            case Success() | Failure() if message.id in self._asks:
                self._send(evolve(message, id=self._asks.pop(message.id)))

    def too_large(self, id: Id) -> None:
        text = f"The message is larger than {CLIENT_MESSAGE_BYTES // MIB} MiB. Attach less to it."
        self._tell(Failure(id, jsonrpc.INVALID_REQUEST, text))

    def _request(self, request: Request) -> None:
        if isinstance(cwd := dig(request.params, "cwd"), str):
            request = evolve(request, params=request.params | {"cwd": self._directory(cwd)})
        if request.method == "initialize":
            request = _with_meta(request, acp.CLIENT, self._name)
        elif request.method in ("session/new", "session/prompt", acp.STEERING):
            request = _with_meta(request, acp.KEY, str(next(self._numbers)))
        if request.method == "session/new" and self._env is not None:
            request = _with_meta(request, acp.ENV, self._env)
        if len(jsonrpc.encode(request).encode()) > CLIENT_MESSAGE_BYTES - _SPARE_BYTES:
            self.too_large(request.id)
            return
        self._open[request.id] = _OpenRequest(request, sent=self._connected)
        self._send(request)

    def _notification(self, notification: Notification) -> None:
        match notification:
            case Notification("session/cancel", {"sessionId": str(session_id)}):
                meant = [
                    call for call in self._open.values() if call.is_prompt and call.session_id == session_id
                ]
                if followed := self._followed.get(session_id):
                    followed.stopped_at = followed.after
            case Notification("$/cancel_request", {"requestId": id}):
                meant = [call for call in self._open.values() if call.request.id == id]
            case _:
                meant = []
        for call in meant:
            call.cancelled = True
            if not call.sent:
                self._fail(call, acp.REQUEST_CANCELLED, "The request was cancelled.")
        self._send(notification)

    def peer_left(self) -> None:
        """Cancel each open `session/new`, or the daemon would keep its session for a reconnect."""
        for id, call in self._open.items():
            if call.request.method == "session/new":
                self._send(acp.cancel_request(id))

    # From the daemon

    def from_daemon(self, text: str) -> None:
        # Not `jsonrpc.decode`: a message that the daemon builds from several parts may exceed its limits.
        match json.loads(text):
            case {"method": "session/update", "params": params}:
                self._update(text, params)
            case {"method": acp.FOLLOWING, "params": {"sessionId": session_id, "after": after} as params}:
                self._begin(session_id, after, self._open.get(params["requestId"]))
            case {"method": "$/cancel_request", "params": {"requestId": theirs}}:
                self._withdraw([ours for ours, id in self._asks.items() if id == theirs])
            case {"id": theirs, "method": method, "params": params}:
                self._asks[ours := next(self._numbers)] = theirs
                self._tell(Request(ours, method, params))
            case {"id": id} as reply if id in self._own:
                if (session_id := self._own.pop(id)) and "error" in reply:
                    self._followed.pop(session_id, None)  # The session was deleted meanwhile.
            case {"id": id, "result": result} if id in self._open:
                self._succeeded(self._open[id], result)
                del self._open[id]
                self._to_editor(text)
            case {"id": id, "error": error} if id in self._open:
                self._fail(self._open[id], error["code"], error["message"], error.get("data"))
            case _:
                self._to_editor(text)

    def _update(self, text: str, params: Any) -> None:
        self._held.append(text)
        if acp.SEQ not in (meta := params.get("_meta", {})):
            return
        session_id = params["sessionId"]
        if (seq := meta[acp.SEQ]) is not None:
            self._followed.setdefault(session_id, _Followed(seq)).after = seq
            self.made_progress = True
        if params["update"]["sessionUpdate"] == "available_commands_update" and session_id in self._followed:
            self._followed[session_id].lacks_commands = False
        for update in self._held:
            self._to_editor(update)
        self._held.clear()

    def _begin(self, session_id: str, after: int, cause: _OpenRequest | None) -> None:
        """Reset the cursor: the daemon follows the session anew. Earlier updates predate `cause`."""
        followed = self._followed[session_id] = _Followed(after)
        if cause:
            followed.load = cause if cause.request.method == "session/load" else None
            self._overtake_closes(session_id, cause)

    def _overtake_closes(self, session_id: str, opener: _OpenRequest) -> None:
        for call in itertools.takewhile(lambda call: call is not opener, self._open.values()):
            if call.request.method == "session/close" and call.session_id == session_id:
                call.overtaken = True

    def _succeeded(self, call: _OpenRequest, result: Any) -> None:
        session_id, seq = call.session_id or dig(result, "sessionId"), dig(result, "_meta", acp.SEQ)
        followed = self._followed.get(session_id)
        match call.request.method:
            case "initialize":
                self._initialize = self._initialize or call.request
            case "session/new":
                self._followed[session_id] = _Followed(seq)
            case "session/load" if followed and followed.load is call:
                self._followed[session_id] = _Followed(seq, loaded=seq, lacks_commands=True)
            case "session/resume":
                self._overtake_closes(session_id, call)
                if seq is not None:
                    self._followed[session_id] = _Followed(seq, lacks_commands=True)
                elif followed:
                    followed.lacks_commands = True
            case "session/close" | "session/delete" if not call.overtaken:
                self._followed.pop(session_id, None)

    # The connection

    def connected(self) -> None:
        self._connected, self.made_progress = True, False
        if self._initialize:
            self._ask("initialize", self._initialize.params)
        # Follow the sessions first, or the daemon would replay a repeated prompt's turn from its start.
        for session_id, followed in self._followed.items():
            self._follow_again(session_id, followed)
        replaying = [followed.load for followed in self._followed.values()]
        for call in list(self._open.values()):
            if call.overtaken:
                del self._open[call.request.id]
                self._tell(Success(call.request.id, {}))
            elif call not in replaying:
                call.sent = True
                self._send(call.request)
        # Cancel the newest first and the running turn last, or each cancel would start the next prompt.
        for id, call in reversed(self._open.items()):
            if call.cancelled:
                self._send(acp.cancel_request(id))
        for session_id, followed in self._followed.items():
            if followed.stopped_at is not None:
                params = {"sessionId": session_id, "_meta": {acp.SEQ: followed.stopped_at}}
                self._send(Notification("session/cancel", params))

    def _follow_again(self, session_id: str, followed: _Followed) -> None:
        if followed.load:
            self._send(_with_meta(followed.load.request, acp.AFTER, followed.after))
        else:
            place = {"after": followed.after, "loaded": followed.loaded, "commands": followed.lacks_commands}
            self._ask(acp.FOLLOW, {"sessionId": session_id, **place}, session_id)

    def lost(self) -> None:
        self._connected = False
        self._held.clear()
        self._own.clear()
        self._withdraw(list(self._asks))  # The daemon asks again for any that are still open.

    def unreachable(self, cause: Exception, seconds: float) -> None:
        """The sessions stay followed, in case the daemon returns."""
        if seconds >= _GIVE_UP_SECONDS:
            for call in list(self._open.values()):
                self._fail(call, jsonrpc.INTERNAL_ERROR, " ".join(str(cause).split()))

    def _ask(self, method: str, params: Any, session_id: str | None = None) -> None:
        self._own[id := f"{self._name}-{next(self._numbers)}"] = session_id
        self._send(Request(id, method, params))

    def _withdraw(self, ids: list[Id]) -> None:
        for id in ids:
            del self._asks[id]
            self._tell(acp.cancel_request(id))

    def _fail(self, call: _OpenRequest, code: int, text: str, data: Any = None) -> None:
        del self._open[id := call.request.id]
        if call.session_id in self._followed and self._followed[call.session_id].load is call:
            del self._followed[call.session_id]
        stopped = call.is_prompt and call.cancelled
        self._tell(Success(id, {"stopReason": "cancelled"}) if stopped else Failure(id, code, text, data))

    def _tell(self, message: jsonrpc.Message) -> None:
        self._to_editor(jsonrpc.encode(message))

    def _send(self, message: jsonrpc.Message) -> None:
        if self._connected:
            self._to_daemon(jsonrpc.encode(message))
