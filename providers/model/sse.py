"""Reads server-sent events, without I/O. Model and MCP servers need only the `data` field."""

from ...protocol.lines import LineFramer


class SseReader:
    def __init__(self) -> None:
        self._framer = LineFramer()
        self._data: list[bytes] = []

    def feed(self, data: bytes) -> list[str]:
        """Return the data of each event that these bytes complete. An unfinished last event is dropped."""
        events = []
        for raw in self._framer.feed(data):
            line = raw.removesuffix(b"\r").removeprefix(b"\xef\xbb\xbf")
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data).decode(errors="replace"))
                self._data = []
        return events
