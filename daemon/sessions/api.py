"""The sessions' service layer: everything that an adapter, such as `/rpc` or `/acp`, can do with a session.

Requests are the classes of `protocol.methods`, and a failure is `Refused`. Reads show only what is committed.
A command reaches its session's mailbox before the method first waits, so one caller's commands take effect
in order. The exception is `delete` of a session with a worktree, which first looks for unsaved work.
"""

import secrets
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.errors import Busy, Problem, Refused
from ...protocol.events import Event
from ...protocol.limits import QUEUED_PROMPTS
from ...protocol.text import JsonObject
from ..changes.access import checking
from ..store.delegation import Task
from ..store.queries import Page
from ..system import run_program
from .actor import environment, files, quota
from .actor.mailbox import Pending
from .core import turns
from .core.inputs import Authored, Expire, HandOver, NextTurn, RecordJob, UseSettings
from .core.state import Profile, Running, State
from .core.timeouts import can_be_suspended
from .create import Admit, Creator, Imported, NewChild, checked_directory
from .describe import Describer
from .environments import Environments
from .follow import Cursor
from .history import History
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
    "Profile",
    "RecordJob",
    "Running",
    "Sessions",
    "State",
    "Task",
    "checked_directory",
    "page_as_json",
]


class Sessions:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._resources = supervisor.resources
        self._journal = journal = supervisor.resources.journal
        self._creator = Creator(supervisor)
        self.describe = Describer(supervisor)
        self.environments = Environments(supervisor)
        self.events = History(journal)
        self.rules = Rules(supervisor)
        self.workspaces, self.removals = supervisor.workspaces, supervisor.removals
        self.delegation, self.job_history = journal.delegation, journal.job_history
        # The look-ups that nearly every caller needs.
        self.get, self.exists, self.last_seq = self.describe.session, journal.holds, journal.last_seq
        self.find, self.note = journal.find, supervisor.note
        # For `changes`, which cannot import these classes.
        self.environment, self.summary = self.environments.for_scratch_tree, self.events.summary

    def has(self, session_id: str, kind: str, name: str) -> bool:
        return self._journal.has(session_id, kind, name)

    # Changing a session

    async def create(
        self,
        request: m.SessionCreate | m.SessionFork,
        imported: Imported | None = None,
        child: NewChild | None = None,
        admit: Admit | None = None,
    ) -> str:
        """Returns the new session's id, once its agent is ready. A child's agent is not started."""
        return await self._creator.create(request, imported, child, admit)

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
        provider = self.environments.usable_provider(request.session_id, request.provider)
        await self._supervisor.ask(request.session_id, HandOver(provider, start)).wait()

    async def suspend_if_idle(self, session_id: str) -> None:
        # A job's check may use a server that the agent has left running.
        if can_be_suspended(state := self._supervisor.state(session_id)) and not state.profile.open_job:
            await self.change(m.SessionSuspend(session_id, spare_detached=True))

    async def use_mcp_servers(self, session_id: str, offered: list[JsonObject]) -> None:
        """Replace the session's MCP servers, if any is usable. An idle agent is suspended, to get them."""
        profile, folder = self._supervisor.profile(session_id), self._resources.folder_of(session_id)
        if profile.sandbox and not profile.has_mcp_servers:
            return  # To look at a sandboxed session must not give it the editor's keys.
        # A server that the agent cannot use would keep it from ever starting again.
        servers = [server for server in offered if server.get("type") in (None, *profile.mcp_transports)]
        with suppress(Refused):
            if profile.has_mcp_servers and files.load_mcp_servers(folder) == servers:
                return
        if servers and not profile.archived:
            await files.store(folder / files.MCP_SERVERS, servers)
            await self._supervisor.ask(session_id, UseSettings("has_mcp_servers")).wait()

    # Turns

    async def start_turn(self, request: m.TurnStart) -> tuple[str, bool]:
        """Returns the id of the turn that has the prompt, and whether it was steered rather than queued."""
        session_id = request.session_id
        if request.if_busy == "steer" and not request.key:
            request = evolve(request, key=f"steer:{secrets.token_hex(8)}")
        # A retry is no new work, so it is answered even while the daemon drains.
        if not (request.key and self.has(session_id, "key", request.key)):
            turn_id = await self._supervisor.ask(session_id, request).wait()
            if turn_id and request.if_busy != "steer":
                return str(turn_id), False
        recorded = await self.events.wait_for(session_id, "key", request.key or "")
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
            await self.events.ending(request.session_id, turn_id)
        return turn_ids

    def stop_what_runs(self, state: State, spared: Container[type] = ()) -> None:
        """Begin to cancel this state's turn and job, unless the event that starts one is `spared`."""
        if state.turn and events.TurnStarted not in spared:
            self.post(m.TurnCancel(state.profile.id, state.turn.id))
        if (job := state.profile.open_job) and events.JobStarted not in spared:
            self.post(m.JobCancel(state.profile.id, job.job_id))

    async def cancel_if_seen(self, session_id: str, seen: int) -> None:
        """Stop what runs, but for what has started after seq `seen`. A failure is only logged."""
        with self._supervisor.containing(session_id):
            if (state := self.state(session_id)).turn or state.profile.open_job:
                unseen = set[type]()
                for page in self._journal.pages(session_id, after=min(seen, state.seq)):
                    unseen.update(type(event.body) for event in page.events())
                    await trio.lowlevel.checkpoint()
                self.stop_what_runs(state, unseen)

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

    # For `daemon.jobs`

    def state(self, session_id: str) -> State:
        """The session as it was last committed, without its tool calls."""
        return self._supervisor.state(session_id, with_tools=False)

    def post_job(self, session_id: str, step: RecordJob) -> Pending:
        return self._supervisor.ask(session_id, step)

    def known_limit(self, session_id: str, limit_retry: float) -> Problem | None:
        return quota.known_limit(self._resources, self.state(session_id).profile, limit_retry)

    async def run_shell(self, session_id: str, line: str, seconds: float) -> run_program.Outcome:
        """Run a shell line in the session's directory and environment."""
        profile = self._supervisor.profile(session_id)
        env = self._supervisor.callers_environment(session_id).variables()
        command = await environment.in_session(self._resources, profile, run_program.check_command(line, env))
        async with checking(self, session_id):
            return await run_program.run(self._resources.trees, command, profile.cwd, seconds)

    def lending(self, session_id: str) -> AbstractContextManager[None]:
        """During the block, the session leaves its place under `max_processes` to others."""
        return self._resources.process_slots.lending(session_id)

    def announce(self, session_id: str) -> None:
        """Tell the session's watchers that something about its children has changed."""
        if self.exists(session_id):
            self._journal.tell_observers(session_id)

    @contextmanager
    def watch(self, changed: Callable[[str], None]) -> Iterator[None]:
        """During the block, call `changed` with the id of each session that changes or is deleted."""
        self._journal.observers.add(changed)
        try:
            yield
        finally:
            self._journal.observers.discard(changed)

    def turns(self, session_id: str) -> list[str]:
        """The ids of the turns whose prompts reached the agent, in order. The first is turn 1."""
        running = self.state(session_id).heard_turn_id
        return list(dict.fromkeys(filter(None, [*self._journal.delivered_turns(session_id), running])))

    def worktree(self, session_id: str) -> m.Worktree | None:
        return self.state(session_id).profile.worktree

    def in_same_worktree(self, session_id: str) -> list[str]:
        """The sessions that work in this session's worktree, itself included."""
        path = self._journal.worktree_path(session_id)
        return self._journal.working_in(path) if path else []
