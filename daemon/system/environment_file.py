"""Reads the `environment` file beside the config: lines of NAME=value, as in a `.env` file."""

import io
import re
from pathlib import Path

from attrs import field, frozen
from dotenv.parser import parse_stream

from ...protocol.encoding import decode_text

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
#: No variable can hold a NUL. The other character stands for bytes that were not UTF-8.
_UNUSABLE = re.compile("[\0\N{REPLACEMENT CHARACTER}]")


@frozen(repr=False)
class EnvironmentFile:
    variables: dict[str, str] = field(factory=dict)
    #: What was left out, and why. It never quotes the file, which holds keys.
    fault: str | None = None


def read_environment_file(path: Path) -> EnvironmentFile:
    try:
        text = decode_text(path.read_bytes(), errors="replace")
    except FileNotFoundError:
        return EnvironmentFile()
    except OSError as exc:
        return EnvironmentFile(fault=f"{path} cannot be read: {exc.strerror}.")
    variables, bad_lines = {}, []
    for name, value, (source, first_line), is_malformed in parse_stream(io.StringIO(text, newline=None)):
        statement = source.lstrip()
        if name and _NAME.fullmatch(name) and value is not None and not _UNUSABLE.search(value):
            variables[name] = value
        elif (name or is_malformed) and not statement.startswith(";"):  # To systemd, `;` begins a comment.
            bad_lines.append(first_line + source.removesuffix(statement).count("\n"))
    if not bad_lines:
        return EnvironmentFile(variables)
    others = f" and {len(bad_lines) - 1} more" if len(bad_lines) > 1 else ""
    fault = f"In {path}, line {bad_lines[0]}{others} could not be read. A line needs NAME=value, in UTF-8."
    return EnvironmentFile(variables, fault)
