"""What can be read from the journal.

Reads have a connection of their own, on the event loop, and see only complete commits: so nothing
uncommitted can reach a client. A read is an index lookup or a bounded page, except for the searches:
`holders`, and `sessions` when few of them match.
"""

import codecs
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from attrs import define

from ...protocol import events
from ...protocol.convert import from_json
from ...protocol.errors import NotFound, Refused, StorageError
from ...protocol.events import Event
from ...protocol.limits import PAGE_BYTES
from ...protocol.methods import SessionList, Worktree
from ...protocol.text import JsonObject, clip
from . import session_query

NO_LIMIT = 2**63 - 1
# A damaged event is read as a notice with the same seq, so that cursors work and the rest can be read.
_BODY = """
    CASE WHEN body GLOB '{"seq":*' AND json_valid(body) THEN body ELSE json_object(
        'seq', seq, 'time', 0, 'type', 'notice', 'severity', 'error', 'code', 'damaged',
        'title', 'This event is damaged in the journal'
    ) END
"""


@define(eq=False)
class Page:
    """Consecutive events, as JSON text, from seq `first` to `last`."""

    bodies: list[str]
    first: int
    last: int
    more: bool

    def events(self) -> list[Event]:
        return [Event.from_json(json.loads(body)) for body in self.bodies]


def size(body: str) -> int:
    """The bytes that an event takes in a frame, with its comma."""
    return 1 + (len(body) if body.isascii() else len(body.encode()))


class StorageFailed(StorageError):
    def __init__(self, cause: sqlite3.Error) -> None:
        full = "full" in str(cause)
        advice = "Free some space, as with `turnkeeper rm`" if full else "Check the disk that holds it"
        message = f"The journal failed ({cause}). {advice}, then try again."
        super().__init__(message)


def no_such_session(session_id: str) -> Refused:
    return NotFound(f"There is no session `{clip(session_id)}`. Check its id.")


class Item(NamedTuple):
    """One of the many things that a session may have open. A `value` of None removes it."""

    kind: str
    #: None stands for all of the kind, which only a removal may name.
    name: str | None
    value: str | None


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise  # These mean a bug in Turnkeeper, not a fault of the disk.
    except sqlite3.Error as exc:
        raise StorageFailed(exc) from exc


