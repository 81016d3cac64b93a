"""The end of what an agent wrote to stderr, and of any stdout that was not protocol."""

import re

from .redaction import Redactor

TAIL_BYTES = 8 * 1024
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_FIRST_WORD = re.compile(r"\A\S{,512}")


class Tail:
    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._kept = bytearray()
        #: All the bytes that it has been given.
        self.length = 0

    def add(self, data: bytes | bytearray) -> None:
        self.length += len(data)
        self._kept += data
        # More than is ever shown, so that a key that straddles the cut is still whole when it is struck out.
        del self._kept[: -2 * TAIL_BYTES]

    def text(self, since: int = 0) -> str | None:
        """`since` is an earlier `length`."""
        recent = self._kept[max(0, len(self._kept) - (self.length - since)) :]
        # Colours go first: one in the middle of a key would hide it from the redactor.
        text = self._redact(_COLOUR.sub("", recent.decode(errors="replace")))
        if self.length - since > len(recent):
            text = _FIRST_WORD.sub("", text)  # It may be the end of a key.
        return text[-TAIL_BYTES:].strip() or None
