"""The turn slot: admitting prompts, and the cancel ladder (ask the agent, ask again, then kill it)."""

from attrs import evolve

from ....protocol import events
from ....protocol.errors import Busy, Invalid, KeyConflict, NotFound, OverLimit, Reason, Refused, StorageError
from ....protocol.events import Event
from ....protocol.limits import QUEUED_PROMPTS
from ....protocol.methods import TurnCancel, TurnStart
from ....protocol.text import JsonObject, clip
from ....providers.interface import Cancel, Finished
from . import steering, tool_calls
from .endings import count_stop, drop_queued, end_turn, retire, skip
from .state import Cancelling, Preparing, Ready, Running, Settling, State
from .step import Step

#: A cancel is repeated this often, because real agents lose a cancel that comes right behind the prompt.
REPEAT_SECONDS = 0.5
QUIET_SECONDS = 0.25
_RECHECK_SECONDS = 0.02
_NEW_TOOL_SECONDS = 1.0


def no_such_turn(turn_id: str) -> Refused:
    return NotFound(f"This session has no turn `{clip(turn_id)}`. Check the turn's id.")


def retried(request: TurnStart, precedent: Event) -> str:
    """Return the id of the turn that the request's key started or steered earlier."""
    if not isinstance(precedent.body, events.TurnQueued | events.TurnSteered) or not precedent.turn_id:
        raise StorageError("That key was used, but its prompt is damaged in the journal.")
    _require_same_prompt(request, precedent.body.prompt)
    return precedent.turn_id


def _require_same_prompt(request: TurnStart, earlier: list[JsonObject]) -> None:
    if earlier != request.prompt:
        raise KeyConflict("That key was used for a different prompt. Give this one a new key.")


def start(step: Step, request: TurnStart) -> str | None:
    """Returns the new turn's id, or None for a steering text."""
    if offer := steering.offer_with(step.state, request.key):
        _require_same_prompt(request, offer.prompt)
    elif request.if_busy == "steer":
        _require_admissible(step.state, request)
        steering.begin(step, request)
    else:
        return admit(step, request)
    return None


def _require_admissible(state: State, request: TurnStart, *, first: bool = False) -> None:
    accepts = state.profile.accepts
    if accepts and (kinds := sorted({block["type"] for block in request.prompt}.difference(accepts))):
        message = f"This agent does not accept {' or '.join(kinds)} blocks. Send only: {', '.join(accepts)}."
        raise Invalid(message)
    # A free slot is never busy: any queue is then held, and only a new prompt releases it.
    if state.turn and request.if_busy == "reject":
        message = "The session has a turn running. Wait, or set `ifBusy` to `queue`, `steer` or `interrupt`."
        raise Busy(message)
    waiting = len(state.queue.turns) + len(state.offers)
    if (state.turn or state.queue.conditions) and waiting >= QUEUED_PROMPTS and not first:
        raise OverLimit(f"{QUEUED_PROMPTS} prompts are queued already. Wait, or cancel some.")


def admit(step: Step, request: TurnStart, *, first: bool = False, job_id: str | None = None) -> str:
    """With `first`, the turn goes ahead of the queue."""
    state = step.state
    _require_admissible(state, request, first=first)
    turn_id = step.new_id("turn")
    step.record(events.TurnQueued(request.prompt, request.key, job_id, request.author), turn_id)
    state.provisional = False
    job, awaited = state.profile.open_job, _awaited(state) if request.if_completed else []
    # A prompt that will wait for a job at its usage limit says nothing about whether that limit has passed.
    if not (request.if_completed and job and job.state == "waiting"):
        state.queue = state.queue.released()
    if first or request.if_busy == "interrupt":
        state.queue = state.queue.with_first(turn_id)
    elif request.if_completed and not awaited and not state.queue.last_completed:
        skip(step, turn_id)
    else:
        state.queue = state.queue.with_last(turn_id, awaited)
    if request.if_busy == "interrupt":
        count_stop(step, ends_job=True)
        ask_to_stop(step)
    return turn_id


def _awaited(state: State) -> list[str]:
    """What a new `ifCompleted` turn depends on: the turn ahead of it, and the open job."""
    job = state.profile.open_job
    ahead = state.queue.turns[-1:] or ([state.turn.id] if state.turn else [])
    # One of a job's turns may fail while the job goes on, so only the job's own ending counts.
    return [*(id for id in ahead if id != job.turn_id), job.job_id] if job else ahead


def fill_slot(step: Step) -> None:
    state = step.state
    if state.turn is None and (turn_id := state.queue.next):
        if step.rules.disk_full:
            state.queue = state.queue.paused()
            return
        state.queue = state.queue.without([turn_id])
        step.move_turn(Preparing(turn_id))
        state.message, state.usage_before_turn = None, state.usage
        step.record(events.TurnStarted(), turn_id)


