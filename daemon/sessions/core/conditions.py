"""Prompts that run only if the work before them completes: `turn.start` with `ifCompleted`."""

from ....protocol import events
from .state import Condition, State
from .step import Step


def add(step: Step, turn_id: str, ahead: str | None) -> None:
    """Make a queued turn depend on the turn `ahead` of it, and on the session's job if one is open."""
    state = step.state
    job = state.profile.open_job
    # One of a job's turns may fail while the job goes on, so only the job's own ending counts.
    awaited = [ahead] if ahead and not (job and ahead == job.turn_id) else []
    awaited += [job.job_id] if job else []
    if awaited:
        state.conditions = {**state.conditions, turn_id: Condition(awaited)}
    elif not state.last_completed:
        _skip(step, turn_id)
        state.queue = [queued for queued in state.queue if queued != turn_id]


def awaits_a_paused_job(state: State) -> bool:
    """Whether an `ifCompleted` prompt would wait for a usage limit, and so must leave the queue held."""
    return state.profile.job is not None and state.profile.job.state == "waiting"


def settle(step: Step, ended: list[str], *, completed: bool) -> None:
    """These turns, or this job, have ended. Release or skip the prompts that depend on them."""
    state, settled, left = step.state, set(ended), {}
    if not state.conditions:
        return
    # A turn depends only on earlier ones, so one pass in order also skips what depends on a skipped turn.
    for turn_id, condition in state.conditions.items():
        if turn_id in settled:
            continue
        if settled.isdisjoint(condition.awaited):
            left[turn_id] = condition
        elif not completed:
            _skip(step, turn_id)
            settled.add(turn_id)
        elif awaited := [id for id in condition.awaited if id not in settled]:
            left[turn_id] = Condition(awaited)
    state.conditions, state.queue = left, [turn_id for turn_id in state.queue if turn_id not in settled]


def _skip(step: Step, turn_id: str) -> None:
    title = "The prompt was not sent, because the work before it did not complete"
    step.record(events.Notice("warning", title, code="skipped"), turn_id)
    step.record(events.TurnEnded("cancelled", forced=False, delivered=False), turn_id)
