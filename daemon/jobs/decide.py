"""Chooses what a session does next, for its job and its children alike: facts in, one action out. No I/O.

    pending --(the jobs ahead are done)--> running
    running --(the turn completes)--> checking --(the check fails)--> running
    checking --(the check passes)---> landing, if the job is to land --> ended
    landing --(a conflict)----------> running
    landing --(another's turn)------> checking
    running --(a usage limit)-------> waiting --(a provider is free)--> running
    running --(a crash)-------------> running
    running --(a child's result)----> running
    running --(Stop, or a budget)---> stopping --(the turn has ended)--> ended
    any state ----------------------> ended

Only `Record` changes a job or starts a turn, and it does both in one commit. Every other action is
harmless to repeat. So after a crash, the next daemon only has to decide again.
"""

from collections.abc import Sequence

from attrs import evolve

from ...protocol import events
from ...protocol.errors import Problem, Reason
from ...protocol.jobs import REPEATING, RESERVE, Job
from ...protocol.text import clip, shorten
from ..changes.missing_dependencies import CANNOT_RUN, with_advice
from . import budgets, limits, prompts
from .values import (
    Action,
    Checked,
    Child,
    Examine,
    Examined,
    Facts,
    Forget,
    HandOver,
    Land,
    Landed,
    Prepare,
    Prepared,
    Prompt,
    Record,
    RunCheck,
    Spent,
    StopChildren,
    Wait,
)

#: After this many turns in a row that change no file, a failing check needs a person.
_MOST_IDLE_TURNS = 3
#: A check may itself be what ends the daemon.
_MOST_RESTARTS = 5
_LIMITS = (Reason.USAGE_LIMIT, Reason.NO_CREDIT, RESERVE)
_CANNOT_START = (Reason.START_FAILED, Reason.AUTH_REQUIRED)
_INTERRUPTED = Problem("interrupted", "The daemon stopped during its turn.")


def decide(facts: Facts) -> Action:
    if heard := [child.key for child in facts.children if child.progress == "heard"]:
        return Forget(heard)
    stopped = [child for child in facts.children if child.stopped or facts.archived]
    if keys := [child.key for child in stopped if child.progress not in ("starting", "queued")]:
        return StopChildren(keys)
    if facts.job:
        return _for_job(facts.job, facts)
    if child := _result_due(facts):
        return Record(None, facts.memory, prompt=child)
    return Wait()


def _result_due(facts: Facts) -> Child | None:
    """The child whose result is to be the next turn. The result goes ahead of any queued prompt."""
    # With the queue held, a prompt would release the queue, and then fail as the last prompt did.
    if facts.busy or facts.held or facts.in_wait:
        return None
    return next((child for child in facts.children if child.progress == "finished"), None)


def _for_job(job: Job, facts: Facts) -> Action:
    if job.state == "landing":
        return _while_landing(job, facts)
    if job.outcome:
        if facts.ended:
            return end(job, facts, job.outcome, job.reason or "", job.message or "")
        return Record(job, facts.memory, stop=True) if facts.restarted else Wait()
    if stop := _stop_asked(facts):
        return _stop(job, facts, *stop)
    if job.state == "pending" and not facts.ended:
        return _while_pending(job, facts)
    if facts.memory.behind and (facts.spent_before_turn or facts.ended):
        return _first_turn_started(job, facts)
    if job.state == "checking":
        return _while_checking(job, facts)
    ended = facts.ended if job.state in ("running", "pending") else None
    awaits_children = any(not child.stopped for child in facts.children) and not facts.held
    if ended and not (ended.outcome == "completed" and awaits_children):
        return _after_turn(job, facts, ended)
    if used_up := budgets.used_up(job, facts):
        return _stop(job, facts, "exhausted", *used_up)
    if job.state == "waiting":
        return _while_waiting(job, facts)
    if facts.known_limit and facts.known_limit.reason == RESERVE:
        return Record(job, facts.memory, interrupt=facts.known_limit)
    if ended and (child := _result_due(facts)):
        # The turn is the job's, so that Stop, the budgets and the handling of failures apply to it.
        return Record(_numbered(job, facts), evolve(facts.memory, hears_child=True), prompt=child)
    if facts.held and job.turn_id in facts.queue:
        if facts.queue[0] == job.turn_id:
            return Record(job, facts.memory, release_queue=True)
        message = "A failure has paused the queue, with other prompts ahead of the job's."
        return end(job, facts, "failed", "queue_held", message)
    return Wait(budgets.time_left(job, facts))


