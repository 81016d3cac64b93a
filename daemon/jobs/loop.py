"""A job's decisions: the job and the facts about its session in, one action out. No I/O.

    running --(the turn completes)--> checking --(the check fails)--> running
    checking --(the check passes)---> landing, if the job is to land --> ended
    running --(a usage limit)-------> waiting --(a provider is free)--> running
    running --(a crash)-------------> running
    running --(a child's result)----> running
    running --(Stop, or a budget)---> stopping --(the turn has ended)--> ended
    any state ----------------------> ended

Only `Record` changes a job, and it does so in one commit with the job's next prompt. Every other action is
harmless to repeat. So after a crash, the next daemon only has to decide again.
"""

from collections.abc import Sequence

from attrs import evolve

from ...protocol import events
from ...protocol.errors import Problem, Reason
from ...protocol.jobs import Job
from ...protocol.text import clip
from . import budgets, limits, prompts
from .values import (
    Action,
    CancelTurn,
    Checked,
    Facts,
    HandOver,
    Land,
    Landed,
    Notes,
    Prompt,
    Record,
    RunCheck,
    Wait,
)

#: A shell's statuses for a command that is not executable, and for one that is not found.
_CANNOT_RUN = (126, 127)
#: A check may itself be what ends the daemon.
_MOST_RESTARTS = 5
_LIMITS = (Reason.USAGE_LIMIT, Reason.NO_CREDIT)
_CANNOT_START = (Reason.START_FAILED, Reason.AUTH_REQUIRED)
_INTERRUPTED = Problem("interrupted", "The daemon stopped during its turn.")


def decide(job: Job, notes: Notes, facts: Facts) -> Action:
    if job.outcome:
        return (
            end(job, notes, job.outcome, job.reason or "", job.message or "") if facts.ended else CancelTurn()
        )
    if facts.archived:
        return end(job, notes, "cancelled", "archived", "The session was archived.")
    if job.state == "running" and facts.result_turn and not notes.behind:
        # That turn becomes the job's, so that Stop, the budgets and the handling of failures apply to it.
        return Record(evolve(job, turn_id=facts.result_turn), evolve(notes, hears_child=True))
    if facts.stop_asked:
        return _stop(job, notes, facts, "cancelled", "stopped", "It was stopped.")
    if notes.behind and (facts.spent_before_turn or facts.ended):
        spent = facts.spent_before_turn or notes.at_start
        job = evolve(job, tokens_before=spent.tokens, cost_before=spent.cost)
        return Record(job, evolve(notes, behind=False, at_start=spent, at_prompt=spent))
    if job.state in ("checking", "landing") and facts.restarted:
        return _after_restart(job, evolve(notes, restarts=notes.restarts + 1))
    if job.state == "checking":
        return _while_checking(job, notes, facts)
    if job.state == "landing":
        return _while_landing(job, notes, facts)
    ended = facts.ended
    if job.state == "running" and ended and not (ended.outcome == "completed" and facts.awaits_children):
        return _after_turn(job, notes, facts, ended)
    if used_up := budgets.used_up(job, notes, facts):
        return _stop(job, notes, facts, "exhausted", *used_up)
    if job.state == "waiting":
        return _while_waiting(job, notes, facts)
    if facts.held == "first":
        return Record(job, notes, release_queue=True)
    if facts.held == "behind":
        message = "A failure has paused the queue, with other prompts ahead of the job's."
        return end(job, notes, "failed", "queue_held", message)
    return Wait(budgets.deadline(job))


def end(
    job: Job, notes: Notes, outcome: str, reason: str, message: str, before: Sequence[events.Body] = ()
) -> Record:
    job = evolve(job, state="ended", resumes_at=None, outcome=outcome, reason=reason, message=message)
    return Record(job, notes, [*before, events.JobEnded(job.job_id, outcome, reason, message)])


def _stop(job: Job, notes: Notes, facts: Facts, outcome: str, reason: str, message: str) -> Record:
    """The ending is recorded before the turn is cancelled, so that no crash makes the job go on."""
    if facts.ended:
        return end(job, notes, outcome, reason, message)
    return Record(evolve(job, state="stopping", outcome=outcome, reason=reason, message=message), notes)


def _after_restart(job: Job, notes: Notes) -> Record:
    if notes.restarts < _MOST_RESTARTS:
        return Record(job, notes)
    message = f"The daemon stopped {notes.restarts} times while the job was {job.state}."
    return end(job, notes, "failed", _INTERRUPTED.reason, message)


def _after_turn(job: Job, notes: Notes, facts: Facts, ended: events.TurnEnded) -> Record:
    problem = ended.error or _INTERRUPTED
    if ended.outcome == "completed":
        return _after_completion(job, notes, facts, ended)
    if ended.outcome == "cancelled" and not ended.error:
        message = "Its turn was stopped." if ended.delivered else "Its prompt was never sent."
        return end(job, notes, "cancelled", "stopped", message)
    # A provider that was to take over and cannot start is passed over, as one with no credit is.
    if problem.reason in _LIMITS or (problem.reason in _CANNOT_START and notes.limits and job.fallbacks):
        return _after_limit(job, notes, facts, notes.provider, problem)
    if problem.reason in (Reason.AGENT_EXITED, _INTERRUPTED.reason) and job.on_crash == "continue":
        unsent = not ended.delivered and not notes.hears_child
        prompt = Prompt(None, quotes=notes.prompts) if unsent else prompts.AFTER_A_CRASH
        return _next_turn(job, notes, facts, "crash", prompt)
    return end(job, notes, "failed", problem.reason, problem.message)


