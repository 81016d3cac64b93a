"""Reads the commonest line, a chunk of plain text, at a third of the cost of the general way."""

from typing import Literal

import msgspec

from ..interface import Chunk


class _Exact(msgspec.Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    pass


class _Content(_Exact):
    type: Literal["text"]
    text: str


class _Update(_Exact):
    session_update: Literal["agent_message_chunk", "agent_thought_chunk"]
    content: _Content
    message_id: str | None = None


class _Params(_Exact):
    session_id: str
    update: _Update


class _Line(_Exact):
    jsonrpc: str
    method: Literal["session/update"]
    params: _Params


_decode = msgspec.json.Decoder(_Line).decode


def read_plain_text(line: str, session_id: str | None) -> Chunk | None:
    """None for any other line, and for a chunk that has anything more or belongs to another session."""
    try:
        params = _decode(line).params
    except ValueError:
        return None
    update = params.update
    if params.session_id != session_id or not (text := update.content.text):
        return None
    role = "agent" if update.session_update == "agent_message_chunk" else "thought"
    return Chunk(role, update.message_id, {"type": "text", "text": text})
