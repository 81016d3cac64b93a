"""Reads a TOML file that the user writes. It loads little, since commands read parts of the config too."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...protocol.encoding import decode_text
from ...protocol.errors import Invalid
from ...providers.config.table import BadSetting

LONGEST_FILE = 1024 * 1024


class BadConfig(Invalid):
    pass


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LONGEST_FILE + 1)
    except OSError as exc:
        if isinstance(exc, FileNotFoundError) and not path.is_symlink():
            return ""
        raise BadConfig(f"Cannot read {path}: {exc.strerror}.") from None
    if len(data) > LONGEST_FILE:
        raise BadConfig(f"{path} is larger than the limit of {LONGEST_FILE} bytes.")
    try:
        return re.sub(r"\r\n?", "\n", decode_text(data))
    except UnicodeError as exc:
        raise BadConfig(f"{path} is {exc}. Save it as UTF-8.") from None


@contextmanager
def reading(path: Path, text: str) -> Iterator[None]:
    """The block parses the file's text. A fault in it becomes a `BadConfig` that names the file."""
    try:
        yield
    except tomllib.TOMLDecodeError as exc:
        place = re.search(r"at line (\d+)", str(exc))
        pasted = place and re.search("[\xa0\u2018\u2019\u201c\u201d]", text.split("\n")[int(place[1]) - 1])
        hint = " That line has a curly quote or a no-break space; retype it." if pasted else ""
        raise BadConfig(f"{path} is not valid TOML: {exc}.{hint}") from None
    except RecursionError:
        raise BadConfig(f"{path} is nested too deeply.") from None
    except BadSetting as exc:
        raise BadConfig(f"{path}: {exc}") from None
