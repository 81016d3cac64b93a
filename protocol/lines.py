"""Splits a byte stream into lines of text, in time linear in its length."""

import re

from .limits import AGENT_LINE_BYTES

#: A character past U+FFFF, in UTF-8 or as JSON escapes it. With one, each character takes four bytes.
_WIDE = re.compile(rb"[\xf0-\xf4]|\\u[dD][89abAB]")
_WIDE_CHARACTERS = 32_000_000
_CONTINUATIONS = bytes(range(0x80, 0xC0))


class LineTooLong(Exception):
    pass


def _is_too_wide(line: bytearray) -> bool:
    characters = len(line.translate(None, _CONTINUATIONS)) - 5 * line.count(rb"\u")
    return characters > _WIDE_CHARACTERS and bool(_WIDE.search(line))


class LineFramer:
    """Splits on LF alone, and drops a BOM that begins a line. A byte that is not UTF-8 becomes U+FFFD."""

    def __init__(self, limit: int = AGENT_LINE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[str]:
        """The lines that `data` completes. `data` itself must be shorter than the limit."""
        ended, newline, rest = data.rpartition(b"\n")
        length = len(self._partial) + (data.find(newline) if newline else len(data))
        if length > self._limit:
            self._partial.clear()
            raise LineTooLong(f"a line of more than {self._limit} bytes")
        if not newline:
            self._partial += rest
            return []
        self._partial += ended
        if length > _WIDE_CHARACTERS and _is_too_wide(self._partial[:length]):
            self._partial.clear()
            raise LineTooLong(
                f"a line of more than {_WIDE_CHARACTERS:,} characters, with an emoji among them"
            )
        text, self._partial = self._partial.decode(errors="replace"), bytearray(rest)
        return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").split("\n")

    def finish(self) -> list[str]:
        """The last line, if the stream ended without a newline."""
        return self.feed(b"\n") if self._partial else []
