"""The session's one process: starting it, losing it, and proving it gone before the next one starts."""

from ...protocol import events
from ...protocol.errors import Problem, Reason, Refused
from ...providers.interface import Lost, Opened, Opening
from . import settings
from .endings import end_turn, retire
from .inputs import Killed
from .state import Cancelling, Preparing, Ready, Running, Settling, Starting, Stopping, Stuck
from .step import Deliver, Spawn, Step

#: An agent that dies or hangs this many times in a row while resuming is taken to refuse.
RESUME_ATTEMPTS = 2


def advance(step: Step) -> None:
    """Bring the process one step nearer to what the turn in the slot needs."""
    state = step.state
    if not isinstance(state.turn, Preparing) and not state.awaiting_ready:
        return
    match state.process:
        case None:
            profile = state.profile
            resumable = state.memory == "agent" and state.failed_resumes < RESUME_ATTEMPTS
            resume = profile.agent_session_id if resumable else None
            opening = Opening(profile.cwd, profile.mcp_servers, resume, profile.options)
            state.generation += 1
            state.process = Starting(None)
            step.effects.append(Spawn(state.generation, opening))
        case Stuck(reason=reason):
            retire(step, reason)
        case Ready() if not state.changes:
            for ticket in state.awaiting_ready:
                state.provisional, step.must_sync = False, True
                step.reply(ticket)
            state.awaiting_ready = ()
            if isinstance(state.turn, Preparing):
                step.effects.append(Deliver(state.turn.id, with_digest=state.memory == "journal"))
                state.turn, state.message = Running(state.turn.id), None
                if state.memory == "none":
                    state.memory = "agent"


def opened(step: Step, report: Opened) -> None:
    state = step.state
    if not isinstance(state.process, Starting):
        return
    assert state.process.pid is not None
    context = "resumed" if report.resumed else "new" if state.memory == "none" else "rebuilt"
    step.record(events.ProcessStarted(state.generation, state.process.pid, context))
    if context == "rebuilt":
        if state.failed_resumes >= RESUME_ATTEMPTS:
            cause = f"the agent exited or timed out {RESUME_ATTEMPTS} times in a row while resuming"
        else:
            cause = report.refusal or "the agent never took in the last digest"
        step.notice(
            "warning",
            "The agent's context was lost, and is being rebuilt",
            f"Cause: {cause.rstrip('.')}. It starts afresh, and is given a digest of this session.",
        )
        state.memory = "journal"
    state.process, state.failed_resumes = Ready(state.process.pid), 0
    step.amend_profile(agent_session_id=report.agent_session_id, accepts=list(report.accepts))
    settings.restore(step, state.profile.chosen)


def lost(step: Step, report: Lost) -> None:
    state, problem = step.state, report.problem
    awaited = state.turn or state.awaiting_ready
    if problem.reason == Reason.INVALID_PARAMS and not state.awaiting_ready:
        problem = Problem(Reason.START_FAILED, problem.message, problem.stderr)  # They were valid when given.
    state.failed_resumes += report.resuming
    retire(step, problem.reason, problem)
    if report.resuming and state.failed_resumes >= RESUME_ATTEMPTS:
        return  # The turn keeps its slot, and goes on in a process that starts afresh.
    match state.turn:
        case Cancelling():
            end_turn(step, "cancelled")
        case Settling(stop_reason=stop_reason):
            end_turn(step, "cancelled", stop_reason=stop_reason)
        case _:
            end_turn(step, "failed", error=problem)
    if not awaited:
        step.notice("error", problem.message, problem.stderr)


def killed(step: Step, report: Killed) -> None:
    state = step.state
    if report.generation != state.generation or not isinstance(process := state.process, Stopping):
        return
    if not report.survivors:
        state.process = None
        if process.announced and process.pid is not None:
            step.record(events.ProcessExited(state.generation, process.pid, report.status, process.reason))
        return

    pids = ", ".join(map(str, report.survivors[:20]))
    problem = Problem(
        Reason.PROCESS_STUCK,
        f"The agent's processes {pids} survived SIGKILL, so no other agent can start in this session. "
        "End them, then try again.",
    )
    state.process = Stuck(process.pid, process.reason, process.announced)
    step.notice("error", "The agent could not be killed", problem.message)
    end_turn(step, "failed", error=problem)
    state.queue_held = True
    for ticket in (*state.awaiting_exit, *state.awaiting_ready):
        step.refuse(ticket, Refused.because(problem))
    state.awaiting_exit = state.awaiting_ready = ()
    if state.leaving == "delete":
        state.leaving = None