def _while_pending(job: Job, facts: Facts) -> Action:
    for other in facts.dependencies:
        if other.failure:
            message = f"It was to follow session {other.name}, which {other.failure}."
            return end(job, facts, "failed", "dependency_failed", message)
    if isinstance(facts.result, Prepared):
        if facts.result.failure:
            message = f"It could not start from the work that it follows. {facts.result.failure}"
            return end(job, facts, "failed", "dependency_failed", message)
        return Record(evolve(job, state="running"), evolve(facts.memory, provider=facts.provider))
    if facts.busy or facts.at_work or not all(other.is_ready for other in facts.dependencies):
        return Wait(suspend=facts.has_process and not facts.busy)
    return Prepare()


def _numbered(job: Job, facts: Facts) -> Job:
    """The job, as it is about to get the session's next turn."""
    return evolve(job, other_turns=len(facts.turns) + 1 - job.turns)


def _first_turn_started(job: Job, facts: Facts) -> Record:
    """The turns that were ahead of the job's have ended, and the job is not charged for them."""
    spent = facts.spent_before_turn or Spent(job.tokens_before, job.cost_before)
    ahead = facts.turns.index(job.turn_id) if job.turn_id in facts.turns else len(facts.turns)
    job = evolve(job, tokens_before=spent.tokens, cost_before=spent.cost, other_turns=ahead)
    return Record(job, evolve(facts.memory, behind=False, at_prompt=spent))


# Endings


def end(
    job: Job,
    facts: Facts,
    outcome: str,
    reason: str,
    message: str,
    before: Sequence[events.Body] = (),
    files: Sequence[str] = (),
) -> Record:
    # The caller of a child that fails has its result, and would neither hear its children nor stop them.
    stop = outcome in ("cancelled", "exhausted") or (outcome != "done" and facts.is_child)
    if facts.in_worktree and isinstance(facts.result, Checked) and facts.result.status:
        message = with_advice(message, facts.result.status, facts.result.output)
    job = evolve(job, state="ended", resumes_at=None, outcome=outcome, reason=reason, message=message)
    ended = events.JobEnded(job.job_id, outcome, reason, message, [*files] or None)
    return Record(job, facts.memory, [*before, ended], stop=stop and not facts.stop_asked)


def naming_what_runs(record: Record, processes: Sequence[events.DetachedProcess]) -> Record:
    """Add to a job's ending the processes that its agent has left running."""
    *before, ended = record.events
    assert record.job and isinstance(ended, events.JobEnded)
    names = prompts.listed([f"{process.name} (pid {process.pid})" for process in processes])
    message = f"{ended.message}\nLeft running: {names}."
    ended = evolve(ended, message=message, left_running=[*processes])
    return evolve(record, job=evolve(record.job, message=message), events=[*before, ended])


def _stop_asked(facts: Facts) -> tuple[str, str, str] | None:
    if facts.archived:
        return "cancelled", "archived", "The session was archived."
    return ("cancelled", "stopped", "It was stopped.") if facts.stop_asked else None


def _stop(job: Job, facts: Facts, outcome: str, reason: str, message: str) -> Record:
    if facts.ended:
        return end(job, facts, outcome, reason, message)
    stopping = evolve(job, state="stopping", outcome=outcome, reason=reason, message=message)
    return Record(stopping, facts.memory, stop=True)


def _after_restart(job: Job, facts: Facts) -> Record:
    if (restarts := facts.memory.restarts + 1) < _MOST_RESTARTS:
        return Record(job, evolve(facts.memory, restarts=restarts))
    message = f"The daemon stopped {restarts} times while the job was {job.state}."
    return end(job, facts, "failed", _INTERRUPTED.reason, message)


# After a turn


def _after_turn(job: Job, facts: Facts, ended: events.TurnEnded) -> Action:
    problem, memory = ended.error or _INTERRUPTED, facts.memory
    if ended.outcome == "completed":
        if isinstance(facts.result, Examined):
            return _after_completion(job, facts, ended, facts.result)
        return Wait() if facts.at_work else Examine()
    if ended.outcome == "cancelled" and not ended.error:
        if used_up := budgets.used_up(job, facts):  # The holder has stopped the turn.
            return end(job, facts, "exhausted", *used_up)
        message = "Its turn was stopped." if ended.delivered else "Its prompt was never sent."
        return end(job, facts, "cancelled", "stopped", message)
    # A provider that was to take over and cannot start is passed over, as one with no credit is.
    if problem.reason in _LIMITS or (problem.reason in _CANNOT_START and memory.limits and job.fallbacks):
        return _after_limit(job, facts, memory.provider, problem)
    if problem.reason == REPEATING:
        return _next_turn(
            job, facts, REPEATING, prompts.after_repeating(problem.message), cause=problem.message
        )
    if problem.reason in (Reason.AGENT_EXITED, _INTERRUPTED.reason) and job.on_crash == "continue":
        unsent = not ended.delivered and not memory.hears_child
        prompt = Prompt(None, quotes=[memory.prompts]) if unsent else prompts.AFTER_A_CRASH
        return _next_turn(job, facts, "crash", prompt)
    return end(job, facts, "failed", problem.reason, problem.message)


