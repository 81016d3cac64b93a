"""Keeps the journal linear in the size of a tool's output, even if every update resends all the output.

The first few versions are recorded as they come. After that the latest version is held in memory, clients
get a preview of its end about once a second, and the full output is recorded once, when the call closes.
"""

import math
from typing import Any

from attrs import evolve

from ....protocol import acp, events
from ....protocol.text import dumps
from ....providers.shapes import text_content
from .state import OpenTool
from .step import Step

_FIELDS = frozenset({"content", "raw_output", "raw_input"})
_UNTHROTTLED_CHARACTERS = 16 * 1024
_PREVIEW_CHARACTERS = 2048
_PREVIEW_SECONDS = 1.0


def _extends(new: Any, old: Any) -> bool:
    """Whether `new` is `old` with text appended. Other changes to `_meta` may be deltas, and do not count."""
    if isinstance(new, dict) and isinstance(old, dict) and new.keys() == old.keys():
        return new != old and all(new[key] == old[key] or _extends(new[key], old[key]) for key in new)
    return isinstance(new, str) and isinstance(old, str) and len(new) > len(old) > 100 and new.startswith(old)


def throttle(step: Step, tool: OpenTool, changed: dict[str, Any]) -> tuple[OpenTool, dict[str, Any]]:
    """For an update that does not close its call, return the updated tool and the changes to record now."""
    output = {name: changed[name] for name in _FIELDS & changed.keys()}
    if "meta" in changed and _extends(changed["meta"], tool.call.get("meta")):
        output["meta"] = changed["meta"]
    elif "meta" in changed and "meta" in tool.held:
        step.record(events.Tool(tool_id=tool.id, meta=tool.call["meta"]), tool.turn_id)
        tool = evolve(tool, held=tool.held - {"meta"})
    if not output:
        return tool, changed
    if tool.recorded < _UNTHROTTLED_CHARACTERS:
        return evolve(tool, recorded=tool.recorded + len(dumps(output))), changed
    step.state.preview_at = min(step.state.preview_at, step.now + _PREVIEW_SECONDS)
    rest = {name: value for name, value in changed.items() if name not in output}
    preview_due = "content" in output or tool.preview_due
    return evolve(tool, held=tool.held.union(output), preview_due=preview_due), rest


def held_fields(tool: OpenTool) -> dict[str, Any]:
    """The fields that `throttle` has held back, for the event that closes the call."""
    return {"preview": False, **{name: tool.call[name] for name in tool.held}} if tool.held else {}


def tick(step: Step, at: float) -> None:
    state = step.state
    if at < state.preview_at:
        return
    state.preview_at = math.inf
    due = {ref: evolve(tool, preview_due=False) for ref, tool in state.tools.items() if tool.preview_due}
    tools, _ = step.tools_to_change()
    tools.update(due)
    for tool in due.values():
        blocks = acp.objects([item.get("content") for item in tool.call.get("content", ())])
        if text := "".join(str(block.get("text", ""))[-_PREVIEW_CHARACTERS:] for block in blocks):
            content = [text_content(text[-_PREVIEW_CHARACTERS:])]
            step.record(events.Tool(tool_id=tool.id, content=content, preview=True), tool.turn_id)
