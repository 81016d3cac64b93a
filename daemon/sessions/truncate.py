"""Shrinks an event that is too large for a stock client's frame. `session.event` has the whole of it."""

import json
from collections.abc import Iterable
from typing import Any

from ...protocol.events import Event
from ...protocol.limits import PAGE_BYTES
from ...protocol.text import JsonObject, clip, dumps
from ..store.queries import Page

_IDS = ("turnId", "toolId", "approvalId", "questionId", "messageId")
_ALWAYS_KEPT = ("seq", "time", "type", *_IDS, "role", "status", "outcome")


def _clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _clipped(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item) for item in value[:100]]
    return clip(value, 4096) if isinstance(value, str) else value


def page_as_json(page: Page, *, abridge: bool) -> str:
    """The page's events as a JSON list. An event that needs abridging is always alone on its page."""
    text = ",".join(page.bodies)
    if abridge and len(page.bodies) == 1 and len(text.encode()) > PAGE_BYTES:
        text = dumps(_abridged(json.loads(text), PAGE_BYTES))
    return f"[{text}]"


def within_a_page(events: Iterable[Event]) -> list[JsonObject]:
    whole = [event.to_json() for event in events]
    room = PAGE_BYTES // max(len(whole), 1)
    return [event if len(dumps(event).encode()) <= room else _abridged(event, room) for event in whole]


def _abridged(event: JsonObject, room: int) -> JsonObject:
    event = _clipped(event)
    if len(dumps(event).encode()) > room:
        event = {name: event[name] for name in _ALWAYS_KEPT if name in event}
    return {**event, "abridged": True}
