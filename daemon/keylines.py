"""Finds the line of a key in valid TOML, which tomllib does not keep."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator

_TOKEN = re.compile(
    r'''"""(?:[^\\]|\\.)*?"{3,5}|'{3}.*?'{3,5}|"(?:[^"\\]|\\.)*+"|'[^']*'|#[^\n]*|[\[\]{}\n]''', re.DOTALL
)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each header or assignment, with the number of its first line."""
    depth, start, line = 0, 0, 1
    for token in _TOKEN.finditer(text + "\n"):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and not depth:
            yield line, (statement := text[start : token.end()])
            start, line = token.end(), line + statement.count("\n")


def _names(value: object, prefix: str) -> Iterator[str]:
    items = (
        value.items() if isinstance(value, dict) else enumerate(value, 1) if isinstance(value, list) else ()
    )
    for key, item in items:
        yield f"{prefix}{key}."
        yield from _names(item, f"{prefix}{key}.")


def _definitions(text: str) -> Iterator[tuple[str, int, str]]:
    """Every dotted name, with the line and the text of its statement. Arrays count from 1."""
    table, entries = "", Counter[str]()
    for line, statement in _statements(text):
        value = tomllib.loads(statement)
        if not statement.lstrip().startswith("["):
            yield from ((name, line, statement) for name in _names(value, table))
            continue
        table = ""
        while isinstance(value, dict) and value:
            ((key, value),) = value.items()
            yield (table := f"{table}{key}."), line, statement
            if isinstance(value, list):
                entries[table] += 1
            if entries[table]:
                yield (table := f"{table}{entries[table]}."), line, statement


def _folded(name: str) -> str:
    return name.lower().replace("-", "_")


def line_of(text: str, key: str) -> int | None:
    """For a key that is missing, the line of the table that lacks it."""
    wanted = f"{key}."
    found = [entry for entry in _definitions(text) if _folded(wanted).startswith(_folded(entry[0]))]
    if not found:
        return None
    name, line, statement = max(found, key=lambda entry: (len(entry[0]), wanted.startswith(entry[0])))
    # Within a value of many lines, such as a list of inline tables, if the key is there only once.
    places = list(re.finditer(rf"\b{re.escape(name.split('.')[-2])}\s*=", statement))
    return line + (statement.count("\n", 0, places[0].start()) if len(places) == 1 else 0)
