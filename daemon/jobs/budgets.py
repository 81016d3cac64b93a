"""A job's budgets of time, tokens and cost. No I/O."""

import math

from ...protocol import events
from ...protocol.jobs import Job
from .values import Facts, Notes


def deadline(job: Job) -> float:
    return job.started + (job.max_time or math.inf)


def used_up(job: Job, notes: Notes, facts: Facts) -> tuple[str, str] | None:
    """The reason and the message for a budget that has been reached."""
    tokens = facts.spent.tokens - notes.at_start.tokens
    cost = round(facts.spent.cost - notes.at_start.cost, 9)
    if facts.now >= deadline(job):
        return "max_time", f"Its time of {job.max_time:g} s is up."
    if notes.behind:
        return None
    if job.max_tokens and tokens >= job.max_tokens:
        return "max_tokens", f"It has used {tokens:,} tokens, and its budget is {job.max_tokens:,}."
    if job.max_cost and cost >= job.max_cost:
        return "max_cost", f"It has cost {cost:g}, and its budget is {job.max_cost:g}."
    return None


def unreported(job: Job, notes: Notes, facts: Facts) -> list[events.Notice]:
    """After a completed turn: a notice for each budget towards which the agent has reported nothing."""
    silent = {
        "tokens": job.max_tokens and facts.spent.tokens == notes.at_prompt.tokens,
        "cost": job.max_cost and facts.spent.cost == notes.at_prompt.cost,
    }
    titles = (
        f"{notes.provider} has reported no {name}, so the job's budget of {name} cannot stop it"
        for name in silent
        if silent[name]
    )
    return [events.Notice("warning", t, code="budget_unreported") for t in titles if t not in notes.announced]
