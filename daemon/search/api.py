"""`session.search`."""

from contextlib import closing, suppress

import trio

from ...protocol import methods as m
from ...protocol.errors import Refused, StorageError
from ...protocol.home import Home
from ..sessions.api import Sessions
from ..store.queries import NO_LIMIT
from ..store.reader import JournalReader
from . import index_file, query
from .updates import Updates

_MOST_HITS = 500
_HITS_A_SESSION = 3


class Search:
    def __init__(self, sessions: Sessions, home: Home) -> None:
        self._sessions = sessions
        self._home = home
        self.updates = Updates(sessions, home)
        self._threads = trio.CapacityLimiter(2)

    async def find(self, request: m.SessionSearch) -> m.Hits:
        if request.session_id is not None:
            self._sessions.last_seq(request.session_id)  # This refuses a session that does not exist.
        limit = min(request.limit, _MOST_HITS)
        for last_try in (False, True):
            complete = await self.updates.catch_up(request.wait)
            try:
                matches = await trio.to_thread.run_sync(self._find, request, limit + 1, limiter=self._threads)
            except index_file.Damaged as exc:
                if not complete:
                    break  # The file may be in the middle of its creation.
                if last_try:
                    raise StorageError(f"The search index failed ({exc}).") from exc
                self.updates.rebuild()
            else:
                hits = await self._describe(matches[:limit])
                return {"hits": hits, "more": len(matches) > limit, "complete": complete}
        return {"hits": [], "more": False, "complete": False}

    def _find(self, request: m.SessionSearch, limit: int) -> list[query.Match]:
        allowed = None
        if (request.session_id, request.provider, request.since, request.within) != (None,) * 4:
            with closing(JournalReader(self._home.journal)) as journal:
                allowed = journal.matching(
                    m.SessionList(
                        provider=request.provider,
                        archived=True,
                        limit=NO_LIMIT,
                        id_prefix=request.session_id,
                        since=request.since,
                        within=request.within,
                    )
                )
        with index_file.opened(self._home.search_index) as index:
            return query.find(
                index, request.query, allowed, limit, limit if request.session_id else _HITS_A_SESSION
            )

    async def _describe(self, matches: list[query.Match]) -> list[m.Hit]:
        found: dict[str, m.Session] = {}
        for session_id in dict.fromkeys(match.session_id for match in matches):
            await trio.lowlevel.checkpoint()
            with suppress(Refused):  # The session may have been deleted a moment ago.
                found[session_id] = self._sessions.get(session_id)
        return [
            {
                "sessionId": match.session_id,
                "seq": match.seq,
                "time": match.time or session.created,
                "kind": match.kind,
                "title": session.title,
                "cwd": session.cwd,
                "snippet": "".join(match.parts),
                "parts": match.parts,
            }
            for match in matches
            if (session := found.get(match.session_id))
        ]
