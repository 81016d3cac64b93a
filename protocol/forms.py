"""The forms that agents' questions come with: a JSON Schema of one flat object, as in ACP's elicitation."""

from contextlib import suppress
from datetime import date, datetime
from typing import Any

from .acp import objects
from .text import JsonObject, clip, dumps

_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "string": ("a string", (str,)),
    "number": ("a number", (int, float)),
    "integer": ("a whole number", (int,)),
    "boolean": ("true or false", (bool,)),
    "array": ("a list of strings", (list,)),
}


def fields(schema: JsonObject) -> dict[str, JsonObject]:
    properties = schema.get("properties")
    named = properties.items() if isinstance(properties, dict) else ()
    return {name: field for name, field in named if isinstance(field, dict)}


def choices(field: JsonObject) -> list[tuple[Any, str]]:
    """The values that a field offers, each with its title. If empty, any value of its type is valid."""
    holder = items if isinstance(items := field.get("items"), dict) else field
    if isinstance(values := holder.get("enum"), list):
        return [(value, str(value)) for value in values]
    titled = objects(holder.get("oneOf") or holder.get("anyOf"))
    return [(one["const"], str(one.get("title") or one["const"])) for one in titled if "const" in one]


def _date_error(kind: object, value: str) -> str | None:
    if kind == "date":
        with suppress(ValueError):
            if date.fromisoformat(value).isoformat() == value:
                return None
        return "must be a date, such as 2030-01-31"
    if kind == "date-time":
        with suppress(ValueError):
            if datetime.fromisoformat(value.upper()).tzinfo:
                return None
        return "must be a time with its zone, such as 2030-01-31T09:00:00Z"
    return None


def _field_error(field: JsonObject, value: Any) -> str | None:
    anything = "a string, a number, true or false, or a list of strings", (str, int, float, bool, list)
    description, types = _TYPES.get(str(field.get("type")), anything)
    many = isinstance(value, list)
    if type(value) not in types or (many and not all(isinstance(item, str) for item in value)):
        return f"must be {description}"
    offered = [choice for choice, _ in choices(field)]
    if offered and any(item not in offered for item in (value if many else [value])):
        return f"must be among {clip(', '.join(map(dumps, offered)), 2000)}"
    if isinstance(value, str) and (fault := _date_error(field.get("format"), value)):
        return fault
    size, least, most, unit = (
        (len(value), "minItems", "maxItems", " items long")
        if many
        else (len(value), "minLength", "maxLength", " characters long")
        if isinstance(value, str)
        else (value, "minimum", "maximum", "")
    )
    if isinstance(bound := field.get(least), int | float) and size < bound:
        return f"must be at least {bound}{unit}"
    if isinstance(bound := field.get(most), int | float) and size > bound:
        return f"must be at most {bound}{unit}"
    return None


def _named(name: str, field: JsonObject) -> str:
    """A form shows the field's title, and a command takes its name."""
    title = field.get("title")
    return f"{clip(title)} (`{clip(name)}`)" if title and isinstance(title, str) else f"`{clip(name)}`"


def objection(schema: JsonObject, content: JsonObject) -> str | None:
    """Why `content` does not fit the form, or None. `pattern` is left to the agent, as a regex could hang."""
    known, required = fields(schema), schema.get("required")
    for name, value in content.items():
        if name not in known:
            return f"The question has no field `{clip(name)}`. It has: {clip(', '.join(known)) or 'none'}."
        if fault := _field_error(known[name], value):
            return f"{_named(name, known[name])} {fault}."
    for name in known:
        if isinstance(required, list) and name in required and name not in content:
            return f"The question needs an answer for {_named(name, known[name])}."
    return None
