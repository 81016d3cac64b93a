"""The session's one process: starting it, losing it, and proving it gone before the next one starts."""

import math

from attrs import evolve

from ....protocol import events
from ....protocol.errors import Problem, Reason, Refused
from ....providers.interface import Lost, Opened, Opening
from . import config_options, hand_over, job_record, steering, tool_calls, usage
from .endings import end_turn, retire
from .inputs import Killed
from .sandbox import tell_agent
from .state import Cancelling, Deliver, Preparing, Ready, Running, Settling, Starting, State, Stopping, Stuck
from .step import Spawn, Step

#: A conversation is given up after this many failures in a row to resume it. An exit or a time-out suggests
#: that the conversation itself is damaged. An error reply more often has a passing cause, so it gets longer.
RESUME_ATTEMPTS, ANSWERED_RESUME_ATTEMPTS = 2, 3
#: The wait before a new process, from the second crash in a row on. It doubles with each crash.
FIRST_BACKOFF, LONGEST_BACKOFF = 0.5, 30.0


def advance(step: Step) -> None:
    """Bring the process one step nearer to what the turn in the slot needs."""
    state = step.state
    if not isinstance(state.turn, Preparing) and not state.awaiting_ready:
        state.respawn_at = math.inf
        if state.waiting_generation == state.generation and state.process == Starting(None):
            retire(step, "cancelled")  # No longer needed, and it would take another session's process slot.
        return
    match state.process:
        case None if _backs_off(step):
            pass
        case None:
            profile = state.profile
            resume = profile.agent_session_id if _resumes(state) else None
            reported = usage.last_reported(state) if resume else None
            opening = Opening(profile.cwd, [], resume, profile.options, _importing(state), reported)
            state.generation += 1
            step.move_process(Starting(None))
            state.batch, state.orders_seen, state.outbox, state.tool_began_at = 0, 0, (), -math.inf
            step.effects.append(Spawn(state.generation, evolve(opening, fork_at=state.fork_at)))
        case Stuck(reason=reason):
            retire(step, reason)
        case Ready() if not state.changes:
            answer_openers(step)
            if isinstance(state.turn, Preparing) and _is_released(state, state.turn.id):
                with_digest = state.memory == "journal" and not state.fork_at
                notes = (*state.notes, *job_record.note_for(state, state.turn.id))
                if state.turn_is_command:
                    with_digest, notes = False, ()
                step.issue(Deliver(state.turn.id, with_digest, notes))
                step.move_turn(Running(state.turn.id))
                state.message = None
                if state.memory == "none":
                    state.memory = "agent"


def answer_openers(step: Step) -> None:
    state = step.state
    for ticket in state.awaiting_ready:
        state.provisional, step.must_sync = False, True
        step.reply(ticket)
    state.awaiting_ready, state.defers_start = (), False


def _is_released(state: State, turn_id: str) -> bool:
    return state.profile.worktree is None or state.released_turn_id == turn_id


def _resumes(state: State) -> bool:
    """Whether the next process, or the one that is starting, is asked to resume the conversation."""
    return state.memory == "agent" and state.refusal is None


def _importing(state: State) -> bool:
    """Whether a conversation is being imported: only then does a provisional session have agent memory."""
    return state.provisional and state.memory == "agent"


def _backs_off(step: Step) -> bool:
    state = step.state
    if state.respawn_at == math.inf and state.crashes > 1 and state.crashed_at is not None:
        backoff = min(FIRST_BACKOFF * 2 ** min(state.crashes - 2, 16), LONGEST_BACKOFF)
        # Use the wall clock, as the actor may have been dormant. Cap the wait, as that clock can be set back.
        if (wait := min(backoff, state.crashed_at + backoff - step.time)) > 0:
            state.respawn_at = step.now + wait
            cause = f"The agent has failed {state.crashes} times in a row"
            step.notice("backoff", "warning", f"{cause}, so its next start waits {wait:.1f} s")
    return state.respawn_at < math.inf


def tick(step: Step, at: float) -> None:
    if step.state.respawn_at <= at:
        step.state.respawn_at, step.state.crashed_at = math.inf, None


def waiting_for_process_slot(step: Step, generation: int) -> None:
    if generation == step.state.generation and step.state.process == Starting(None):
        step.state.waiting_generation = generation
        if step.state.defers_start:
            answer_openers(step)
            return
        advice = (
            "It starts when another is suspended, which one that cannot resume never is by itself. "
            "Suspend a session, or raise `max_processes`."
        )
        step.notice("crowded", "info", "The agent is waiting for a free place", advice)


