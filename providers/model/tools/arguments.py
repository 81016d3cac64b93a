"""Converts arguments that a model sent in the wrong JSON type, where they have one clear meaning."""

from contextlib import suppress
from typing import Any

from ....protocol.acp import objects
from ....protocol.text import JsonObject, loads
from ...translation.common import field

_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_PARSED_DEPTH = 32


def _branches(schema: object, root: JsonObject) -> list[JsonObject]:
    """The alternatives that a schema allows. References to the root's own definitions are followed."""

    def follow(branch: Any) -> JsonObject:
        match (field(branch, "$ref", str) or "").split("/"):
            case ["#", section, name]:
                return field(root.get(section), name, dict) or {}
        return branch if isinstance(branch, dict) else {}

    top = follow(schema)
    alternatives = [] if "type" in top else objects(top.get("anyOf") or top.get("oneOf"))
    return list(map(follow, alternatives)) or [top]


def _types(branch: JsonObject) -> list[Any]:
    """The types that a branch allows. One that names none allows them all."""
    named = branch.get("type", list(_NAMES.values()))
    return named if isinstance(named, list) else [named]


def _fits(value: object, types: list[Any]) -> bool:
    return _NAMES[type(value)] in types or (type(value) is int and "number" in types)


def _readings(value: Any) -> list[Any]:
    """The values of other types that `value` could stand for."""
    if isinstance(value, str):
        text = value.strip()
        with suppress(ValueError):
            parsed = loads(text.lower() if text.lower() in ("true", "false") else text, _PARSED_DEPTH)
            if not isinstance(parsed, str) and (parsed is not None or text == "null"):
                return [parsed, *(_readings(parsed) if isinstance(parsed, float) else ())]
    elif type(value) is float and value.is_integer() and abs(value) < 2**53:
        return [int(value)]
    elif type(value) is int:
        return [str(value), *([bool(value)] if value in (0, 1) else ())]
    return []


def _coerce(value: Any, schema: object, root: JsonObject) -> Any:
    branches = _branches(schema, root)
    types = [name for branch in branches for name in _types(branch)]
    if not _fits(value, types):
        value = next((reading for reading in _readings(value) if _fits(reading, types)), value)
    match value, [branch for branch in branches if _fits(value, _types(branch))]:
        case dict(), [{"properties": dict(properties)}]:
            return {name: _coerce(item, properties.get(name), root) for name, item in value.items()}
        case list(), [{"items": dict(items)}]:
            return [_coerce(item, items, root) for item in value]
    return value


def coerce(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Convert each argument to its schema's type, such as `"10"` to 10. Leave an unclear value alone."""
    coerced: JsonObject = _coerce(arguments, schema, schema)
    return coerced
