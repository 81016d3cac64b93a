"""Starts actors on demand, and contains their failures.

A session with nothing to do has no task and no entry here. An actor that fails is not repaired:
its agent is killed, and a new actor starts from what the journal holds.
"""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

import trio

from ...protocol.errors import Busy, Problem, Reason, Refused, StorageError, as_refusal, first_cause
from ...protocol.methods import SessionConfigure, SessionSuspend, TurnStart
from ...providers.config.environment import Environment
from ...providers.holder.remote_agent import RemoteAgent
from ...providers.process.manager import session_of, tree_name
from ..changes import migration
from ..changes.host import Noted
from ..changes.removals import Removals
from ..changes.services import Workspaces
from ..hooks.notifier import Notifier
from ..sandbox.box import Box
from ..store.queries import StorageFailed
from .actor import environment, files, snapshot
from .actor.actor import Actor
from .actor.checkpointer import Checkpointer
from .actor.mailbox import Mailbox, Pending
from .actor.resources import Resources
from .core.inputs import Adopt, Drain, Leave, Note, Open, RecordJob, Recover, Request, Shutdown
from .core.machine import shutting_down
from .core.restarts import can_adopt
from .core.state import Profile, State

logger = logging.getLogger(__name__)

_LONGEST_BACKOFF = 30.0


class Damaged(StorageError):
    def __init__(self, session_id: str) -> None:
        message = f"The journal's record of session {session_id} is damaged. Delete it, or restore a backup."
        super().__init__(message)