def _after_completion(job: Job, notes: Notes, facts: Facts, ended: events.TurnEnded) -> Record:
    notices = budgets.unreported(job, notes, facts)
    notes = evolve(
        notes,
        restarts=0,
        announced=[*notes.announced, *(notice.title for notice in notices)],
        limits={name: limit for name, limit in notes.limits.items() if name != notes.provider},
    )
    if job.until:
        return Record(evolve(job, state="checking"), notes, notices)
    if ended.cut_short:
        return end(job, notes, "failed", "cut_short", ended.cut_short, notices)
    return _done(job, notes, "completed", "Its turn completed.", notices)


def _while_checking(job: Job, notes: Notes, facts: Facts) -> Action:
    assert job.until
    if isinstance(facts.result, Checked):
        return _after_check(job, notes, facts, job.until, facts.result)
    # A check costs no tokens, so only the budget of time can cut it short.
    if facts.now >= (deadline := budgets.deadline(job)) and (used_up := budgets.used_up(job, notes, facts)):
        return end(job, notes, "exhausted", *used_up)
    return Wait(deadline) if facts.busy else RunCheck(job.until, deadline)


def _after_check(job: Job, notes: Notes, facts: Facts, line: str, checked: Checked) -> Record:
    result = [events.JobChecked(job.job_id, checked.status, checked.output)]
    if checked.status == 0:
        return _done(job, notes, "check_passed", f"Its check passed after turn {job.turns}.", result)
    if checked.status in _CANNOT_RUN or (checked.status is None and not checked.timed_out):
        cause = clip(checked.output.rpartition("\n")[2], 500)
        return end(job, notes, "failed", "check_unusable", f"Its check cannot be run: {cause}", result)
    return _next_turn(job, notes, facts, "check", prompts.after_a_failed_check(line, checked), result)


def _done(job: Job, notes: Notes, reason: str, message: str, before: Sequence[events.Body]) -> Record:
    if job.land:
        return Record(evolve(job, state="landing"), notes, before)
    return end(job, notes, "done", reason, message, before)


def _while_landing(job: Job, notes: Notes, facts: Facts) -> Action:
    match facts.result:
        case Landed(True, message):
            return end(job, notes, "done", "landed", message)
        case Landed(False, message):
            return end(job, notes, "failed", "not_landed", f"Its work is done, but did not land. {message}")
    return Wait() if facts.busy else Land()


def _after_limit(job: Job, notes: Notes, facts: Facts, refuser: str, problem: Problem) -> Record:
    limit = limits.limit_after(problem, notes.limits.get(refuser), facts.ended_at, facts.limit_retry)
    notes = evolve(notes, limits={**notes.limits, refuser: limit})
    if (chosen := limits.next_provider(job, notes.limits, facts.now)) is None:
        return end(job, notes, "failed", problem.reason, problem.message)
    provider, when = chosen
    paused = [events.JobPaused(job.job_id, Reason.USAGE_LIMIT, round(when, 3))] if when > facts.now else []
    job = evolve(job, state="waiting", resumes_at=round(when, 3) if paused else None)
    return Record(job, evolve(notes, next_provider=provider), paused)


def _while_waiting(job: Job, notes: Notes, facts: Facts) -> Action:
    if isinstance(facts.result, Problem) and notes.next_provider:
        return _after_limit(job, notes, facts, notes.next_provider, facts.result)
    # If the provider has changed, either this job or a person has handed the session over. Both end the wait.
    if facts.provider == notes.provider:
        if job.resumes_at and facts.now < job.resumes_at:
            until = min(job.resumes_at, budgets.deadline(job))
            return Wait(until, suspend=facts.has_process and not facts.busy)
        if notes.next_provider and notes.next_provider != facts.provider:
            return Wait(budgets.deadline(job)) if facts.busy else HandOver(notes.next_provider)
    return _prompt(job, notes, facts, Reason.USAGE_LIMIT, prompts.AFTER_A_LIMIT)


def _next_turn(
    job: Job, notes: Notes, facts: Facts, reason: str, prompt: Prompt, before: Sequence[events.Body] = ()
) -> Record:
    if used_up := budgets.used_up(job, notes, facts):
        return end(job, notes, "exhausted", *used_up, before)
    if job.turns >= job.max_turns:
        message = f"It has had its {job.turns} turn{'s' * (job.turns > 1)}."
        return end(job, notes, "exhausted", "max_turns", message, before)
    return _prompt(evolve(job, turns=job.turns + 1), notes, facts, reason, prompt, before)


def _prompt(
    job: Job, notes: Notes, facts: Facts, reason: str, prompt: Prompt, before: Sequence[events.Body] = ()
) -> Record:
    notes = evolve(
        notes,
        provider=facts.provider,
        at_prompt=facts.spent,
        prompts=notes.prompts + 1,
        next_provider=None,
        hears_child=False,
    )
    continued = events.JobContinued(job.job_id, job.turns, job.max_turns, reason)
    return Record(evolve(job, state="running", resumes_at=None), notes, [*before, continued], prompt)
