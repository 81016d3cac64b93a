"""Server-sent events, without I/O. Only `data` matters to the servers that we talk to."""

from ...protocol.lines import LineFramer


class SseReader:
    def __init__(self) -> None:
        self._framer = LineFramer()
        self._data: list[bytes] = []

    def feed(self, data: bytes) -> list[str]:
        """The data of each event that this completes. One that the stream's end cuts short never comes."""
        events = []
        for raw in self._framer.feed(data):
            line = raw.removesuffix(b"\r").removeprefix(b"\xef\xbb\xbf")
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data).decode(errors="replace"))
                self._data = []
        return events
