"""`session.prune` and `daemon.disk`, and the tasks that apply `[retention]` and prepare for `ls`."""

import logging
import sqlite3
from collections.abc import Callable

import trio
from attrs import define, field

from ...protocol import methods as m
from ...protocol.errors import Refused
from ...protocol.home import Home
from ..changes import trash
from ..changes.unlanded import glance, worktrees_of
from ..config import Config
from ..search.api import Search
from ..sessions.api import Sessions
from ..store.queries import StorageFailed
from . import disk
from .prune import Pruning

logger = logging.getLogger(__name__)

#: A daemon that starts on demand may not live long, so its first look for expired sessions comes early.
_FIRST_WAIT, _SHORTEST_WAIT, _LONGEST_WAIT = 10, 1, 3600
_GLANCE_DELAY = 2


@define(eq=False, repr=False)
class Tidy:
    _sessions: Sessions
    _search: Search
    _home: Home
    _settings: Callable[[], Config]
    _reloaded: trio.Event = field(init=False, factory=trio.Event)

    async def prune(self, request: m.SessionPrune) -> m.Pruned:
        pruning = Pruning(self._sessions, self._home, request)
        if request.dry_run:
            return await pruning.run()
        async with self._search.updates.deleting():
            return await pruning.run()

    async def glance_at_suspended(self) -> None:
        """Examine each session's worktree once it is suspended, so that the next `ls` need not ask git."""
        changed, any_changed = set[str](), trio.Event()

        def note(session_id: str) -> None:
            changed.add(session_id)
            any_changed.set()

        with self._sessions.watch(note):
            while True:
                await any_changed.wait()
                await trio.sleep(_GLANCE_DELAY)
                ids, any_changed = changed - self._sessions.describe.awake().keys(), trio.Event()
                changed.clear()
                for id, worktree in (await worktrees_of(self._sessions, ids)).items():
                    # The lock keeps a deletion from removing the folders meanwhile.
                    async with self._sessions.workspaces.lock(worktree.path):
                        if self._sessions.exists(id):
                            await glance(self._sessions, {id: worktree})

    async def survey(self) -> m.Disk:
        folder = self._settings().safeguards.worktrees.folder
        try:
            return await trio.to_thread.run_sync(disk.survey, self._home, folder, abandon_on_cancel=True)
        except sqlite3.Error as exc:
            raise StorageFailed(exc) from exc

    def note_reload(self) -> None:
        self._reloaded.set()

    async def apply_retention(self) -> None:
        longest = _FIRST_WAIT
        while True:
            retention, self._reloaded = self._settings().retention, trio.Event()
            await trio.to_thread.run_sync(trash.expire, self._home.trash, retention.trash)
            shortest = min(filter(None, (retention.after, retention.trash, longest)))
            with trio.move_on_after(max(_SHORTEST_WAIT, shortest)):
                await self._reloaded.wait()
            longest = _FIRST_WAIT if self._reloaded.is_set() else _LONGEST_WAIT
            if retention.after and not self._reloaded.is_set():
                await self._expire(retention.after)

    async def _expire(self, after: float) -> None:
        try:
            result = await self.prune(m.SessionPrune(after))
        except Refused as refusal:
            logger.warning("Cannot delete the sessions that have expired: %s", refusal)
        else:
            if count := result["prunedCount"]:
                logger.info("Deleted %d expired sessions, and spared %d.", count, result["sparedCount"])
