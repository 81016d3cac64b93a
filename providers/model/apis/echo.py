"""What goes back to a model from its own replies.

There is one rule for every API. Whatever a model sent that this agent does not interpret (reasoning,
signatures, unknown fields, call ids) goes back where it came from, and only to that model on that API.
"""

import string
from collections.abc import Container, Sequence

from attrs import evolve

from ....protocol.text import JsonObject
from ..history import Assistant, Call, Item, Part, Result, Text


def plain(message: Assistant, keep_reasoning_of: tuple[str, str] | None = None) -> Assistant:
    """The message as any model can read it: its text and its calls, without their extras."""
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, Call):
            parts.append(Call(part.id, part.name, part.arguments))
        elif isinstance(part, Text):
            parts.append(Text(part.text))
        elif (part.api, part.model) == keep_reasoning_of:
            parts.append(part)
    return evolve(message, parts=tuple(parts))


def allowed(fields: JsonObject | None, refused: Container[str]) -> JsonObject:
    return {name: value for name, value in (fields or {}).items() if name not in refused}


class _Ids:
    """Gives each call in a request a unique id, in the form that its model chose."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._counters: dict[str, int] = {}

    def take(self, call: Call) -> str:
        id = call.given_id or call.id
        # Kimi reads the tool's name from ids such as `functions.bash:0`, and its servers may repeat one.
        # So a repeated id keeps its form, and gets a new number.
        stem = id.rstrip(string.digits)
        while id in self._used:
            self._counters[stem] = number = self._counters.get(stem, 0) + 1
            id = f"{stem}{number}"
        self._used.add(id)
        return id


def history_for(history: Sequence[Item], api: str, model: str) -> list[Item]:
    """A repaired history as `model` should get it: with all that it sent, and no other model's extras."""
    ids, renamed = _Ids(), dict[str, str]()

    def restore(part: Part) -> Part:
        if not isinstance(part, Call):
            return part
        renamed[part.id] = id = ids.take(part)
        return part if id == part.id else evolve(part, id=id)

    items: list[Item] = []
    for item in history:
        if isinstance(item, Assistant):
            # In a message that version 0.1.0 stored, only the reasoning says which model wrote it.
            own = item if (item.api, item.model) == (api, model) else plain(item, (api, model))
            item = evolve(own, parts=tuple(map(restore, own.parts)))
        elif isinstance(item, Result) and renamed[item.id] != item.id:
            item = evolve(item, id=renamed[item.id])
        items.append(item)
    return items
