"""Keeps the end of output that has no bound: an agent's own, and that of the commands it runs."""

import re
from collections import deque

from ..protocol.text import JsonObject
from .redaction import Redactor
from .shapes import text_content

TAIL_BYTES = 8 * 1024
_TAIL_CHARACTERS = 2048
_SPOOLED_CHARACTERS = 1_000_000
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_FIRST_WORD = re.compile(r"\A\S{,512}")


class Tail:
    """The end of what an agent wrote to stderr, and of any stdout that was not protocol."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._kept = bytearray()
        #: The number of bytes added so far, including those no longer kept.
        self.length = 0

    def add(self, data: bytes | bytearray) -> None:
        self.length += len(data)
        self._kept += data
        # Keep more than is shown, so that a key that straddles the cut is still whole when it is redacted.
        del self._kept[: -2 * TAIL_BYTES]

    def text(self, since: int = 0) -> str | None:
        """The redacted end of the output that was added after `length` was `since`."""
        recent = self._kept[max(0, len(self._kept) - (self.length - since)) :]
        # Remove colour codes first: a code in the middle of a key would hide the key from the redactor.
        text = self._redact(_COLOUR.sub("", recent.decode(errors="replace")))
        if self.length - since > len(recent):
            text = _FIRST_WORD.sub("", text)  # The cut word may be the end of a key.
        return text[-TAIL_BYTES:].strip() or None


class Spool:
    """Collects a command's output. Updates show only the end, since showing it all would be quadratic."""

    def __init__(self) -> None:
        self._pieces: deque[str] = deque()
        self._kept = self._dropped = 0
        self._tail = ""

    def add(self, piece: str) -> list[JsonObject]:
        """Add a piece, and return the end of the output as the tool call's content."""
        self._pieces.append(piece)
        self._kept += len(piece)
        while self._kept - len(self._pieces[0]) >= _SPOOLED_CHARACTERS:
            oldest = len(self._pieces.popleft())
            self._kept, self._dropped = self._kept - oldest, self._dropped + oldest
        self._tail = (self._tail + piece)[-_TAIL_CHARACTERS:]
        return [text_content(self._tail)]

    def whole(self) -> str:
        note = f"[The first {self._dropped:,} characters are left out.]\n" if self._dropped else ""
        return note + "".join(self._pieces)
