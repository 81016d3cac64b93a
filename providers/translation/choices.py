"""Claude's and Codex's multiple-choice questions, as a form. See `protocol.forms`."""

from collections.abc import Sequence

from attrs import frozen

from ...protocol.acp import objects
from ...protocol.text import JsonObject
from ..interface import Questioned
from .common import field


@frozen
class Choice:
    text: str
    header: str | None
    #: Each option's label and description. If there are no options, the answer is free text.
    options: dict[str, str | None]
    many: bool
    #: Whether a person may answer in words of their own instead.
    other: bool

    @classmethod
    def read(cls, question: JsonObject, *, other: bool) -> "Choice":
        options = {
            label: field(option, "description", str)
            for option in objects(question.get("options"))
            if (label := field(option, "label", str))
        }
        text, header = field(question, "question", str) or "", field(question, "header", str)
        return cls(text, header, options, question.get("multiSelect") is True, other)


def ask(ref: str, choices: Sequence[Choice], *, blocking: bool = True) -> Questioned:
    alone = len(choices) == 1
    fields: JsonObject = {}
    for number, choice in enumerate(choices, 1):
        offered = [{"const": name, "title": name, "description": why} for name, why in choice.options.items()]
        answer: JsonObject = {"type": "string"}
        if offered:
            answer = (
                {"type": "array", "items": {"anyOf": offered}} if choice.many else answer | {"oneOf": offered}
            )
        fields[f"answer{number}"] = {**answer, "title": (choice.header or "Answer") if alone else choice.text}
        if offered and choice.other:
            fields[f"other{number}"] = {"type": "string", "title": "Or in your own words"}
    message = choices[0].text if alone else f"The agent has {len(choices)} questions."
    return Questioned(ref, message, {"type": "object", "properties": fields}, blocking)


def answers(choices: Sequence[Choice], content: JsonObject) -> list[list[str]]:
    """For each question, all that was picked or written."""
    found = []
    for number in range(1, len(choices) + 1):
        picked = content.get(f"answer{number}")
        given = [*(picked if isinstance(picked, list) else [picked]), content.get(f"other{number}")]
        found.append([text for text in given if text])
    return found
