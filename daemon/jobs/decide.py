"""Chooses what a session does next, for its job and its children alike: a status in, an action out. No I/O.

    pending --(the work ahead is done)--> running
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
from typing import Any

from attrs import evolve

from ...protocol import events
from ...protocol.errors import Problem, Reason
from ...protocol.jobs import REPEATING, RESERVE, Job
from ...protocol.outcomes import INTERRUPTED
from ...protocol.text import clip, listed, plural, shorten
from ..changes.missing_dependencies import CANNOT_RUN, with_advice
from . import budgets, limits, prompts
from .values import (
    Action,
    Checked,
    Child,
    Examine,
    Examined,
    Forget,
    HandOver,
    Land,
    Landed,
    Limit,
    Prepare,
    Prepared,
    Prompt,
    Record,
    RunCheck,
    SessionStatus,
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


def decide(status: SessionStatus) -> Action:
    if heard := [child.key for child in status.children if child.progress == "heard"]:
        return Forget(heard)
    stopped = [child for child in status.children if child.stopped or status.archived]
    if keys := [child.key for child in stopped if child.progress not in ("starting", "queued")]:
        return StopChildren(keys)
    if status.job:
        return JobDecision(status.job, status).choose()
    # If a failure has paused the queue, the result's prompt would release it, and fail in the same way.
    if not status.held and (child := _result_due(status)):
        return Record(None, status.memory, prompt=child)
    return Wait()


def _result_due(status: SessionStatus) -> Child | None:
    """The child whose result is to be the next turn. The result goes ahead of any queued prompt."""
    if status.busy or status.in_wait:
        return None
    return next((child for child in status.children if child.progress == "finished"), None)


def _why_unusable(checked: Checked) -> str | None:
    if checked.status in CANNOT_RUN or (checked.status is None and not checked.timed_out):
        return clip(checked.output.rpartition("\n")[2], 500) or "It gave no reason."
    return None


class JobDecision:
    """One decision about an open job. It gathers the changes and the events that its `Record` will hold."""

    def __init__(self, job: Job, status: SessionStatus) -> None:
        self._job, self._memory, self._status = job, status.memory, status
        self._events: list[events.Body] = []
        self._time_left = budgets.time_left(job, status)
        self._out_of_time, self._used_up = budgets.out_of_time(job, status), budgets.used_up(job, status)

    def _amend(self, **changes: Any) -> None:
        self._job = evolve(self._job, **changes)

    def _remember(self, **changes: Any) -> None:
        self._memory = evolve(self._memory, **changes)

    def _record(self, **more: Any) -> Record:
        return Record(self._job, self._memory, self._events, **more)

    def _enter(self, state: str) -> Record:
        self._amend(state=state)
        return self._record()

    def choose(self) -> Action:
        job, status = self._job, self._status
        # A job that follows an open one fails behind that, so that one `retry` starts both.
        if self._memory.restored and not job.outcome and all(other.is_ready for other in status.dependencies):
            message = "The journal was restored from a backup, and the job may have gone further since."
            return self._stop("failed", INTERRUPTED.reason, message)
        if job.state == "landing":
            return self._while_landing()
        if job.outcome:
            if status.ended:
                return self.end(job.outcome, job.reason or "", job.message or "")
            return self._record(stop=True) if status.restarted else Wait()
        if stop := self._stop_asked():
            return self._stop(*stop)
        if job.state == "pending" and not status.ended:
            return self._while_pending()
        if self._memory.behind and job.began is not None and (status.spent_before_turn or status.ended):
            return self._first_turn_started()
        if job.state == "checking":
            return self._while_checking()
        ended = status.ended if job.state in ("running", "pending") else None
        awaits_children = any(not child.stopped for child in status.children)
        if ended and not (ended.outcome == "completed" and awaits_children):
            return self._after_turn(ended)
        if self._used_up:
            return self._stop("exhausted", *self._used_up)
        if job.state == "waiting":
            return self._while_waiting()
        if status.known_limit and status.known_limit.reason == RESERVE:
            return self._record(interrupt=status.known_limit)
        if ended and (child := _result_due(status)):
            # The turn is the job's, so that Stop, the budgets and the handling of failures apply to it.
            self._number_next_turn()
            self._remember(hears_child=True)
            return self._record(prompt=child)
        if status.held and job.turn_id in status.queue:
            if status.queue[0] == job.turn_id:
                return self._record(release_queue=True)
            message = "A failure has paused the queue, with other prompts ahead of the job's."
            return self.end("failed", "queue_held", message)
        return Wait(self._time_left)

    # Before the first turn

    def _while_pending(self) -> Action:
        status = self._status
        for other in status.dependencies:
            if other.failure:
                message = f"It was to follow session {other.name}, which {other.failure}."
                return self.end("failed", "dependency_failed", message)
        match status.result:
            case Prepared(failure=None):
                self._remember(provider=status.provider, prepared=True)
                return self._enter("running")
            case Prepared(failure):
                message = f"It could not start from the work that it follows. {failure}"
                return self.end("failed", "dependency_failed", message)
        is_behind = status.busy or (not status.held and self._job.turn_id not in status.queue[:1])
        if is_behind or status.at_work or not all(other.is_ready for other in status.dependencies):
            return Wait(suspend=bool(status.dependencies) and status.has_process and not status.busy)
        return Prepare()

    def _first_turn_started(self) -> Record:
        """The turns that were ahead of the job's have ended, and the job is not charged for them."""
        job, turns = self._job, self._status.turns
        spent = self._status.spent_before_turn or Spent(job.tokens_before, job.cost_before)
        ahead = turns.index(job.turn_id) if job.turn_id in turns else len(turns)
        self._amend(tokens_before=spent.tokens, cost_before=spent.cost, other_turns=ahead + 1 - job.turns)
        self._remember(behind=False, at_prompt=spent)
        return self._record()

    # Endings

    def end(self, outcome: str, reason: str, message: str, files: Sequence[str] = ()) -> Record:
        status = self._status
        # A child whose job fails has given its result. Nobody would read what its own children go on to do,
        # so they are stopped.
        stop = outcome in ("cancelled", "exhausted") or (outcome != "done" and status.is_child)
        stop |= reason == RESERVE  # A child's result would start a turn that spends the reserve.
        if status.in_worktree and isinstance(status.result, Checked) and status.result.status:
            message = with_advice(message, status.result.status, status.result.output)
        if unguarded := reason == "check_passed" and not (status.in_worktree or self._memory.guarded):
            message += " The check's own files were not guarded, so the agent may have weakened them."
        self._amend(state="ended", resumes_at=None, outcome=outcome, reason=reason, message=message)
        ended = events.JobEnded(self._job.job_id, outcome, reason, message, [*files] or None)
        self._events.append(evolve(ended, unguarded=unguarded or None))
        return self._record(stop=stop and not status.stop_asked)

    def _stop_asked(self) -> tuple[str, str, str] | None:
        if self._status.archived:
            return "cancelled", "archived", "The session was archived."
        return ("cancelled", "stopped", "It was stopped.") if self._status.stop_asked else None

    def _stop(self, outcome: str, reason: str, message: str) -> Record:
        if self._status.ended:
            return self.end(outcome, reason, message)
        self._amend(state="stopping", outcome=outcome, reason=reason, message=message)
        return self._record(stop=True)

    def _after_restart(self) -> Record:
        if (restarts := self._memory.restarts + 1) < _MOST_RESTARTS:
            self._remember(restarts=restarts)
            return self._record()
        message = f"The daemon stopped {restarts} times while the job was {self._job.state}."
        return self.end("failed", INTERRUPTED.reason, message)

    def _ask_for_review(self, reason: str, message: str) -> Record:
        words = self._memory.last_words
        return self.end("needs_review", reason, f"{message} The agent said: {words}" if words else message)

    def _done(self, reason: str, message: str) -> Record:
        if self._memory.work and self._memory.work.is_empty:
            return self._ask_for_review("nothing_changed", "The worktree holds no work.")
        return self._enter("landing") if self._job.land else self.end("done", reason, message)

    # After a turn

    def _after_turn(self, ended: events.TurnEnded) -> Action:
        job, status, memory, problem = self._job, self._status, self._memory, ended.error or INTERRUPTED
        if ended.outcome == "completed":
            if isinstance(status.result, Examined):
                return self._after_completion(ended, status.result)
            return Wait() if status.at_work else Examine()
        if ended.outcome == "cancelled" and not ended.error:
            if self._used_up:  # The holder has stopped the turn.
                return self.end("exhausted", *self._used_up)
            message = "Its turn was stopped." if ended.delivered else "Its prompt was never sent."
            return self.end("cancelled", "stopped", message)
        # A provider that was to take over and cannot start is passed over, as one with no credit is.
        if problem.reason in _LIMITS or (problem.reason in _CANNOT_START and memory.limits and job.fallbacks):
            return self._after_limit(memory.provider, problem)
        if problem.reason == REPEATING:
            return self._next_turn(REPEATING, prompts.after_repeating(problem.message), problem.message)
        if problem.reason in (Reason.AGENT_EXITED, INTERRUPTED.reason) and job.on_crash == "continue":
            return self._next_turn("crash", self._unsent_prompt() or prompts.AFTER_A_CRASH)
        return self.end("failed", problem.reason, problem.message)

    def _after_completion(self, ended: events.TurnEnded, examined: Examined) -> Record:
        notices, memory, work = budgets.uncounted(self._job, self._status), self._memory, examined.work
        idle = work is not None and (work.tree == memory.work.tree if memory.work else work.untouched)
        self._events += notices
        self._remember(
            restarts=0,
            work=work,
            idle_turns=memory.idle_turns + 1 if idle else 0,
            last_words=shorten(examined.answer.strip(), 500),
            announced=[*memory.announced, *(notice.title for notice in notices)],
            limits=self._other_limits(),
        )
        if why := prompts.why_blocked(examined.answer):
            return self.end("needs_review", "blocked", why)
        if self._job.until:
            return self._enter("checking")
        if ended.cut_short:
            return self.end("failed", "cut_short", ended.cut_short)
        return self._done("completed", "Its turn completed.")

    # The next turn

    def _has_a_turn_left(self) -> bool:
        return self._job.turns < self._job.max_turns and not self._used_up

    def _unsent_prompt(self) -> Prompt | None:
        """The job's latest prompt again, if it never reached the agent."""
        unsent = self._status.ended and not self._status.ended.delivered and not self._memory.hears_child
        return Prompt(None, quotes=[self._memory.prompts]) if unsent else None

    def _next_turn(self, reason: str, prompt: Prompt, cause: str = "") -> Record:
        """`cause` tells the user why another turn is needed, should there be none."""
        if self._used_up:
            return self.end("exhausted", *self._used_up)
        if (turns := self._job.turns) >= self._job.max_turns:
            message = f"It has had its {plural(turns, 'turn')}. {cause}".strip()
            return self.end("exhausted", "max_turns", message)
        if prompt.text:
            self._remember(turn_prompt=self._memory.prompts + 1)
        self._amend(turns=turns + 1)
        return self._prompt(reason, prompt)

    def _number_next_turn(self) -> None:
        self._amend(other_turns=len(self._status.turns) + 1 - self._job.turns)

    def _prompt(self, reason: str, prompt: Prompt) -> Record:
        self._number_next_turn()
        self._amend(state="running", resumes_at=None)
        if self._status.ended and self._status.ended.delivered:
            self._remember(earlier_providers=sorted({*self._memory.earlier_providers, self._memory.provider}))
        self._remember(
            provider=self._status.provider,
            at_prompt=self._status.spent,
            prompts=self._memory.prompts + 1,
            next_provider=None,
            hears_child=False,
        )
        job = self._job
        self._events.append(
            events.JobContinued(job.job_id, job.turns, job.max_turns, reason, job.other_turns)
        )
        return self._record(prompt=prompt)

    # The check and the landing

    def _while_checking(self) -> Action:
        status = self._status
        if status.restarted:
            return self._after_restart()
        if isinstance(status.result, Checked):
            return self._after_check(self._job.until or "", status.result)
        # A check costs no tokens, so only the budget of time can cut it short.
        if self._out_of_time:
            return self.end("exhausted", *self._out_of_time)
        # Another client's turn delays the start of a check, but does not end a check that has begun.
        return Wait(self._time_left) if status.busy or status.at_work else RunCheck()

    def _after_check(self, line: str, checked: Checked) -> Record:
        job = self._job
        self._events.append(events.JobChecked(job.job_id, checked.status, checked.output, checked.log))
        if second := checked.second:
            files = [*checked.files]
            self._events.append(
                events.JobChecked(job.job_id, second.status, second.output, second.log, files)
            )
            if second.status != 0:
                return self._after_a_changed_check(line, files, second)
        if checked.status == 0:
            self._remember(checked_turns=checked.turns)
            return self._done("check_passed", f"Its check passed after turn {job.turns + job.other_turns}.")
        if cause := _why_unusable(checked):
            return self.end("failed", "check_unusable", f"Its check cannot be run: {cause}")
        if (idle := self._memory.idle_turns) >= _MOST_IDLE_TURNS:
            message = f"Its check still fails, and {idle} turns in a row changed no file."
            return self._ask_for_review("no_progress", message)
        return self._next_turn("check", prompts.after_a_failed_check(line, checked))

    def _after_a_changed_check(self, line: str, files: Sequence[str], second: Checked) -> Record:
        names = listed(files)
        message = f"Its check passes, but not with the check's own files as they were: {names}."
        if cause := _why_unusable(second):
            changed = f" ({names})" if files else ""
            message = f"Its check passes, but cannot be run with its own files as they were{changed}: {cause}"
        elif not self._memory.warned and self._has_a_turn_left():
            self._remember(warned=True)
            return self._next_turn("check_changed", prompts.after_a_changed_check(line, files, second))
        if second.status:
            message = with_advice(message, second.status, second.output)
        return self.end("needs_review", "check_changed", message, files)

    def _while_landing(self) -> Action:
        """A landing may be past the point of giving up, so the job never ends before the landing has."""
        status = self._status
        stop = self._stop_asked() or (self._out_of_time and ("exhausted", *self._out_of_time))
        match status.result:
            case Landed(succeeded=True, message=message):
                return self.end("done", "landed", message)
            case _ if stop:
                return Wait(give_up=True) if status.at_work else self.end(*stop)
            case Landed(unchecked=True):
                return self._enter("checking")
            case Landed(repair=str(repair)):
                return self._next_turn("landing", Prompt(repair))
            case Landed(message=message):
                return self.end("failed", "not_landed", f"Its work is done, but did not land. {message}")
        if status.restarted:
            return self._after_restart()
        if status.busy or status.at_work:
            return Wait(self._time_left)
        return Land(may_repair=self._has_a_turn_left() and self._memory.idle_turns < _MOST_IDLE_TURNS)

    # Usage limits

    def _other_limits(self) -> dict[str, Limit]:
        """Once the present provider's limit is over."""
        return {name: limit for name, limit in self._memory.limits.items() if name != self._memory.provider}

    def _after_limit(self, refuser: str, problem: Problem) -> Record:
        status, known = self._status, dict(self._memory.limits)
        known[refuser] = limits.limit_after(problem, known.get(refuser), status.ended_at, status.limit_retry)
        if (chosen := limits.next_provider(self._job, known, status.now)) is None:
            return self.end("failed", problem.reason, problem.message)
        provider, when = chosen
        resumes_at = round(when, 3) if when > status.now else None
        if resumes_at:
            self._events.append(events.JobPaused(self._job.job_id, Reason.USAGE_LIMIT, resumes_at))
        self._amend(resumes_at=resumes_at)
        self._remember(limits=known, next_provider=provider)
        return self._enter("waiting")

    @property
    def _records_checkout(self) -> bool:
        return bool(self._job.until and self._memory.guarded and not self._status.in_worktree)

    def _while_waiting(self) -> Action:
        job, status, memory = self._job, self._status, self._memory
        if isinstance(status.result, Problem) and memory.next_provider:
            return self._after_limit(memory.next_provider, status.result)
        # A hand-over ends the wait, whether this job or a person has made it.
        if not (handed_over := status.provider != memory.provider):
            if job.resumes_at and status.now < job.resumes_at:
                if status.limit_is_over:
                    self._amend(resumes_at=status.now)
                    self._remember(next_provider=status.provider, limits=self._other_limits())
                    return self._record()
                seconds = min(job.resumes_at - status.now, self._time_left)
                return Wait(seconds, suspend=status.has_process and not status.busy)
            if memory.next_provider and memory.next_provider != status.provider:
                return Wait(self._time_left) if status.busy else HandOver(memory.next_provider)
        if status.in_line:
            return Wait(min(status.in_line, self._time_left))
        if job.began is None and self._records_checkout and not isinstance(status.result, Prepared):
            # What the user has changed during the wait is not the job's doing.
            return Wait() if status.busy or status.at_work else Prepare()
        # A provider that takes over later in the job needs the task, and not only the withheld prompt.
        unsent = None if handed_over and job.turns > 1 else self._unsent_prompt()
        return self._prompt(Reason.USAGE_LIMIT, unsent or prompts.after_a_limit(memory.turn_prompt))
