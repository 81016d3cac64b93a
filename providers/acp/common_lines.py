"""Reads a well-formed `session/update`, which nearly every line is, at a fraction of the general cost."""

from typing import Generic, Literal, TypeVar

import msgspec

from ...protocol.limits import JSON_DEPTH, JSON_VALUES
from ...protocol.text import JsonObject
from ..interface import Chunk

U = TypeVar("U")


class _Exact(msgspec.Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    pass


class _Content(_Exact):
    type: Literal["text"]
    text: str


class _PlainText(_Exact):
    session_update: Literal["agent_message_chunk", "agent_thought_chunk"]
    content: _Content
    message_id: str | None = None


class _Params(_Exact, Generic[U]):
    session_id: str
    update: U


class _Line(_Exact, Generic[U]):
    jsonrpc: Literal["2.0"]
    method: Literal["session/update"]
    params: _Params[U]


_decode_text = msgspec.json.Decoder(_Line[_PlainText]).decode
_decode_update = msgspec.json.Decoder(_Line[JsonObject]).decode


def read_plain_text(line: str, session_id: str | None) -> Chunk | None:
    """None for any other line, and for a chunk that has anything more or belongs to another session."""
    try:
        params = _decode_text(line).params
    except ValueError:
        return None
    update = params.update
    if params.session_id != session_id or not (text := update.content.text):
        return None
    role = "agent" if update.session_update == "agent_message_chunk" else "thought"
    return Chunk(role, update.message_id, {"type": "text", "text": text})


def read_update(line: str) -> _Params[JsonObject] | None:
    """None for any other line, and for one that may be past a limit, since only `loads` checks those."""
    size = len(line)
    if size > 2 * JSON_DEPTH and (size > JSON_VALUES or line.count("{") + line.count("[") > JSON_DEPTH):
        return None
    try:
        return _decode_update(line).params
    except ValueError:
        return None
