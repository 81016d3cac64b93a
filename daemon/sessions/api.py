"""The sessions' service layer: everything that an adapter, such as `/rpc` or `/acp`, can do with a session.

Requests are the classes of `protocol.methods`, and a failure is `Refused`. Reads show only what is committed.
A command reaches its session's mailbox before the method first waits, so one caller's commands take effect
in order. The exception is `delete` of a session with a worktree, which first looks for unsaved work.
`set_environment` first writes a file.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.errors import Busy, NotFound, Problem, Refused
from ...protocol.events import Event
from ...protocol.home import Home
from ...protocol.limits import QUEUED_PROMPTS
from ...protocol.text import JsonObject
from ...providers.config.environment import Environment
from ...providers.interface import Provider
from ...providers.registry import Registry, no_such_provider, usable_name
from ..changes.checks import checking
from ..store.delegation import Task
from ..store.pages import Page
from ..system import run_program
from ..system.ports import PORTS_EACH
from . import describe, last_words
from .actor import environment, files, quota
from .actor.environment import StoredEnvironment
from .actor.mailbox import Pending
from .core import turns
from .core.inputs import Authored, Expire, HandOver, NextTurn, RecordJob, UseEnvironment, UseMcpServers
from .core.state import Profile, Ready, Running, State
from .core.timeouts import can_be_suspended
from .create import Creator, Imported, NewChild, checked_directory
from .follow import Cursor
from .rules import Rules
from .supervisor import Damaged, Supervisor
from .truncate import page_as_json

__all__ = [
    "Authored",
    "Cursor",
    "Damaged",
    "Expire",
    "Imported",
    "NewChild",
    "NextTurn",
    "Page",
    "Pending",
    "RecordJob",
    "Running",
    "Sessions",
    "State",
    "Task",
    "checked_directory",
    "page_as_json",
]


class Sessions:
    def __init__(self, supervisor: Supervisor, home: Home) -> None:
        self._supervisor = supervisor
        self._resources = supervisor.resources
        self._journal = supervisor.resources.journal
        self._creator = Creator(supervisor, home.worktrees)
        self.rules = Rules(supervisor, home)
        self.delegation = self._journal.delegation
        self.job_history = self._journal.job_history
        self._changing_environment = trio.StrictFIFOLock()
        self.workspaces = supervisor.workspaces
        self.removals = supervisor.removals

    # Changing a session

    async def create(
        self,
        request: m.SessionCreate | m.SessionFork,
        imported: Imported | None = None,
        child: NewChild | None = None,
    ) -> str:
        """Returns the new session's id, once its agent is ready. A child's agent is not started."""
        return await self._creator.create(request, imported, child)

    def abandon(self, key: str) -> None:
        """Begin to undo the creation that has this key, unless a client has prompted the session."""
        self._supervisor.nursery.start_soon(self._creator.abandon, key)

    async def delete(self, request: m.SessionDelete) -> m.Deleted:
        if not request.force and (waiting := self.delegation.pending_after(request.session_id)):
            message = f"The job of session {waiting[0]} waits to start from this session's work."
            raise Busy(f"{message} Cancel that job first.", parameter="force")
        return await self._creator.delete(request)

    async def change(self, request: m.SessionChange) -> None:
        try:
            await self._supervisor.ask(request.session_id, request).wait()
            if isinstance(request, m.SessionAllow) and (
                sandbox := self._supervisor.sandbox_of(request.session_id)
            ):
                await sandbox.tell_proxies()
        finally:
            # The level is set even if the agent then refuses an option, and it caps the descendants' levels.
            if isinstance(request, m.SessionConfigure) and request.approve:
                self._judge_descendants_again(request.session_id)

    def _judge_descendants_again(self, session_id: str) -> None:
        with self._supervisor.containing(session_id):
            for child in self.delegation.descendants(session_id, "waiting"):
                self._supervisor.ask(child, m.SessionConfigure(child))

    async def hand_over(self, request: m.SessionHandOver, *, start: bool = True) -> None:
        """With `start`, returns once the new agent is ready. Otherwise the next prompt starts it."""
        provider = self.usable_provider(request.session_id, request.provider)
        await self._supervisor.ask(request.session_id, HandOver(provider, start)).wait()

    def usable_provider(self, session_id: str, name: str) -> str:
        return usable_name(self.providers_of(session_id), name)

    def providers_of(self, session_id: str) -> Registry:
        stored = environment.load(self._resources, self._profile(session_id))
        return environment.providers_for(self._resources, stored)

    async def note(self, session_id: str, notice: events.Notice, for_agent: str | None = None) -> None:
        """Record a notice, and give the agent `for_agent` with its next prompt. A failure is only logged."""
        await self._supervisor.note(session_id, notice, for_agent)

    async def suspend_if_idle(self, session_id: str) -> None:
        if can_be_suspended(self._supervisor.state(session_id)):
            await self.change(m.SessionSuspend(session_id, spare_detached=True))

    async def use_mcp_servers(self, session_id: str, offered: list[JsonObject]) -> None:
        """Replace the session's MCP servers, if any is usable. An idle agent is suspended, to get them."""
        profile, folder = self._supervisor.state(session_id).profile, self._resources.folders / session_id
        # A server that the agent cannot use would keep it from ever starting again.
        servers = [server for server in offered if server.get("type") in (None, *profile.mcp_transports)]
        with suppress(Refused):
            if profile.has_mcp_servers and files.load_mcp_servers(folder) == servers:
                return
        if servers and not profile.archived:
            await files.store_mcp_servers(folder, servers)
            await self._supervisor.ask(session_id, UseMcpServers()).wait()

    # Usage

    def known_limit(self, session_id: str, limit_retry: float) -> Problem | None:
        return quota.known_limit(self._resources, self._profile(session_id), limit_retry)

    # The environment

    def environment(self, session_id: str) -> Environment:
        """For the programs in a scratch tree, before `in_tree`. It has no provider's keys or `env`."""
        callers = self._supervisor.callers_environment(session_id)
        return environment.with_ports(self._resources, callers, session_id, scratch=True)

    def ports(self, session_id: str) -> range:
        return range(first := self._resources.ports.first_of(session_id), first + PORTS_EACH)

    async def prepare_command(self, request: m.SessionPrepareCommand) -> str:
        profile = self._profile(request.session_id)
        return str(await environment.prepare_command(self._resources, profile, request.argv))

    def describe_environment(self, session_id: str) -> m.Environment:
        profile = self._profile(session_id)
        source = "daemon" if environment.load(self._resources, profile).base is None else "caller"
        return {"source": source, "withheld": environment.withheld(self._resources, profile)}

    async def set_environment(self, request: m.SessionSetEnvironment) -> bool:
        """Returns whether the next prompt will run in the new environment."""
        async with self._changing_environment:
            await environment.change(self._resources, self._profile(request.session_id), request)
            changed = self._supervisor.ask(request.session_id, UseEnvironment())
        return bool(await changed.wait())

    def providers(self, env: JsonObject | None) -> Registry:
        """The providers as a session that is created with this `env` would find them."""
        stored = environment.updated(self._resources, StoredEnvironment(), m.SessionSetEnvironment("", env))
        return environment.providers_for(self._resources, stored)

    def provider_for(self, request: m.SessionCreate | m.ProviderConversations) -> Provider:
        """The provider as it is in the request's environment."""
        variables = m.SessionSetEnvironment("", request.env, request.set_env, request.pass_env)
        stored = environment.updated(self._resources, StoredEnvironment(), variables)
        if request.provider not in (providers := environment.providers_for(self._resources, stored)):
            raise no_such_provider(request.provider, providers)
        return providers[request.provider]

    def _profile(self, session_id: str) -> Profile:
        return self.state(session_id).profile

    # Turns

    async def start_turn(self, request: m.TurnStart) -> str:
        """Returns the turn's id."""
        return (await self.start_or_steer(request))[0]

    async def start_or_steer(self, request: m.TurnStart) -> tuple[str, bool]:
        """Returns the id of the turn that has the prompt, and whether it was steered rather than queued."""
        session_id = request.session_id
        if request.if_busy == "steer" and not request.key:
            request = evolve(request, key=f"steer:{secrets.token_hex(8)}")
        # A retry is no new work, so it is answered even while the daemon drains.
        if not (request.key and self.has(session_id, "key", request.key)):
            turn_id = await self._supervisor.ask(session_id, request).wait()
            if turn_id and request.if_busy != "steer":
                return str(turn_id), False
        recorded = await self.wait_for(session_id, "key", request.key or "")
        return turns.retried(request, recorded), isinstance(recorded.body, events.TurnSteered)

    def post(self, request: m.TurnCancel | m.JobCancel | m.ApprovalAnswer | m.QuestionAnswer) -> Pending:
        """Send a command without waiting for its result."""
        if isinstance(request, m.TurnCancel) and request.turn_id is None:
            self.workspaces.landings.cancel(request.session_id)
        return self._supervisor.ask(request.session_id, request)

    async def answer(self, request: m.ApprovalAnswer | m.QuestionAnswer) -> bool:
        """Returns whether the same answer had been given already."""
        return bool(await self.post(request).wait())

    async def cancel(self, request: m.TurnCancel) -> list[str]:
        """Returns the ids of the turns that were cancelled, once they have ended."""
        turn_ids = ids if isinstance(ids := await self.post(request).wait(), list) else []
        for turn_id in turn_ids:
            await self.wait(m.TurnWait(request.session_id, turn_id))
        return turn_ids

    async def cancel_if_seen(self, session_id: str, seen: int) -> None:
        """Cancel the running turn, unless a turn has started after seq `seen`. A failure is only logged."""
        with self._supervisor.containing(session_id):
            if turn := (state := self._supervisor.state(session_id)).turn:
                for page in self._journal.pages(session_id, after=min(seen, state.seq)):
                    if any(isinstance(event.body, events.TurnStarted) for event in page.events()):
                        return
                    await trio.lowlevel.checkpoint()
                self.post(m.TurnCancel(session_id, turn.id))

    async def wait(self, request: m.TurnWait) -> Event:
        """Returns the turn's `turn.ended`, once there is one."""
        self._require_turn(request)
        return await self.wait_for(request.session_id, events.TurnEnded.type, request.turn_id)

    async def drop_if_held(self, session_id: str, turn_id: str) -> Refused | None:
        """Wait while the turn is queued. If the queue becomes held, cancel the turn and return the cause."""
        while True:
            committed = self._journal.next_commit(session_id)
            if turn_id not in (queue := self.state(session_id).queue).turns:
                return None
            if queue.held:
                break
            await committed.wait()
        await self.post(m.TurnCancel(session_id, turn_id)).wait()
        advice = "This prompt was dropped, as the agent cannot run. Send it again once that is put right."
        for ended_id in self._journal.last_ended(session_id, QUEUED_PROMPTS + 1):
            match self.find(session_id, "turn.ended", ended_id):
                case Event(body=events.TurnEnded(error=error)) if error:
                    return Refused.of(error.reason, f"{advice} {error.message}")
        return Busy(advice)

    def prompt(self, request: m.TurnPrompt) -> events.TurnQueued:
        self._require_turn(request)
        return self._journal.queued(request.session_id, request.turn_id)

    def _require_turn(self, request: m.TurnWait | m.TurnPrompt) -> None:
        self._journal.require(request.session_id)
        if not self.has(request.session_id, "turn.queued", request.turn_id):
            raise turns.no_such_turn(request.turn_id)

    # For `daemon.jobs`

    def state(self, session_id: str) -> State:
        """The session as it was last committed, without its tool calls."""
        return self._supervisor.state(session_id, with_tools=False)

    def post_job(self, session_id: str, step: RecordJob) -> Pending:
        return self._supervisor.ask(session_id, step)

    def lending(self, session_id: str) -> AbstractContextManager[None]:
        """During the block, the session leaves its place under `max_processes` to others."""
        return self._resources.process_slots.lending(session_id)

    def announce(self, session_id: str) -> None:
        """Tell the session's watchers that something about its children has changed."""
        if self.exists(session_id):
            self._journal.tell_observers(session_id)

    def keyed_prompt(self, session_id: str, key: str) -> list[JsonObject]:
        queued = self.find(session_id, "key", key)
        return self._journal.prompt(session_id, (queued and queued.turn_id) or key)

    def exists(self, session_id: str) -> bool:
        return self._journal.holds(session_id)

    async def run_shell(self, session_id: str, line: str, seconds: float) -> run_program.Outcome:
        """Run a shell line in the session's directory and environment. `complaint` ends its output."""
        profile, env = self._profile(session_id), self._supervisor.callers_environment(session_id).variables()
        command = await environment.in_session(self._resources, profile, run_program.check_command(line, env))
        async with checking(self, session_id):
            return await run_program.run(self._resources.trees, command, profile.cwd, seconds)

    # Events

    def last_seq(self, session_id: str) -> int:
        return self._journal.last_seq(session_id)

    def history(self, request: m.SessionHistory) -> Page:
        last, backwards = (
            self.last_seq(request.session_id),
            request.after is None and request.before is not None,
        )
        before = last + 1 if request.before is None else request.before
        return self._journal.page(request.session_id, request.after or 0, before, request.limit, backwards)

    def excerpt(self, request: m.SessionEvent) -> tuple[str, int | None]:
        """Part of an event's JSON text, and the offset of the rest if there is any."""
        last = self.last_seq(request.session_id)
        if (part := self._journal.excerpt(request.session_id, request.seq, request.offset)) is None:
            raise NotFound(f"There is no event {request.seq}; the session's last is {last}.")
        return part

    def find(self, session_id: str, kind: str, name: str) -> Event | None:
        """The event of this type for a turn, approval or question. Kind "key" finds a key's prompt."""
        return self._journal.find(session_id, kind, name)

    async def wait_for(self, session_id: str, kind: str, name: str) -> Event:
        """Returns what `find` does, once there is such an event."""
        while True:
            committed = self._journal.next_commit(session_id)
            if found := self.find(session_id, kind, name):
                return found
            self._journal.require(session_id)
            await committed.wait()

    def has(self, session_id: str, kind: str, name: str) -> bool:
        return self._journal.has(session_id, kind, name)

    async def last_message(self, session_id: str, ending_seq: int) -> str:
        return await last_words.last_message(self._journal, session_id, ending_seq)

    async def summary(self, session_id: str) -> str:
        return await last_words.summary(self._journal, session_id)

    def follow(self, session_id: str, after: int) -> Cursor:
        return Cursor(self._journal, session_id, after)

    # Describing sessions

    def get(self, session_id: str) -> m.Session:
        return describe.session(self._supervisor, session_id)

    async def listing(self, request: m.SessionList) -> tuple[list[m.Session], str | None]:
        """One page of sessions, and the cursor of the next page if there is one."""
        return await describe.listing(self._supervisor, request)

    def awake(self) -> dict[str, int]:
        """The last seq of each session that has a process, a turn or a queue to run."""
        return self._journal.wakeful_seqs()

    def holders(self, provider: str) -> dict[str, str]:
        """By the agent's own id for a conversation: the session that holds it."""
        return self._journal.holders(provider)

    def count(self) -> dict[str, int]:
        return self._journal.count()

    async def measured(self, sessions: list[m.Session]) -> list[m.Session]:
        return await describe.measured(self._resources.trees, sessions)

    async def left_running(self, session_id: str) -> list[events.DetachedProcess]:
        agent = self._resources.agents.get(session_id)
        return await agent.detached() if agent and isinstance(self.state(session_id).process, Ready) else []

    async def processes(self, session_id: str) -> list[events.DetachedProcess]:
        return await describe.processes(self._supervisor, session_id)

    @contextmanager
    def watch(self, changed: Callable[[str], None]) -> Iterator[None]:
        """During the block, call `changed` with the id of each session that changes or is deleted."""
        self._journal.observers.add(changed)
        try:
            yield
        finally:
            self._journal.observers.discard(changed)

    def open_requests(self, session_id: str) -> list[Event]:
        """The events of the approvals and questions that wait for a person."""
        return describe.open_requests(self._journal, self.state(session_id))

    def accepted_inputs(self, session_id: str) -> tuple[list[str] | None, list[str]]:
        """The types of prompt block that the agent takes, if it has ever started, and its MCP transports."""
        profile = self._supervisor.state(session_id).profile
        return profile.accepts, profile.mcp_transports

    async def stderr(self, session_id: str) -> str:
        self._journal.require(session_id)
        agent = self._resources.agents.get(session_id)
        return (await agent.stderr() if agent else None) or ""

    def turns(self, session_id: str) -> list[str]:
        """The ids of the turns whose prompts reached the agent, in order. The first is turn 1."""
        running = self.state(session_id).heard_turn_id
        return list(dict.fromkeys(filter(None, [*self._journal.delivered_turns(session_id), running])))

    def in_same_worktree(self, session_id: str) -> list[str]:
        """The sessions that work in this session's worktree, itself included."""
        path = self._journal.worktree_path(session_id)
        return self._journal.working_in(path) if path else []
