"""Starts actors on demand, and contains their failures.

A session with nothing to do has no task and no entry here. An actor that fails is not repaired:
its agent is killed, and a new actor starts from what the journal holds.
"""

import hashlib
import json
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from ..protocol import acp
from ..protocol.convert import to_json
from ..protocol.errors import Problem, Reason, Refused, first_cause
from ..protocol.events import Event
from ..protocol.methods import SessionConfigure, SessionCreate, SessionDelete, TurnStart
from ..protocol.text import clip
from .journal import StorageFailed, no_such_session
from .session import folder, snapshot
from .session.actor import Actor, Surroundings
from .session.inputs import Drain, Open, Recover, Request, Shutdown
from .session.machine import shutting_down
from .session.mailbox import Mailbox, Pending
from .session.state import Profile, State
from .session.turns import no_such_turn

logger = logging.getLogger(__name__)

_LONGEST_BACKOFF = 30.0


class Damaged(Refused):
    def __init__(self, session_id: str) -> None:
        message = f"The journal's record of session {session_id} is damaged. Delete it, or restore a backup."
        super().__init__(Reason.STORAGE_FAILED, message)


class Supervisor:
    def __init__(self, world: Surroundings, nursery: trio.Nursery) -> None:
        self.world = world
        self._nursery = nursery
        self._mailboxes: dict[str, Mailbox] = {}
        #: The creations under way that have a key, each with its fingerprint.
        self._creations: dict[str, tuple[str, Pending]] = {}
        self._draining = self._closing = False

    @property
    def awake(self) -> int:
        return len(self._mailboxes)

    def state(self, session_id: str) -> State:
        """The session as it was last committed."""
        stored = self.world.journal.load(session_id)
        try:
            return snapshot.read(*stored)
        except Exception as exc:
            raise Damaged(session_id) from exc

    def ask(self, session_id: str, request: Request) -> Pending:
        """Put a command in the session's mailbox, waking its actor if need be. Does not yield."""
        if self._closing or (self._draining and isinstance(request, TurnStart | SessionConfigure | Open)):
            raise shutting_down()
        if session_id not in self._mailboxes:
            self.state(session_id)
            self._mailboxes[session_id] = Mailbox()
            self._nursery.start_soon(self._keep, session_id, name=f"session {session_id}")
        return self._mailboxes[session_id].ask(request)

    async def _keep(self, session_id: str) -> None:
        mailbox, problem, backoff = self._mailboxes[session_id], None, 0.0
        while True:
            began = trio.current_time()
            try:
                async with trio.open_nursery() as nursery:
                    await Actor(self.state(session_id), mailbox, self.world, nursery).run(problem)
                    nursery.cancel_scope.cancel()
            except Exception as exc:
                problem = self._blame(session_id, exc)
                mailbox.refuse_all(Refused.because(problem))
                if self._closing or problem.reason == Reason.NOT_FOUND:
                    break
                backoff = backoff if trio.current_time() - began < _LONGEST_BACKOFF else 0.0
                await mailbox.wait(trio.current_time() + backoff)
                backoff = min(2 * backoff + 0.1, _LONGEST_BACKOFF)
            else:
                # Mail can come while the nursery closes. From this test to the `del`, nothing yields.
                if not mailbox:
                    break
                problem = None
        del self._mailboxes[session_id]

    def _blame(self, session_id: str, exc: BaseException) -> Problem:
        if isinstance(cause := first_cause(exc), Refused):
            if isinstance(cause, StorageFailed):
                logger.error("Session %s: %s", session_id, cause)
            return Problem(cause.reason, str(cause))
        self.world.counters["actorFailures"] += 1
        logger.error("Session %s hit a bug, and restarts from the journal.", session_id, exc_info=exc)
        message = f"Turnkeeper hit a bug ({type(cause).__name__}); the daemon's log has more. Try again."
        return Problem(Reason.INTERNAL, message)

    async def delete(self, session_id: str) -> None:
        try:
            await self.ask(session_id, SessionDelete(session_id)).wait()
        except Damaged:
            # It has no actor, and so no process: start-up swept away any that an earlier daemon left.
            await self.world.journal.erase(session_id)
            await folder.remove(self.world.folders / session_id)

    async def turn_ended(self, session_id: str, turn_id: str) -> Event:
        journal = self.world.journal
        while True:
            committed = journal.next_commit(session_id)
            if ended := journal.find(session_id, "turn.ended", turn_id):
                return ended
            if not journal.holds(session_id):
                raise no_such_session(session_id)
            if not journal.has(session_id, "turn.queued", turn_id):
                raise no_such_turn(turn_id)
            await committed.wait()

    async def create(self, request: SessionCreate) -> str:
        """The new session's id, once its agent is ready. A creation that fails leaves nothing behind."""
        fingerprint = hashlib.sha256(json.dumps(to_json(request), sort_keys=True).encode()).hexdigest()
        key, pending, session_id = request.key, Pending(), secrets.token_hex(6)
        if key is not None and key in self._creations:
            first_fingerprint, pending = self._creations[key]
        elif key is not None and (earlier := self.world.journal.created_with(key)):
            first_fingerprint = earlier[1]
            pending.settle(earlier[0])
        else:
            first_fingerprint = fingerprint
            if key is not None:
                self._creations[key] = fingerprint, pending
            # In our own nursery, so that a client that hangs up does not leave the job half done.
            self._nursery.start_soon(self._settle_creation, session_id, request, fingerprint, pending)
        if first_fingerprint != fingerprint:
            raise Refused(Reason.KEY_CONFLICT, "That key was used with other parameters. Use a new key.")
        try:
            return str(await pending.wait())
        except trio.Cancelled:
            if key is None:
                # The client has hung up, and with no key it cannot come back for the answer.
                with suppress(Refused):
                    self.ask(session_id, SessionDelete(session_id))
            raise

    async def _settle_creation(
        self, session_id: str, request: SessionCreate, fingerprint: str, pending: Pending
    ) -> None:
        try:
            await self._create(session_id, request, fingerprint)
            pending.settle(session_id)
        except Exception as exc:
            pending.settle(exc if isinstance(exc, Refused) else Refused.because(self._blame(session_id, exc)))
        if request.key is not None:
            del self._creations[request.key]

    async def _create(self, session_id: str, request: SessionCreate, fingerprint: str) -> None:
        if request.provider not in self.world.providers:
            known = ", ".join(self.world.providers)
            raise Refused(
                Reason.NOT_FOUND, f"There is no provider `{clip(request.provider)}`. Use one of: {known}."
            )
        cwd = _checked_directory(request.cwd)
        profile = Profile(
            session_id,
            request.provider,
            cwd,
            round(time.time(), 3),
            request.title,
            has_mcp_servers=bool(request.mcp_servers),
            chosen={name: value for name, value in request.config.items() if value is not None},
        )
        state = snapshot.write(State(profile, provisional=True))
        await self.world.journal.create(session_id, request.provider, cwd, request.key, fingerprint, state)
        try:
            if servers := acp.complete_mcp_servers(request.mcp_servers):
                await folder.store_mcp_servers(self.world.folders / session_id, servers)
            await self.ask(session_id, Open()).wait()
        except Refused:
            with suppress(Refused):
                await self.ask(session_id, SessionDelete(session_id)).wait()
            raise

    async def _tell_all(self, session_ids: list[str], request: Request, *, closing: bool = False) -> None:
        answers = {}
        for session_id in session_ids:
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
        """Close what the last daemon left open, and wake the sessions that have a queue."""
        await self._tell_all(self.world.journal.wakeful(), Recover())

    async def drain(self) -> None:
        """Refuse new work, and wait for the running turns. Queued prompts are left for the next start."""
        self._draining = True
        await self._tell_all(list(self._mailboxes), Drain())

    async def shut_down(self) -> None:
        """Interrupt every turn and kill every tree. No command is taken afterwards."""
        await self._tell_all(list(self._mailboxes), Shutdown(), closing=True)


def _checked_directory(cwd: str) -> str:
    if not os.path.isabs(cwd):  # noqa: PTH117
        fault = "is not an absolute path"
    elif not os.path.isdir(cwd):  # noqa: PTH112 - unlike Path.is_dir, this never raises
        fault = "is not a directory" if os.path.lexists(cwd) else "does not exist"
    elif not os.access(cwd, os.X_OK):
        fault = "cannot be entered"
    else:
        return cwd.rstrip("/") or "/"
    raise Refused(Reason.INVALID_PARAMS, f"The working directory `{clip(cwd, 1000)}` {fault}. Correct `cwd`.")


@asynccontextmanager
async def open_supervisor(world: Surroundings) -> AsyncIterator[Supervisor]:
    """Recover on the way in. On the way out, cancel what `shut_down` has not already stopped."""
    async with trio.open_nursery() as nursery:
        supervisor = Supervisor(world, nursery)
        await supervisor.recover()
        yield supervisor
        nursery.cancel_scope.cancel()
