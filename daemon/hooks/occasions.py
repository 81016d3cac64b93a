"""Which events a hook can run for, and which of them a person must not miss. No I/O."""

from collections.abc import Collection

from attrs import frozen

from ...protocol import events
from ...protocol.errors import Reason
from ...protocol.jobs import RESERVE
from ...protocol.outcomes import ending_of

#: Most specific first. A hook runs once for an event, under the first matching trigger that it lists.
TRIGGERS = (
    "forced",
    "reserve",
    "usage_limit",
    "turn_failed",
    "turn_ended",
    "job_ended",
    "approval",
    "question",
    "stall",
)


@frozen
class Occasion:
    triggers: Collection[str]
    description: str
    #: Whether a person is needed, or a job has ended.
    important: bool


@frozen
class Circumstances:
    #: The ids of the open approvals and questions.
    waiting: Collection[str]
    #: A job deals with its own failed turns, and a parent with its child's endings.
    in_job: bool
    is_child: bool


def _in_words(ended: events.TurnEnded | events.JobEnded, how: str = "") -> str:
    ending = ending_of(ended)
    return ": ".join(filter(None, (f"{ending.subject} {ending.result}{how}", ending.message)))


def occasion_of(body: events.Body, now: Circumstances) -> Occasion | None:
    match body:
        case events.TurnEnded(outcome, forced, error=error):
            holds = {"forced": forced, "turn_failed": error or outcome == "interrupted", "turn_ended": True}
            holds["reserve"] = bool(error and error.reason == RESERVE)
            holds["usage_limit"] = error is not None and error.reason in (
                Reason.USAGE_LIMIT,
                Reason.NO_CREDIT,
            )
            important = bool(holds["turn_failed"]) and not (now.in_job or now.is_child)
            words = _in_words(body, " by killing the agent" * forced)
            return Occasion([name for name in holds if holds[name]], words, important)
        case events.JobEnded():
            return Occasion(["job_ended"], _in_words(body), not now.is_child)
        case events.ApprovalRequested(approval_id=id, title=title) if id in now.waiting:
            return Occasion(["approval"], f"waits for approval: {title or 'a tool call'}", True)
        case events.QuestionAsked(id, message) if id in now.waiting:
            return Occasion(["question"], f"asks: {message}", True)
        case events.Notice(code="stall" | "crowded" as code):
            return Occasion(["stall"], body.title, code == "stall")
    return None
