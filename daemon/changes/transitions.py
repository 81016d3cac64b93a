"""Sees each change of a checkout to its end, through failures and restarts, and tells the sessions."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio
from attrs import field, frozen

from ...protocol import events
from ...protocol.backoff import backoff
from ...protocol.convert import from_json, to_json
from ...protocol.errors import Refused
from ...protocol.text import JsonObject
from ..git import restore
from ..git.command import Git
from ..git.snapshots import Snapshot
from ..git.transition import Transition
from ..sandbox.box import changed_outside
from ..store.journal import Journal
from ..system.sandboxed_trees import tree_around
from .host import Host
from .workspace import Workspace

logger = logging.getLogger(__name__)


@frozen
class Message:
    session_id: str
    notice: events.Notice
    for_agent: str


@frozen
class Purpose:
    #: "landing", "merge", "undo", "redo" or "set-up".
    action: str
    session_id: str
    #: What to say once the change has happened.
    messages: list[Message] = field(factory=list)


def _purpose(transition: Transition) -> Purpose:
    return from_json(transition.purpose, Purpose)


class Transitions:
    def __init__(self, host: Host, journal: Journal, notes: Path) -> None:
        """`notes` also holds each session's folder."""
        self._host = host
        self._journal = journal
        self._notes = notes
        #: The changes that no task is carrying out, and that could be neither finished nor taken back so far.
        self._unfinished: list[Transition] = []
        self._settling = trio.Lock()

    def unfinished(self, session_id: str) -> str | None:
        """Describe the session's unfinished change, if it has one."""
        ours = (one for one in self._unfinished if _purpose(one).session_id == session_id)
        return next((f"an unfinished {_purpose(one).action} in {one.place}" for one in ours), None)

    @asynccontextmanager
    async def changing(self, git: Git, checkout: str | None, purpose: Purpose) -> AsyncIterator[Transition]:
        """Hold the checkout's lock. Unless the block calls `complete`, nothing changes."""
        async with AsyncExitStack() as stack:
            if checkout and tree_around(checkout):
                # A process in the sandbox could swap a folder for a link just as a file is moved into it.
                await self._host.suspend_all_in(checkout)
                await stack.enter_async_context(
                    changed_outside(checkout, partial(self._folders_in, checkout))
                )
            transition = Transition.new(git, self._notes, checkout, to_json(purpose))
            await self.settle_in(transition.place)
            stack.push_async_callback(self._conclude_or_keep_trying, transition)
            await transition.begin()
            yield transition

    @asynccontextmanager
    async def restoring(
        self, workspace: Workspace, purpose: Purpose, target: Snapshot, label: JsonObject | None = None
    ) -> AsyncIterator[restore.Restoration]:
        """Make ready to put a checkpoint in the worktree. What that replaces is saved with the `label`."""
        checkpoints, worktree = workspace.checkpoints, workspace.worktree
        save = partial(checkpoints.take, label=label)
        async with self.changing(workspace.repository, worktree.path, purpose) as transition:
            yield await restore.prepare(transition, checkpoints.repository, target, worktree.branch, save)

    def _folders_in(self, worktree: str) -> list[Path]:
        return [self._notes / session_id for session_id in self._journal.working_in(worktree)]

    async def _conclude_or_keep_trying(self, transition: Transition) -> None:
        with trio.CancelScope(shield=True):
            try:
                await self._conclude(transition)
            except Refused as refusal:
                self._unfinished.append(transition)
                self._host.nursery.start_soon(self._keep_trying, transition, refusal)
                message = f"{refusal} Turnkeeper keeps trying to put it right."
                raise Refused.of(refusal.reason, message) from None

    async def settle_in(self, place: str) -> bool:
        """Settle the earlier changes there, or raise. Return whether that has finished one."""
        finished = False
        async with self._settling:
            for transition in [one for one in self._unfinished if one.place == place]:
                with trio.CancelScope(shield=True):
                    finished |= await self._conclude(transition)
                    self._unfinished.remove(transition)
        return finished

    async def _conclude(self, transition: Transition) -> bool:
        happened, told = await transition.settle(), True
        for message in _purpose(transition).messages if happened else ():
            told &= await self._host.note(message.session_id, message.notice, message.for_agent)
        if told:  # Otherwise the next daemon finds the note, and tells them.
            transition.forget()
        return happened

    async def _keep_trying(self, transition: Transition, refusal: Refused) -> None:
        purpose, pauses = _purpose(transition), backoff(1, 60)
        title = f"The {purpose.action} in {transition.place} is half done"
        logger.warning("%s: %s", title, refusal)
        notice = events.Notice("error", title, str(refusal), "unfinished_change")
        await self._host.note(purpose.session_id, notice)
        while transition in self._unfinished:
            await trio.sleep(next(pauses))
            with suppress(Refused):
                await self.settle_in(transition.place)
        verdict = "finished" if transition.is_done else "taken back"
        title = f"The {purpose.action} in {transition.place} has been {verdict}"
        await self._host.note(purpose.session_id, events.Notice("info", title, None, "unfinished_change"))

    async def repair(self, git: Git) -> None:
        for path in Transition.notes_in(self._notes):
            try:
                self._unfinished.append(transition := await Transition.load(git, path))
                await transition.settle()
            except Refused as refusal:
                logger.warning("Cannot settle the change that %s notes: %s", path, refusal)

    async def resume(self) -> None:
        async with self._settling:
            for transition in [*self._unfinished]:
                try:
                    await self._conclude(transition)
                    self._unfinished.remove(transition)
                except Refused as refusal:
                    self._host.nursery.start_soon(self._keep_trying, transition, refusal)
