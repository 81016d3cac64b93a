"""Turns events into passages, which are the texts that a search finds. No I/O.

Events are read as plain JSON: a flood has many, and making a class of each would cost more than indexing it.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec.json
from attrs import define, evolve, field

from ...protocol.acp import objects
from ...protocol.text import JsonObject
from ...protocol.transcript import text_of

#: A longer text is cut into passages. If a cut is within a line, the next passage repeats a few words.
_LONGEST, _OVERLAP = 16 * 1024, 200
#: The arguments in which agents' tools take a command, a path or a thing to look for.
_ARGUMENTS = ("command", "cmd", "path", "file_path", "filePath", "notebook_path", "pattern", "url", "query")
_KINDS = {"agent": "answer", "user": "prompt"}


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
    message_id: str | None = None
    #: The seq, the time and the text of each event that adds to it.
    pieces: list[tuple[int, float, str]] = field(factory=list)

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


def _commands_and_paths(call: JsonObject) -> Iterator[str]:
    """A call's output is left out. It is large, and mostly repeats files that can be searched directly."""
    arguments = given if isinstance(given := call.get("rawInput"), dict) else {"command": given}
    places = objects(call.get("locations")) + objects(call.get("content"))
    for value in (
        call.get("title"),
        *map(arguments.get, _ARGUMENTS),
        *(place.get("path") for place in places),
    ):
        if isinstance(value, list):
            value = " ".join(word for word in value if isinstance(word, str))
        if value and isinstance(value, str):
            yield value


def passages(events: Iterable[tuple[int, bytes]], unfinished: Passage | None) -> list[Passage]:
    """`unfinished` is the earlier passage that has a `message_id`. The first result takes its place."""
    drafts: list[_Draft] = []
    message: _Draft | None = None
    if unfinished:
        first = unfinished.seq, unfinished.time, unfinished.text
        drafts.append(message := _Draft(unfinished.kind, unfinished.message_id, [first]))
    calls: dict[str, tuple[_Draft, set[str]]] = {}
    for seq, body in events:
        with suppress(ValueError, KeyError, TypeError, RecursionError):  # The event is damaged.
            event = msgspec.json.decode(body)
            time = float(event["time"])
            if event["type"] == "message":
                if kind := _KINDS.get(event["role"]):
                    if message is None or message.message_id != event["messageId"]:
                        drafts.append(message := _Draft(kind, str(event["messageId"])))
                    message.pieces.append((seq, time, text_of(dict(event["content"]))))
            elif "prompt" in event:
                text = "\n".join(map(text_of, objects(event["prompt"])))
                drafts.append(_Draft("prompt", None, [(seq, time, text)]))
            elif "toolId" in event:
                if event["toolId"] not in calls:
                    calls[event["toolId"]] = _Draft("tool"), set()
                    drafts.append(calls[event["toolId"]][0])
                call, seen = calls[event["toolId"]]
                for text in _commands_and_paths(event):
                    # A title often quotes the command or the path.
                    if text not in seen and not (call.pieces and text in call.pieces[-1][2]):
                        seen.add(text)
                        call.pieces.append((seq, time, f"{text}\n"))
    found: list[Passage] = []
    for draft in drafts:
        found += (own := list(draft.passages()))
        if own and draft is message:
            found[-1] = evolve(found[-1], message_id=draft.message_id)
    return found
