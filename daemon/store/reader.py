"""Reads the journal from a thread, through a connection of its own. Blocking.

Each read is brief, because the journal's log cannot be emptied while one is under way.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from ...protocol.limits import MIB
from ...protocol.methods import SessionList
from . import session_query
from .queries import Queries, storage_errors

_ROWS = 1000
_HEADS = f"""
    SELECT number, id, coalesce((SELECT max(seq) FROM events WHERE session = id), 0),
        coalesce(iif(json_valid(profile), {session_query.TITLE}, NULL), '')
    FROM sessions
"""


class Head(NamedTuple):
    """Where a session has got to. A later session has a higher `number`."""

    number: int
    id: str
    seq: int
    title: str


class JournalReader(Queries):
    def _heads(self, condition: str, value: object) -> list[Head]:
        return list(map(Head._make, self._rows(f"{_HEADS} WHERE {condition}", value)))

    def head(self, session_id: str) -> Head | None:
        return next(iter(self._heads("id = ?", session_id)), None)

    def heads(self) -> Iterator[Head]:
        after = 0
        while found := self._heads(f"number > ? ORDER BY number LIMIT {_ROWS}", after):
            yield from found
            after = found[-1].number

    def matching(self, wanted: SessionList) -> list[int]:
        """The sessions' numbers."""
        return [int(cursor) - 1 for _, cursor in self.sessions(wanted)]

    def size(self, session_id: str) -> int:
        """The bytes of the session's events and state."""
        sql = """
            SELECT (SELECT total(length(CAST(body AS BLOB))) FROM events WHERE session = ?1)
                + (SELECT total(length(profile)) FROM sessions WHERE id = ?1)
                + (SELECT total(length(activity)) FROM snapshots WHERE session = ?1)
        """
        return int(self._rows(sql, session_id)[0][0])

    def events(self, session_id: str, after: int) -> list[tuple[int, bytes]]:
        """The seq and JSON text of the next events, up to about a megabyte. The text may be damaged."""
        sql = "SELECT seq, CAST(body AS BLOB) FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
        rows, room = [], MIB
        with storage_errors(), closing(self._reader.execute(sql, (session_id, after, _ROWS))) as cursor:
            for row in cursor:
                rows.append(row)
                if (room := room - len(row[1])) < 0:
                    break
        return rows
