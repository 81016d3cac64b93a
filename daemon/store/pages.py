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
        return list(map(_decode, self.bodies))


def _decode(body: str) -> Event:
    fields = json.loads(body)
    # Version 0.2.0 stored no `opens`. A call's id ends with its first seq, and an imported call is one event.
    if fields["type"] == "tool" and (
        fields["toolId"].endswith(f"-{fields['seq']}") or fields["toolId"].startswith("imported-")
    ):
        fields["opens"] = True
    return Event.from_json(fields)


def size(body: str) -> int:
    """The bytes that an event takes in a frame, with its comma."""
    return 1 + (len(body) if body.isascii() else len(body.encode()))
