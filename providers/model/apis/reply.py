"""A reply as it streams in. It can be turned into a message at any moment, however it broke off."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol, TypeAlias

from attrs import define, field, frozen

from ....protocol.text import JsonObject, loads
from ..history import Assistant, Call, Item, Part, Text, Thinking
from ..settings import Settings

#: Leaves room for what the log, ACP and `/rpc` wrap around a call's arguments.
_ARGUMENT_DEPTH = 64

#: Only "finished" lets a reply's calls run.
Stop: TypeAlias = Literal["finished", "max_tokens", "refusal", "other"]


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


@frozen
class HttpRequest:
    path: str
    headers: dict[str, str]
    body: JsonObject


class StreamError(Exception):
    """The server sent an error in place of the rest of the reply."""

    def __init__(self, error: object) -> None:
        super().__init__(error)
        self.error = error


@define
class Block:
    kind: Literal["text", "thinking", "call"]
    id: str = ""
    name: str = ""
    pieces: list[str] = field(factory=list)
    #: For complete reasoning, the block to send back. For a call, arguments that were not streamed.
    whole: JsonObject | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def arguments(self) -> JsonObject | None:
        """The call's arguments, or None if they are not a JSON object."""
        if not self.text.strip():
            return self.whole or {}
        try:
            value = loads(self.text, _ARGUMENT_DEPTH)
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
    #: Counts the events that have content. Keep-alives do not show progress.
    progress: int = 0
    tokens: dict[str, int] = field(factory=dict)

    #: For Chat Completions: the latest call at each index.
    calls_at: dict[int | None, Block] = field(factory=dict)

    def add(self, block: Block, piece: object) -> None:
        if isinstance(piece, str) and piece:
            block.pieces.append(piece)
            self.progress += 1
            if block.kind != "call":
                self.show(block.kind, piece)

    def of_kind(self, kind: str) -> list[Block]:
        return [block for block in self.blocks.values() if block.kind == kind]

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.of_kind("text"))

    @property
    def input_tokens(self) -> int:
        return sum(count for name, count in self.tokens.items() if "input" in name or "prompt" in name)

    def message(self) -> Assistant:
        parts: list[Part] = []
        for block in self.blocks.values():
            if block.kind == "text":
                parts.append(Text(block.text))
            elif block.kind == "call":
                parts.append(Call(block.id, block.name, block.arguments() or {}))
            elif block.whole is not None:
                parts.append(Thinking(self.model, block.whole))
        return Assistant(tuple(parts))


class Api(Protocol):
    """The interface of the `anthropic` and `openai` modules."""

    def request(self, settings: Settings, key: str, question: Question) -> HttpRequest:
        """Build the HTTP request. `question.history` has already been through `repair`."""

    def read(self, reply: Reply, data: str) -> None:
        """Add one event's data to the reply. Raises `StreamError`, or ValueError if the data is not JSON."""

    def end_of_stream(self, reply: Reply) -> None:
        """Called when the server has ended the response without an error."""
