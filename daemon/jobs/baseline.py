"""What a job's work is compared with: where the job began, and what earlier jobs left unfinished."""

from collections.abc import Iterator

from ...protocol import events
from ...protocol.events import Event
from ...protocol.jobs import turn_key
from ..sessions.api import Sessions


def _started(sessions: Sessions, session_id: str, job_id: str) -> tuple[int, events.JobStarted]:
    event = sessions.find(session_id, events.JobStarted.type, job_id)
    assert event and isinstance(event.body, events.JobStarted)
    return event.seq, event.body


def follows_others(sessions: Sessions, session_id: str, job_id: str) -> bool:
    return bool(_started(sessions, session_id, job_id)[1].after)


def first_checkpoint(sessions: Sessions, session_id: str, job_id: str) -> str:
    """A worktree is recorded around each turn, and your own checkout around each job."""
    if not sessions.state(session_id).profile.worktree:
        return f"before/{job_id}"
    first = sessions.find(session_id, "key", turn_key(job_id, 1))
    assert first
    return f"before/{first.turn_id}"


def unfinished_before(sessions: Sessions, session_id: str, job_id: str) -> Iterator[tuple[str, str]]:
    """The first and last checkpoints of each earlier job with a check, latest first.

    They go back to the last such job that was done, or whose work a person chose to land.
    """
    now, _ = _started(sessions, session_id, job_id)

    def between(kind: str, first: int, last: int) -> list[Event]:
        return sessions.job_history.marked(session_id, kind, first, last)

    for end in reversed(between(events.JobEnded.type, 0, now)):
        ended = end.body
        assert isinstance(ended, events.JobEnded)
        began, started = _started(sessions, session_id, ended.job_id)
        if (started.until and ended.outcome == "done") or between(events.LandingEnded.type, end.seq, now):
            return
        if started.until and (turns := between(events.TurnEnded.type, began, end.seq)):
            last = turns[-1].turn_id if sessions.state(session_id).profile.worktree else ended.job_id
            yield first_checkpoint(sessions, session_id, ended.job_id), f"after/{last}"
