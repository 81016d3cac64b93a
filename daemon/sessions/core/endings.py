"""The one way that a turn ends, and the one way that a process is stopped."""

from attrs import evolve

from ....protocol import events
from ....protocol.errors import Problem, Reason, Refused
from ....protocol.jobs import REPEATING, RESERVE
from ....protocol.outcomes import failure_of
from . import steering, tool_calls, usage
from .state import Preparing, Ready, Starting, Stop, Stopping, Stuck
from .step import Kill, Step

# These failures hold the queue, because every queued prompt would fail in the same way.
_HOLDS_QUEUE = (
    Reason.AUTH_REQUIRED,
    Reason.START_FAILED,
    Reason.PROCESS_STUCK,
    Reason.USAGE_LIMIT,
    Reason.NO_CREDIT,
)


def end_turn(
    step: Step,
    outcome: str,
    *,
    forced: bool = False,
    stop_reason: str | None = None,
    error: Problem | None = None,
    bookmark: str | None = None,
) -> None:
    """Close everything that the current turn has open, and free the slot. Do nothing if the slot is free."""
    state = step.state
    if (turn := state.turn) is None:
        return
    tool_calls.lapse_approvals(step, turn.id, "daemon")
    tool_calls.close_tools(step, turn.id, "cancelled" if outcome == "cancelled" else "failed")
    steering.keep_unread(step)
    delivered = not isinstance(turn, Preparing)
    ended = events.TurnEnded(outcome, forced, delivered, stop_reason, error or state.stopped_by, bookmark)
    if not ended.error and (failure := failure_of(ended)):
        ended = evolve(ended, message=failure.message)
    step.record(ended, turn.id)
    usage.note_turn(step, completed=outcome == "completed")
    conclude(step, turn.id, completed=outcome == "completed" and not ended.cut_short)
    step.move_turn(None)
    state.message, state.last_turn_id = None, turn.id
    state.acted, state.stopped_by, state.last_turn_stopped = False, None, outcome == "cancelled"
    if error and error.reason in _HOLDS_QUEUE:
        state.queue = state.queue.paused()
    # A job goes on after it has stopped its own turn, and so do its children.
    if outcome == "cancelled" and not (ended.error and ended.error.reason in (RESERVE, REPEATING)):
        count_stop(step)  # The agent may have started a child while it was being stopped.


def count_stop(step: Step, *, ends_job: bool = False) -> None:
    """Store a Stop, for `daemon.jobs` to act on. Every way of stopping a job or children comes here."""
    profile = step.state.profile
    job = profile.open_job if ends_job else None
    if job or profile.delegate:
        step.amend_profile(stop=Stop(profile.stop.count + 1, job.job_id if job else profile.stop.job_id))
        step.must_sync = True


def drop_queued(step: Step, turn_ids: list[str], error: Problem | None = None) -> None:
    ended = events.TurnEnded("failed" if error else "cancelled", forced=False, delivered=False, error=error)
    for turn_id in turn_ids:
        step.record(ended, turn_id)
    _settle(step, turn_ids, completed=False)


def conclude(step: Step, id: str, *, completed: bool) -> None:
    """A turn that had the slot, or a job, has ended. Release or skip the `ifCompleted` prompts behind it."""
    step.state.queue = evolve(step.state.queue, last_completed=completed)
    _settle(step, [id], completed=completed)


def _settle(step: Step, ended: list[str], *, completed: bool) -> None:
    step.state.queue, skipped = step.state.queue.settled(ended, completed=completed)
    for turn_id in skipped:
        skip(step, turn_id)


def skip(step: Step, turn_id: str) -> None:
    title = "The prompt was not sent, because the work before it did not complete"
    step.record(events.Notice("warning", title, code="skipped"), turn_id)
    step.record(events.TurnEnded("cancelled", forced=False, delivered=False), turn_id)


def retire(step: Step, reason: str, problem: Problem | None = None) -> None:
    """Stop accepting the process's reports, and have its tree killed.

    Call this before `end_turn`, so that nothing more is written to an agent that is about to die.
    """
    state = step.state
    match state.process:
        case None | Stopping():
            return
        case Stuck(pid, first_reason, announced):
            step.move_process(Stopping(pid, first_reason, announced))
        case Starting(pid) | Ready(pid):
            step.move_process(Stopping(pid, reason, announced=isinstance(state.process, Ready)))
    step.effects.append(Kill(state.generation))
    steering.give_up(step)
    tool_calls.lapse_approvals(step, None, "daemon")
    tool_calls.close_tools(step, None, "failed" if problem else "cancelled")
    state.message, state.outbox = None, ()

    problem = problem or Problem(Reason.AGENT_EXITED, f"The agent was stopped ({reason}). Try again.")
    begun = [change.ticket for change in state.changes if change.sent and not change.restoring]
    for ticket in (*state.awaiting_ready, *begun):
        step.reply(ticket, Refused.because(problem))
    state.awaiting_ready = ()
    state.changes = tuple(change for change in state.changes if not change.sent and not change.restoring)
