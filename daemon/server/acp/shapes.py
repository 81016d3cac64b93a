"""Makes what agents wrote fit ACP's schema.

The journal keeps agents' objects as they came, however odd. An editor is stricter: one field of the
wrong type can cost it the whole message. So each object is rebuilt from the fields that are valid.
"""

import posixpath
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ....protocol import acp, events, forms
from ....protocol.acp import given
from ....protocol.text import JsonObject

_Test: TypeAlias = Callable[[Any], bool]


def _of(*types: type) -> _Test:
    return lambda value: type(value) in types


def _among(*values: str) -> _Test:
    return lambda value: value in values


def _count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**32


def _texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


_text, _integer, _number, _boolean = _of(str), _of(int), _of(int, float), _of(bool)
_tool_kind = _among(*acp.TOOL_KINDS)
_option_kind = _among("allow_once", "allow_always", "reject_once", "reject_always")


def _valid(fields: Any, **tests: _Test) -> JsonObject:
    """Keep only the named fields whose values pass their test."""
    found = fields if isinstance(fields, dict) else {}
    return {name: found[name] for name, test in tests.items() if name in found and test(found[name])}


def _having(items: Any, *names: str) -> Iterable[JsonObject]:
    return (item for item in acp.objects(items) if all(_text(item.get(name)) for name in names))


def block(content: Any) -> JsonObject | None:
    match content:
        case {"type": "text", "text": str(text)}:
            return acp.text_block(text)
        case {"type": "image" | "audio", "data": str(), "mimeType": str()}:
            return _valid(content, type=_text, data=_text, mimeType=_text)
        case {"type": "resource_link", "uri": str(uri)}:
            more = _valid(content, name=_text, title=_text, description=_text, mimeType=_text, size=_integer)
            return {"type": "resource_link", "uri": uri, "name": uri, **more}
        case {"type": "resource", "resource": {"uri": str(), "text": str()} | {"uri": str(), "blob": str()}}:
            resource = _valid(content["resource"], uri=_text, text=_text, blob=_text, mimeType=_text)
            return {"type": "resource", "resource": resource}
    return None


def blocks(contents: Iterable[Any]) -> list[JsonObject]:
    return [valid for content in contents if (valid := block(content))]


def _tool_content(item: JsonObject, cwd: str) -> JsonObject | None:
    # Terminals and subagents' sessions are left out: the agent's ids for them mean nothing to the editor.
    match item:
        case {"type": "content", "content": content} if valid := block(content):
            return {"type": "content", "content": valid}
        case {"type": "diff", "path": str(path), "newText": str()}:
            texts = _valid(item, oldText=_text, newText=_text)
            return {"type": "diff", "path": posixpath.join(cwd, path), **texts}
    return None


def call(source: events.Call, cwd: str) -> JsonObject:
    """The fields of the tool call that are set, with paths made absolute."""
    content = [valid for item in source.content or [] if (valid := _tool_content(item, cwd))]
    locations = [
        {"path": posixpath.join(cwd, location["path"]), **_valid(location, line=_count)}
        for location in _having(source.locations, "path")
    ]
    return given(
        title=source.title,
        name=source.name,
        kind=source.kind if source.kind is None or _tool_kind(source.kind) else "other",
        content=source.content and content,
        locations=source.locations and locations,
        rawInput=source.raw_input,
        rawOutput=source.raw_output,
    )


def permission_options(options: list[JsonObject]) -> list[JsonObject]:
    # An option of an unknown kind might allow anything, so it must never look like a refusal.
    return [
        {
            "optionId": option["optionId"],
            "name": option["optionId"],
            "kind": "allow_always",
            **_valid(option, name=_text, kind=_option_kind),
        }
        for option in options
    ]


def plan_entries(entries: list[JsonObject]) -> list[JsonObject]:
    priority, status = _among("high", "medium", "low"), _among("pending", "in_progress", "completed")
    return [
        {"priority": "medium", "status": "pending"}
        | _valid(entry, content=_text, priority=priority, status=status)
        for entry in _having(entries, "content")
    ]


