"""At a usage limit: which provider goes on with the job, and when. No I/O."""

from ...protocol.errors import Problem, Reason
from ...protocol.jobs import LONGEST_LIMIT_RETRY, RESERVE, Job
from .values import Limit

#: At the longest retry this is more than a week, which is the longest window that providers have.
MOST_TRIES = 400


def limit_after(problem: Problem, earlier: Limit | None, met_at: float, first_retry: float) -> Limit:
    tries = earlier.tries + 1 if earlier else 1
    if problem.reason not in (Reason.USAGE_LIMIT, RESERVE) or tries >= MOST_TRIES:
        return Limit(None, tries)
    if problem.resets_at and problem.resets_at > met_at:
        return Limit(problem.resets_at, tries)
    return Limit(met_at + min(first_retry * 2 ** (tries - 1), max(first_retry, LONGEST_LIMIT_RETRY)), tries)


def withholding(job: Job, known: Problem | None) -> Problem | None:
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
