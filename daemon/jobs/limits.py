"""At a usage limit: which provider goes on with a job, when, and in what order jobs start again. No I/O."""

from collections.abc import Callable
from typing import NamedTuple

from ...protocol.errors import Problem, Reason
from ...protocol.jobs import LONGEST_LIMIT_RETRY, RESERVE, Job, JobSettings
from .values import Limit, SessionStatus

#: At the longest retry this is more than a week, which is the longest window that providers have.
MOST_TRIES = 400

#: A job lets the next one start when its turn has ended, or has run this long without being refused.
_HEAD_START_SECONDS = 10


def limit_after(problem: Problem, earlier: Limit | None, met_at: float, first_retry: float) -> Limit:
    tries = earlier.tries + 1 if earlier else 1
    if problem.reason not in (Reason.USAGE_LIMIT, RESERVE) or tries >= MOST_TRIES:
        return Limit(None, tries)
    if problem.resets_at and problem.resets_at > met_at:
        return Limit(problem.resets_at, tries)
    return Limit(met_at + min(first_retry * 2 ** (tries - 1), max(first_retry, LONGEST_LIMIT_RETRY)), tries)


def withholding(job: JobSettings, known: Problem | None) -> Problem | None:
    """Why the job's next prompt is not sent.

    A job that can neither wait nor hand over would only fail, so it tries in case the limit has passed.
    """
    return known if known and (known.reason == RESERVE or job.waits or job.fallbacks) else None


def next_provider(job: Job, limits: dict[str, Limit], now: float) -> tuple[str, float] | None:
    """The first listed provider that is free or, if the job may wait, the one that is free soonest."""
    resets = {name: limit.until for name, limit in limits.items() if limit.until is not None}
    for name in job.fallbacks:
        if name not in limits or (name in resets and resets[name] <= now):
            return name, now
    return min(resets.items(), key=lambda reset: reset[1], default=None) if job.waits else None


class _Place(NamedTuple):
    started: float
    session_id: str
    provider: str
    resumes_at: float
    #: Once the job has started again: when its head start is over.
    leads_until: float = 0


class Line:
    """When a limit resets, the jobs that waited for it start one at a time, oldest first.

    If they all started at once, each would spend a request to learn that the limit still holds, and the
    youngest could use up what the oldest has waited longest for.
    """

    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._places: dict[str, _Place] = {}

    def seconds_to_wait(self, session_id: str, status: SessionStatus) -> float:
        """Note what the session's job is doing. Returns how long it has to let older jobs go first."""
        job, old, now = status.job, self._places.pop(session_id, None), status.now
        if job and job.state == "waiting" and job.resumes_at and not status.busy:
            provider = status.memory.next_provider or status.provider
            self._places[session_id] = _Place(job.started, session_id, provider, job.resumes_at)
            if job.resumes_at > now:
                return 0
            if self._first(provider, now) != session_id:
                return _HEAD_START_SECONDS
            free_at = max(one.leads_until for one in self._places.values() if one.provider == provider)
            return min(max(free_at - now, 0), _HEAD_START_SECONDS)
        if old and job and job.state == "running" and not status.ended:
            self._places[session_id] = old._replace(leads_until=old.leads_until or now + _HEAD_START_SECONDS)
        if old and old != self._places.get(session_id) and (first := self._first(old.provider, now)):
            self._wake(first)
        return 0

    def _first(self, provider: str, now: float) -> str | None:
        """The oldest job whose wait for the provider is over, and that has yet to start again."""
        waiting = (one for one in self._places.values() if one.provider == provider and not one.leads_until)
        due = [one for one in waiting if one.resumes_at <= now]
        return min(due).session_id if due else None