def opened(step: Step, report: Opened) -> None:
    state = step.state
    if not (report.resumed and isinstance(state.process, Starting)):
        tell_agent(state)
    if not isinstance(state.process, Starting):
        step.amend_profile(agent_session_id=report.agent_session_id)
        return
    assert state.process.pid is not None
    if _importing(state):
        if not report.resumed:
            message = f"The conversation could not be imported: {report.refusal}. Check its id and directory."
            retire(step, Reason.NOT_FOUND, Problem(Reason.NOT_FOUND, message))
            return
        tool_calls.close_tools(step, None, "cancelled")
    if not report.resumed:
        state.fork_at = None
    context = "resumed" if report.resumed else "new" if state.memory == "none" else "rebuilt"
    step.record(events.ProcessStarted(state.generation, state.process.pid, context))
    usage.note_start(state, resumed=report.resumed)
    if (
        context == "rebuilt"
        and state.memory == "journal"
        and (state.profile.forked_from or state.handed_over)
    ):
        step.notice("rebuilt", "info", "The agent is given a digest of the conversation with its next prompt")
    elif context == "rebuilt":
        cause = state.refusal or report.refusal or "the agent never took in the last digest"
        step.notice(
            "rebuilt",
            "warning",
            "The agent's context was lost, and is being rebuilt",
            f"Cause: {cause.rstrip('.')}. It starts afresh, and is given a digest of this session.",
        )
        state.memory = "journal"
    step.move_process(Ready(state.process.pid, report.last_pid))
    state.failed_resumes, state.refusal = 0, None
    step.amend_profile(
        agent_session_id=report.agent_session_id,
        accepts=list(report.accepts),
        resumable=report.resumable,
        steerable=report.steerable,
        mcp_transports=list(report.mcp_transports),
    )
    if state.handed_over:
        hand_over.finish(step)
    config_options.restore(step, state.profile.chosen)
    config_options.fit_to_level(step, {})
    if problem := config_options.level_problem(state.profile, state.profile.approve):
        retire(step, Reason.START_FAILED, problem)
        end_turn(step, "failed", error=Problem(Reason.START_FAILED, problem.message))


def lost(step: Step, report: Lost) -> None:
    state, problem = step.state, report.problem
    awaited = state.turn or state.awaiting_ready
    if report.exited or report.refused:
        steering.take_back(step)
    if state.fork_at and report.resuming and isinstance(state.process, Starting):
        # The agent could not copy the conversation. Whoever waits for it waits on, for a fresh start.
        waiting, state.awaiting_ready = state.awaiting_ready, ()
        retire(step, problem.reason, problem)
        state.fork_at, state.awaiting_ready = None, waiting
        return
    if problem.reason == Reason.INVALID_PARAMS and not state.awaiting_ready:
        # The session's parameters were valid when the client gave them, so this is a failed start.
        problem = Problem(Reason.START_FAILED, problem.message, problem.stderr)
    if (report.resuming or report.refused) and _resumes(state) and isinstance(state.process, Starting):
        problem = _resume_failed(state, report)
    elif report.refused and isinstance(state.turn, Running) and not state.acted:
        # The agent found the conversation gone only when it was prompted, so the prompt has not been run.
        step.move_turn(Preparing(state.turn.id))
        state.refusal = problem.message
    else:
        # If a fresh start has failed too, the conversation was not the cause. Try it again next time.
        state.refusal = None
    if not (report.refused and state.refusal):
        state.crashes, state.crashed_at = state.crashes + 1, step.time
    retire(step, problem.reason, problem)
    if state.refusal:
        return  # The turn keeps its slot, and goes on in a process that starts afresh.
    match state.turn:
        case Cancelling():
            end_turn(step, "cancelled")
        case Settling(stop_reason=stop_reason):
            end_turn(step, "cancelled", stop_reason=stop_reason)
        case _:
            end_turn(step, "failed", error=problem)
    if not awaited:
        step.notice("lost", "error", problem.message, problem.stderr)


def _resume_failed(state: State, report: Lost) -> Problem:
    """Count the failure, and give the conversation up if it is gone or has failed too often."""
    problem, cause = report.problem, report.problem.message.rstrip(".")
    if _importing(state):
        reason = Reason.NOT_FOUND if report.refused else problem.reason
        return Problem(reason, f"{cause}. Check the conversation's id and directory.", problem.stderr)
    state.failed_resumes += 1
    attempts = ANSWERED_RESUME_ATTEMPTS if report.answered else RESUME_ATTEMPTS
    if report.refused:
        state.refusal = cause
    elif state.failed_resumes >= attempts:
        state.refusal = f"resuming failed {state.failed_resumes} times in a row ({cause})"
    else:
        advice = (
            f"The conversation is kept, so try again. If resuming fails {attempts} times in a row, "
            "the agent starts afresh with a digest of this session."
        )
        return Problem(problem.reason, f"{cause}. {advice}", problem.stderr)
    return problem


def killed(step: Step, report: Killed) -> None:
    state = step.state
    if report.generation != state.generation or not isinstance(process := state.process, Stopping):
        return
    if not report.survivors:
        step.move_process(None)
        state.detached = ()
        if process.announced and process.pid is not None:
            killed = list(report.detached) or None
            step.record(
                events.ProcessExited(state.generation, process.pid, report.status, process.reason, killed)
            )
        return

    pids = ", ".join(map(str, report.survivors[:20]))
    problem = Problem(
        Reason.PROCESS_STUCK,
        f"The agent's processes {pids} survived SIGKILL, so no other agent can start in this session. "
        "End them, then try again.",
    )
    step.move_process(Stuck(process.pid, process.reason, process.announced))
    step.notice("stuck", "error", "The agent could not be killed", problem.message)
    end_turn(step, "failed", error=problem)
    state.queue = state.queue.paused()
    for ticket in (*state.awaiting_exit, *state.awaiting_ready):
        step.reply(ticket, Refused.because(problem))
    state.awaiting_exit = state.awaiting_ready = ()
    if state.leaving == "delete":
        state.leaving = None
