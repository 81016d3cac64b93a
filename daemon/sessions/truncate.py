"""Shrinks an event that is too large for a stock client's frame. `session.event` has the whole of it."""

import json
from typing import Any

from ...protocol.limits import PAGE_BYTES
from ...protocol.text import JsonObject, clip, dumps
from ..store.pages import Page

_ALWAYS_KEPT = (
    "seq",
    "time",
    "type",
    "turnId",
    "toolId",
    "approvalId",
    "questionId",
    "messageId",
    "role",
    "status",
    "outcome",
)


def _clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _clipped(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item) for item in value[:100]]
    return clip(value, 4096) if isinstance(value, str) else value


def joined(page: Page, *, abridge: bool) -> str:
    """The page's events, as the inside of a JSON list. One that is too large is alone on its page."""
    text = ",".join(page.bodies)
    if abridge and len(page.bodies) == 1 and len(text.encode()) > PAGE_BYTES:
        return dumps(_abridged(json.loads(text), PAGE_BYTES))
    return text


def within_a_page(events: list[JsonObject]) -> list[JsonObject]:
    room = PAGE_BYTES // max(len(events), 1)
    return [event if len(dumps(event).encode()) <= room else _abridged(event, room) for event in events]


def _abridged(event: JsonObject, room: int) -> JsonObject:
    event = _clipped(event)
    if len(dumps(event).encode()) > room:
        event = {name: event[name] for name in _ALWAYS_KEPT if name in event}
    return {**event, "abridged": True}
