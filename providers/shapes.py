"""Builds and reads ACP's shapes: content, plans, options, commands and MCP settings."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from ..protocol import acp
from ..protocol.text import JsonObject

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

#: The mode that asks: in Codex, in codex-acp, in Vibe, and last in Claude Code, Gemini and Qwen alike.
_ASKING_MODES = ("untrusted", "read-only", "ask", "default")
#: Codex's sandbox and codex-acp's mode with which they make no sandbox of their own.
_NO_SANDBOX = ("danger-full-access", "agent-full-access")
#: The mode that is shown for an agent that cannot ask at all.
NEVER_ASKS = "never-asks"


def text_content(text: str) -> JsonObject:
    return {"type": "content", "content": acp.text_block(text)}


def diff_content(path: str, old: str | None, new: str) -> JsonObject:
    return {"type": "diff", "path": path, "oldText": old, "newText": new}


def plan_entry(content: str, status: Any) -> JsonObject:
    known = status in ("in_progress", "completed")
    return {"content": content, "priority": "medium", "status": status if known else "pending"}


def approval_option(id: str, name: str, kind: str) -> JsonObject:
    return {"optionId": id, "name": name, "kind": kind}


ALLOW = approval_option("allow", "Allow once", "allow_once")
REJECT = approval_option("reject", "Reject", "reject_once")


def select(
    id: str,
    name: str,
    current: str | None,
    choices: Mapping[str, str | None],
    *,
    category: str | None = None,
    any_value: bool = False,
) -> JsonObject:
    """A config option. `choices` gives each value's description; the current value is always among them."""
    listed = {**choices, current: choices.get(current)} if current else choices
    return {
        "id": id,
        "name": name,
        "category": category or id,
        "type": "select",
        "currentValue": current,
        "options": [{"value": value, "name": value, "description": about} for value, about in listed.items()],
        **({"_meta": {acp.ANY_VALUE: True}} if any_value else {}),
    }


def asking_mode(options: list[JsonObject]) -> JsonObject:
    """The config that makes the agent ask before it edits or runs anything. Empty if it offers none."""
    if (option := acp.find_option(options, "mode")) is None:
        return {}
    # Beside `agent`, as in Cursor, `ask` is a mode that only answers questions.
    offered = [mode for mode in acp.choices(option) if mode != "ask" or "agent" not in acp.choices(option)]
    return next(({option["id"]: mode} for mode in _ASKING_MODES if mode in offered), {})


def unsandboxed(options: list[JsonObject]) -> JsonObject:
    """The config that turns the agent's own sandbox off."""
    return {o["id"]: value for o in options for value in _NO_SANDBOX if value in acp.choices(o)}


def slash_command(name: str, description: str, hint: str | None = None) -> JsonObject:
    return {"name": name, "description": description, **({"input": {"hint": hint}} if hint else {})}


def as_text(block: JsonObject) -> str:
    """Render a prompt's text, link or embedded file as text, for an agent that takes no other form."""
    match block:
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f'<file location="{_location(uri)}">\n{text}\n</file>'
        case {"type": "resource", "resource": {"uri": uri}} | {"type": "resource_link", "uri": uri}:
            return f"[{block.get('name', 'attachment')}]({_location(uri)})"
    return str(block["text"])


def _location(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri


def as_image(block: JsonObject) -> tuple[str, str] | None:
    """The media type and base64 data, if the block holds a picture."""
    match block:
        case {"type": "image", "mimeType": kind, "data": data}:
            return kind, data
        case {"type": "resource", "resource": {"mimeType": str(kind), "blob": data}} if kind[:6] == "image/":
            return kind, data
    return None


def image_type(data: bytes) -> str | None:
    """The media type that the bytes show, if models accept it. A wrong label gets a request rejected."""
    import filetype  # type: ignore[import-untyped]  # Imported late, since most commands read no image.

    found: str = (filetype.guess_mime(data) or "").replace("apng", "png")
    # filetype also takes any text that starts with "GIF" for an image.
    return found if found in _IMAGE_TYPES and (found != "image/gif" or data[:4] == b"GIF8") else None


def with_true_types(blocks: list[JsonObject]) -> list[JsonObject]:
    """Label each image by its bytes, whatever its sender took it for."""
    return [_relabelled(block) if block["type"] == "image" else block for block in blocks]


def _relabelled(image: JsonObject) -> JsonObject:
    with suppress(ValueError):
        if kind := image_type(base64.b64decode(image["data"][:256])):
            return image | {"mimeType": kind}
    return image


def by_name(pairs: Any) -> dict[str, str]:
    """Convert an MCP server's `env` or `headers` from ACP's list of pairs to a mapping."""
    return {str(pair.get("name")): str(pair.get("value")) for pair in acp.objects(pairs)}
