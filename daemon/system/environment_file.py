"""Reads the service's `environment` file: lines of NAME=value, as systemd's EnvironmentFile takes them."""

import re
from pathlib import Path

from ...protocol.encoding import decode_text

_ASSIGNMENT = re.compile(
    r"""^[ \t]* (?P<name> [A-Za-z_]\w* ) [ \t]*=[ \t]*
        (?: '(?P<single> [^']* )' | "(?P<double> (?:[^"\\]|\\.)* )" | (?P<plain> (?:[^\n\\]|\\.)* ) )""",
    re.VERBOSE | re.MULTILINE | re.DOTALL | re.ASCII,
)


def _value(match: re.Match[str]) -> str:
    if match["single"] is not None:
        return match["single"]
    if match["double"] is not None:
        return re.sub(r'\\(?:\n|(["\\`$]))', r"\1", match["double"])
    return re.sub(r"\\(?:\n|(.))", r"\1", match["plain"].rstrip())


def read_environment_file(path: Path) -> dict[str, str]:
    """A file that is missing or cannot be read sets nothing, as under systemd."""
    try:
        text = decode_text(path.read_bytes()).replace("\r\n", "\n")
    except (OSError, UnicodeError):
        return {}
    return {match["name"]: _value(match) for match in _ASSIGNMENT.finditer(text) if "\0" not in match[0]}
