"""Deletes the sessions that have been inactive for long, one at a time, and spares any with work to lose."""

import time
from collections.abc import AsyncIterator
from contextlib import closing

import trio

from ...protocol import methods as m
from ...protocol import results
from ...protocol.errors import Reason, Refused
from ...protocol.home import Home
from ...protocol.text import clip
from ..sessions.api import Expire, Sessions
from ..store.reader import JournalReader
from .disk import database_size, size_of

#: The most sessions that each list of a result names.
_LISTED = 1000
_PAGE = 100


def _why_in_use(session: m.Session) -> str | None:
    if session.working or session.process:
        return "its agent is awake" if session.process else "its job is open"
    return "it has queued prompts" if session.queue else None


class Pruning:
    def __init__(self, sessions: Sessions, home: Home, request: m.SessionPrune) -> None:
        self._sessions = sessions
        self._home = home
        self._request = request
        self._pruned: set[str] = set()
        #: A session is taken to have the same share of the index as of the journal.
        self._with_index = 1 + database_size(home.search_index) / max(1, database_size(home.journal))

    async def run(self) -> results.Pruned:
        result = results.Pruned(pruned=[], prunedCount=0, bytes=0, spared=[], sparedCount=0)
        async for session in self._old_sessions():
            id, title = session.session_id, session.title and clip(session.title, 100)
            try:
                size, deleted = await self._prune(session)
            except Refused as refusal:
                if self._sessions.exists(id):
                    result["sparedCount"] += 1
                    if result["sparedCount"] <= _LISTED:
                        result["spared"].append(
                            {"sessionId": id, "title": title, "why": clip(str(refusal), 300)}
                        )
                elif refusal.reason != Reason.NOT_FOUND:
                    raise
            else:
                result["prunedCount"] += 1
                result["bytes"] += size
                if result["prunedCount"] <= _LISTED:
                    active = session.last_active or session.created
                    result["pruned"].append(
                        {"sessionId": id, "title": title, "lastActive": active, "bytes": size}
                    )
                    if "trash" in deleted:
                        result["pruned"][-1]["trash"] = deleted["trash"]
        return result

    async def _old_sessions(self) -> AsyncIterator[m.Session]:
        until, cursor = time.time() - self._request.older_than, None
        while True:
            wanted = m.SessionList(
                archived=True, cursor=cursor, limit=_PAGE, until=until, within=self._request.within
            )
            page, cursor = await self._sessions.listing(wanted)
            for session in page:
                yield session
            if cursor is None:
                return

    async def _prune(self, session: m.Session) -> tuple[int, m.Deleted]:
        """Returns about how many bytes that frees. Raises `Refused` to spare the session."""
        id, paths = session.session_id, [str(self._home.sessions / session.session_id)]
        if why := _why_in_use(session) or self._why_delegating(id):
            raise Refused(Reason.BUSY, why)
        if worktree := session.worktree:
            # `session.delete` would let a session go while another shares its worktree.
            if work := await self._sessions.removals.work_at_risk(worktree, id):
                raise Refused(Reason.UNSAVED_WORK, f"its worktree has {work}")
            if set(self._sessions.in_same_worktree(id)) <= {id} | self._pruned:
                paths.append(worktree.path)
        size = await trio.to_thread.run_sync(self._measure, id, paths)
        deleted = m.Deleted()
        if not self._request.dry_run:
            deleted = await self._sessions.delete(Expire(id, last_seq=session.last_seq))
        if worktree:
            self._pruned.add(id)
        return size, deleted

    def _why_delegating(self, session_id: str) -> str | None:
        for task in self._sessions.delegation.open_tasks_with(session_id):
            if task.caller == session_id:
                return f"it waits for its child {task.child}"
            return f"its parent {task.caller} waits for its result"
        return None

    def _measure(self, session_id: str, paths: list[str]) -> int:
        with closing(JournalReader(self._home.journal)) as journal:
            return round(journal.size(session_id) * self._with_index) + size_of(*paths)
