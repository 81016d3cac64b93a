"""Removes deleted sessions' worktrees. Each removal is noted in a file first, so a restart can finish it."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from ...protocol.convert import from_json, to_json
from ...protocol.errors import Refused
from ...protocol.methods import Worktree
from ...protocol.text import dumps, loads
from ..store.journal import Journal
from ..system.home_files import write_atomically
from .worktrees import Worktrees

logger = logging.getLogger(__name__)


def _read(note: Path) -> Worktree | None:
    try:
        return from_json(loads(note.read_text("utf-8")), Worktree)
    except Exception as exc:  # cattrs raises many kinds of exception.
        logger.warning("Cannot read %s (%s), so a worktree may be left behind. Delete the file.", note, exc)
        return None


class Removals:
    def __init__(self, folder: Path, journal: Journal, worktrees: Worktrees) -> None:
        self._folder = folder
        self._journal = journal
        self._worktrees = worktrees

    @asynccontextmanager
    async def owing(self, worktree: Worktree, *, force: bool) -> AsyncIterator[None]:
        """Remove the worktree after the block, if by then no session works there."""
        note = self._folder / f"removal-{secrets.token_hex(6)}.json"
        with suppress(OSError):  # On a full disk, deleting must still work.
            await trio.to_thread.run_sync(write_atomically, note, dumps(to_json(worktree)))
        try:
            yield
        except Refused:
            note.unlink(missing_ok=True)
            raise
        await self._remove_if_unused(note, worktree, force=force)

    async def resume(self) -> None:
        """Finish the noted removals. None is forced: the user may have worked in the worktree since."""
        for note in self._folder.glob("removal-*.json"):
            try:
                if worktree := _read(note):
                    await self._remove_if_unused(note, worktree, force=False)
            except Exception:
                logger.exception("The removal noted in %s failed. The next start tries it again.", note)

    async def _remove_if_unused(self, note: Path, worktree: Worktree, *, force: bool) -> None:
        if not self._journal.working_in(worktree.path):
            # `remove` checks again for unsaved work, which the agent may have added before it was stopped.
            await self._worktrees.remove(worktree, force=force)
        note.unlink(missing_ok=True)
