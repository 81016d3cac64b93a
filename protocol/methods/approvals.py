"""The methods that answer an agent, and that try and save approval rules."""

from typing import Literal, TypedDict

from attrs import frozen

from ..errors import BadParameters
from ..limits import DENIAL_CHARACTERS
from ..text import JsonObject
from .base import Method
from .session import Approve


class Answered(TypedDict):
    #: The same answer had been given already.
    duplicate: bool


@frozen
class ApprovalAnswer(Method[Answered]):
    """Answers an approval. The first answer wins; a different answer later gets `already_resolved`."""

    method = "approval.answer"
    session_id: str
    approval_id: str
    option_id: str
    #: With a reject option: why. The agent is told, if the approval has `takesMessage`.
    message: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.message and len(self.message) > DENIAL_CHARACTERS:
            raise BadParameters(f"needs `message` to be at most {DENIAL_CHARACTERS:,} characters long")


@frozen
class QuestionAnswer(Method[Answered]):
    """Answers a question. As with `approval.answer`, the first answer wins. `content` must fit the form."""

    method = "question.answer"
    session_id: str
    question_id: str
    content: JsonObject | None = None
    action: Literal["accept", "decline", "cancel"] = "accept"

    def __attrs_post_init__(self) -> None:
        if self.content and self.action != "accept":
            raise BadParameters("has `content`, which only goes with the action `accept`")


class Verdict(TypedDict):
    #: `allow`, `deny` or `ask`.
    verdict: str
    why: str
    #: As in `approval.resolved`. Null with `ask`.
    by: str | None


@frozen
class RuleTest(Method[Verdict]):
    """What the rules in force would do if an agent asked to run this command. Nothing is run."""

    method = "rule.test"
    command: str
    cwd: str
    provider: str | None = None
    approve: Approve = "ask"


class SavedRules(TypedDict):
    #: Each rule's keys, as in `config.toml`. Empty if the rules allow the call already.
    rules: list[JsonObject]
    path: str


@frozen
class RuleSave(Method[SavedRules]):
    """Saves the narrowest rules that allow what an open approval asks for. The approval stays open."""

    method = "rule.save"
    session_id: str
    approval_id: str
