"""Sessions as clients see them. Descriptions come from the journal, so they show only what is committed."""

import shlex
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from ...protocol.convert import to_json
from ...protocol.errors import NotFound, Refused
from ...protocol.events import ApprovalRequested, DetachedProcess, Event, QuestionAsked
from ...protocol.jobs import Job
from ...protocol.limits import PAGE_BYTES
from ...protocol.methods import Process, Session, SessionList, Turn
from ...protocol.outcomes import Ended, ending_of, failure_of
from ...protocol.spending import TotalUsage
from ...protocol.text import dumps
from ...protocol.transcript import title_from
from .actor.auto_approve import level_of
from .actor.resources import Resources
from .core.state import Profile, Ready, State
from .supervisor import Damaged, Supervisor
from .truncate import within_a_page

_LONGEST_LIST = 1000
_SESSIONS_A_PASS = 25


def _job(profile: Profile, total: TotalUsage) -> Job | None:
    """The latest job, with what it has spent. Other clients' turns are no part of that."""
    if (job := profile.job) is None:
        return None
    tokens, cost = profile.spent_beside_job
    job = evolve(job, tokens_before=job.tokens_before + int(tokens), cost_before=job.cost_before + cost)
    if not job.is_open or job.began is None:
        return job
    return evolve(
        job,
        tokens=total.tokens - job.tokens_before if total.tokens else None,
        cost=total.cost and total.cost | {"amount": round(total.cost["amount"] - job.cost_before, 9)},
    )


def _lacking(reported_by: dict[str, list[str]]) -> dict[str, list[str]]:
    kinds = sorted({kind for reported in reported_by.values() for kind in reported})
    silent = {
        kind: [name for name, reported in reported_by.items() if kind not in reported] for kind in kinds
    }
    return {kind: names for kind, names in silent.items() if names}


def _resume_command(resources: Resources, state: State) -> str | None:
    profile = state.profile
    provider = resources.providers.get(profile.provider)
    # A sandboxed agent keeps its conversation in the sandbox's home, and its files must not run outside.
    if profile.sandbox or not (
        provider and profile.agent_session_id and state.memory == "agent" and provider.facts.get("resume")
    ):
        return None
    argv = [word.replace("{id}", profile.agent_session_id) for word in provider.facts["resume"]]
    return f"cd {shlex.quote(profile.cwd)} && {shlex.join(argv)}"


