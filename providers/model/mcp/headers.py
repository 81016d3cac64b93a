"""The HTTP headers that repeat parts of a request, which MCP requires from revision 2026-07-28."""

import base64
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from ....protocol import jsonrpc
from ....protocol.acp import dig
from ....protocol.text import dumps
from ...translation.common import field

#: For each header's name, the path to the argument that it repeats.
Mirrored: TypeAlias = dict[str, tuple[str, ...]]

_ANNOTATION = "x-mcp-header"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PLAIN = re.compile(r"(?!=\?base64\?.*\?=$)([!-~]([ -~]*[!-~])?)?")


def _annotated(schema: object, path: tuple[str, ...]) -> Iterator[tuple[Any, tuple[str, ...]]]:
    for name, inner in (field(schema, "properties", dict) or {}).items():
        if isinstance(inner, dict) and _ANNOTATION in inner:
            yield inner, (*path, name)
        yield from _annotated(inner, (*path, name))


def _annotations(value: object) -> int:
    if isinstance(value, dict):
        return isinstance(value.get(_ANNOTATION), str) + sum(map(_annotations, value.values()))
    return sum(map(_annotations, value)) if isinstance(value, list) else 0


def mirrored(schema: object) -> Mirrored | None:
    """The arguments that a tool wants in headers, or None if its annotations break the rules."""
    found: Mirrored = {}
    for inner, path in _annotated(schema, ()):
        name = field(inner, _ANNOTATION, str) or ""
        if not _TOKEN.fullmatch(name) or inner.get("type") in ("number", "object", "array"):
            return None
        found[f"mcp-param-{name.lower()}"] = path
    # The counts differ if a name is used twice, or on anything but a property.
    return found if len(found) == _annotations(schema) else None


def _encode(value: object) -> str:
    text = value if isinstance(value, str) else dumps(value)
    return text if _PLAIN.fullmatch(text) else f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def of_request(request: jsonrpc.Request, version: str, tools: dict[str, Mirrored]) -> dict[str, str]:
    headers = {"mcp-protocol-version": version, "mcp-method": request.method}
    if request.method == "tools/call":
        headers["mcp-name"] = _encode(name := request.params["name"])
        for header, path in tools.get(name, {}).items():
            if (value := dig(request.params["arguments"], *path)) is not None:
                headers[header] = _encode(value)
    return headers
