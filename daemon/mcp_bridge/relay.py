"""Hides the daemon's restarts from the agent, and lets neither a call nor a result happen twice. No I/O.

The daemon speaks MCP itself. These are added between the two. A running agent's bridge outlives an
upgrade of the daemon, so none of them may change:

    HELLO      The first request on each connection. It says who the caller is.
    KEY        In a tool call. It is the same when the call is repeated, so the daemon acts on it once.
    WAITED     In a repeated tool call: the seconds since the agent asked.
    RECEIPT    In a reply that holds children's results: their keys.
    RECEIVED   A request with those keys, once the agent has the reply. It is repeated until it is answered.
"""

import itertools
import json
import time
import zlib
from collections.abc import Callable, ValuesView
from typing import Any, NamedTuple

HELLO, RECEIVED = "turnkeeper/hello", "turnkeeper/received"
KEY, WAITED, RECEIPT = "turnkeeper/key", "turnkeeper/waited", "turnkeeper/receipt"
#: How long a request waits for a daemon that is away. Agents give up on a tool call after 60 s.
_PATIENCE_SECONDS = 45
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603
_REMEMBERED = 100
_DEPTH, _WIDTH = 16, 1000


class _Request(NamedTuple):
    #: The agent's id. The daemon is given a number of the bridge's instead.
    id: object
    method: str
    params: dict[str, Any]
    key: str
    asked_at: float

    @property
    def call(self) -> str:
        return json.dumps([self.params.get("name"), self.params.get("arguments")], sort_keys=True)


def tool_error(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "isError": True, "resultType": "complete"}


def _encode(**fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0", **fields})


def _is_small(message: object) -> bool:
    level = [message]
    for _ in range(_DEPTH):
        containers = (one.values() if isinstance(one, dict) else one for one in level)
        level = [item for one in containers if isinstance(one, list | ValuesView) for item in one]
        if len(level) > _WIDTH:
            return False
    return not level


class Relay:
    made_progress = False

    def __init__(
        self,
        name: str,
        hello: dict[str, Any],
        to_agent: Callable[[str], None],
        to_daemon: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """No other bridge may have this `name`."""
        self._name = name
        self._hello = hello
        self._to_agent = to_agent
        self._to_daemon = to_daemon
        self._clock = clock
        self._connected = self.has_new_requests = False
        self._numbers = itertools.count(1)
        self._requests: dict[int, _Request] = {}
        self.receipts: dict[int, list[str]] = {}
        #: The tool calls that the agent got no answer to. If it makes one again, that is a retry.
        self._unanswered: list[_Request] = []

    @property
    def has_open_requests(self) -> bool:
        return bool(self._requests or self.receipts)

    needs_daemon = has_open_requests

    def connected(self) -> None:
        self._connected, self.has_new_requests = True, False
        self._send(id=0, method=HELLO, params=self._hello)
        for number, keys in self.receipts.items():
            self._send(id=number, method=RECEIVED, params={"keys": keys})
        for number, request in self._requests.items():
            self._ask(number, request, self._clock() - request.asked_at)

    def lost(self) -> None:
        self._connected = False

    def peer_left(self) -> None:
        pass

    def unreachable(self, cause: Exception, seconds: float) -> None:
        """Each request has its own patience, since the agent counts from when it asked."""
        hopeless = isinstance(cause.__cause__, PermissionError)
        for number, request in list(self._requests.items()):
            if hopeless or self._clock() - request.asked_at > _PATIENCE_SECONDS:
                self._abandon(number)
                if request.method == "tools/call":
                    advice = "If you make the same call again, it takes effect once."
                    self._to_agent(_encode(id=request.id, result=tool_error(f"{cause} {advice}")))
                else:
                    self._refuse(request.id, str(cause), _INTERNAL_ERROR)
        self.has_new_requests &= bool(self._requests)

    def too_large(self, id: object) -> None:
        self._refuse(id, "The message is too large. Put the text in a file, and name that.")

    def _refuse(self, id: object, message: str, code: int = _INVALID_REQUEST) -> None:
        self._to_agent(_encode(id=id, error={"code": code, "message": message}))

    def from_peer(self, line: str) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as exc:
            self._refuse(None, f"The message is not valid JSON: {exc}.", _PARSE_ERROR)
            return
        match message:
            case {"method": str(), "id": int(id) | str(id)} if not _is_small(message):
                # The daemon could not read such a message, and so could not say which one it refuses.
                self._refuse(id, "The message is nested too deeply, or holds too many values.")
            case {"method": str(method), "id": int(id) | str(id)}:
                params = message["params"] if isinstance(message.get("params"), dict) else {}
                self._begin(_Request(id, method, params, "", self._clock()))
            case {"method": str(), "id": _}:
                self._refuse(None, "A request's `id` must be a string or an integer.")
            case {"method": "notifications/cancelled", "params": {"requestId": id}}:
                for number in [number for number, request in self._requests.items() if request.id == id]:
                    self._abandon(number)
                    self._send(method="notifications/cancelled", params={"requestId": number})
            case {"method": str()} | {"result": _} | {"error": _}:
                pass
            case _:
                self._refuse(None, "Send each message as one JSON object, with a `method`.")

    def from_daemon(self, text: str) -> None:
        reply = json.loads(text)
        number = reply.pop("id", None)
        self.receipts.pop(number, None)
        if request := self._requests.pop(number, None):
            keys = (reply.get("result") or {}).pop(RECEIPT, None)
            self._to_agent(json.dumps(reply | {"id": request.id}))
            if keys:
                self.receipts[number := next(self._numbers)] = keys
                self._send(id=number, method=RECEIVED, params={"keys": keys})

    def _begin(self, request: _Request) -> None:
        call = request.call
        if earlier := next((one for one in self._unanswered if one.call == call), None):
            self._unanswered.remove(earlier)
            key = earlier.key
        else:
            # A client that repeats a request with its id gets the same key.
            key = f"{self._name}-{zlib.crc32(call.encode()):08x}-{str(request.id)[:64]}"
        self._requests[number := next(self._numbers)] = request = request._replace(key=key)
        self.has_new_requests = not self._connected
        self._ask(number, request, 0)

    def _abandon(self, number: int) -> None:
        self._unanswered = [*self._unanswered, self._requests.pop(number)][-_REMEMBERED:]

    def _ask(self, number: int, request: _Request, waited: float) -> None:
        additions = {KEY: request.key, WAITED: waited}
        self._send(id=number, method=request.method, params=request.params | additions)

    def _send(self, **fields: object) -> None:
        if self._connected:
            self._to_daemon(_encode(**fields))
