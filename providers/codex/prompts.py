"""Turns a prompt into a request. `app-server` has no slash commands, so they are implemented here."""

import re
from typing import Any

from ...protocol import events
from ...protocol.acp import objects
from ...protocol.text import JsonObject
from .. import shapes
from ..translation.common import field

_COMMANDS = [
    shapes.slash_command("compact", "Summarise the conversation, to free up context"),
    shapes.slash_command("review", "Review the uncommitted changes", "what to review instead"),
]


def _input(block: JsonObject) -> JsonObject:
    if image := shapes.as_image(block):
        return {"type": "image", "url": f"data:{image[0]};base64,{image[1]}"}
    return {"type": "text", "text": shapes.as_text(block)}


class Prompts:
    def __init__(self) -> None:
        self._skills: dict[str, str] = {}

    def commands(self, folders: Any) -> events.Commands:
        """Read the reply to `skills/list`, and make each skill a slash command."""
        listed = [skill for folder in objects(folders) for skill in objects(folder.get("skills"))]
        skills = {name: one for one in listed if one.get("enabled") and (name := field(one, "name", str))}
        self._skills = {name: str(skill.get("path")) for name, skill in skills.items()}
        described = (shapes.slash_command(n, field(s, "description", str) or "") for n, s in skills.items())
        return events.Commands([*_COMMANDS, *described])

    def steering(self, blocks: list[JsonObject]) -> list[JsonObject] | None:
        """The input for `turn/steer`, or None if the prompt is a command that needs a turn of its own."""
        return self.request(blocks)[1].get("input")

    def request(self, blocks: list[JsonObject]) -> tuple[str, JsonObject]:
        inputs = list(map(_input, blocks))
        command = re.match(r"/(\S+)(.*)", inputs[-1].get("text", ""), re.DOTALL)
        name, rest = (command[1], command[2].strip()) if command else ("", "")
        # These two requests take no input blocks, so use them only if the prompt is the command alone.
        if name == "compact" and not rest and len(inputs) == 1:
            return "thread/compact/start", {}
        if name == "review" and len(inputs) == 1:
            target = {"type": "custom", "instructions": rest} if rest else {"type": "uncommittedChanges"}
            return "review/start", {"target": target, "delivery": "inline"}
        if name in self._skills:
            inputs.append({"type": "skill", "name": name, "path": self._skills[name]})
        return "turn/start", {"input": inputs}