class Queries:
    def __init__(self, path: Path) -> None:
        with storage_errors():
            self._reader = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
        self._reader.text_factory = lambda data: data.decode(errors="replace")
        self._reader.create_function("folded", 1, session_query.folded, deterministic=True)

    def close(self) -> None:
        self._reader.close()

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with storage_errors():
            return self._reader.execute(sql, values).fetchall()

    def _first(self, sql: str, *values: object) -> str | None:
        return next((text for (text,) in self._rows(sql, *values)), None)

    def holds(self, session_id: str) -> bool:
        return bool(self._rows("SELECT 1 FROM sessions WHERE id = ?", session_id))

    def require(self, session_id: str) -> None:
        if not self.holds(session_id):
            raise no_such_session(session_id)

    def last_seq(self, session_id: str) -> int:
        """Raises `not_found` if there is no such session, as `load` does."""
        sql = "SELECT (SELECT max(seq) FROM events WHERE session = id) FROM sessions WHERE id = ?"
        for (seq,) in self._rows(sql, session_id):
            return int(seq or 0)
        raise no_such_session(session_id)

    def load(self, session_id: str, *, with_tools: bool = True) -> tuple[str, str, int, list[Item], int]:
        """The profile, the activity, the seq of the last event that they reflect, the items and the batch."""
        sql = """
            SELECT profile, activity, (SELECT max(seq) FROM events WHERE session = id), batch
            FROM sessions JOIN snapshots ON session = id WHERE id = ?
        """
        only = "" if with_tools else "AND kind IN ('queue', 'approvals', 'questions')"
        items = f"SELECT kind, name, value FROM items WHERE session = ? {only} ORDER BY rowid"
        # Read both in one transaction, since a thread may commit between the two statements.
        with storage_errors(), self._reader:
            self._reader.execute("BEGIN")
            for profile, activity, seq, batch in self._rows(sql, session_id):
                found = list(map(Item._make, self._rows(items, session_id)))
                return profile, activity, seq or 0, found, batch
        raise no_such_session(session_id)

    def created_with(self, key: str) -> tuple[str, str] | None:
        """The id and fingerprint of the session that this key made."""
        return next(iter(self._rows("SELECT id, fingerprint FROM sessions WHERE key = ?", key)), None)

    def holders(self, provider: str) -> dict[str, str]:
        """By the agent's own id for a conversation: the id of the session that holds it."""
        sql = """
            SELECT json_extract(profile, '$.agentSessionId'), id FROM sessions
            WHERE provider = ? AND json_valid(profile)
        """
        return dict(self._rows(sql, provider))

    def worktree_holder(self, path: str) -> str | None:
        """The id of a session whose worktree contains this path."""
        return self._first(
            "SELECT id FROM sessions WHERE worktree IS NOT NULL AND instr(?, worktree || '/') = 1", f"{path}/"
        )

    def worktree_path(self, session_id: str) -> str | None:
        return self._first("SELECT worktree FROM sessions WHERE id = ?", session_id)

    def working_in(self, worktree: str) -> list[str]:
        return [id for (id,) in self._rows("SELECT id FROM sessions WHERE worktree = ?", worktree)]

    def worktrees_apart_from(self, worktree: Worktree) -> list[Worktree]:
        """The repository's worktrees that came from another branch than this one did."""
        sql = """
            SELECT DISTINCT json_extract(profile, '$.worktree') FROM sessions
            WHERE worktree IS NOT NULL AND json_valid(profile)
            AND json_extract(profile, '$.worktree.repository') = ?
            AND json_extract(profile, '$.worktree.baseRef') IS NOT ?
        """
        rows = self._rows(sql, worktree.repository, worktree.base_ref)
        return [from_json(json.loads(text), Worktree) for (text,) in rows]

    def with_worktrees(self) -> list[str]:
        return [id for (id,) in self._rows("SELECT id FROM sessions WHERE worktree IS NOT NULL")]

    def wakeful(self) -> list[str]:
        """The sessions that have a process, a turn or a queue to run."""
        return [id for (id,) in self._rows("SELECT session FROM snapshots WHERE NOT dormant")]

    def wakeful_seqs(self) -> dict[str, int]:
        last = "SELECT coalesce(max(seq), 0) FROM events WHERE events.session = snapshots.session"
        return dict(self._rows(f"SELECT session, ({last}) FROM snapshots WHERE NOT dormant"))

    def erased(self) -> list[str]:
        """The sessions that have been erased, and not yet purged."""
        return [id for (id,) in self._rows("SELECT session FROM erasures")]

    def sessions(self, wanted: SessionList) -> list[tuple[str, str]]:
        """The id of each matching session, with the cursor of a list that begins at that session."""
        with storage_errors():
            return session_query.select(self._reader, wanted)

    def count(self) -> dict[str, int]:
        """The number of sessions in each state."""
        return dict(self._rows("SELECT label, count(*) FROM snapshots GROUP BY label"))

    def summary(self, session_id: str) -> tuple[float | None, Event | None]:
        """When the session was last active, and the event that is its last outcome."""
        sql = f"""
            SELECT active, iif(seq IS NULL, NULL, {_BODY}) FROM sessions JOIN summaries USING (number)
            LEFT JOIN events ON session = id AND seq = ending WHERE id = ?
        """
        for active, body in self._rows(sql, session_id):
            return active, body and Event.from_json(json.loads(body))
        return None, None

    def find(self, session_id: str, kind: str, name: str) -> Event | None:
        """A turn's, approval's or question's event. Kind "key" finds the event with that key's prompt."""
        sql = f"""
            SELECT {_BODY} FROM landmarks JOIN events USING (session, seq)
            WHERE session = ?1 AND kind = ? AND name = ? AND ?1 NOT IN erasures
        """
        for (body,) in self._rows(sql, session_id, kind, name):
            return Event.from_json(json.loads(body))
        return None

    def delivered_turns(self, session_id: str) -> list[str]:
        """The ids of the ended turns whose prompts reached the agent, oldest first."""
        sql = """
            SELECT name FROM landmarks INDEXED BY endings JOIN events USING (session, seq)
            WHERE session = ? AND kind = 'turn.ended'
                AND CASE WHEN json_valid(body) THEN json_extract(body, '$.delivered') END
            ORDER BY seq
        """
        return [name for (name,) in self._rows(sql, session_id)]

    def last_ended(self, session_id: str, count: int, before: int = NO_LIMIT) -> list[str]:
        """The ids of the last few turns to end, newest first."""
        sql = """
            SELECT name FROM landmarks INDEXED BY endings WHERE session = ? AND kind = 'turn.ended'
            AND seq < ? ORDER BY seq DESC LIMIT ?
        """
        return [name for (name,) in self._rows(sql, session_id, before, count)]

    def has(self, session_id: str, kind: str, name: str) -> bool:
        """Whether `find` would find an event. This does not read the event."""
        sql = "SELECT 1 FROM landmarks WHERE session = ?1 AND kind = ? AND name = ? AND ?1 NOT IN erasures"
        return bool(self._rows(sql, session_id, kind, name))

    def queued(self, session_id: str, turn_id: str) -> events.TurnQueued:
        queued = self.find(session_id, "turn.queued", turn_id)
        if not queued or not isinstance(queued.body, events.TurnQueued):
            raise StorageFailed(sqlite3.DatabaseError(f"the prompt of {turn_id} is damaged"))
        return queued.body

    def prompt(self, session_id: str, turn_id: str) -> list[JsonObject]:
        return self.queued(session_id, turn_id).prompt

    def excerpt(self, session_id: str, seq: int, offset: int) -> tuple[str, int | None] | None:
        """Some of an event's JSON text from this byte on, and where the rest begins if there is any."""
        for (row,) in self._rows("SELECT rowid FROM events WHERE session = ? AND seq = ?", session_id, seq):
            with storage_errors(), self._reader.blobopen("events", "body", row, readonly=True) as body:
                body.seek(min(offset, len(body)))
                data = body.read(PAGE_BYTES * 3 // 4)  # Quoted in JSON, each byte takes two at most.
                last = offset + len(data) >= len(body)
            text, used = codecs.utf_8_decode(data, "replace", last)
            return text, None if last else offset + used
        return None

    def page(
        self,
        session_id: str,
        after: int = 0,
        before: int = NO_LIMIT,
        limit: int = NO_LIMIT,
        backwards: bool = False,
    ) -> Page:
        """Events from one end of the range: `PAGE_BYTES` of them, or one if it is larger than that."""
        sql = f"""
            SELECT seq, {_BODY} FROM events WHERE session = ?1 AND seq > ? AND seq < ? AND ?1 NOT IN erasures
            ORDER BY seq {"DESC" if backwards else "ASC"}
        """
        rows: list[tuple[int, str]] = []
        room, more = PAGE_BYTES, False
        with storage_errors(), closing(self._reader.execute(sql, (session_id, after, before))) as cursor:
            for seq, body in cursor:
                room -= size(body)
                if more := len(rows) == limit or (room < 0 and bool(rows)):
                    break
                rows.append((seq, body))
        if backwards:
            rows.reverse()
        first, last = (rows[0][0], rows[-1][0]) if rows else (after + 1, after)
        return Page([body for _, body in rows], first, last, more)

    def pages(
        self,
        session_id: str,
        after: int = 0,
        before: int = NO_LIMIT,
        limit: int = 250,
        backwards: bool = False,
    ) -> Iterator[Page]:
        """The whole range, from one end. Each page is read only when it is asked for."""
        while True:
            yield (page := self.page(session_id, after, before, limit, backwards))
            if not page.more:
                return
            after, before = (after, page.first) if backwards else (page.last, before)