def cancel(step: Step, request: TurnCancel, precedent: Event | None) -> list[str]:
    """Return the ids of the turns that this cancel has ended or will end."""
    state, named = step.state, request.turn_id
    current = [state.turn.id] if state.turn else []
    if precedent:
        # Cancelling an ended turn never affects a later turn, but `force` still kills what it left running.
        if request.force and not current and named == state.last_turn_id:
            retire(step, "cancelled")
        return []
    if named is not None and named not in current and named not in state.queue.turns:
        raise no_such_turn(named)
    if named in state.queue.turns and not request.all:
        drop_queued(step, [named])
        return [named]

    queued = state.queue.turns if request.all else []
    drop_queued(step, queued)
    if request.all:
        steering.drop(step)
    if request.force:
        force(step, "cancelled")
    elif current:
        ask_to_stop(step)
    elif isinstance(state.process, Ready):
        # The agent may have begun work by itself. No turn has to end, so this Stop has no deadline.
        step.send(Cancel())
        tool_calls.lapse_approvals(step, None, "cancel")
    return current + queued


def ask_to_stop(step: Step) -> None:
    state = step.state
    match state.turn:
        case Preparing():
            end_turn(step, "cancelled")
        case Running(turn_id):
            grace = step.rules.cancel_grace
            step.move_turn(Cancelling(turn_id, step.now + grace, step.now + REPEAT_SECONDS))
            step.record(events.TurnCancelling(round(step.time + grace, 3)), turn_id)
            step.send(Cancel())
            tool_calls.lapse_approvals(step, turn_id, "cancel")


def force(step: Step, reason: str) -> None:
    """Kill the agent and end the turn. This last resort needs nothing from the agent, so it cannot fail."""
    stop_reason = step.state.turn.stop_reason if isinstance(step.state.turn, Settling) else None
    retire(step, reason)
    end_turn(step, "cancelled", forced=True, stop_reason=stop_reason)


def finished(step: Step, report: Finished) -> None:
    state = step.state
    if report.turn_id == state.heard_turn_id:
        steering.take_back(step)
    match state.turn:
        case Running(report.turn_id) if report.error:
            if report.error.reason == Reason.AUTH_REQUIRED:
                # Agents read their login as they start, so this process would not notice a new login.
                retire(step, Reason.AUTH_REQUIRED, report.error)
            end_turn(step, "failed", error=report.error)
        case Running(report.turn_id) if report.stop_reason == "cancelled":
            end_turn(step, "cancelled", stop_reason=report.stop_reason)
        case Running(report.turn_id):
            _prompt_was_taken(state)
            state.crashes = 0
            if not state.acted:
                # Some agents hide a failed request behind an ordinary ending.
                step.notice("empty", "warning", "The agent ended its turn without an answer", report.stderr)
            end_turn(step, "completed", stop_reason=report.stop_reason, bookmark=report.bookmark)
        case Cancelling(report.turn_id, deadline) if report.may_miss_new_tools and (
            deadline - step.rules.cancel_grace < state.tool_began_at + _NEW_TOOL_SECONDS
        ):
            force(step, "cancelled")
        case Cancelling(report.turn_id, deadline):
            # Any ending confirms the cancel. The deadline is extended if need be, to fit the quiet period.
            quiet_at = step.now + QUIET_SECONDS
            step.move_turn(Settling(report.turn_id, report.stop_reason, max(deadline, quiet_at), quiet_at))


def note_activity(step: Step) -> None:
    """The agent has produced text or used a tool."""
    state = step.state
    if isinstance(state.turn, Settling):
        state.turn = evolve(state.turn, quiet_at=step.now + QUIET_SECONDS)
    if state.heard_turn_id:
        state.acted = True
        _prompt_was_taken(state)


def _prompt_was_taken(state: State) -> None:
    # A digest counts as received only once the agent acts on its prompt, not when it is written to the pipe.
    if not state.turn_is_command:
        state.memory, state.fork_at, state.notes = "agent", None, ()
    elif state.fork_at:
        state.memory, state.fork_at = "agent", None


def tick(step: Step, at: float, backlog: bool) -> None:
    state = step.state
    match turn := state.turn:
        case Settling() if backlog and turn.quiet_at <= at < turn.deadline:
            # The agent may only look quiet: some of its output is unread. Read that before ending the turn.
            state.turn = evolve(turn, quiet_at=step.now + _RECHECK_SECONDS)
        case Settling() if not backlog and turn.quiet_at <= at:
            tool_open = any(tool.turn_id == turn.id for tool in state.tools.values())
            if tool_open and step.rules.cancel_leaves_tools_running:
                force(step, "cancelled")
            else:
                end_turn(step, "cancelled", stop_reason=turn.stop_reason)
        case Cancelling() | Settling() if turn.deadline <= at:
            force(step, "cancelled")
        case Cancelling() if turn.repeat_at <= at:
            state.turn = evolve(turn, repeat_at=step.now + REPEAT_SECONDS)
            step.send(Cancel())
