"""JSON-RPC 2.0 without I/O: the one core under `/rpc`, the client, and both ends of ACP."""

import itertools
from typing import Any, Generic, TypeAlias, TypeVar, assert_never

from attrs import frozen

from .fast_frozen import fast_frozen
from .limits import JSON_DEPTH
from .text import JsonObject, PastLimit, dumps, loads

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
SERVER_ERROR = -32000

Id: TypeAlias = int | float | str | None


@frozen
class Request:
    id: Id
    method: str
    params: Any = None


@fast_frozen
class Notification:
    method: str
    params: Any = None


@frozen
class Success:
    id: Id
    result: Any


@frozen
class Failure:
    id: Id
    code: int
    message: str
    data: Any = None


Message: TypeAlias = Request | Notification | Success | Failure


class Malformed(Exception):
    """The text is not a JSON-RPC message. `id` is the id to reply to, if an id could be read."""

    def __init__(self, code: int, message: str, id: Id = None) -> None:
        super().__init__(message)
        self.code = code
        self.id = id


def decode(text: str, *, strict: bool = False, depth: int = JSON_DEPTH) -> Message:
    """Read one message. Only `strict` insists on the `jsonrpc` member, which some agents omit."""
    try:
        fields = loads(text, depth)
    except PastLimit as exc:
        raise Malformed(INVALID_REQUEST, f"{exc}. Send less at once.") from exc
    except ValueError as exc:
        raise Malformed(PARSE_ERROR, f"The message is not valid JSON: {exc}.") from exc
    if not isinstance(fields, dict):
        raise Malformed(INVALID_REQUEST, "Send each message as one JSON object; batches are not supported.")
    id = fields.get("id")
    if id is not None and type(id) not in (int, float, str):
        raise Malformed(INVALID_REQUEST, "`id` must be a string or a number.")
    if strict and fields.get("jsonrpc") != "2.0":
        raise Malformed(INVALID_REQUEST, 'The message needs the member "jsonrpc": "2.0".', id)

    if isinstance(method := fields.get("method"), str):
        params = fields.get("params")
        return Request(id, method, params) if "id" in fields else Notification(method, params)
    if method is None and "id" in fields:
        if fields.get("error") is not None:
            return _failure(id, fields["error"])
        # A JavaScript handler that returns `undefined` leaves the result out.
        if "result" in fields or (not strict and "jsonrpc" in fields):
            return Success(id, fields.get("result"))
    raise Malformed(INVALID_REQUEST, "The message needs a `method` that is a string.", id)


def _failure(id: Id, error: Any) -> Failure:
    if not isinstance(error, dict):
        return Failure(id, INTERNAL_ERROR, str(error))
    code = error.get("code")
    message = str(error.get("message") or "no message given")
    return Failure(id, code if isinstance(code, int) else INTERNAL_ERROR, message, error.get("data"))


def encode(message: Message) -> str:
    fields: JsonObject
    match message:
        case Request(id, method, params):
            fields = {"id": id, "method": method, "params": {} if params is None else params}
        case Notification(method, params):
            fields = {"method": method, "params": {} if params is None else params}
        case Success(id, result):
            fields = {"id": id, "result": result}
        case Failure(id, code, text, data):
            extra = {} if data is None else {"data": data}
            fields = {"id": id, "error": {"code": code, "message": text, **extra}}
        case _:
            assert_never(message)
    return dumps({"jsonrpc": "2.0", **fields})


def splice_result(id: Id, result: str) -> str:
    """Encode a reply whose result is JSON text already, as journalled events are."""
    return f'{{"jsonrpc":"2.0","id":{dumps(id)},"result":{result}}}'


def splice_notification(method: str, params: str) -> str:
    """Encode a notification whose parameters are JSON text already."""
    return f'{{"jsonrpc":"2.0","method":{dumps(method)},"params":{params}}}'


T = TypeVar("T")


class Calls(Generic[T]):
    """The requests that one side has made, each with a note of what its reply is for."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self.open: dict[Id, T] = {}

    def make(self, method: str, params: JsonObject, purpose: T) -> Request:
        request = Request(next(self._ids), method, params)
        self.open[request.id] = purpose
        return request

    def settle(self, reply: Success | Failure) -> T | None:
        """Return the purpose of the request that `reply` answers, or None for a duplicate or unknown id."""
        return self.open.pop(reply.id, None)