class Describer:
    def __init__(self, supervisor: Supervisor) -> None:
        self._resources = supervisor.resources
        self._journal = journal = supervisor.resources.journal
        self._state = partial(supervisor.state, with_tools=False)
        self.count, self.awake, self.holders = journal.count, journal.wakeful_seqs, journal.holders

    def open_requests(self, session_id: str, state: State | None = None) -> list[Event]:
        """The events of the approvals and questions that wait for a person."""
        state = state or self._state(session_id)
        kinds = ("approval.requested", state.approvals), ("question.asked", state.questions)
        found = (self._journal.find(state.profile.id, kind, id) for kind, ids in kinds for id in ids)
        return [event for event in found if event]

    def session(self, session_id: str) -> Session:
        state = self._state(session_id)
        profile, process, journal = state.profile, state.process, self._journal
        asked = self.open_requests(session_id, state)
        error = None if state.dormant else self._resources.unrecorded.get(session_id)
        active, ending = journal.summary(session_id)
        ended = ending.body if ending and isinstance(ending.body, Ended) else None
        waiting = journal.delegation.descendants(session_id, "waiting") if profile.delegate else None
        total = journal.delegation.total_usage(session_id, state.usage) if profile.delegate else None
        return Session(
            session_id=session_id,
            provider=profile.provider,
            cwd=profile.cwd,
            title=profile.shown_title,
            opening=title_from((profile.opening or "").replace("\n", " ")),
            state="stuck" if error else state.label,
            last_seq=state.seq,
            created=profile.created,
            process=Process(state.generation, process.pid, type(process).__name__.lower())
            if process
            else None,
            turn=Turn(state.turn.id) if state.turn else None,
            queue=[Turn(turn_id) for turn_id in state.queue.turns],
            queue_held=state.queue.held and bool(state.queue.turns),
            approvals=within_a_page(e for e in asked if isinstance(e.body, ApprovalRequested)),
            questions=within_a_page(e for e in asked if isinstance(e.body, QuestionAsked)),
            config_options=profile.options,
            commands_seq=state.commands_seq,
            usage=state.usage,
            usage_lacks=_lacking(profile.reported_by) or None,
            agent_session_id=profile.agent_session_id,
            resume_command=_resume_command(self._resources, state),
            approve=level_of(self._resources, profile),
            worktree=profile.worktree,
            sandbox=profile.sandbox,
            forked_from=profile.forked_from,
            error=error,
            job=_job(profile, total or TotalUsage.of([state.usage])),
            last_outcome=ended.outcome if ended else None,
            last_error=failure_of(ended) if ended else None,
            last_ending=ending_of(ended, ending.seq) if ending and ended else None,
            last_active=active or profile.created,
            steerable=profile.steerable,
            delegate=profile.delegate or None,
            parent_id=profile.parent_id,
            waiting_children=waiting or None,
            working=state.working and not error,
            total_usage=total,
        )

    def _last_part(self, session_id: str, leader: int) -> int:
        """All that an agent starts before it is ready is a part of it, such as an adapter's own agent."""
        with suppress(Refused):  # The session may have been deleted since it was listed.
            if isinstance(process := self._state(session_id).process, Ready):
                return process.last_pid or leader
        return leader - 1  # The pid that is furthest from the leader's.

    async def measured(self, sessions: list[Session]) -> list[Session]:
        """Add each process's memory and CPU time, from one pass over the process table."""
        leaders = {}
        for one in sessions:
            if one.process and one.process.pid:
                leaders[one.process.pid] = self._last_part(one.session_id, one.process.pid)
        found = await self._resources.trees.measure(leaders)

        def measure(one: Session) -> Session:
            if one.process is None or one.process.pid is None:
                return one
            memory, cpu, children = found[one.process.pid]
            return evolve(one, process=evolve(one.process, memory=memory, cpu=cpu, children=children or None))

        return list(map(measure, sessions))

    async def processes(self, session_id: str) -> list[DetachedProcess]:
        """What the agent has started since it was ready, and the detached members of its tree."""
        (described,) = await self.measured([self.session(session_id)])
        found = list(described.process.children or ()) if described.process else []
        if agent := self._resources.agents.get(session_id):
            found += await agent.detached()
        return sorted(set(found), key=lambda process: process.pid)

    async def listing(self, request: SessionList) -> tuple[list[Session], str | None]:
        """One page of sessions, and the cursor of the next page if there is one."""
        limit, room = min(request.limit, _LONGEST_LIST), PAGE_BYTES
        sessions: list[Session] = []
        for session_id, cursor in self._journal.sessions(evolve(request, limit=limit + 1)):
            if len(sessions) % _SESSIONS_A_PASS == _SESSIONS_A_PASS - 1:
                await trio.lowlevel.checkpoint()
            try:
                described = self.session(session_id)
            except (NotFound, Damaged):
                continue  # `session.get` says what is wrong. The other sessions can still be listed.
            room -= len(dumps(to_json(described)).encode())
            if len(sessions) == limit or (room < 0 and sessions):
                return sessions, cursor
            sessions.append(described)
        return sessions, None

    async def left_running(self, session_id: str) -> list[DetachedProcess]:
        agent = self._resources.agents.get(session_id)
        return await agent.detached() if agent and isinstance(self._state(session_id).process, Ready) else []

    async def stderr(self, session_id: str) -> str:
        self._journal.require(session_id)
        agent = self._resources.agents.get(session_id)
        return (await agent.stderr() if agent else None) or ""
