"""Folds events, which are chunks and patches, into whole messages and whole tool calls. No I/O."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from attrs import asdict, evolve

from .acp import text_block
from .events import Event, Message, Tool
from .text import JsonObject, clip


def text_of(block: JsonObject) -> str:
    """A content block's text or, if it has none, a note of what the block is."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"uri": str(uri)} | {"resource": {"uri": str(uri)}}:
            return f"[{uri}]"
    return f"[{block.get('type')}]"


def first_text(blocks: list[JsonObject]) -> str:
    """As much of a prompt's text as a title needs."""
    return next((str(block["text"]).lstrip()[:200] for block in blocks if "text" in block), "")


def title_from(text: str) -> str | None:
    """A title for a session whose first prompt begins with this text."""
    return clip(" ".join(text.lstrip()[:200].partition("\n")[0].split()), 60) or None


def patched(call: Tool, patch: Tool) -> Tool:
    return evolve(call, **asdict(patch, recurse=False, filter=lambda _, value: value is not None))


def edited_paths(kind: object, content: Iterable[JsonObject], locations: Iterable[JsonObject]) -> list[str]:
    """The files that a tool call with these fields changes."""
    places = [item for item in content if item.get("type") == "diff"]
    places += locations if kind in ("edit", "delete", "move") else ()
    return [str(place["path"]) for place in places if "path" in place]


def join_chunks(events: Iterable[Event]) -> Iterator[Event]:
    """Join consecutive text chunks of a message into one event, which has the seq of the last chunk."""

    def message_of(event: Event) -> object:
        match event.body:
            case Message(role, message_id, {"type": "text", "text": str()}):
                return role, message_id
        return event.seq

    for _, group in groupby(events, message_of):
        *earlier, last = run = list(group)
        if earlier and isinstance(last.body, Message):
            texts = [event.body.content["text"] for event in run if isinstance(event.body, Message)]
            last = evolve(last, body=evolve(last.body, content=text_block("".join(texts))))
        yield last


def fold(events: Iterable[Event]) -> list[Event]:
    """Join the chunks, and apply all of a tool call's patches to its first event."""
    folded: dict[int | str, Event] = {}
    for event in events:
        key = event.body.tool_id if isinstance(event.body, Tool) else event.seq
        if (first := folded.get(key)) and isinstance(first.body, Tool) and isinstance(event.body, Tool):
            event = evolve(first, body=patched(first.body, event.body))
        folded[key] = event
    return list(join_chunks(folded.values()))
