"""Turns events into passages, which are the texts that a search finds. No I/O."""

from collections.abc import Iterable, Iterator

import msgspec.json
from attrs import define, evolve

from ...protocol.text import JsonObject
from ...protocol.transcript import text_of

#: A longer text is cut into passages. If a cut is within a line, the next passage repeats a few words.
_LONGEST, _OVERLAP = 16 * 1024, 200
#: The arguments in which agents' tools take a command, a path or a thing to look for.
_ARGUMENTS = ("command", "cmd", "path", "file_path", "filePath", "notebook_path", "pattern", "url", "query")
_KINDS = {"agent": "answer", "user": "prompt"}


class _Place(msgspec.Struct, gc=False):
    path: object = None


class _Event(msgspec.Struct, rename="camel", gc=False):
    """Only the fields that are searched. Decoding the rest, such as a call's output, would cost the most."""

    time: float
    prompt: list[JsonObject] | None = None
    role: str = ""
    message_id: str = ""
    content: JsonObject | list[_Place] | None = None
    tool_id: str | None = None
    title: object = None
    raw_input: object = None
    locations: list[_Place] | None = None


_decode = msgspec.json.Decoder(_Event).decode


@define
class Passage:
    #: `prompt`, `answer` or `tool`.
    kind: str
    #: The event in which the text begins.
    seq: int
    time: float
    text: str
    #: Set on the last passage of the latest message, to which later chunks may still add.
    message_id: str | None = None


@define
class _Draft:
    kind: str
    #: The seq, the time and the text of each event that adds to it.
    pieces: list[tuple[int, float, str]]
    message_id: str | None = None

    def passages(self) -> Iterator[Passage]:
        text = "".join([piece[2] for piece in self.pieces])
        pieces, start, read = iter(self.pieces), 0, 0
        while start < len(text):
            while read <= start:
                seq, time, piece = next(pieces)
                read += len(piece)
            end, next_start = _cut(text, start)
            yield Passage(self.kind, seq, time, text[start:end])
            start = next_start


def _cut(text: str, start: int) -> tuple[int, int]:
    """Where the passage that begins at `start` ends, and where the next one begins."""
    if (end := start + _LONGEST) >= len(text):
        return len(text), len(text)
    if (newline := text.rfind("\n", end - _LONGEST // 2, end)) >= 0:
        return newline + 1, newline + 1
    return end, text.rfind(" ", end - 2 * _OVERLAP, end - _OVERLAP) + 1 or end - _OVERLAP


def _commands_and_paths(call: _Event) -> list[str]:
    """A call's output is left out. It is large, and mostly repeats files that can be searched directly."""
    values = [call.title]
    if (given := call.raw_input) is not None:
        for value in map(given.get, _ARGUMENTS) if isinstance(given, dict) else [given]:
            words = value if isinstance(value, list) else [value]
            values.append(" ".join([word for word in words if isinstance(word, str)]))
    for places in (call.locations, call.content):
        if isinstance(places, list):
            values += [place.path for place in places]
    return [value for value in values if value and isinstance(value, str)]


def passages(events: Iterable[tuple[int, bytes]], unfinished: Passage | None) -> list[Passage]:
    """`unfinished` is the earlier passage that has a `message_id`. The first result takes its place."""
    drafts: list[_Draft] = []
    message: _Draft | None = None
    if unfinished:
        first = unfinished.seq, unfinished.time, unfinished.text
        drafts.append(message := _Draft(unfinished.kind, [first], unfinished.message_id))
    calls: dict[str, tuple[_Draft, set[str]]] = {}
    for seq, body in events:
        try:
            event = _decode(body)
        except (ValueError, RecursionError):
            continue  # The event is damaged, or of a kind that has no passage.
        if event.tool_id is not None:
            if event.tool_id not in calls:
                drafts.append(call := _Draft("tool", []))
                calls[event.tool_id] = call, set()
            call, seen = calls[event.tool_id]
            for text in _commands_and_paths(event):
                # A title often quotes the command or the path.
                if text not in seen and not (call.pieces and text in call.pieces[-1][2]):
                    seen.add(text)
                    call.pieces.append((seq, event.time, f"{text}\n"))
        elif event.prompt is not None:
            drafts.append(_Draft("prompt", [(seq, event.time, "\n".join(map(text_of, event.prompt)))]))
        elif (kind := _KINDS.get(event.role)) and isinstance(event.content, dict):
            if message is None or message.message_id != event.message_id:
                drafts.append(message := _Draft(kind, [], event.message_id))
            message.pieces.append((seq, event.time, text_of(event.content)))
    found: list[Passage] = []
    for draft in drafts:
        found += (own := list(draft.passages()))
        if own and draft is message:
            found[-1] = evolve(found[-1], message_id=draft.message_id)
    return found
