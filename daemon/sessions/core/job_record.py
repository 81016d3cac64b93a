"""Stores what `daemon.jobs` has decided, and notes what only the machine sees in time.

That is a Stop, the moment when a job's time begins to count, and a turn that goes round in a circle.
"""

from attrs import evolve

from ....protocol.errors import Busy, KeyConflict, Problem
from ....protocol.events import Event
from ....protocol.jobs import REPEATING
from ....protocol.methods import TurnCancel
from ....protocol.text import clip
from ....providers.interface import Budget
from ....providers.translation.common import field
from . import steering, turns
from .endings import conclude, count_stop, drop_queued
from .inputs import RecordJob
from .state import OpenTool, Running, State
from .step import Step

#: What the first turn of a pending job waits for in the queue.
_PENDING = "pending"
#: A circle is this many equal rounds, each of up to this many calls. The state remembers that many calls.
_ROUNDS, _LONGEST_ROUND = 10, 3


def record(step: Step, request: RecordJob, precedent: Event | None) -> None:
    state, job, turn, old = step.state, request.job, request.turn, step.state.profile.open_job
    if old and not (job and job.job_id == old.job_id):
        raise Busy("The session has a job already. Wait for that job, or cancel it.")
    if turn and turn.stops not in (None, state.profile.stop.count):
        raise Busy("The session has been stopped since this turn was chosen.")
    if precedent or (turn and steering.offer_with(state, turn.request.key)):
        raise KeyConflict("Another prompt has taken the key of the job's next turn.")
    if request.stop:
        stop_job(step)
    elif request.interrupt and job and state.turn == Running(job.turn_id or ""):
        state.stopped_by = request.interrupt
        turns.ask_to_stop(step)
    if job and job.turn_id in state.queue.turns and not job.is_open:
        drop_queued(step, [job.turn_id])
    was_held = state.queue.held
    if request.release_queue:
        state.queue = state.queue.released()
    for body in request.events:
        step.record(body)
    if turn:
        first = bool(old) or job is None
        turn_id = turns.admit(step, turn.request, first=first, job_id=job.job_id if job else None)
        job = job and evolve(job, turn_id=turn_id)
        if job and job.state == "pending":
            state.queue = state.queue.awaiting(turn_id, _PENDING)
        step.amend_profile(job_note=turn.note, job_budget=turn.budget)
    if job and old and old.state == "pending" and job.state == "running":
        state.queue, _ = state.queue.settled([_PENDING], completed=True)
    if job is None:
        return
    step.amend_profile(job=evolve(job, began=old.began if old else None), job_notes=request.memory)
    if request.withheld and job.turn_id and state.queue.released().next == job.turn_id:
        drop_queued(step, [job.turn_id], request.withheld)
        if was_held:  # A prompt that is not sent does not show that the failure has passed.
            state.queue = state.queue.paused()
    if old is None:
        step.amend_profile(spent_beside_job=(0, 0))
    step.must_sync = True
    if not job.is_open:
        conclude(step, job.job_id, completed=job.outcome == "done")


def note_cancel(step: Step, request: TurnCancel) -> None:
    """A cancel that names another client's running turn stops the children, but spares the job."""
    job, turn = step.state.profile.open_job, step.state.turn
    if request.all or request.turn_id in (None, job and job.turn_id):
        count_stop(step, ends_job=True)
    elif turn and request.turn_id == turn.id:
        count_stop(step)


def stop_job(step: Step) -> None:
    """Stop the open job, with its turn and the children. Other clients' turns go on."""
    state = step.state
    count_stop(step, ends_job=True)
    turn_id = state.profile.job and state.profile.job.turn_id
    if turn_id in state.queue.turns:
        drop_queued(step, [turn_id])
    elif state.turn and state.turn.id == turn_id:
        turns.ask_to_stop(step)


def note_for(state: State, turn_id: str) -> tuple[str, ...]:
    job, note = state.profile.job, state.profile.job_note
    return (note,) if job and note and job.turn_id == turn_id else ()


def budget_for(state: State, turn_id: str) -> Budget | None:
    job, budget = state.profile.job, state.profile.job_budget
    if not (job and budget and job.turn_id == turn_id):
        return None
    cost = (state.usage and state.usage.cost) or {}
    return evolve(budget, currency=budget.currency or field(cost, "currency", str))


def start_clock(step: Step) -> None:
    """A job's time counts from when an agent first hears one of its prompts, or fails to start for it."""
    state, job = step.state, step.state.profile.job
    has_had_the_slot = job and job.turn_id in (state.heard_turn_id, state.last_turn_id)
    if job and job.began is None and job.state == "running" and has_had_the_slot:
        step.amend_profile(job=evolve(job, began=step.time), job_began=step.now)


def _gist(tool: OpenTool) -> tuple[object, ...]:
    # The raw output may have a duration or an id, so it counts only where there is no other result.
    call = tool.call
    return (
        call.get("title"),
        tool.status,
        call.get("raw_input"),
        call.get("content") or call.get("raw_output"),
    )


def stop_a_circle(step: Step) -> None:
    """Call this when a tool call has closed. Nobody watches a job's turn, and every round is paid for."""
    state, job = step.state, step.state.profile.open_job
    if not (job and isinstance(state.turn, Running) and state.turn.id == job.turn_id):
        return
    calls = [_gist(tool) for tool in state.closed_tools.values() if tool.turn_id == job.turn_id]
    for length in range(1, _LONGEST_ROUND + 1):
        latest = calls[-length * _ROUNDS :]
        # Calls that show neither their input nor their result cannot be told apart.
        if latest == calls[-length:] * _ROUNDS and latest and any(latest[-1][2:]):
            message = (
                f"It made the same call {_ROUNDS} times with the same result: {clip(str(latest[-1][0]))}"
            )
            state.stopped_by = Problem(REPEATING, message)
            turns.ask_to_stop(step)
            return