def _after_completion(job: Job, facts: Facts, ended: events.TurnEnded, examined: Examined) -> Record:
    notices, memory, work = budgets.uncounted(job, facts), facts.memory, examined.work
    idle = work is not None and (work.tree == memory.work.tree if memory.work else work.untouched)
    memory = evolve(
        memory,
        restarts=0,
        work=work,
        idle_turns=memory.idle_turns + 1 if idle else 0,
        last_words=shorten(examined.answer.strip(), 500),
        announced=[*memory.announced, *(notice.title for notice in notices)],
        limits={name: limit for name, limit in memory.limits.items() if name != memory.provider},
    )
    facts = evolve(facts, memory=memory)
    if why := prompts.why_blocked(examined.answer):
        return end(job, facts, "needs_review", "blocked", why, notices)
    if job.until:
        return Record(evolve(job, state="checking"), facts.memory, notices)
    if ended.cut_short:
        return end(job, facts, "failed", "cut_short", ended.cut_short, notices)
    return _done(job, facts, "completed", "Its turn completed.", notices)


def _has_a_turn_left(job: Job, facts: Facts) -> bool:
    return job.turns < job.max_turns and not budgets.used_up(job, facts)


def _next_turn(
    job: Job, facts: Facts, reason: str, prompt: Prompt, before: Sequence[events.Body] = (), cause: str = ""
) -> Record:
    """`cause` tells the user why another turn is needed, should there be none."""
    if used_up := budgets.used_up(job, facts):
        return end(job, facts, "exhausted", *used_up, before)
    if job.turns >= job.max_turns:
        message = f"It has had its {job.turns} turn{'s' * (job.turns > 1)}. {cause}".strip()
        return end(job, facts, "exhausted", "max_turns", message, before)
    if prompt.text:
        facts = evolve(facts, memory=evolve(facts.memory, turn_prompt=facts.memory.prompts + 1))
    return _prompt(evolve(job, turns=job.turns + 1), facts, reason, prompt, before)


def _prompt(
    job: Job, facts: Facts, reason: str, prompt: Prompt, before: Sequence[events.Body] = ()
) -> Record:
    job = evolve(_numbered(job, facts), state="running", resumes_at=None)
    memory = evolve(
        facts.memory,
        provider=facts.provider,
        at_prompt=facts.spent,
        prompts=facts.memory.prompts + 1,
        next_provider=None,
        hears_child=False,
    )
    continued = events.JobContinued(job.job_id, job.turns, job.max_turns, reason, job.other_turns)
    return Record(job, memory, [*before, continued], prompt)


# The check and the landing


def _while_checking(job: Job, facts: Facts) -> Action:
    assert job.until
    if facts.restarted:
        return _after_restart(job, facts)
    if isinstance(facts.result, Checked):
        return _after_check(job, facts, job.until, facts.result)
    # A check costs no tokens, so only the budget of time can cut it short.
    if late := budgets.out_of_time(job, facts):
        return end(job, facts, "exhausted", *late)
    # Another client's turn delays the start of a check, but does not end a check that has begun.
    if facts.busy or facts.at_work:
        return Wait(budgets.time_left(job, facts))
    return RunCheck(guarded=facts.in_worktree or facts.memory.guarded, first_try=facts.memory.first_try)


def _after_check(job: Job, facts: Facts, line: str, checked: Checked) -> Record:
    result = [events.JobChecked(job.job_id, checked.status, checked.output, checked.log)]
    if second := checked.second:
        result.append(
            events.JobChecked(job.job_id, second.status, second.output, second.log, [*checked.files])
        )
        if second.status != 0:
            return _after_a_changed_check(job, facts, line, checked.files, second, result)
    if checked.status == 0:
        message = f"Its check passed after turn {job.turns + job.other_turns}."
        facts = evolve(facts, memory=evolve(facts.memory, checked_turns=checked.turns))
        return _done(job, facts, "check_passed", message, result)
    if cause := _why_unusable(checked):
        return end(job, facts, "failed", "check_unusable", f"Its check cannot be run: {cause}", result)
    if (idle := facts.memory.idle_turns) >= _MOST_IDLE_TURNS:
        message = f"Its check still fails, and {idle} turns in a row changed no file.{_last_words(facts)}"
        return end(job, facts, "needs_review", "no_progress", message, result)
    return _next_turn(job, facts, "check", prompts.after_a_failed_check(line, checked), result)


