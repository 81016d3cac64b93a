"""Reads one table of `config.toml`, with errors that name the key and what it should hold."""

import difflib
import math
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import attrs

from .environment import Environment

T = TypeVar("T", bound=attrs.AttrsInstance)

#: The metadata of a field that `Table.fill` must not set to zero.
POSITIVE = {"least": 1}
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|d|w|)\s*", re.IGNORECASE)


class BadSetting(Exception):
    pass


def duration(text: str) -> float | None:
    """The seconds in a time such as "90", "90s" or "30m"."""
    match = _DURATION.fullmatch(text)
    return float(match[1]) * _UNITS[match[2].lower()] if match else None


class Table:
    """Take each key with the method for its type, then call `finish`. Letter case does not matter."""

    def __init__(
        self, values: dict[str, Any], path: str = "", environment: Environment | None = None
    ) -> None:
        self._values = dict(values)
        self._path = path
        self._known: list[str] = []
        #: The environment of the programs that this table describes.
        self.environment = environment or Environment.of_this_process()

    def in_environment(self, environment: Environment) -> "Table":
        """A copy with the keys that have yet to be taken."""
        return Table(self._values, self._path, environment)

    def __contains__(self, key: str) -> bool:
        return bool(self._spellings(key))

    def _spellings(self, key: str) -> list[str]:
        return [name for name in self._values if name.lower().replace("-", "_") == key]

    def wrong(self, key: str, complaint: str) -> BadSetting:
        return BadSetting(f"`{self._path}{key}` {complaint}.")

    def _take(self, key: str, default: Any, description: str, *types: type) -> Any:
        self._known.append(key)
        spellings = self._spellings(key)
        if len(spellings) > 1:
            raise self.wrong(key, f"is given twice, as {spellings[0]} and {spellings[1]}")
        value = self._values.pop(spellings[0]) if spellings else default
        if type(value) not in types:
            raise self.wrong(key, f"must be {description}")
        return value

    def text(self, key: str, default: str) -> str:
        return str(self._take(key, default, "a string in quotes", str))

    def path(self, key: str, folder: Path) -> Path | None:
        """Read a path. A relative path starts at `folder`."""
        if "\0" in (text := self.text(key, "")):
            raise self.wrong(key, "must be a path")
        return folder / os.path.expanduser(text) if text else None  # noqa: PTH111 - Path's raises on `~nobody`

    def flag(self, key: str, *, default: bool = False) -> bool:
        return bool(self._take(key, default, "true or false", bool))

    def texts(self, key: str) -> list[str] | str:
        """A list of strings, or the one string that was written in its place."""
        value: list[str] | str = self._take(key, [], "a list of strings", list, str)
        if not all(isinstance(item, str) and "\0" not in item for item in value):
            raise self.wrong(key, "must be a list of strings")
        return value

    def names(self, key: str) -> list[str]:
        value = self.texts(key)
        return [value] if isinstance(value, str) else value

    def hosts(self, key: str) -> list[str]:
        from ...protocol.ssh import is_host

        names = [name.strip() for name in self.names(key)]
        if odd := [name for name in names if not is_host(name)]:
            raise self.wrong(key, f'needs names for ssh, like "build" or "me@example.com", not {odd[0]!r}')
        return names

    def count(self, key: str, default: int, least: int) -> int:
        value = self._take(key, default, "a whole number", int, str)
        if isinstance(value, str) and not re.fullmatch(r"\s*-?[0-9]{1,18}\s*", value):
            raise self.wrong(key, "must be a whole number")
        if int(value) < least:
            raise self.wrong(key, f"must be at least {least}")
        return int(value)

    def counts(self, key: str) -> list[int]:
        """A list of whole numbers, or the one that was written in its place."""
        value = self._take(key, [], "a list of whole numbers", list, int)
        values = value if isinstance(value, list) else [value]
        if not all(type(item) is int for item in values):
            raise self.wrong(key, "must be a list of whole numbers")
        return values

    def seconds(self, key: str, default: float, *, allow_zero: bool = True) -> float:
        description = 'a number of seconds, or a string such as "90s" or "30m"'
        value = self._take(key, default, description, int, float, str)
        if isinstance(value, str) and (seconds := duration(value)) is not None:
            value = seconds
        if isinstance(value, str) or not 0 <= value < math.inf:
            raise self.wrong(key, f"must be {description}, not {value!r}")
        if not value and not allow_zero:
            raise self.wrong(key, "must be more than zero")
        return float(value)

    def variables(self, key: str) -> dict[str, str]:
        """Environment variables. Their names keep their case; their values never appear in errors."""
        variables = {}
        for name, value in self._take(key, {}, "a table", dict).items():
            if not name or "=" in name or "\0" in name:
                raise self.wrong(key, f"cannot hold a variable called {name!r}")
            if type(value) not in (str, int) or "\0" in str(value):
                raise self.wrong(f"{key}.{name}", "must be a string in quotes")
            variables[name] = str(value)
        return variables

    def table(self, key: str) -> "Table":
        return Table(self._take(key, {}, "a table", dict), f"{self._path}{key}.", self.environment)

    def array(self, key: str) -> list["Table"]:
        """The entries that each begin with `[[key]]`. Errors count them from 1."""
        description = f"a list of tables: start each with [[{self._path}{key}]]"
        entries = self._take(key, [], description, list)
        if not all(isinstance(entry, dict) for entry in entries):
            raise self.wrong(key, f"must be {description}")
        return [Table(e, f"{self._path}{key}.{n}.", self.environment) for n, e in enumerate(entries, 1)]

    def tables(self) -> dict[str, "Table"]:
        """Every remaining entry, as a table under a name of the user's choosing."""
        for name, value in self._values.items():
            if not isinstance(value, dict):
                raise self.wrong(name, f"must be a table: start it with [{self._path}NAME]")
        return {name: Table(v, f"{self._path}{name}.", self.environment) for name, v in self._values.items()}

    def options(self) -> dict[str, Any]:
        """Every remaining entry, by its name in lower case and with underscores."""
        found = {}
        for name in {name.lower().replace("-", "_"): None for name in self._values}:
            found[name] = value = self._take(
                name, None, "text, a number, true, false or a list", str, int, float, bool, list, dict
            )
            parts = value if isinstance(value, list) else value.values() if isinstance(value, dict) else ()
            if not all(isinstance(part, str | int) for part in parts):
                raise self.wrong(name, "must hold only text and whole numbers")
        return found

    def fill(self, cls: type[T]) -> T:
        """Read the whole table into an attrs class of flags, counts and times, and finish."""
        values: dict[str, object] = {}
        for field in attrs.fields(cls):
            key, default, least = field.name, field.default, field.metadata.get("least", 0)
            if field.type is bool:
                values[key] = self.flag(key, default=default)
            elif field.type is int:
                values[key] = self.count(key, default, least)
            else:
                values[key] = self.seconds(key, default, allow_zero=not least)
        self.finish()
        return cls(**values)

    def finish(self) -> None:
        for key in self._values:
            nearest = difflib.get_close_matches(key.lower(), self._known, 1)
            advice = f"did you mean `{nearest[0]}`" if nearest else f"is it one of {', '.join(self._known)}"
            raise BadSetting(f"`{self._path}{key}` is not a setting; {advice}?")
