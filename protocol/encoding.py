"""Reads text that a person saved. Separate from `text`, whose imports would slow the search tools."""

import codecs
from pathlib import Path


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or UTF-16 after its byte-order mark, as PowerShell writes. Errors name the line."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig", errors)
    except UnicodeDecodeError as exc:
        line = data.count(b"\n", 0, exc.start) + 1
        raise UnicodeError(f"not UTF-8 at line {line}") from None


def read_token(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(4096).strip()