def commands(available: list[JsonObject]) -> list[JsonObject]:
    def one(command: JsonObject) -> JsonObject:
        hint = _valid(command.get("input"), hint=_text)
        return {
            "description": "",
            **_valid(command, name=_text, description=_text),
            **given(input=hint or None),
        }

    return [one(command) for command in _having(available, "name")]


def usage(source: events.Usage) -> JsonObject | None:
    if source.used is None or source.size is None or min(source.used, source.size) < 0:
        return None
    cost = _valid(source.cost, amount=_number, currency=_text)
    return {"used": source.used, "size": source.size, **({"cost": cost} if len(cost) == 2 else {})}


# Settings


def _named(entry: JsonObject, id: str) -> JsonObject:
    return {id: entry[id], "name": entry[id], **_valid(entry, name=_text, description=_text)}


def _values(entries: Any) -> list[JsonObject]:
    return [_named(entry, "value") for entry in _having(entries, "value")]


def _flat_values(option: JsonObject) -> list[JsonObject]:
    entries = acp.objects(option.get("options"))
    return [value for entry in entries for value in _values(entry.get("options") or [entry])]


def _select(option: JsonObject) -> JsonObject | None:
    if not isinstance(current := option.get("currentValue"), str):
        return None
    values, groups = _flat_values(option), list(_having(option.get("options"), "group", "name"))
    if current not in [value["value"] for value in values]:
        values = [*values, {"value": current, "name": current}]
    elif groups == option["options"]:
        values = [
            {"group": group["group"], "name": group["name"], "options": _values(group.get("options"))}
            for group in groups
        ]
    return {"type": "select", "currentValue": current, "options": values}


def config_options(options: list[JsonObject], *, booleans: bool) -> list[JsonObject]:
    valid = []
    for option in _having(options, "id"):
        if option.get("type") != "boolean":
            kind = _select(option)
        else:
            kind = (
                {"type": "boolean", "currentValue": option.get("currentValue") is True} if booleans else None
            )
        if kind:
            valid.append(_named(option, "id") | _valid(option, category=_text) | kind)
    return valid


def modes(options: list[JsonObject]) -> JsonObject | None:
    """The mode option in the shape of ACP's older `modes`, for editors that know only that."""
    option = acp.find_option(options, "mode")
    if not option or not (select := _select(option)):
        return None
    available = [{"id": value.pop("value"), **value} for value in _flat_values(select)]
    return {"currentModeId": select["currentValue"], "availableModes": available}


# Forms

_FIELD_TESTS: dict[str, dict[str, _Test]] = {
    "string": {
        "default": _text,
        "minLength": _count,
        "maxLength": _count,
        "pattern": _text,
        "format": _among("email", "uri", "date", "date-time"),
    },
    "number": {"default": _number, "minimum": _number, "maximum": _number},
    "integer": {"default": _integer, "minimum": _integer, "maximum": _integer},
    "boolean": {"default": _boolean},
    "array": {"default": _texts, "minItems": _count, "maxItems": _count},
}


def _form_field(field: JsonObject) -> JsonObject:
    kind = str(field.get("type"))
    kind = kind if kind in _FIELD_TESTS else "string"
    valid = {"type": kind, **_valid(field, title=_text, description=_text, **_FIELD_TESTS[kind])}
    holder = items if isinstance(items := field.get("items"), dict) else field
    described = {one["const"]: one for one in _having(holder.get("oneOf") or holder.get("anyOf"), "const")}
    choices = [
        {"const": value, "title": title, **_valid(described.get(value), description=_text)}
        for value, title in forms.choices(field)
        if isinstance(value, str)
    ]
    if kind == "array":
        return {**valid, "items": {"anyOf": choices}}
    return {**valid, "oneOf": choices} if kind == "string" and choices else valid


def form(schema: JsonObject) -> JsonObject:
    properties = {name: _form_field(field) for name, field in forms.fields(schema).items()}
    more = _valid(schema, title=_text, description=_text, required=_texts)
    return {"type": "object", "properties": properties, **more}
