"""Merges reports. Each batch costs a commit and a frame, so a flood must become a few small batches."""

from ...protocol.limits import MESSAGE_CHARACTERS
from ..interface import CLOSED, Chunk, Report, ToolUpdate

#: A larger batch is a flood: no model is that fast. In a flood, a call's start and end are merged.
_FLOOD_REPORTS = 64
#: The actor records a batch in one pass of the event loop, so a batch holds at most this much.
_BATCH_REPORTS, _BATCH_CHARACTERS = 256, 4 * MESSAGE_CHARACTERS


def _joined(first: Chunk, texts: list[str]) -> list[Chunk]:
    if 0 < len(text := "".join(texts)) <= MESSAGE_CHARACTERS:
        return [first if len(texts) == 1 else Chunk(first.role, first.ref, {"type": "text", "text": text})]
    pieces = (text[start : start + MESSAGE_CHARACTERS] for start in range(0, len(text), MESSAGE_CHARACTERS))
    return [Chunk(first.role, first.ref, {**first.content, "text": piece}) for piece in pieces]


def _opened_and_closed(one: Report, next: Report) -> ToolUpdate | None:
    """Merge two updates if the first opens a tool call and the second closes it."""
    if (
        isinstance(one, ToolUpdate)
        and isinstance(next, ToolUpdate)
        and (one.begins and not next.begins and one.ref == next.ref)
        and (next.status in CLOSED and one.status not in CLOSED)
        and not (one.call.get("meta") or next.execution)
    ):
        return ToolUpdate(one.ref, True, next.status, one.call | next.call)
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
            resized += _joined(first, texts) if first else ()
            first, texts = report, [content["text"]]
            continue
        if first:
            resized += _joined(first, texts)
            first = None
        if flood and resized and (whole := _opened_and_closed(resized[-1], report)):
            resized[-1] = whole
        else:
            resized.append(report)
    return resized + _joined(first, texts) if first else resized


def can_grow(reports: list[Report]) -> bool:
    """Whether more reports would merge with these, or fit in their batch once each call is one report."""
    if not reports or isinstance(reports[-1], Chunk):
        return True
    return isinstance(reports[-1], ToolUpdate) and len(reports) < 2 * _BATCH_REPORTS


def split(reports: list[Report]) -> list[list[Report]]:
    """Divide the reports, in order, into batches that are each quick to record."""
    if len(reports) == 1:
        return [reports]
    batches = []
    start = characters = 0
    for end, report in enumerate(reports, 1):
        if isinstance(report, Chunk) and report.content["type"] == "text":
            characters += len(report.content["text"])
        if end == len(reports) or end - start == _BATCH_REPORTS or characters >= _BATCH_CHARACTERS:
            batches.append(reports[start:end])
            start, characters = end, 0
    return batches
