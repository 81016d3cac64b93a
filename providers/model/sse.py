"""Reads server-sent events, without I/O. Model and MCP servers do not need the `event` field."""

from ...protocol.lines import LineFramer


class SseReader:
    def __init__(self) -> None:
        #: The id of the last whole event, from which a stream can be resumed.
        self.last_id = b""
        #: How many seconds the server wants a client to wait before it reconnects.
        self.retry = 1.0
        self.reconnect()

    def reconnect(self) -> None:
        """Drop the unfinished event of a connection that has ended."""
        self._framer = LineFramer()
        self._data: list[str] = []
        self._id = self.last_id

    def feed(self, data: bytes) -> list[str]:
        """Return the data of each event that these bytes complete."""
        events = []
        for raw in self._framer.feed(data):
            line = raw.removesuffix("\r")
            name, _, value = line.partition(":")
            value = value.removeprefix(" ")
            if name == "data":
                self._data.append(value)
            elif name == "id" and "\0" not in value:
                self._id = value.encode()
            elif name == "retry" and value.isdecimal():
                self.retry = float(value) / 1000
            elif not line:
                self.last_id = self._id
                if self._data:
                    events.append("\n".join(self._data))
                    self._data = []
        return events