class Supervisor:
    def __init__(self, resources: Resources, nursery: trio.Nursery) -> None:
        self.resources = resources
        self.nursery = nursery
        self._mailboxes: dict[str, Mailbox] = {}
        self._purges: dict[str, Pending] = {}
        self._notifier = Notifier(
            resources.trees,
            nursery,
            resources.journal.outbox,
            lambda: resources.safeguards.hooks,
            resources.console,
        )
        self.workspaces = Workspaces(
            self, resources.trees, resources.journal, resources.home, lambda: resources.safeguards.worktrees
        )
        self.removals = Removals(self.workspaces)
        self._draining = self._closing = False

    @property
    def awake(self) -> int:
        return len(self._mailboxes)

    def state(self, session_id: str, *, with_tools: bool = True) -> State:
        """The session as it was last committed. Its open tool calls may be many, so they can be left out."""
        stored = self.resources.journal.load(session_id, with_tools=with_tools)
        try:
            return snapshot.read(*stored)
        except Exception as exc:
            raise Damaged(session_id) from exc

    def profile(self, session_id: str) -> Profile:
        return self.state(session_id, with_tools=False).profile

    def ask(self, session_id: str, request: Request) -> Pending:
        """Put a command in the session's mailbox, waking its actor if need be. Does not yield."""
        work = request.turn.request if isinstance(request, RecordJob) and request.turn else request
        if self._closing or (self._draining and isinstance(work, TurnStart | SessionConfigure | Open)):
            raise shutting_down()
        if session_id not in self._mailboxes:
            self.state(session_id)
            self._mailboxes[session_id] = Mailbox()
            self.nursery.start_soon(self._supervise, session_id, name=f"session {session_id}")
        return self._mailboxes[session_id].ask(request)

    def callers_environment(self, session_id: str) -> Environment:
        """The session's variables as they were given: with no provider's keys, and fitted to no tree."""
        return environment.resolve(self.resources, environment.load(self.resources, self.profile(session_id)))

    def sandbox_of(self, session_id: str) -> Box | None:
        with suppress(Refused):  # The session is deleted or damaged, so nothing runs its files.
            return environment.sandbox_of(self.resources, self.profile(session_id))
        return None

    async def suspend_all_in(self, worktree: str) -> None:
        for session_id in self.resources.journal.working_in(worktree):
            if (state := self.state(session_id, with_tools=False)).turn:
                message = f"A turn is running in the sandbox of {worktree}, so its files cannot be changed"
                raise Busy(f"{message} from outside. Wait for it, or cancel it.")
            if state.process:
                await self.ask(session_id, SessionSuspend(session_id)).wait()

    async def note(self, session_id: str, event: Noted, for_agent: str | None = None) -> bool:
        """Record an event, and give the agent `for_agent` with its next prompt. False if that has to wait."""
        with self.containing(session_id):
            await self.ask(session_id, Note(event, for_agent)).wait()
            return True
        return not self.resources.journal.holds(session_id)

    async def _supervise(self, session_id: str) -> None:
        mailbox, problem, backoff = self._mailboxes[session_id], None, 0.0
        while True:
            began, recovering = trio.current_time(), problem is not None
            if problem := await self._run_actor(session_id, mailbox, problem):
                # Whatever went wrong, and whether or not it can be recorded, no agent runs unsupervised.
                if agent := self.resources.agents.get(session_id):
                    await agent.kill()
                if recovering:
                    self.resources.unrecorded[session_id] = problem
                    self.resources.journal.tell_observers(session_id)
                mailbox.refuse_all(Refused.because(problem))
                if self._closing or problem.reason == Reason.NOT_FOUND:
                    break
                backoff = backoff if trio.current_time() - began < _LONGEST_BACKOFF else 0.0
                await mailbox.wait(trio.current_time() + backoff)
                backoff = min(2 * backoff + 0.1, _LONGEST_BACKOFF)
            # A command can arrive while the actor's nursery closes. Nothing yields from here to the `del`.
            elif not mailbox:
                break
        del self._mailboxes[session_id]
        if agent := self.resources.agents.pop(session_id, None):
            agent.release()
        self.resources.unrecorded.pop(session_id, None)
        with self.containing(session_id):
            if session_id in self.resources.journal.erased():
                self.purge(session_id)

    def purge(self, session_id: str) -> Pending:
        """Begin to remove what an erased session has left on disk, unless that is under way."""
        if session_id not in self._purges:
            self._purges[session_id] = Pending()
            self.nursery.start_soon(self._purge, session_id)
        return self._purges[session_id]

    async def _purge(self, session_id: str) -> None:
        refusal = None
        try:
            await files.remove(self.resources.folder_of(session_id))
            await self.resources.journal.purge(session_id)
        except Exception as exc:
            cause = self._log_failure(session_id, exc)
            message = "The session is deleted, but its space is not free yet. The next start tries again."
            refusal = Refused.of(cause.reason, f"{message} {cause.message}")
        self._purges.pop(session_id).settle(refusal)

    async def _run_actor(self, session_id: str, mailbox: Mailbox, earlier: Problem | None) -> Problem | None:
        """Returns the problem that made the actor fail, or None if it ended normally."""
        problem = None
        try:
            async with trio.open_nursery() as nursery:
                state, ask = self.state(session_id), partial(self.ask, session_id)
                checkpointer = Checkpointer(self.workspaces, self.nursery, ask)
                await Actor(state, mailbox, self.resources, self._notifier, checkpointer, nursery).run(
                    earlier
                )
                nursery.cancel_scope.cancel()
        except* Exception as group:  # The exception may come together with a cancellation.
            problem = self._log_failure(session_id, group)
        return problem

    def refusal_for(self, session_id: str, exc: Exception) -> Refused:
        return exc if isinstance(exc, Refused) else Refused.because(self._log_failure(session_id, exc))

    @contextmanager
    def containing(self, session_id: str) -> Iterator[None]:
        """Log any failure of the block. This is for clean-up, whose result no client waits for."""
        try:
            yield
        except Exception as exc:
            self.refusal_for(session_id, exc)

    def _log_failure(self, session_id: str, exc: BaseException) -> Problem:
        if isinstance(cause := first_cause(exc), Refused):
            if isinstance(cause, StorageFailed):
                logger.error("Session %s: %s", session_id, cause)
            return Problem(cause.reason, str(cause))
        self.resources.counters["actorFailures"] += 1
        logger.error("Session %s hit a bug, and restarts from the journal.", session_id, exc_info=exc)
        return Problem(Reason.INTERNAL, f"{as_refusal(cause)} Try again.")

    async def _ask_each(self, requests: Mapping[str, Request], *, closing: bool = False) -> None:
        answers = {}
        for session_id, request in requests.items():
            try:
                answers[session_id] = self.ask(session_id, request)
            except Refused as refusal:
                logger.warning("Session %s: %s", session_id, refusal)
        self._closing |= closing
        for session_id, answer in answers.items():
            try:
                await answer.wait()
            except Refused as refusal:
                logger.warning("Session %s: %s", session_id, refusal)

    async def recover(self) -> None:
        """Adopt the agents that outlived the last daemon, close whatever else is open, and run the queues."""
        resources = self.resources
        for session_id in resources.journal.erased():
            self.purge(session_id)
        self._notifier.resume()
        await self.workspaces.repair()
        adoptions = await self._claim_agents()
        await self._ask_each(adoptions)
        for session_id in (others := [id for id in resources.journal.wakeful() if id not in adoptions]):
            with self.containing(session_id):
                if worktree := self.state(session_id).unused_worktree:
                    await self.removals.discard(worktree)
        keep, versions = resources.supervision.orphan_timeout > 0, resources.holders.incompatible
        await self._ask_each({id: Recover(None, keep, versions.get(id)) for id in others})
        await self.workspaces.resume()
        await self.removals.resume()
        self.nursery.start_soon(self._open_workspaces)

    async def _open_workspaces(self) -> None:
        """Opening a workspace moves any refs of an earlier version out of the user's repository."""
        for session_id in self.resources.journal.with_worktrees():
            await trio.lowlevel.checkpoint()
            with self.containing(session_id):
                if not migration.is_done(self.workspaces.home, session_id):
                    state = self.state(session_id, with_tools=False)
                    if state.profile.worktree and not state.provisional:
                        async with self.workspaces.open(state.profile.worktree, session_id):
                            pass

    async def _claim_agents(self) -> dict[str, Adopt]:
        """Give each held agent to its session, and kill those of which the journal knows nothing."""
        adoptions = {}
        async with trio.open_nursery() as nursery:
            for agent, held, away in self.resources.holders.take_found():
                state, session_id = State(), session_of(agent.name)
                with suppress(Refused):
                    state = self.state(session_id)
                if not state.process or agent.name != tree_name(session_id, state.generation):
                    nursery.start_soon(_discard, agent)
                    continue
                self.resources.agents[session_id] = agent
                batches = range(held.acknowledged, held.sent + 1)
                if not held.killing and can_adopt(state, held.pid, batches, held.orders):
                    adoptions[session_id] = Adopt(held.orders, away)
        return adoptions

    async def drain(self) -> None:
        """Refuse new work, and wait for the running turns. Queued prompts are left for the next start."""
        self._draining = True
        await self._ask_each(dict.fromkeys(self._mailboxes, Drain()))

    async def shut_down(self, *, for_a_successor: bool = False) -> None:
        """End every turn and tree, or leave the busy ones to a successor. No command is taken afterwards."""
        hooks_deadline = trio.current_time() + self.resources.supervision.kill_grace
        request = Leave() if for_a_successor else Shutdown()
        await self._ask_each(dict.fromkeys(self._mailboxes, request), closing=True)
        with trio.move_on_at(hooks_deadline):
            await self._notifier.finish()


async def _discard(agent: RemoteAgent) -> None:
    await agent.kill()
    agent.release()


@asynccontextmanager
async def open_supervisor(resources: Resources) -> AsyncIterator[Supervisor]:
    """Recover on the way in. On the way out, cancel the actors, which leaves their agents running."""
    async with trio.open_nursery() as nursery:
        supervisor = Supervisor(resources, nursery)
        await supervisor.recover()
        yield supervisor
        nursery.cancel_scope.cancel()
