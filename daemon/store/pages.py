"""Pages of events."""

import json

from attrs import define

from ...protocol.events import Event


@define(eq=False)
class Page:
    """Consecutive events, as JSON text, from seq `first` to `last`."""

    bodies: list[str]
    first: int
    last: int
    more: bool

    def events(self) -> list[Event]:
        return [Event.from_json(json.loads(body)) for body in self.bodies]


def size(body: str) -> int:
    """The bytes that an event takes in a frame, with its comma."""
    return 1 + (len(body) if body.isascii() else len(body.encode()))
