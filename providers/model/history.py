"""A conversation, in a form that belongs to neither API. These classes are also the log's format."""

from typing import Literal, TypeAlias

from attrs import frozen

from ...protocol.text import JsonObject


@frozen
class Text:
    text: str


@frozen
class Image:
    media_type: str
    #: Base64.
    data: str


@frozen
class Thinking:
    """A complete block of reasoning, exactly as `model` produced it. It is sent back only to that model."""

    model: str
    block: JsonObject


@frozen
class Call:
    id: str
    name: str
    arguments: JsonObject


Content: TypeAlias = Text | Image
Part: TypeAlias = Text | Thinking | Call
Execution: TypeAlias = Literal["never_ran", "may_have_run"]


@frozen
class User:
    parts: tuple[Content, ...]


@frozen
class Assistant:
    parts: tuple[Part, ...]

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]


@frozen
class Result:
    """The result of one tool call. `id` is the call's id."""

    id: str
    parts: tuple[Content, ...]
    is_error: bool = False
    #: Set when the agent made this result up, because the tool gave none.
    synthetic: Execution | None = None


Item: TypeAlias = User | Assistant | Result


def text_of(item: Item) -> str:
    return "\n".join(part.text for part in item.parts if isinstance(part, Text))


def made_up(id: str, execution: Execution, why: str) -> Result:
    if execution == "never_ran":
        verdict = "The call never ran."
    else:
        verdict = "The call may have run, in whole or in part. Check its effects before you repeat it."
    return Result(id, (Text(f"[synthetic result] {why} {verdict}"),), is_error=True, synthetic=execution)
