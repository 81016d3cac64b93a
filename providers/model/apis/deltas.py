"""Puts together a JSON value that Chat Completions streamed in pieces, without knowing its meaning."""

from collections import defaultdict
from typing import Any

from ..history import REASONING_FIELDS

#: Fields that stream word by word. Any other string that only repeats, such as a `type`, is one value.
_STREAMED = {*REASONING_FIELDS, "text", "thinking", "summary"}


def _continues(first: object, entry: object) -> bool:
    """Whether a list's entry is a further piece of the entry that began with `first`."""
    return (
        isinstance(first, dict)
        and isinstance(entry, dict)
        and not _STREAMED.isdisjoint(first)
        and all(first.get(name) == entry.get(name) for name in ("type", "index"))
    )


def merge(pieces: list[Any], name: str = "") -> Any:
    """Join strings, merge objects field by field, and extend lists. Nulls are left out."""
    last = pieces[-1]
    pieces = [piece for piece in pieces if type(piece) is type(last)]
    if isinstance(last, str):
        distinct = set(pieces) - {""}
        return "".join(distinct if len(distinct) == 1 and name not in _STREAMED else pieces)
    if isinstance(last, dict):
        fields = defaultdict(list)
        for piece in pieces:
            for key, value in piece.items():
                if value is not None:
                    fields[key].append(value)
        return {key: merge(values, key) for key, values in fields.items()}
    if isinstance(last, list):
        entries: list[list[Any]] = []
        for entry in (entry for piece in pieces for entry in piece):
            if entries and _continues(entries[-1][0], entry):
                entries[-1].append(entry)
            else:
                entries.append([entry])
        return [merge(entry) for entry in entries]
    return last
