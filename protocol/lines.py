"""Splits a byte stream into lines, in time linear in its length."""

from .limits import AGENT_LINE_BYTES


class LineTooLong(Exception):
    pass


class LineFramer:
    """Splits on LF alone and leaves decoding to the caller, so no character is ever cut in two."""

    def __init__(self, limit: int = AGENT_LINE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. `data` itself must be shorter than the limit."""
        lines, partial = data.split(b"\n"), self._partial
        if len(partial) + len(lines[0]) > self._limit:
            partial.clear()
            raise LineTooLong(f"a line of more than {self._limit} bytes")
        rest = lines.pop()
        if partial and lines:
            lines[0] = b"".join((partial, lines[0]))
            partial.clear()
        partial += rest
        return lines

    def finish(self) -> list[bytes]:
        """The last line, if the stream ended without a newline."""
        return self.feed(b"\n") if self._partial else []
