"""Reads a session's status, which is all that `decide` needs to know, from the journal."""

import math
import time

import trio
from attrs import evolve

from ...protocol import events
from ...protocol.convert import from_json
from ...protocol.jobs import Job
from ...protocol.spending import TotalUsage
from ..sessions.api import Sessions, State
from .chains import dependency
from .tasks import Tasks
from .values import JobMemory, Landed, SessionStatus, Spent


def spent_in(total: TotalUsage) -> Spent:
    return Spent(total.tokens, (total.cost or {}).get("amount", 0))


def of_session(sessions: Sessions, tasks: Tasks, id: str, state: State | None) -> SessionStatus:
    """`state` is None if the session has been deleted."""
    stops = state.profile.stop.count if state else math.inf
    children = [tasks.describe(task, stops) for task in tasks.tables.tasks(id) if task.state != "kept"]
    if state is None:
        return SessionStatus(now=time.time(), provider="", children=children)
    # After a restart, a running agent's bridge may be about to repeat a `wait`.
    in_wait = tasks.waits[id] or (state.process and tasks.reconnecting)
    return evolve(of_job(sessions, state), children=children, in_wait=bool(in_wait))


def of_job(sessions: Sessions, state: State) -> SessionStatus:
    """The status, without its children's tasks."""
    profile, id = state.profile, state.profile.id
    status = SessionStatus(
        now=time.time(),
        provider=profile.provider,
        busy=state.turn is not None,
        has_process=state.label == "idle",
        archived=profile.archived,
        in_worktree=profile.worktree is not None,
        held=state.queue.held,
        queue=state.queue.turns,
        stops=profile.stop.count,
    )
    if (job := profile.open_job) is None:
        return status
    memory = from_json(profile.job_notes, JobMemory)
    by_children = sessions.delegation.usages(id) if profile.delegate else []
    total = TotalUsage.of([state.usage, *by_children], memory.currency)
    if memory.behind and job.turn_id == (state.turn.id if state.turn else state.last_turn_id):
        before = TotalUsage.of([state.usage_before_turn, *by_children], total.currency)
        status = evolve(status, spent_before_turn=spent_in(before))
    match sessions.find(id, events.TurnEnded.type, job.turn_id or ""):
        case events.Event(time=ended_at, body=events.TurnEnded() as ended):
            status = evolve(status, ended=ended, ended_at=ended_at)
    if job.state == "waiting":
        match sessions.find(id, events.TurnEnded.type, state.last_turn_id or ""):
            case events.Event(time=completed_at, body=events.TurnEnded("completed")):
                status = evolve(status, limit_is_over=completed_at > status.ended_at)
    if status.ended or status.spent_before_turn:
        turns = [*sessions.turns(id), *([state.turn.id] if state.turn else [])]
        status = evolve(status, turns=list(dict.fromkeys(turns)))
    if job.began is not None:
        # The wall clock can be set back. The monotonic clock stops in a suspend, and restarts at a boot.
        awake = trio.current_time() - (math.inf if profile.job_began is None else profile.job_began)
        status = evolve(status, elapsed=max(status.now - job.began, awake, 0))
    spent, (tokens_beside, cost_beside) = spent_in(total), profile.spent_beside_job
    return evolve(
        status,
        job=job,
        memory=memory,
        stop_asked=profile.stop.job_id == job.job_id,
        dependencies=[dependency(sessions, other) for other in job.after or () if job.state == "pending"],
        is_child=bool(sessions.delegation.ancestors(id)),
        spent=Spent(spent.tokens - int(tokens_beside), spent.cost - cost_beside),
        other_currencies=[cost["currency"] for cost in total.other_costs or ()],
    )


def landed_unseen(sessions: Sessions, session_id: str, job: Job | None) -> Landed | None:
    """The last daemon may have moved the branch, and stopped before it could end the job."""
    if (
        job
        and job.state == "landing"
        and (turn := sessions.find(session_id, "turn.ended", job.turn_id or ""))
    ):
        last = sessions.last_seq(session_id)
        for event in sessions.job_history.marked(session_id, events.LandingEnded.type, turn.seq, last):
            if isinstance(event.body, events.LandingEnded) and event.body.outcome == "landed":
                return Landed(True, event.body.message)
    return None
