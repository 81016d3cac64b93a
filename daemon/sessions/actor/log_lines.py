"""The lines that a session's events leave in the daemon's log."""

import logging

from ....protocol import events

logger = logging.getLogger(__name__)


def _entry(body: events.Body) -> str | None:
    """The details to log, or None to log nothing. What people and agents write is never logged."""
    match body:
        case events.Tool() | events.Message():
            return None  # The commonest by far, so they are tried first.
        case events.TurnStarted() | events.TurnSteered() | events.TurnCancelling():
            return ""
        case events.TurnEnded(outcome, forced, error=error):
            return f" outcome={outcome}{' forced=true' * forced}" + (
                f" reason={error.reason}" if error else ""
            )
        case events.JobStarted(job_id=id) | events.JobPaused(id):
            return f" job={id}"
        case events.JobChecked(id, status):
            return f" job={id} status={status}"
        case events.JobEnded(id, outcome, reason):
            return f" job={id} outcome={outcome} reason={reason}"
        case events.ProcessStarted(_, pid, context):
            return f" pid={pid} context={context}"
        case events.ProcessExited(_, pid, status, reason):
            return f" pid={pid} status={status} reason={reason}"
        case events.ApprovalRequested(approval_id=id) | events.QuestionAsked(id):
            return f" id={id}"
        case events.ApprovalResolved(id, by=by) | events.QuestionResolved(id, by=by):
            return f" id={id} by={by}"
        case events.Notice(code=str(code)):
            return f" code={code}"
    return None


def log(session_id: str, recorded: list[events.Event]) -> None:
    for event in recorded:
        if (details := _entry(body := event.body)) is not None:
            troubled = isinstance(body, events.TurnEnded) and (body.forced or body.error)
            turn = f" turn={event.turn_id}" if event.turn_id else ""
            level = logging.WARNING if troubled else logging.INFO
            logger.log(level, "%s session=%s%s%s", body.type, session_id, turn, details)
