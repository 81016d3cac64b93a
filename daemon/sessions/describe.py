"""Sessions as clients see them. These come from the journal, so they show only what is committed."""

import shlex
from collections.abc import Iterable

from attrs import evolve

from ...protocol.convert import to_json
from ...protocol.limits import PAGE_BYTES
from ...protocol.methods import Process, Session, SessionList, Turn
from ...protocol.text import JsonObject, dumps
from .core.state import State
from .supervisor import Damaged, Supervisor
from .truncate import within_a_page

_LONGEST_LIST = 1000


def describe(supervisor: Supervisor, session_id: str) -> Session:
    state = supervisor.state(session_id)
    profile, process = state.profile, state.process

    def asked(kind: str, ids: Iterable[str]) -> list[JsonObject]:
        found = (supervisor.resources.journal.find(session_id, kind, id) for id in ids)
        return within_a_page([event.to_json() for event in found if event])

    return Session(
        session_id=session_id,
        provider=profile.provider,
        cwd=profile.cwd,
        title=profile.shown_title,
        state=state.label,
        last_seq=state.seq,
        created=profile.created,
        process=Process(state.generation, process.pid, type(process).__name__.lower()) if process else None,
        turn=Turn(state.turn.id) if state.turn else None,
        queue=[Turn(turn_id) for turn_id in state.queue],
        queue_held=state.queue_held and bool(state.queue),
        approvals=asked("approval.requested", state.approvals),
        questions=asked("question.asked", state.questions),
        config_options=profile.options,
        commands_seq=state.commands_seq,
        usage=state.usage,
        agent_session_id=profile.agent_session_id,
        resume_command=_resume_command(supervisor, state),
        approve=profile.approve,
        worktree=profile.worktree,
        forked_from=profile.forked_from,
    )


def _resume_command(supervisor: Supervisor, state: State) -> str | None:
    profile = state.profile
    provider = supervisor.resources.providers.get(profile.provider)
    if not (
        provider and profile.agent_session_id and state.memory == "agent" and provider.facts.get("resume")
    ):
        return None
    argv = [word.replace("{id}", profile.agent_session_id) for word in provider.facts["resume"]]
    return f"cd {shlex.quote(profile.cwd)} && {shlex.join(argv)}"


async def measured(supervisor: Supervisor, sessions: list[Session]) -> list[JsonObject]:
    """Add each process's memory and CPU time, from one pass over the process table."""
    pids = [session.process.pid for session in sessions if session.process and session.process.pid]
    found = await supervisor.resources.trees.measure(pids)

    def measure(session: Session) -> Session:
        if session.process is None or session.process.pid is None:
            return session
        memory, cpu = found[session.process.pid]
        return evolve(session, process=evolve(session.process, memory=memory, cpu=cpu))

    return [to_json(measure(session)) for session in sessions]


async def listing(supervisor: Supervisor, request: SessionList) -> JsonObject:
    limit = min(request.limit, _LONGEST_LIST)
    rows = supervisor.resources.journal.sessions(evolve(request, limit=limit + 1))
    sessions: list[Session] = []
    room, cursor = PAGE_BYTES, None
    for session_id, from_here in rows:
        try:
            session = describe(supervisor, session_id)
        except Damaged:
            continue  # `session.get` says what is wrong with it; the others can still be listed.
        room -= len(dumps(to_json(session)).encode())
        if len(sessions) == limit or (room < 0 and sessions):
            cursor = from_here
            break
        sessions.append(session)
    return {"sessions": await measured(supervisor, sessions), "cursor": cursor}
