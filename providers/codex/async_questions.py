"""The questions that Codex asks without waiting. They come as a message, and an answer goes back as input."""

from ...protocol.acp import objects
from ...protocol.text import JsonObject, dumps
from ..interface import Questioned, Respond
from ..translation import choices
from ..translation.common import field

_TOOL, _REPLY_TAG = "request_user_input_async", "send_user_message_question_reply"
_DECLINED = "The user chose not to answer."


def _choice(question: JsonObject) -> choices.Choice:
    labels = [label for label in field(question, "options", list) or [] if isinstance(label, str)]
    text = field(question, "title", str) or ""
    return choices.Choice(text, None, dict.fromkeys(labels), many=False, other=True)


class AsyncQuestions:
    def __init__(self) -> None:
        #: By ref: the id of the message, and its questions.
        self._open: dict[str, tuple[str, list[choices.Choice]]] = {}

    def __contains__(self, ref: str) -> bool:
        return ref in self._open

    def ask(self, item: JsonObject) -> list[Questioned]:
        """Report the questions of a completed item, if it has any."""
        if item.get("type") != "agentMessage" or not (listed := objects(item.get("questions"))):
            return []
        id, asked = str(item.get("id")), list(map(_choice, listed))
        self._open[ref := f"message {id}"] = id, asked
        return [choices.ask(ref, asked, blocking=False)]

    def reply(self, order: Respond) -> str | None:
        """The input that answers the question, or None if it has lapsed."""
        id, asked = self._open.pop(order.ref)
        if order.action == "cancel":
            return None
        answers = choices.answers(asked, order.content or {})
        replies = [
            {
                "questionItemId": dumps([_TOOL, id, n]),
                "question": one.text,
                "answer": "\n".join(texts) or _DECLINED,
            }
            for n, (one, texts) in enumerate(zip(asked, answers, strict=True))
        ]
        return f"<{_REPLY_TAG}>\n{dumps(replies)}\n</{_REPLY_TAG}>"
