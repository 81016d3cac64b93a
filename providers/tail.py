"""The end of what an agent wrote to stderr, and of any stdout that was not protocol."""

from .redaction import Redactor

TAIL_BYTES = 8 * 1024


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
        return self._redact(recent.decode(errors="replace"))[-TAIL_BYTES:].strip() or None
