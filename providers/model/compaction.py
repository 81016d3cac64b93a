"""Makes history smaller, without I/O. A model's summary improves the result, but is not required."""

from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve

from ...protocol.text import dumps, shorten
from .apis.echo import plain
from .history import REASONING_FIELDS, Assistant, Call, Image, Item, Result, Text, Thinking, User, text_of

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


def _plain_reasoning(part: Thinking) -> dict[str, str]:
    return {name: text for name in REASONING_FIELDS if isinstance(text := part.block.get(name), str)}


def _size(part: object) -> int:
    match part:
        case Text(text):
            return len(text) if text.isascii() else len(text.encode(errors="replace"))
        case Call():
            return len(dumps(part.arguments)) + len(part.name)
        case Thinking():
            # Much of a block is a signature, unless its reasoning is plain text.
            words = sum(_size(Text(text)) for text in _plain_reasoning(part).values())
            return words or len(dumps(part.block)) // 2
        case _:
            return _IMAGE_TOKENS * BYTES_A_TOKEN


def tokens(history: Sequence[Item]) -> int:
    return sum(_size(part) // BYTES_A_TOKEN + 5 for item in history for part in item.parts)


def too_heavy(history: Sequence[Item]) -> bool:
    """Whether a request would have too many bytes or images. Images take few tokens but many bytes."""
    sizes = [len(part.data) for item in history for part in item.parts if isinstance(part, Image)]
    return len(sizes) > _REQUEST_IMAGES or sum(sizes) + tokens(history) * BYTES_A_TOKEN > _REQUEST_BYTES


def _map_parts(history: Sequence[Item], change: Callable[[object], object]) -> list[Item]:
    """Apply `change` to every part, and remove the parts for which it returns None."""
    items: Sequence[Any] = history
    return [evolve(item, parts=tuple(filter(None, map(change, item.parts)))) for item in items]


def without_images(history: Sequence[Item]) -> list[Item]:
    return _map_parts(history, lambda part: _NO_IMAGE if isinstance(part, Image) else part)


def without_reasoning(history: Sequence[Item]) -> list[Item]:
    """Remove reasoning, and all else that goes back only to the model that sent it."""
    return [plain(item) if isinstance(item, Assistant) else item for item in history]


def without_unaccepted(history: Sequence[Item], *, keep_prompt: bool = True) -> list[Item]:
    """Replace the input since the model's last reply with a placeholder."""
    start = max((index + 1 for index, item in enumerate(history) if isinstance(item, Assistant)), default=0)
    end = len(history) - (keep_prompt and isinstance(history[-1], User))
    withheld = Text("[This is left out, because the model's server refused it.]")
    return [*history[:start], *_map_parts(history[start:end], lambda _: withheld), *history[end:]]


def split(history: Sequence[Item], budget: int) -> int:
    """The index to keep history from. It keeps the last round, and never splits a call from its result."""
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
    """Shorten the largest parts to one size, chosen as large as `budget` allows."""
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
        if isinstance(part, Thinking):
            # Plain reasoning can be shortened. Signed reasoning is valid only when whole.
            texts = _plain_reasoning(part)
            block = {name: _fit(text, share // len(texts)) for name, text in texts.items()}
            return evolve(part, block=block) if block else None
        return evolve(part, text=_fit(part.text, share)) if isinstance(part, Text) else _NO_IMAGE

    return _map_parts(history, cut)


def compacted(history: Sequence[Item], cut: int, summary: str, budget: int) -> list[Item]:
    """Replace the history before `cut` with `summary`, shortened to a share of `budget` tokens."""
    head = history[:cut]
    # Anthropic's signature covers all the history before the reasoning, so compaction makes it invalid.
    # Other servers refuse a call that has lost its reasoning.
    tail = _map_parts(
        history[cut:], lambda part: None if isinstance(part, Thinking) and part.api == "anthropic" else part
    )
    if too_heavy(tail):
        tail = without_images(tail)
    opening = [Text(_OPENING + _fit(summary, budget // 3))] if head else []
    if not any(isinstance(item, User) for item in tail):
        # Repeat the user's current request, in case the summary leaves it out.
        for item in reversed(head):
            if isinstance(item, User):
                texts = [part.text for part in item.parts if isinstance(part, Text)]
                request = [text for text in texts if not text.startswith(_OPENING)]
                opening += [Text(_fit("\n".join(request), budget // 3))] if request else []
                break
    return [User(tuple(opening)), *tail] if opening else tail
