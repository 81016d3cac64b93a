"""An agent's questions to a person. They open and lapse as approvals do, but only a client answers them."""

from ....protocol import events, forms
from ....protocol.errors import Invalid, NotFound, Reason, Refused
from ....protocol.events import Event
from ....protocol.limits import OPEN_APPROVALS_AND_QUESTIONS
from ....protocol.methods import QuestionAnswer
from ....protocol.text import JsonObject, clip
from ....providers.interface import Questioned, Respond
from .state import Cancelling, OpenQuestion, Ready, Settling, Starting
from .step import Step


def ask(step: Step, report: Questioned) -> None:
    state = step.state
    question_id, turn_id = step.new_id("question"), state.heard_turn_id
    step.record(events.QuestionAsked(question_id, report.message, report.schema), turn_id)
    question = OpenQuestion(report.ref, turn_id, report.schema, report.blocking)
    state.questions = {**state.questions, question_id: question}
    if isinstance(state.turn, Cancelling | Settling):
        _resolve(step, question_id, "cancel", "cancel")
    elif over_the_limit(step):
        _resolve(step, question_id, "cancel", "daemon")


def over_the_limit(step: Step) -> bool:
    """Whether the approval or question that has just opened is one too many. If so, a notice says why."""
    if over := len(step.state.approvals) + len(step.state.questions) > OPEN_APPROVALS_AND_QUESTIONS:
        cause = f"{OPEN_APPROVALS_AND_QUESTIONS} approvals and questions are waiting already."
        step.notice("declined", "warning", "Declined one of the agent's requests", cause)
    return over


def answer(step: Step, request: QuestionAnswer, precedent: Event | None) -> bool:
    """Answer a question. Return True if the request only repeats the answer that was already given."""
    content = (request.content or {}) if request.action == "accept" else None
    if precedent and isinstance(resolved := precedent.body, events.QuestionResolved):
        if (resolved.by, resolved.action, resolved.content) == ("client", request.action, content):
            return True
        fate = "was answered already" if resolved.by == "client" else "has lapsed"
        raise Refused.of(Reason.ALREADY_RESOLVED, f"That question {fate}. Put anything more in a prompt.")
    if (question := step.state.questions.get(request.question_id)) is None:
        name = clip(request.question_id)
        raise NotFound(f"This session has no question `{name}`. `session.get` lists them.")
    if content is not None and (objection := forms.objection(question.schema, content)):
        raise Invalid(objection)
    _resolve(step, request.question_id, request.action, "client", content)
    return False


def withdraw(step: Step, ref: str) -> None:
    for question_id, question in step.state.questions.items():
        if question.ref == ref:
            _resolve(step, question_id, "cancel", "agent")


def lapse(step: Step, turn_id: str | None, by: str) -> None:
    for question_id, question in step.state.questions.items():
        if question.turn_id == turn_id:
            _resolve(step, question_id, "cancel", by)


def _resolve(step: Step, question_id: str, action: str, by: str, content: JsonObject | None = None) -> None:
    state = step.state
    question = state.questions[question_id]
    state.questions = {id: other for id, other in state.questions.items() if id != question_id}
    step.record(events.QuestionResolved(question_id, action, by, content), question.turn_id)
    if isinstance(state.process, Starting | Ready):
        step.send(Respond(question.ref, action, content))
