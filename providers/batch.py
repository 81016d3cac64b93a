"""Batching. Each batch costs a commit and a frame, so a flood must become few batches of few events."""

import math
import time
from collections.abc import Callable, Iterable

from ..protocol.events import Call
from ..protocol.limits import MESSAGE_CHARACTERS
from .interface import CLOSED, Chunk, Report, ToolUpdate

PIPE_BYTES = 64 * 1024

_FLOOD_LINES = 16
_FLOOD_LINES_A_SECOND = 1500
_LONGEST_PAUSE = 0.04
_SHARE = 0.5
#: No model makes this many at once. In such a flood, clients are spared each call's fleeting first status.
_FLOOD_REPORTS = 64
_BURST = 0.02
_LONGEST_TURN = 1.0


class Traffic:
    """Shared by all links. When streaming would take over half of the event loop's time, agents take turns.

    Their output waits in their pipes, and comes in larger batches. The spare time is what keeps Stop quick.
    """

    def __init__(self, cpu_clock: Callable[[], float] = time.thread_time) -> None:
        self._cpu_clock = cpu_clock
        self._spent = 0.0
        self._last: int | None = None
        self._booked_until = -math.inf

    def book(self, now: float, link: int) -> float:
        """Count a batch, at the CPU time spent since the last. Returns when its agent may be read again."""
        earlier, self._spent = self._spent, self._cpu_clock()
        alone, self._last = link == self._last and self._booked_until <= now, link
        if not alone:
            cost = min(self._spent - earlier, _BURST) / _SHARE
            self._booked_until = min(max(self._booked_until, now - _BURST) + cost, now + _LONGEST_TURN)
        return self._booked_until


class Pace:
    """Output at a model's speed is read and delivered at once. Only a flood is left to pile up."""

    def __init__(self) -> None:
        self.deliver_at = -math.inf
        self._last_read = -math.inf
        #: A leaky bucket of lines.
        self._level = 0.0

    def next_read(self, now: float, lines: int, size: int) -> float:
        """When to read again, given what this read held."""
        elapsed, self._last_read = now - self._last_read, now
        level = self._level + lines - elapsed * _FLOOD_LINES_A_SECOND
        self._level = max(0, min(level, 2 * _FLOOD_LINES))
        if self._level < _FLOOD_LINES or not 0 < size < 0.9 * PIPE_BYTES:
            return now
        # Stop short of the time that the pipe would take to fill, or the pause would slow the agent.
        return now + min(_LONGEST_PAUSE, elapsed * 0.7 * PIPE_BYTES / size)

    def delivers(self, now: float, latest: Report) -> bool:
        """Whether what has been read should go now. Only a flood of text or calls ever waits for more."""
        if self._level >= _FLOOD_LINES and isinstance(latest, Chunk | ToolUpdate) and now < self.deliver_at:
            return False
        self.deliver_at = now + _LONGEST_PAUSE
        return True


def _cut(chunk: Chunk, text: str) -> Iterable[Chunk]:
    for start in range(0, len(text), MESSAGE_CHARACTERS):
        yield Chunk(
            chunk.role, chunk.ref, {**chunk.content, "text": text[start : start + MESSAGE_CHARACTERS]}
        )


def _opened_and_closed(one: Report, next: Report) -> ToolUpdate | None:
    """The two as one, if they are the whole of a call."""
    if (
        isinstance(one, ToolUpdate)
        and isinstance(next, ToolUpdate)
        and (one.begins and not next.begins and one.ref == next.ref)
        and (next.status in CLOSED and one.status not in CLOSED)
        and not (one.call.meta or next.execution)
    ):
        return ToolUpdate(one.ref, True, next.status, Call(**one.given() | next.given()))
    return None


def resize(reports: list[Report]) -> list[Report]:
    """Merge adjacent text, and cut text that is too long for a frame."""
    resized: list[Report] = []
    first: Chunk | None = None
    texts: list[str] = []
    flood = len(reports) > _FLOOD_REPORTS
    for report in reports:
        if isinstance(report, Chunk) and (content := report.content)["type"] == "text":
            # Text that has annotations is kept apart.
            if (
                first
                and report.role == first.role
                and report.ref == first.ref
                and len(content) == 2 == len(first.content)
            ):
                texts.append(content["text"])
                continue
            resized += _cut(first, "".join(texts)) if first else ()
            first, texts = report, [content["text"]]
            continue
        if first:
            resized += _cut(first, "".join(texts))
            first = None
        if flood and resized and (whole := _opened_and_closed(resized[-1], report)):
            resized[-1] = whole
        else:
            resized.append(report)
    return [*resized, *_cut(first, "".join(texts))] if first else resized
