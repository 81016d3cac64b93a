"""Sizes the text in a batch of reports, so that a flood is few events and no event is huge."""

from collections.abc import Iterable
from itertools import groupby

from ..protocol.limits import MESSAGE_CHARACTERS
from .interface import Chunk, Report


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
