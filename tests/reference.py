"""Writes docs/schema.json and docs/reference.md from the protocol's types. Run it with `make reference`."""

import inspect
import json
import re
import types
import typing
from pathlib import Path

import attrs

from turnkeeper.protocol import events, results
from turnkeeper.protocol.convert import Json, camel

DOCS = Path(__file__).parents[1] / "docs"
SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}
ENVELOPE = {
    "seq": {"type": "integer"},
    "time": {"type": "number"},
    "turnId": {"type": "string"},
    "abridged": {"type": "boolean"},
}


def comments(cls):
    """The `#:` comment above each field."""
    source = "".join(
        inspect.getsource(base) for base in (cls, *cls.__bases__) if "turnkeeper" in base.__module__
    )
    return {
        name: re.sub(r"\s*#:", "", text).strip()
        for text, name in re.findall(r"((?: +#: .*\n)+) +(\w+):", source)
    }


def fields(cls):
    """Each field's name in JSON, its type, whether it is always there, and what else is known of it."""
    notes = {name: {"description": text} for name, text in comments(cls).items()}
    if not attrs.has(cls):
        for name, type in typing.get_type_hints(cls).items():
            yield name, type, name in cls.__required_keys__, notes.get(name, {})
        return
    for field in attrs.fields(cls):
        default = {"default": field.default} if isinstance(field.default, str | int) else {}
        name = "_meta" if field.name == "meta" else camel(field.name)
        yield name, field.type, field.default is attrs.NOTHING, notes.get(field.name, {}) | default


class Schema:
    def __init__(self):
        self.defs = {}

    def of(self, type):
        origin, arguments = typing.get_origin(type), typing.get_args(type)
        if type is typing.Any:
            return {}
        if type in SCALARS or origin is dict:
            return {"type": SCALARS.get(type, "object")}
        if origin is Json:
            return self.of(arguments[0])
        if origin is list:
            return {"type": "array", "items": self.of(arguments[0])}
        if origin is typing.Literal:
            return {"enum": list(arguments)}
        if origin in (types.UnionType, typing.Union):
            return {"anyOf": [self.of(one) for one in arguments]}
        if type.__name__ not in self.defs:
            self.defs[type.__name__] = self.event() if type is events.Event else self.object(type)
        return {"$ref": f"#/$defs/{type.__name__}"}

    def object(self, cls):
        listed = list(fields(cls))
        return {
            **({"description": cls.__doc__} if cls.__doc__ else {}),
            "type": "object",
            "properties": {name: self.of(type) | more for name, type, _, more in listed},
            "required": [name for name, _, required, _ in listed if required],
        }

    def event(self):
        for body in typing.get_args(events.Body):
            self.defs[body.type] = schema = self.object(body)
            schema["properties"] = ENVELOPE | {"type": {"const": body.type}} | schema["properties"]
            schema["required"] = ["seq", "time", "type", *schema["required"]]
        return {"oneOf": [{"$ref": f"#/$defs/{body.type}"} for body in typing.get_args(events.Body)]}


def schema():
    made = Schema()
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Turnkeeper's /rpc",
        "methods": {
            cls.method: {
                "params": made.object(cls) | {"additionalProperties": False},
                "result": made.of(result),
            }
            for cls, result in sorted(results.RESULTS.items(), key=lambda item: item[0].method)
        },
        "notifications": {name: made.of(params) for name, params in results.NOTIFICATIONS.items()},
        "$defs": made.defs,
    }


def reference(whole):
    events_by_type = {
        name: one
        for name, one in whole["$defs"].items()
        if "const" in one.get("properties", {}).get("type", {})
    }
    named = {}

    def kind(schema):
        match schema:
            case {"$ref": "#/$defs/Event"}:
                return "[event](#events)"
            case {"$ref": reference}:
                named.setdefault(name := reference.rpartition("/")[2], whole["$defs"][name])
                return f"[{name}](#{name.lower()})"
            case {"anyOf": options}:
                return " or ".join(map(kind, options))
            case {"enum": values}:
                return ", ".join(f"`{value}`" for value in values)
            case {"items": items}:
                return f"list of {kind(items)}"
        return schema.get("type", "any")

    def listed(schema, skip=()):
        for name, one in schema["properties"].items():
            if name not in skip:
                optional = name not in schema["required"]
                text = kind(one).removesuffix(" or null") if optional else kind(one)
                default = f", by default `{json.dumps(one['default'])}`" if "default" in one else ""
                yield f"- `{name}{'?' * optional}`: {text}{default}. {one.get('description', '')}".rstrip()

    lines = [
        "# Protocol reference\n",
        "Made from the types by `make reference`, as is [the JSON Schema](schema.json).",
        "[Protocol](protocol.md) explains how the parts fit. `?` marks a field that may be left out.\n",
        "## Methods",
    ]
    for name, method in whole["methods"].items():
        empty = method["result"]["$ref"].endswith("/Nothing")
        result = "`{}`" if empty else kind(method["result"])
        lines += [
            f"\n### {name}\n",
            f"{method['params']['description']} Result: {result}.\n",
            *listed(method["params"]),
        ]
    lines += [
        "\n## Notifications\n",
        *(f"- `{name}`: {kind(one)}" for name, one in whole["notifications"].items()),
    ]
    lines += ["\n## Events\n", "Each has `seq`, `time` and `type`, and `turnId` if it belongs to a turn."]
    for name, event in events_by_type.items():
        lines += [f"\n### `{name}` event\n", f"{event['description']}\n", *listed(event, [*ENVELOPE, "type"])]
    lines.append("\n## Types")
    told = set()
    while untold := [name for name in named if name not in told]:
        told.add(name := untold[0])
        lines += [f"\n### {name}\n", *listed(named[name])]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)) + "\n"


def files():
    whole = schema()
    return {DOCS / "schema.json": json.dumps(whole, indent=1) + "\n", DOCS / "reference.md": reference(whole)}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
