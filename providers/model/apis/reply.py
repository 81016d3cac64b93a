"""A reply as it streams in. It can be turned into a message at any moment, however it broke off."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from attrs import define, field, frozen

from ....protocol.text import JsonObject, loads
from ...translation import common
from ..history import REASONING_FIELDS, Assistant, Call, Item, Part, Text, Thinking
from ..settings import Settings

#: Leaves room for what the log, ACP and `/rpc` wrap around a call's arguments.
_ARGUMENT_DEPTH = 64

#: Only "finished" lets a reply's calls run.
Stop: TypeAlias = Literal["finished", "max_tokens", "refusal", "other"]
Kind: TypeAlias = Literal["text", "thinking", "call"]

#: Fields that stream word by word. Any other string that only repeats, such as a `type`, is one value.
_STREAMED = {*REASONING_FIELDS, "text", "thinking", "summary"}


@frozen
class ToolSpec:
    name: str
    description: str
    schema: JsonObject


@frozen
class Question:
    model: str
    system: str
    history: Sequence[Item]
    tools: Sequence[ToolSpec]
    #: The optional fields to leave out, because the server has refused them.
    refused: frozenset[str] = frozenset()
    #: The same for all the requests of a conversation, so that a server can send them to the same cache.
    cache_key: str = ""


@frozen
class HttpRequest:
    path: str
    headers: dict[str, str]
    body: JsonObject
    #: The fields, at any depth, that the request can do without.
    optional: Collection[str] = ()


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


class StreamError(Exception):
    """The server sent an error in place of the rest of the reply. The argument is that JSON value."""


@define
class Block:
    kind: Kind
    id: str = ""
    name: str = ""
    pieces: list[str] = field(factory=list)
    #: For complete reasoning, the block to send back. For a call, arguments that were not streamed.
    whole: JsonObject | None = None
    #: The fields that this agent does not interpret, in the pieces in which they arrived.
    extras: list[JsonObject] = field(factory=list)

    @property
    def extra(self) -> JsonObject | None:
        return _merge([{}, *self.extras]) or None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def arguments(self) -> JsonObject | None:
        """The call's arguments, or None if they are not a JSON object."""
        if not self.text.strip():
            return self.whole or {}
        try:
            value = loads(self.text, _ARGUMENT_DEPTH)
            if isinstance(value, str):  # Some models encode their arguments twice.
                value = loads(value, _ARGUMENT_DEPTH)
        except ValueError:
            return None
        return value if isinstance(value, dict) else None


@define
class Reply:
    model: str
    #: Called with "text" or "thinking", and each piece as it arrives.
    show: Callable[[str, str], None]
    blocks: dict[object, Block] = field(factory=dict)
    stop: Stop | None = None
    #: Whether the server has marked the end of the reply.
    closed: bool = False
    #: Counts the events that have content.
    progress: int = 0
    #: Whether the model has begun to reason and not finished. It may then send nothing but keep-alives.
    thinking: bool = False
    #: Why the model refused, if the server has said.
    explanation: str | None = None
    tokens: dict[str, int] = field(factory=dict)

    #: For Chat Completions: the latest call at each index.
    calls_at: dict[int | None, Block] = field(factory=dict)

    def add(self, block: Block, piece: object) -> None:
        if isinstance(piece, str) and piece:
            block.pieces.append(piece)
            self.progress += 1
            if block.kind != "call":
                self.show(block.kind, piece)

    def count(self, usage: object, *names: str) -> None:
        self.tokens |= {name: count for name in names if (count := common.field(usage, name, int))}

    def close(self) -> None:
        """Take the server's mark of the end. With no stop reason, the reply is finished if its calls are."""
        self.closed = True
        if self.stop is None:
            calls = self.of_kind("call")
            whole = all((call.pieces or call.whole) and call.arguments() is not None for call in calls)
            self.stop = "finished" if whole else "other"

    def of_kind(self, kind: str) -> list[Block]:
        return [block for block in self.blocks.values() if block.kind == kind]

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.of_kind("text"))

    @property
    def input_tokens(self) -> int:
        return sum(count for name, count in self.tokens.items() if "input" in name or "prompt" in name)

    @property
    def output_tokens(self) -> int:
        return sum(self.tokens.values()) - self.input_tokens

    def message(self, api: str) -> Assistant:
        parts: list[Part] = []
        for block in self.blocks.values():
            if block.kind == "text":
                parts.append(Text(block.text, block.extra))
            elif block.kind == "call":
                parts.append(Call(block.id, block.name, block.arguments() or {}, block.extra))
            elif block.whole is not None:
                parts.append(Thinking(self.model, block.whole))
            elif fields := block.extra:
                # Half of a signed value is invalid, so a reply that broke off keeps only plain reasoning.
                kept = {name: fields[name] for name in fields if self.stop or name in REASONING_FIELDS}
                parts[:0] = [Thinking(self.model, kept)] if kept else []
        return Assistant(tuple(parts), api, self.model)


class Api(Protocol):
    """The interface of the `anthropic`, `openai` and `responses` modules."""

    def request(self, settings: Settings, key: str, question: Question) -> HttpRequest:
        """Build the HTTP request. `question.history` has already been through `repair`."""

    def read(self, reply: Reply, data: str) -> None:
        """Add one event's data to the reply. Raises `StreamError`, or ValueError if the data is not JSON."""


def _continues(first: object, entry: object) -> bool:
    """Whether a list's entry is a further piece of the entry that began with `first`."""
    return (
        isinstance(first, dict)
        and isinstance(entry, dict)
        and not _STREAMED.isdisjoint(first)
        and all(first.get(name) == entry.get(name) for name in ("type", "index"))
    )


def _merge(pieces: list[Any], name: str = "") -> Any:
    """Put together a JSON value that Chat Completions streamed in pieces, without knowing its meaning.

    Strings are joined, objects are merged field by field, and lists are extended. Nulls are left out.
    """
    last = pieces[-1]
    pieces = [piece for piece in pieces if type(piece) is type(last)]
    if isinstance(last, str):
        distinct = set(pieces) - {""}
        return "".join(distinct if len(distinct) == 1 and name not in _STREAMED else pieces)
    if isinstance(last, dict):
        fields = defaultdict(list)
        for piece in pieces:
            for key, value in piece.items():
                if value is not None:
                    fields[key].append(value)
        return {key: _merge(values, key) for key, values in fields.items()}
    if isinstance(last, list):
        entries: list[list[Any]] = []
        for entry in (entry for piece in pieces for entry in piece):
            if entries and _continues(entries[-1][0], entry):
                entries[-1].append(entry)
            else:
                entries.append([entry])
        return [_merge(entry) for entry in entries]
    return last
