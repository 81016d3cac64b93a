"""Keeps the `summaries` table, which says when each session was last active and how its work last ended."""

from collections.abc import Iterable, Iterator

from ...protocol import events
from ...protocol.outcomes import failure_of
from .tables import Statement

CREATE = """
    INSERT INTO summaries (number, active)
    SELECT number, coalesce(json_extract(profile, '$.created'), 0) FROM sessions WHERE id = ?
"""
ERASE = "DELETE FROM summaries WHERE number = (SELECT number FROM sessions WHERE id = ?)"
#: Only these events change a summary, so streaming never does.
SUMMARISED = (
    events.TurnQueued,
    events.TurnStarted,
    events.TurnEnded,
    events.JobStarted,
    events.JobEnded,
    events.LandingEnded,
)

_UPDATE = "UPDATE summaries SET active = ?2{} WHERE number = (SELECT number FROM sessions WHERE id = ?1)"
_TOUCH = _UPDATE.format("")
_START_TURN = _UPDATE.format(", turn = ?3")
# A prompt that is dropped from the queue never started, so its ending says nothing about the work.
_END_TURN = _UPDATE.format(", turn = NULL, ending = ?3, failed = ?4") + " AND turn = ?5"
_START_JOB = _UPDATE.format(", job_is_open = TRUE")
_END_JOB = _UPDATE.format(", job_is_open = FALSE, ending = ?3, failed = ?4")
# Once a person has landed the work, the failure before that no longer needs anyone.
_LAND = f"""
    {_UPDATE.format(", ending = ?3, failed = FALSE")} AND (failed AND ?4 OR 'landing.ended' = (
        SELECT json_extract(body, '$.type') FROM events
        WHERE session = ?1 AND seq = ending AND json_valid(body)
    ))
"""


def updates(session_id: str, new: Iterable[events.Event]) -> Iterator[Statement]:
    for event in new:
        match body := event.body:
            case events.TurnQueued():
                yield _TOUCH, [(session_id, event.time)]
            case events.TurnStarted():
                yield _START_TURN, [(session_id, event.time, event.turn_id)]
            case events.TurnEnded():
                yield _END_TURN, [(session_id, event.time, event.seq, bool(failure_of(body)), event.turn_id)]
            case events.LandingEnded(outcome="landed" | "taken_back"):
                yield _LAND, [(session_id, event.time, event.seq, body.outcome == "landed")]
            case events.JobStarted():
                yield _START_JOB, [(session_id, event.time)]
            case events.JobEnded():
                yield _END_JOB, [(session_id, event.time, event.seq, bool(failure_of(body)))]
