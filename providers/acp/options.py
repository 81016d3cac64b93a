"""Presents ACP's three ways to configure a session as one list of config options.

Agents offer `configOptions`, or the older `modes`, or the `models` that never became stable, and
many offer the same setting in two of these.
"""

from collections.abc import Sequence
from typing import Any

from ...protocol import events
from ...protocol.acp import choices, find_option, objects, with_value
from ...protocol.text import JsonObject
from ..interface import SetOption
from ..translation.common import field
from ..translation.exchanges import Ask

# For each older setting, three keys: of its list, of an entry's id, and of its current value.
_OLDER = {
    "mode": ("availableModes", "id", "currentModeId"),
    "model": ("availableModels", "modelId", "currentModelId"),
}
_FROM_OLDER = "turnkeeper/fromOlder"


def _as_option(name: str, state: JsonObject) -> JsonObject:
    available, id, current = _OLDER[name]
    return {
        "id": name,
        "name": name.capitalize(),
        "category": name,
        "type": "select",
        "currentValue": state.get(current),
        "_meta": {_FROM_OLDER: True},
        "options": [
            {
                "value": entry[id],
                "name": entry.get("name", entry[id]),
                "description": entry.get("description"),
            }
            for entry in objects(state.get(available))
            if id in entry
        ],
    }


class Options:
    def __init__(self, known: Sequence[JsonObject] = (), mode: JsonObject | None = None) -> None:
        self._older = [option for option in known if field(option.get("_meta"), _FROM_OLDER, bool)]
        self._native = [option for option in known if option not in [*self._older, mode]]
        #: Shown in place of the agent's `modes`.
        self._mode = [mode] if mode else []

    def report(self) -> events.Config:
        first = self._native + self._mode
        return events.Config(
            first + [option for option in self._older if not find_option(first, option["id"])]
        )

    def read(self, fields: Any) -> None:
        """Update the options from the fields of a reply or a session update."""
        if (native := field(fields, "configOptions", list)) is not None:
            self._native = [option for option in objects(native) if field(option, "id", str)]
        for name in _OLDER:
            if state := field(fields, name + "s", dict):
                self._older = [*(o for o in self._older if o["id"] != name), _as_option(name, state)]
        self._older.sort(key=lambda option: option["id"])
        if mode := field(fields, "currentModeId", str):
            self._older = with_value(self._older, "mode", mode)
            if (option := find_option(self._native, "mode")) and mode in choices(option):
                self._native = with_value(self._native, option["id"], mode)

    def request(self, order: SetOption, session: JsonObject) -> Ask:
        if order.id in _OLDER and not find_option(self._native, order.id):
            return Ask(f"session/set_{order.id}", session | {f"{order.id}Id": order.value})
        typed = {"type": "boolean"} if isinstance(order.value, bool) else {}
        setting = {"configId": order.id, "value": order.value, **typed}
        return Ask("session/set_config_option", session | setting)

    def accept(self, order: SetOption, reply: Any) -> None:
        self._native = with_value(self._native, order.id, order.value)
        self._older = with_value(self._older, order.id, order.value)
        self.read(reply)
