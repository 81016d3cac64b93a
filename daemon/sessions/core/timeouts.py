"""The long timeouts: a silent agent, a turn's time limit, and an idle process.

No other rule starts or stops their timers. After each step, `advance` sets each timer from the state.
"""

import math

from attrs import evolve

from ....protocol.errors import Problem, Reason
from ....protocol.events import DetachedProcess
from ....protocol.methods import SessionSuspend
from ....protocol.text import clip
from . import inputs, turns
from .endings import retire
from .state import Clocks, Ready, Running, State
from .step import Step

#: The share of the time limit that is left when a warning is given.
_WARNING_SHARE = 0.1
_RECHECK_SECONDS = 30


def _is_idle(state: State) -> bool:
    pending = state.turn or state.tools or state.waits_for_a_person or state.changes or state.awaiting_ready
    resumable = state.profile.resumable or state.memory != "agent"
    return isinstance(state.process, Ready) and resumable and not pending


def can_be_suspended(state: State) -> bool:
    """Whether the process has nothing pending, and nothing would be lost with it."""
    return _is_idle(state) and not state.detached


def may_suspend(state: State, input: inputs.Input) -> bool:
    """Whether the input may suspend the agent unasked. If so, the machine first needs `Detached`."""
    match input:
        case inputs.Tick(at):
            return min(state.clocks.suspend_at, state.clocks.recheck_at) <= at
        case inputs.Evict() | inputs.Command(request=inputs.UseSettings() | inputs.Leave()):
            return _is_idle(state)
        case inputs.Command(request=SessionSuspend(spare_detached=True)):
            return isinstance(state.process, Ready) and not state.turn
    return False


def note_detached(step: Step, processes: tuple[DetachedProcess, ...]) -> None:
    state = step.state
    # Announce them once, for as long as any of them lives. Their children come and go.
    if processes and set(processes).isdisjoint(state.detached):
        names = ", ".join(f"{process.name} (pid {process.pid})" for process in processes)
        title = f"The agent is kept awake, because it has left running: {clip(names)}"
        step.notice("detached", "info", title, "Suspending the session would kill that too.")
    state.detached, state.clocks = processes, evolve(state.clocks, recheck_at=math.inf)


def note_activity(step: Step) -> None:
    """The agent has reported something, so it is neither silent nor idle."""
    state = step.state
    state.stall_at = None
    if state.clocks.idle_since is not None:
        state.clocks = evolve(state.clocks, idle_since=None)


def note_finish(step: Step, turn_id: str) -> None:
    """The agent has finished in time, so the time that its checkpoint takes does not count."""
    if (clocks := step.state.clocks).turn_id == turn_id:
        step.state.clocks = evolve(clocks, limit_at=math.inf, time_left=math.inf)
        step.state.stall_at = math.inf


def advance(step: Step) -> None:
    state, rules, now = step.state, step.rules, step.now
    clocks = state.clocks
    if clocks.turn_id != state.heard_turn_id:
        clocks = Clocks(state.heard_turn_id, time_left=rules.turn_timeout or math.inf)
        state.stall_at = None

    # Time spent waiting for a person counts towards neither the stall warning nor the time limit.
    if isinstance(state.turn, Running) and not state.blocked_on_a_person:
        if state.stall_at is None:
            state.stall_at = now + (rules.stall_after or math.inf)
        if clocks.limit_at == math.inf and clocks.time_left < math.inf:
            early = 0 if clocks.warned else rules.turn_timeout * _WARNING_SHARE
            clocks = evolve(clocks, limit_at=now + clocks.time_left - early, time_left=early)
    else:
        unspent = clocks.limit_at - now if clocks.limit_at < math.inf else 0
        time_left = clocks.time_left + unspent
        clocks, state.stall_at = evolve(clocks, limit_at=math.inf, time_left=time_left), None

    if not can_be_suspended(state):
        if clocks.idle_since is not None or clocks.suspend_at < math.inf:
            clocks = evolve(clocks, idle_since=None, suspend_at=math.inf)
    elif clocks.idle_since is None:
        clocks = evolve(clocks, idle_since=now, suspend_at=now + (rules.idle_timeout or math.inf))
    if not (state.detached and _is_idle(state)):
        clocks = evolve(clocks, recheck_at=math.inf) if clocks.recheck_at < math.inf else clocks
    elif clocks.recheck_at == math.inf:
        clocks = evolve(clocks, recheck_at=now + min(rules.idle_timeout or math.inf, _RECHECK_SECONDS))
    state.clocks = clocks


def tick(step: Step, at: float, backlog: bool) -> None:
    state, rules, clocks = step.state, step.rules, step.state.clocks
    if state.stall_at is not None and state.stall_at <= at:
        state.stall_at = math.inf
        tool = "A tool call is open, so it may only be slow. " if state.tools else ""
        title = f"The agent has been silent for {rules.stall_after:g} s"
        step.notice("stall", "warning", title, f"{tool}The turn goes on until it ends or is cancelled.")
    if clocks.limit_at <= at:
        state.clocks = evolve(state.clocks, limit_at=math.inf, warned=True)
        if clocks.warned:
            message = f"The turn was stopped at its time limit of {rules.turn_timeout:g} s."
            step.notice("time_limit", "warning", message)
            state.stopped_by = Problem(Reason.LIMIT, f"{message} Prompt again, or raise `turn_timeout`.")
            turns.ask_to_stop(step)
        else:
            step.notice("time_warning", "warning", f"The turn will be stopped in {clocks.time_left:g} s")
    # A job's check may use a server that the agent has left running.
    is_checked = (job := state.profile.job) is not None and job.state == "checking"
    if clocks.suspend_at <= at and not (backlog or is_checked):
        retire(step, "idle")
    elif clocks.suspend_at <= at:
        note_activity(step)
