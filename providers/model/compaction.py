"""Making history smaller, without I/O. None of it needs the model; a summary only makes it better."""

from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve

from ...protocol.text import dumps, shorten
from .history import Assistant, Call, Image, Item, Result, Text, Thinking, User, text_of

#: Low for prose and about right for code, so that estimates err on the large side.
BYTES_A_TOKEN = 3
_IMAGE_TOKENS = 1600
#: Well inside what the APIs take in one request.
_REQUEST_BYTES = 20 * 1024 * 1024
_REQUEST_IMAGES = 50

SUMMARY_REQUEST = (
    "Summarise this transcript of a coding session, so that the agent can carry on from your summary alone. "
    "Keep the user's goals and constraints, the decisions made, the files changed, and what is left to do."
)
_NO_IMAGE = Text("[An image was left out here.]")
_OPENING = "The earlier conversation was compacted to fit the context. This is what happened in it:\n\n"


def _size(part: object) -> int:
    match part:
        case Text(text):
            return len(text) if text.isascii() else len(text.encode(errors="replace"))
        case Call():
            return len(dumps(part.arguments)) + len(part.name)
        case Thinking():
            return len(dumps(part.block)) // 2  # Much of it is a signature.
        case _:
            return _IMAGE_TOKENS * BYTES_A_TOKEN


def tokens(history: Sequence[Item]) -> int:
    return sum(_size(part) // BYTES_A_TOKEN + 5 for item in history for part in item.parts)


def too_heavy(history: Sequence[Item]) -> bool:
    """Images are few tokens and many bytes."""
    sizes = [len(part.data) for item in history for part in item.parts if isinstance(part, Image)]
    return len(sizes) > _REQUEST_IMAGES or sum(sizes) + tokens(history) * BYTES_A_TOKEN > _REQUEST_BYTES


def _map_parts(history: Sequence[Item], change: Callable[[object], object]) -> list[Item]:
    """A part that `change` turns into None is removed."""
    items: Sequence[Any] = history
    return [evolve(item, parts=tuple(filter(None, map(change, item.parts)))) for item in items]


def without(history: Sequence[Item], cls: type[Thinking | Image]) -> list[Item]:
    stand_in = _NO_IMAGE if cls is Image else None
    return _map_parts(history, lambda part: stand_in if isinstance(part, cls) else part)


def without_unaccepted(history: Sequence[Item]) -> list[Item]:
    """Blank what has come since the model last replied, but for the prompt that it is to answer now."""
    start = max((index + 1 for index, item in enumerate(history) if isinstance(item, Assistant)), default=0)
    end = len(history) - isinstance(history[-1], User)
    withheld = Text("[This is left out, because the model's server refused it.]")
    return [*history[:start], *_map_parts(history[start:end], lambda _: withheld), *history[end:]]


def split(history: Sequence[Item], budget: int) -> int:
    """Where the part to keep begins: never between a call and its result, and with the last round in it."""
    cut, spent = len(history), 0
    for index in reversed(range(len(history))):
        spent += tokens(history[index : index + 1])
        if cut < len(history) and (spent > budget or index == 0):
            break
        if not isinstance(history[index], Result):
            cut = index
    return cut


def transcript(history: Sequence[Item], budget: int) -> str:
    """The history as plain text of about `budget` tokens at most. Being text, it is always valid."""
    length = budget * BYTES_A_TOKEN
    each = max(200, length // 8)
    lines = []
    for item in history:
        speaker = {User: "User", Assistant: "Agent", Result: "Result"}[type(item)]
        if text := text_of(item):
            lines.append(f"{speaker}: {shorten(text, each // 4 if isinstance(item, Result) else each)}")
        if isinstance(item, Assistant):
            lines += (f"Call: {call.name} {shorten(dumps(call.arguments), 300)}" for call in item.calls)
    return _fit("\n".join(lines), budget)


def _fit(text: str, budget: int) -> str:
    size, room = _size(Text(text)), budget * BYTES_A_TOKEN
    return text if size <= room else shorten(text, max(80, len(text) * room // size))


def squeeze(history: Sequence[Item], budget: int) -> list[Item]:
    """Cut the largest parts down to one size, the largest with which all of them fit."""
    sizes = sorted(_size(part) // BYTES_A_TOKEN for item in history for part in item.parts)
    share = budget
    for done, size in enumerate(sizes):
        if size > (share := budget // (len(sizes) - done)):
            break
        budget -= size

    def cut(part: object) -> object:
        if _size(part) // BYTES_A_TOKEN <= share:
            return part
        if isinstance(part, Call):
            return evolve(part, arguments={"abridged": _fit(dumps(part.arguments), share)})
        return Text(_fit(part.text, share)) if isinstance(part, Text) else _NO_IMAGE

    return _map_parts(history, cut)


def compacted(history: Sequence[Item], cut: int, summary: str, budget: int) -> list[Item]:
    """The summary of all before `cut`, in part of `budget` tokens, and then the rest."""
    head = history[:cut]
    # Reasoning is signed together with all that came before it.
    tail = without(history[cut:], Thinking)
    if too_heavy(tail):
        tail = without(tail, Image)
    opening = [Text(_OPENING + _fit(summary, budget // 3))] if head else []
    if not any(isinstance(item, User) for item in tail):
        # The request being worked on must not depend on how good the summary is.
        for item in reversed(head):
            if isinstance(item, User):
                texts = [part.text for part in item.parts if isinstance(part, Text)]
                request = [text for text in texts if not text.startswith(_OPENING)]
                opening += [Text(_fit("\n".join(request), budget // 3))] if request else []
                break
    return [User(tuple(opening)), *tail] if opening else tail
