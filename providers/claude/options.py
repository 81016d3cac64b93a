"""Claude Code's permission mode, model and effort, as config options."""

from typing import Any

from ...protocol import events
from ...protocol.acp import objects
from ...protocol.text import JsonObject
from ..interface import SetOption
from ..shapes import select
from ..translation.common import field
from ..translation.exchanges import Ask

_MODES = {
    "default": "Asks before edits and commands",
    "plan": "Reads and plans, and changes nothing",
    "acceptEdits": "Edits files without asking",
    "dontAsk": "Refuses whatever is not already allowed",
    "auto": "A classifier approves calls in your place",
    "bypassPermissions": "Never asks. Needs --allow-dangerously-skip-permissions in `args`",
}


class Options:
    def __init__(self) -> None:
        self._models: dict[str, JsonObject] = {}
        self._values: dict[str, str | None] = {"mode": None, "model": "default", "effort": "default"}

    def report(self) -> events.Config:
        models = {name: field(model, "description", str) for name, model in self._models.items()}
        listed = (field(model, "supportedEffortLevels", list) or [] for model in self._models.values())
        efforts = dict.fromkeys(["default", *(str(level) for levels in listed for level in levels)])
        return events.Config(
            [
                select("mode", "Mode", self._values["mode"], _MODES),
                select("model", "Model", self._values["model"], models, any_value=True),
                select("effort", "Effort", self._values["effort"], efforts, category="thought_level"),
            ]
        )

    def offer(self, models: Any) -> None:
        self._models = {name: model for model in objects(models) if (name := field(model, "value", str))}

    def observe(self, mode: str | None = None, model: str | None = None) -> None:
        """Record Claude's own values, which its settings and commands can change. `model` is a full id."""
        self._values["mode"] = mode or self._values["mode"]
        chosen = self._models.get(self._values["model"] or "", {})
        if model and chosen.get("resolvedModel", model if chosen else None) != model:
            aliases = (name for name, known in self._models.items() if known.get("resolvedModel") == model)
            self._values["model"] = next(aliases, model)

    def request(self, order: SetOption) -> Ask:
        match order.id:
            case "mode":
                return Ask("set_permission_mode", {"mode": order.value})
            case "model":
                return Ask("set_model", {"model": order.value})
        level = None if order.value == "default" else order.value
        return Ask("apply_flag_settings", {"settings": {"effortLevel": level}})

    def accept(self, order: SetOption) -> None:
        self._values[order.id] = order.value
