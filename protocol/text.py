"""JSON text in and out. Whatever `loads` returns, `dumps`, SQLite and any client can take."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import msgspec.json

from .limits import JSON_DEPTH, JSON_VALUES

JsonObject: TypeAlias = dict[str, Any]

_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_TOO_DEEP = f"JSON is nested more than {JSON_DEPTH} levels deep"


class PastLimit(ValueError):
    pass


def _separators(text: str, start: int = 0, end: int | None = None) -> int:
    return sum(text.count(mark, start, end) for mark in ",[{")


def _too_many_values(text: str) -> bool:
    """Count the values without parsing them, since parsing would take the memory that the limit protects."""
    if _separators(text) <= JSON_VALUES:
        return False
    count = start = 0
    for strings, string in enumerate(_STRING.finditer(text)):
        count += _separators(text, start, string.start())
        start = string.end()
        if count > JSON_VALUES or strings > 2 * JSON_VALUES:
            return True
    return count + _separators(text, start) > JSON_VALUES


def _finite(literal: str) -> float | None:
    number = float(literal)
    return number if math.isfinite(number) else None


# msgspec is several times quicker, but refuses the near-JSON that agents write, and lone surrogates.
_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
_decode_leniently = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False).decode


def scrub(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _clean(value: Any, room: int) -> Any:
    if isinstance(value, str):
        return scrub(value)
    if not isinstance(value, dict | list):
        return value
    if not room:
        raise PastLimit(_TOO_DEEP)
    if isinstance(value, list):
        return [_clean(item, room - 1) for item in value]
    return {scrub(name): _clean(item, room - 1) for name, item in value.items()}


def loads(text: str, depth: int = JSON_DEPTH) -> Any:
    """Parse JSON, or raise ValueError. Lone surrogates become U+FFFD; NaN and infinities, null."""
    if (length := len(text)) > JSON_VALUES and _too_many_values(text):
        raise PastLimit(f"JSON holds more than {JSON_VALUES:,} values")
    try:
        try:
            value = _decode(text)
        except (msgspec.DecodeError, ValueError):
            return _clean(_decode_leniently(text), depth)
    except RecursionError:
        raise PastLimit(_TOO_DEEP) from None
    # Few messages need the walk, and searching the text is far cheaper than making it.
    if length > 2 * depth and text.count("{") + text.count("[") > depth:
        return _clean(value, depth)
    return value


def dumps(value: object) -> str:
    """Encode a JSON value. NaN becomes null. For a class, call `convert.to_json` first."""
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        # Paths and arguments from the operating system can hold surrogates that `loads` never saw.
        return scrub(json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False))


def clip(text: str, length: int = 200) -> str:
    """Bound outside text that is about to be quoted in a message."""
    return text if len(text) <= length else text[: length - 1] + "…"


def listed(names: Sequence[str], most: int = 10) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(map(clip, names[:most])) + more


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def shorten(text: str, length: int) -> str:
    """Cut the middle out of a long text. Both ends are kept, since errors and totals come last."""
    if len(text) <= length:
        return text
    kept = max(1, (length - 60) // 2)
    return f"{text[:kept]}\n[… {len(text) - 2 * kept} characters left out …]\n{text[-kept:]}"
