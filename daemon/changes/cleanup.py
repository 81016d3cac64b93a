"""Removes deleted sessions' checkpoints and worktrees. Each removal is noted, for a restart to finish."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from ...protocol.convert import from_json, to_json
from ...protocol.errors import Reason, Refused
from ...protocol.methods import Worktree
from ...protocol.text import dumps, loads
from ..store.journal import Journal
from ..system.home_files import write_atomically
from .checkpoints import CheckpointStore
from .undone import undone_work
from .worktrees import Worktrees

logger = logging.getLogger(__name__)


def _read(note: Path) -> tuple[Worktree, str | None] | None:
    try:
        return from_json(fields := loads(note.read_text("utf-8")), Worktree), fields.get("sessionId")
    except Exception as exc:  # cattrs raises many kinds of exception.
        logger.warning("Cannot read %s (%s), so a worktree may be left behind. Delete the file.", note, exc)
        return None


class Removals:
    def __init__(
        self, folder: Path, journal: Journal, worktrees: Worktrees, checkpoints: CheckpointStore
    ) -> None:
        self._folder = folder
        self._journal = journal
        self._worktrees = worktrees
        self._checkpoints = checkpoints

    @asynccontextmanager
    async def owing(self, worktree: Worktree, session_id: str, *, force: bool) -> AsyncIterator[None]:
        """After the block, remove the session's checkpoints, and the worktree if no session works there."""
        # A session's checkpoints go with it even if the worktree stays for another session.
        if not force and (work := await undone_work(self._worktrees.git, worktree, session_id)):
            raise Refused(Reason.UNSAVED_WORK, f"The session has {work}. Keep them, or delete by force.")
        note = self._folder / f"removal-{secrets.token_hex(6)}.json"
        with suppress(OSError):  # On a full disk, deleting must still work.
            await trio.to_thread.run_sync(
                write_atomically, note, dumps(to_json(worktree) | {"sessionId": session_id})
            )
        try:
            yield
        except Refused:
            note.unlink(missing_ok=True)
            raise
        await self._remove_if_unused(note, worktree, session_id, force=force)

    async def resume(self) -> None:
        """Finish the noted removals. None is forced: the user may have worked in the worktree since."""
        for note in self._folder.glob("removal-*.json"):
            try:
                if noted := _read(note):
                    await self._remove_if_unused(note, *noted, force=False)
            except Exception:
                logger.exception("The removal noted in %s failed. The next start tries it again.", note)

    async def _remove_if_unused(
        self, note: Path, worktree: Worktree, session_id: str | None, *, force: bool
    ) -> None:
        if session_id and not self._journal.holds(session_id):
            with suppress(Refused):  # The repository may be gone.
                await self._checkpoints.forget(worktree, session_id)
        if not self._journal.working_in(worktree.path):
            # `remove` checks again for unsaved work, which the agent may have added before it was stopped.
            await self._worktrees.remove(worktree, force=force)
        note.unlink(missing_ok=True)