def _after_a_changed_check(
    job: Job, facts: Facts, line: str, files: Sequence[str], second: Checked, result: Sequence[events.Body]
) -> Record:
    message = f"Its check passes, but not with the check's own files as they were: {prompts.listed(files)}."
    if cause := _why_unusable(second):
        changed = f" ({prompts.listed(files)})" if files else ""
        message = f"Its check passes, but cannot be run with its own files as they were{changed}: {cause}"
    elif not facts.memory.warned and _has_a_turn_left(job, facts):
        warned = evolve(facts, memory=evolve(facts.memory, warned=True))
        return _next_turn(
            job, warned, "check_changed", prompts.after_a_changed_check(line, files, second), result
        )
    if second.status:
        message = with_advice(message, second.status, second.output)
    return end(job, facts, "needs_review", "check_changed", message, result, files)


def _why_unusable(checked: Checked) -> str | None:
    if checked.status in CANNOT_RUN or (checked.status is None and not checked.timed_out):
        return clip(checked.output.rpartition("\n")[2], 500) or "It gave no reason."
    return None


def _last_words(facts: Facts) -> str:
    return f" The agent said: {words}" if (words := facts.memory.last_words) else ""


def _done(job: Job, facts: Facts, reason: str, message: str, before: Sequence[events.Body]) -> Record:
    if (work := facts.memory.work) and work.is_empty:
        message = f"The worktree holds no work.{_last_words(facts)}"
        return end(job, facts, "needs_review", "nothing_changed", message, before)
    if job.land:
        return Record(evolve(job, state="landing"), facts.memory, before)
    return end(job, facts, "done", reason, message, before)


def _while_landing(job: Job, facts: Facts) -> Action:
    """A landing may be past the point of giving up, so the job never ends before the landing has."""
    landed = facts.result if isinstance(facts.result, Landed) else None
    if landed and landed.succeeded:
        return end(job, facts, "done", "landed", landed.message)
    late = budgets.out_of_time(job, facts)
    if stop := _stop_asked(facts) or (late and ("exhausted", *late)):
        return Wait(give_up=True) if facts.at_work else end(job, facts, *stop)
    if landed and landed.unchecked:
        return Record(evolve(job, state="checking"), facts.memory)
    if landed and landed.repair:
        return _next_turn(job, facts, "landing", Prompt(landed.repair))
    if landed:
        return end(
            job, facts, "failed", "not_landed", f"Its work is done, but did not land. {landed.message}"
        )
    if facts.restarted:
        return _after_restart(job, facts)
    if facts.busy or facts.at_work:
        return Wait(budgets.time_left(job, facts))
    may_repair = _has_a_turn_left(job, facts) and facts.memory.idle_turns < _MOST_IDLE_TURNS
    return Land(may_repair, facts.memory.checked_turns)


# Usage limits


def _after_limit(job: Job, facts: Facts, refuser: str, problem: Problem) -> Record:
    known = facts.memory.limits
    known = {
        **known,
        refuser: limits.limit_after(problem, known.get(refuser), facts.ended_at, facts.limit_retry),
    }
    if (chosen := limits.next_provider(job, known, facts.now)) is None:
        return end(job, facts, "failed", problem.reason, problem.message)
    provider, when = chosen
    paused = [events.JobPaused(job.job_id, Reason.USAGE_LIMIT, round(when, 3))] if when > facts.now else []
    job = evolve(job, state="waiting", resumes_at=round(when, 3) if paused else None)
    return Record(job, evolve(facts.memory, limits=known, next_provider=provider), paused)


def _while_waiting(job: Job, facts: Facts) -> Action:
    memory, time_left = facts.memory, budgets.time_left(job, facts)
    if isinstance(facts.result, Problem) and memory.next_provider:
        return _after_limit(job, facts, memory.next_provider, facts.result)
    # If the provider has changed, either this job or a person has handed the session over. Both end the wait.
    if facts.provider == memory.provider:
        if job.resumes_at and facts.now < job.resumes_at:
            seconds = min(job.resumes_at - facts.now, time_left)
            return Wait(seconds, suspend=facts.has_process and not facts.busy)
        if memory.next_provider and memory.next_provider != facts.provider:
            return Wait(time_left) if facts.busy else HandOver(memory.next_provider)
    if facts.in_line:
        return Wait(min(facts.in_line, time_left))
    # A provider that takes over later in the job needs the task, and not only the prompt that was withheld.
    unsent = (
        facts.ended and not facts.ended.delivered and (facts.provider == memory.provider or job.turns == 1)
    )
    prompt = (
        Prompt(None, quotes=[memory.prompts])
        if unsent and not memory.hears_child
        else prompts.after_a_limit(memory.turn_prompt)
    )
    return _prompt(job, facts, Reason.USAGE_LIMIT, prompt)
