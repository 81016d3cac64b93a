"""A conversation, in a form that belongs to no one API.

These classes are also the log's format. A field that is added to them must default to None, which is not
written, so that every version can read format 1.
"""

from typing import Literal, TypeAlias

from attrs import frozen

from ...protocol.text import JsonObject

#: The fields in which Chat Completions servers send reasoning as plain text.
REASONING_FIELDS = ("reasoning_content", "reasoning")
_API_OF_BLOCK = {"thinking": "anthropic", "redacted_thinking": "anthropic", "reasoning": "responses"}


@frozen
class Text:
    text: str
    #: In a reply, the fields that came with this text and that only its model understands.
    extra: JsonObject | None = None


@frozen
class Image:
    media_type: str
    #: Base64.
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


@frozen
class Thinking:
    """Reasoning, exactly as `model` produced it.

    `block` is one of Anthropic's content blocks, an item of the Responses API, or the fields of a Chat
    Completions message other than its text and calls.
    """

    model: str
    block: JsonObject

    @property
    def api(self) -> str:
        return _API_OF_BLOCK.get(str(self.block.get("type")), "openai")


@frozen
class Call:
    #: Valid in every API, and unique in the conversation.
    id: str
    name: str
    arguments: JsonObject
    #: The fields that came with this call and that only its model understands.
    extra: JsonObject | None = None
    #: The id that the model gave, if `id` had to differ from it.
    given_id: str | None = None


Content: TypeAlias = Text | Image
Part: TypeAlias = Text | Thinking | Call
Execution: TypeAlias = Literal["never_ran", "may_have_run"]


@frozen
class User:
    parts: tuple[Content, ...]


@frozen
class Assistant:
    parts: tuple[Part, ...]
    #: The API and the model that wrote this. Version 0.1.0 recorded neither.
    api: str | None = None
    model: str | None = None

    @property
    def extra_names(self) -> set[str]:
        return {name for part in self.parts if not isinstance(part, Thinking) for name in part.extra or ()}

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
    #: True if a key in the result was replaced with the placeholder.
    redacted: bool | None = None

    @property
    def marked_text(self) -> str:
        """The text, for an API that has no flag for errors."""
        text = text_of(self) or "(an image)"
        return f"Error: {text}" if self.is_error and not self.synthetic else text


Item: TypeAlias = User | Assistant | Result


def text_of(item: Item) -> str:
    return "\n".join(part.text for part in item.parts if isinstance(part, Text))


def made_up(id: str, execution: Execution, why: str) -> Result:
    if execution == "never_ran":
        verdict = "The call never ran."
    else:
        verdict = "The call may have run, in whole or in part. Check its effects before you repeat it."
    return Result(id, (Text(f"[synthetic result] {why} {verdict}"),), is_error=True, synthetic=execution)
