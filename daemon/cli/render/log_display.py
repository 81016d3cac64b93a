"""Shows a transcript line by line, for `logs --timestamps` and `logs --tail`."""

import sys
from collections.abc import Callable, Iterable

from ....protocol import events
from ..terminal.tables import timestamp
from ..terminal.text import Line, painted, rows_of
from .display import Display


class LogDisplay(Display):
    """Gives its text to `write`. With `timestamps`, each line begins with the time of its event."""

    def __init__(self, write: Callable[[str], None], *, timestamps: bool) -> None:
        super().__init__(transcript=True)
        self.write = write
        self._timestamps = timestamps
        self._time = 0.0

    def show(self, event: events.Event) -> None:
        self._time = event.time or self._time  # A damaged event has no time.
        super().show(event)

    def _stamp(self) -> str:
        return painted(timestamp(self._time), "dim", sys.stdout) + " " if self._timestamps else ""

    def _say(self, text: str) -> None:
        if text:
            stamp, body = self._stamp(), text.removesuffix("\n")
            self.write(stamp * (not self._line_open) + body.replace("\n", f"\n{stamp}") + text[len(body) :])
            self._line_open = body == text

    def tell(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self.end_message()
            # The blank lines around a prompt would each have a time, and count towards the tail.
            if line != Line(""):
                self._say("".join(f"{row}\n" for row in rows_of(line, sys.stdout)))
