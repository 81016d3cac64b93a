"""Deletes the sessions that have been inactive for long, and spares any with work to lose."""

import time
from collections.abc import AsyncIterator, Iterable
from contextlib import closing
from typing import TypeAlias

import trio

from ...protocol import methods as m
from ...protocol.errors import Busy, Reason, Refused, UnsavedWork
from ...protocol.home import Home
from ...protocol.text import clip
from ..changes.unlanded import Glance, glance
from ..changes.unsaved import nested_checkouts
from ..sessions.api import Expire, Sessions
from ..store.reader import JournalReader
from .disk import database_size, size_of

#: The most sessions that each list of a result names.
_LISTED = 1000
#: The sessions of a page are deleted together, so that they share each sync of the journal.
_PAGE = 32
_WORKTREES_AT_ONCE = 6

#: The bytes that a deletion frees and its result, or why the session is spared.
_Outcome: TypeAlias = tuple[int, m.Deleted] | Refused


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

    async def run(self) -> m.Pruned:
        result = m.Pruned(pruned=[], prunedCount=0, bytes=0, spared=[], sparedCount=0)
        async for page in self._old_sessions():
            outcomes = await self._prune_together(page)
            for session in page:
                self._add(result, session, outcomes[session.session_id])
        return result

    def _add(self, result: m.Pruned, session: m.Session, outcome: _Outcome) -> None:
        id, title = session.session_id, session.title and clip(session.title, 100)
        if not isinstance(outcome, Refused):
            size, deleted = outcome
            result["prunedCount"] += 1
            result["bytes"] += size
            if result["prunedCount"] <= _LISTED:
                active = session.last_active or session.created
                row = m.PrunedSession(sessionId=id, title=title, lastActive=active, bytes=size)
                result["pruned"].append(row | {"trash": deleted["trash"]} if "trash" in deleted else row)
        elif self._sessions.exists(id):
            result["sparedCount"] += 1
            if result["sparedCount"] <= _LISTED:
                result["spared"].append({"sessionId": id, "title": title, "why": clip(str(outcome), 300)})
        elif outcome.reason != Reason.NOT_FOUND:
            raise outcome

    async def _prune_together(self, page: list[m.Session]) -> dict[str, _Outcome]:
        outcomes: dict[str, _Outcome] = {}
        stored = await trio.to_thread.run_sync(self._stored_bytes, page)
        worktrees = {one.session_id: one.worktree for one in page if one.worktree and not _why_in_use(one)}
        seen = await glance(self._sessions, worktrees)

        async def prune_in_turn(sessions: Iterable[m.Session]) -> None:
            for session in sessions:
                id = session.session_id
                try:
                    outcomes[id] = await self._prune(session, stored[id], seen.get(id))
                except Refused as refusal:
                    outcomes[id] = refusal

        glanced = [one for one in page if one.session_id in seen]
        entangled = [one for one in glanced if not self._is_apart(one.session_id, seen[one.session_id])]
        apart = iter([one for one in glanced if one not in entangled])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(prune_in_turn, entangled)
            for _ in range(_WORKTREES_AT_ONCE):
                nursery.start_soon(prune_in_turn, apart)
            for session in page:
                if session.session_id not in seen:
                    nursery.start_soon(prune_in_turn, [session])
        return outcomes

    def _is_apart(self, id: str, seen: Glance | None) -> bool:
        """Whether deleting another session leaves what this one would lose as it is.

        Two sessions may share a worktree, or the commits of each may be held only by the other's branch.
        """
        return bool(seen and seen.rests_on_trunk) and self._sessions.in_same_worktree(id) == [id]

    async def _old_sessions(self) -> AsyncIterator[list[m.Session]]:
        until, cursor = time.time() - self._request.older_than, None
        while True:
            wanted = m.SessionList(
                archived=True, cursor=cursor, limit=_PAGE, until=until, within=self._request.within
            )
            page, cursor = await self._sessions.describe.listing(wanted)
            yield page
            if cursor is None:
                return

    async def _prune(self, session: m.Session, stored: int, seen: Glance | None) -> tuple[int, m.Deleted]:
        """Returns about how many bytes that frees. Raises `Refused` to spare the session."""
        id, paths = session.session_id, [str(self._home.sessions / session.session_id)]
        if why := _why_in_use(session) or self._why_needed(id):
            raise Busy(why)
        if worktree := session.worktree:
            if work := await self._work_in(worktree, id, seen):
                raise UnsavedWork(f"its worktree has {work}")
            if set(self._sessions.in_same_worktree(id)) <= {id} | self._pruned:
                paths.append(worktree.path)
        size = stored + await trio.to_thread.run_sync(size_of, *paths)
        deleted = m.Deleted()
        if not self._request.dry_run:
            deleted = await self._sessions.delete(Expire(id, last_seq=session.last_seq))
        if worktree:
            self._pruned.add(id)
        return size, deleted

    async def _work_in(self, worktree: m.Worktree, id: str, seen: Glance | None) -> str | None:
        """Where a glance is enough, git looks only once: just before the worktree is removed."""
        if seen and seen.work:
            return seen.work
        if self._is_apart(id, seen) and not await trio.to_thread.run_sync(nested_checkouts, worktree.path):
            return None
        return (await self._sessions.removals.examine(worktree, id)).summary

    def _why_needed(self, session_id: str) -> str | None:
        for task in self._sessions.delegation.open_tasks_with(session_id):
            if task.caller == session_id:
                return f"it waits for its child {task.child}"
            return f"its parent {task.caller} waits for its result"
        for follower in self._sessions.delegation.pending_after(session_id):
            return f"the job of {follower} waits to start from its work"
        return None

    def _stored_bytes(self, page: list[m.Session]) -> dict[str, int]:
        with closing(JournalReader(self._home.journal)) as journal:
            return {one.session_id: round(journal.size(one.session_id) * self._with_index) for one in page}
