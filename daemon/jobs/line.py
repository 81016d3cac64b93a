"""When a limit resets, the jobs that waited for it start one at a time, oldest first.

If they all started at once, each would spend a request to learn that the limit still holds, and the
youngest could use up what the oldest has waited longest for.
"""

from collections.abc import Callable
from typing import NamedTuple

from .values import Facts

#: A job lets the next one start when its turn has ended, or has run this long without being refused.
_HEAD_START_SECONDS = 10


class _Place(NamedTuple):
    started: float
    session_id: str
    provider: str
    resumes_at: float
    #: Once the job has started again: when its head start is over.
    leads_until: float = 0


class Line:
    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._places: dict[str, _Place] = {}

    def seconds_to_wait(self, session_id: str, facts: Facts) -> float:
        """Note what the session's job is doing. Returns how long it has to let older jobs go first."""
        job, old, now = facts.job, self._places.pop(session_id, None), facts.now
        if job and job.state == "waiting" and job.resumes_at and not facts.busy:
            provider = facts.memory.next_provider or facts.provider
            self._places[session_id] = _Place(job.started, session_id, provider, job.resumes_at)
            if job.resumes_at > now:
                return 0
            if self._first(provider, now) != session_id:
                return _HEAD_START_SECONDS
            free_at = max(one.leads_until for one in self._places.values() if one.provider == provider)
            return min(max(free_at - now, 0), _HEAD_START_SECONDS)
        if old and job and job.state == "running" and not facts.ended:
            self._places[session_id] = old._replace(leads_until=old.leads_until or now + _HEAD_START_SECONDS)
        if old and old != self._places.get(session_id) and (first := self._first(old.provider, now)):
            self._wake(first)
        return 0

    def _first(self, provider: str, now: float) -> str | None:
        """The oldest job whose wait for the provider is over, and that has yet to start again."""
        waiting = (one for one in self._places.values() if one.provider == provider and not one.leads_until)
        due = [one for one in waiting if one.resumes_at <= now]
        return min(due).session_id if due else None
