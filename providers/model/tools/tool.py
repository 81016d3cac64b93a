"""The types and helpers that all tools share."""

import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from attrs import frozen

from ....protocol.text import JsonObject, clip
from ..apis.reply import ToolSpec
from ..history import Content, Execution

_TYPES = {"string": str, "integer": int, "boolean": bool}


class ToolError(Exception):
    """An error that is sent to the model, which can usually correct its call."""


class Unfinished(Exception):
    """The tool gave no result."""

    def __init__(self, execution: Execution, why: str) -> None:
        super().__init__(why)
        self.execution = execution


@frozen
class Action:
    title: str
    #: One of ACP's tool kinds.
    kind: str
    #: A search is given regular expressions for the paths that it must skip.
    run: Callable[..., Awaitable[Sequence[Content]]]
    needs_approval: bool = True
    path: Path | None = None
    diff: JsonObject | None = None


@frozen
class Tool:
    spec: ToolSpec
    #: Turns arguments into an `Action` without side effects, or raises `ToolError`.
    prepare: Callable[[JsonObject], Action]
    checks_itself: bool = False


def describe(name: str, description: str, /, **arguments: tuple[str, str]) -> ToolSpec:
    """Build a tool's spec. Each argument is a JSON type, with `?` if optional, and a description."""
    properties = {
        key: {"type": type.rstrip("?"), "description": text} for key, (type, text) in arguments.items()
    }
    required = [key for key, (type, _) in arguments.items() if not type.endswith("?")]
    return ToolSpec(name, description, {"type": "object", "properties": properties, "required": required})


def check_arguments(tool: Tool, arguments: JsonObject) -> JsonObject:
    """The arguments that the tool knows, or `ToolError`. Models often send null for "not given"."""
    if tool.checks_itself:
        return arguments
    checked = {}
    for name, schema in tool.spec.schema["properties"].items():
        value = arguments.get(name)
        absent = value is None or (schema["type"] != "string" and value in ("", "null", "None"))
        if absent and name not in tool.spec.schema["required"]:
            continue
        if type(value) is not _TYPES[schema["type"]]:
            raise ToolError(f"The argument `{name}` must be given, as a JSON {schema['type']}.")
        checked[name] = value
    return checked


def resolve(cwd: Path, path: str) -> Path:
    """Where the path really leads, with `~`, `..` and links followed."""
    try:
        return Path(os.path.realpath(cwd / os.path.expanduser(path)))  # noqa: PTH111 - Path's raises on `~nobody`
    except (OSError, ValueError):
        raise ToolError(f"`{clip(path)}` is not a valid path.") from None


def shown(cwd: Path, path: Path) -> str:
    return str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
