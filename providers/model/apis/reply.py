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
    #: For reasoning that is complete, what to send back. For a call, arguments that came whole.
    whole: JsonObject | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def arguments(self) -> JsonObject | None:
        """None if they do not parse."""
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
    #: Is given "text" or "thinking", and the words, as they come.
    show: Callable[[str, str], None]
    blocks: dict[object, Block] = field(factory=dict)
    stop: Stop | None = None
    #: The stream has said that it is over.
    closed: bool = False
    #: Counts the events with content in them. Keep-alives prove nothing.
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
    """Each of the modules beside this one."""

    def request(self, settings: Settings, key: str, question: Question) -> HttpRequest:
        """`question.history` has been repaired."""

    def read(self, reply: Reply, data: str) -> None:
        """Take in one event's data. Raises `StreamError`, or ValueError if it is not JSON."""

    def end_of_stream(self, reply: Reply) -> None:
        """The server has ended the response in good order."""
