"""A job's budgets of time, tokens and cost, and a child's share of them. No I/O."""

import math
from collections.abc import Iterable

from ...protocol import events
from ...protocol.errors import OverLimit
from ...protocol.jobs import Job, JobSettings
from ...providers.interface import Budget
from .values import SessionStatus

#: A child gets this part of what is free, which leaves room for its siblings and for the parent's own work.
_SHARE = 1 / 3


def time_left(job: Job, status: SessionStatus) -> float:
    return (job.max_time or math.inf) - status.elapsed


def _used(job: Job, status: SessionStatus) -> tuple[int, float]:
    if status.memory.behind:
        return 0, 0
    return status.spent.tokens - job.tokens_before, round(status.spent.cost - job.cost_before, 9)


def out_of_time(job: Job, status: SessionStatus) -> tuple[str, str] | None:
    return ("max_time", f"Its time of {job.max_time:g} s is up.") if time_left(job, status) <= 0 else None


def used_up(job: Job, status: SessionStatus) -> tuple[str, str] | None:
    """The reason and the message for a budget that has been reached."""
    tokens, cost = _used(job, status)
    if job.max_tokens and tokens >= job.max_tokens:
        return "max_tokens", f"It has used {tokens:,} tokens, and its budget is {job.max_tokens:,}."
    if job.max_cost and cost >= job.max_cost:
        return "max_cost", f"It has cost {cost:g}, and its budget is {job.max_cost:g}."
    return out_of_time(job, status)


def for_first_turn(job: Job, currency: str | None) -> Budget | None:
    return Budget(job.max_tokens, job.max_cost, currency) if job.max_tokens or job.max_cost else None


def for_next_turn(status: SessionStatus) -> Budget | None:
    if not ((job := status.job) and (job.max_tokens or job.max_cost)):
        return None
    tokens, cost = _left(job, status)
    return Budget(job.max_tokens and tokens, job.max_cost and cost, status.memory.currency)


def uncounted(job: Job, status: SessionStatus) -> list[events.Notice]:
    """After a completed turn: a notice for each kind of spending that the job's budgets cannot see."""
    memory, foreign = status.memory, status.other_currencies if job.max_cost else ()
    silent = {
        "tokens": job.max_tokens and status.spent.tokens == memory.at_prompt.tokens,
        "cost": job.max_cost and status.spent.cost == memory.at_prompt.cost and not foreign,
    }
    titles = [
        f"{memory.provider} has reported no {name}, so the job's budget of {name} cannot stop it"
        for name in silent
        if silent[name]
    ]
    titles += (f"The job's budget is in another currency, so costs in {one} do not count" for one in foreign)
    return [
        events.Notice("warning", t, code="budget_unreported") for t in titles if t not in memory.announced
    ]


def share(parent: SessionStatus, siblings: Iterable[SessionStatus], until: str | None) -> JobSettings:
    """The settings of a new child's job."""
    if (job := parent.job) is None:
        return JobSettings(until=until)
    tokens, cost = _left(job, parent)
    for promised_tokens, promised_cost in (_left(one.job, one) for one in siblings if one.job):
        tokens, cost = tokens - promised_tokens, cost - promised_cost
    shared = JobSettings(
        until=until,
        max_turns=job.max_turns,
        on_limit=job.on_limit,
        on_crash=job.on_crash,
        protect=job.protect if until else None,
        unprotect=job.unprotect if until else None,
        max_time=job.max_time and round(time_left(job, parent), 3),
        max_tokens=job.max_tokens and int(tokens * _SHARE),
        max_cost=job.max_cost and round(cost * _SHARE, 6),
    )
    if any(left is not None and left <= 0 for left in (shared.max_time, shared.max_tokens, shared.max_cost)):
        advice = "Wait for those that are working, or finish alone."
        raise OverLimit(f"Your budget has nothing left for a child. {advice}")
    return shared


def _left(job: Job, status: SessionStatus) -> tuple[int, float]:
    tokens, cost = _used(job, status)
    return max((job.max_tokens or 0) - tokens, 0), max((job.max_cost or 0) - cost, 0)
