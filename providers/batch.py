"""Batching. Each batch costs a commit and a frame, so a flood must become few batches of few events."""

import math
from collections.abc import Iterable
from itertools import groupby

from ..protocol.limits import MESSAGE_CHARACTERS
from .interface import Chunk, Report

PIPE_BYTES = 64 * 1024

_FLOOD_LINES = 16
_FLOOD_LINES_A_SECOND = 1500
_LONGEST_PAUSE = 0.04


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
        """Whether what has been read should go now. Only text ever waits for more."""
        if self._level >= _FLOOD_LINES and isinstance(latest, Chunk) and now < self.deliver_at:
            return False
        self.deliver_at = now + _LONGEST_PAUSE
        return True


def _run(report: Report) -> tuple[str, str | None] | None:
    """What a text chunk must share with its neighbour to be merged with it; None if it cannot be."""
    if isinstance(report, Chunk) and report.content["type"] == "text" and len(report.content) == 2:
        return report.role, report.ref
    return None


def _cut(chunk: Chunk, text: str) -> Iterable[Chunk]:
    for start in range(0, len(text), MESSAGE_CHARACTERS):
        yield Chunk(
            chunk.role, chunk.ref, {**chunk.content, "text": text[start : start + MESSAGE_CHARACTERS]}
        )


def resize_text(reports: list[Report]) -> list[Report]:
    resized: list[Report] = []
    for run, group in groupby(reports, _run):
        if run:
            chunks = [report for report in group if isinstance(report, Chunk)]
            resized += _cut(chunks[0], "".join([chunk.content["text"] for chunk in chunks]))
            continue
        for report in group:
            if isinstance(report, Chunk) and report.content["type"] == "text":
                resized += _cut(report, report.content["text"])
            else:
                resized.append(report)
    return resized
