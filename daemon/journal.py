"""Every session's events and snapshot, in one SQLite database.

Writes go through one connection, off the event loop, one at a time. Reads go through another, on
the loop, and see a commit only once it is complete: so nothing uncommitted can reach a client.
Every read is an index lookup or a bounded page, whatever the length of the history.
"""

import codecs
import json
import sqlite3
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import trio
from attrs import frozen

from ..protocol import events
from ..protocol.errors import Reason, Refused
from ..protocol.events import Event
from ..protocol.limits import PAGE_BYTES
from ..protocol.text import JsonObject, clip, dumps
from . import schema

_NO_END = 2**63 - 1
# An event that the disk has garbled keeps its place, so that cursors still count and the rest can be read.
_BODY = """
    CASE WHEN body GLOB '{"seq":*' AND json_valid(body) THEN body ELSE json_object(
        'seq', seq, 'time', 0, 'type', 'notice', 'severity', 'error', 'code', 'damaged',
        'title', 'This event is damaged in the journal'
    ) END
"""

_Statement: TypeAlias = tuple[str, Sequence[Sequence[object]]]


class StorageFailed(Refused):
    def __init__(self, cause: sqlite3.Error) -> None:
        message = f"The journal failed ({cause}). Check the disk that holds it, then try again."
        super().__init__(Reason.STORAGE_FAILED, message)


def no_such_session(session_id: str) -> Refused:
    return Refused(Reason.NOT_FOUND, f"There is no session `{clip(session_id)}`. Check its id.")


@frozen
class Snapshot:
    """A session's state, as JSON text. A part that is None has not changed."""

    label: str
    dormant: bool
    profile: str | None
    activity: str | None


@frozen
class Page:
    """Consecutive events, as JSON text, from seq `first` to `last`."""

    bodies: list[str]
    first: int
    last: int
    more: bool

    def events(self) -> list[Event]:
        return [Event.from_json(json.loads(body)) for body in self.bodies]


def _landmarks(event: Event) -> Iterator[tuple[str, str | None]]:
    match body := event.body:
        case events.TurnQueued() | events.TurnEnded():
            yield body.type, event.turn_id
            if isinstance(body, events.TurnQueued) and body.key is not None:
                yield "key", body.key
        case events.ApprovalRequested() | events.ApprovalResolved():
            yield body.type, body.approval_id
        case events.QuestionAsked() | events.QuestionResolved():
            yield body.type, body.question_id


class Journal:
    def __init__(self, path: Path, offload: Callable[..., Awaitable[Any]] = trio.to_thread.run_sync) -> None:
        """`offload` runs a blocking call. Under a mock clock, which threads would outrun, make it direct."""
        self._writer = schema.open_for_writing(path)
        self._reader = sqlite3.connect(path, isolation_level=None)
        self._reader.text_factory = lambda data: data.decode(errors="replace")
        # The kernel caches the file already, and an idle daemon should stay small.
        for connection in (self._reader, self._writer):
            connection.execute("PRAGMA cache_size = -512")
        self._offload = offload
        self._writing = trio.StrictFIFOLock()
        self._next_commits: WeakValueDictionary[str, trio.Event] = WeakValueDictionary()
        #: Each is called with a session's id when its snapshot changes or it is erased.
        self.observers: set[Callable[[str], None]] = set()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    # Writing

    def _transact(self, statements: list[_Statement], sync: bool) -> None:
        # In WAL mode, NORMAL survives the death of the process, and FULL a power cut as well.
        self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            for sql, rows in statements:
                self._writer.executemany(sql, rows)

    async def _write(
        self, session_id: str, statements: list[_Statement], *, sync: bool, changed: bool
    ) -> None:
        async with self._writing:
            with _storage_errors():
                await self._offload(self._transact, statements, sync)
        if (committed := self._next_commits.pop(session_id, None)) is not None:
            committed.set()
        if changed:
            for observer in self.observers:
                observer(session_id)

    async def create(
        self, session_id: str, provider: str, cwd: str, key: str | None, fingerprint: str, state: Snapshot
    ) -> None:
        session = session_id, provider, cwd, key, fingerprint, state.profile
        statements: list[_Statement] = [
            ("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?)", [session]),
            (
                "INSERT INTO snapshots VALUES (?, ?, ?, ?)",
                [(session_id, state.label, state.dormant, state.activity)],
            ),
        ]
        await self._write(session_id, statements, sync=True, changed=False)

    async def append(self, session_id: str, new: list[Event], state: Snapshot, *, sync: bool) -> None:
        """Commit events together with the state that follows from them."""
        rows = [(session_id, event.seq, dumps(event.to_json())) for event in new]
        marks = [(session_id, *mark, event.seq) for event in new for mark in _landmarks(event)]
        statements: list[_Statement] = [("INSERT INTO events VALUES (?, ?, ?)", rows)]
        if marks:
            statements.append(("INSERT INTO landmarks VALUES (?, ?, ?, ?)", marks))
        if state.activity is not None:
            sql = "UPDATE snapshots SET label = ?, dormant = ?, activity = ? WHERE session = ?"
            statements.append((sql, [(state.label, state.dormant, state.activity, session_id)]))
        if state.profile is not None:
            statements.append(("UPDATE sessions SET profile = ? WHERE id = ?", [(state.profile, session_id)]))
        await self._write(session_id, statements, sync=sync, changed=state.activity is not None)

    async def erase(self, session_id: str) -> None:
        columns = {"events": "session", "landmarks": "session", "snapshots": "session", "sessions": "id"}
        statements: list[_Statement] = [
            (f"DELETE FROM {table} WHERE {column} = ?", [(session_id,)]) for table, column in columns.items()
        ]
        await self._write(session_id, statements, sync=True, changed=True)
        # A little at a time, so that other sessions' commits get their turn. The pages are reused anyway.
        with suppress(sqlite3.Error):
            more = True
            while more:
                async with self._writing:
                    more = await self._offload(self._give_back_space)

    def _give_back_space(self) -> bool:
        self._writer.executescript("PRAGMA incremental_vacuum(2048)")
        if self._writer.execute("PRAGMA freelist_count").fetchone()[0]:
            return True
        self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        return False

    # Reading

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with _storage_errors():
            return self._reader.execute(sql, values).fetchall()

    def next_commit(self, session_id: str) -> trio.Event:
        """Set at the session's next commit. Take it before reading, and no commit can slip between."""
        return self._next_commits.setdefault(session_id, trio.Event())

    def holds(self, session_id: str) -> bool:
        return bool(self._rows("SELECT 1 FROM sessions WHERE id = ?", session_id))

    def last_seq(self, session_id: str) -> int:
        """Raises `not_found` if there is no such session, as `load` does."""
        sql = "SELECT (SELECT max(seq) FROM events WHERE session = id) FROM sessions WHERE id = ?"
        for (seq,) in self._rows(sql, session_id):
            return int(seq or 0)
        raise no_such_session(session_id)

    def load(self, session_id: str) -> tuple[str, str, int]:
        """The profile, the activity, and the seq of the last event that they reflect."""
        sql = """
            SELECT profile, activity, (SELECT max(seq) FROM events WHERE session = id)
            FROM sessions JOIN snapshots ON session = id WHERE id = ?
        """
        for profile, activity, seq in self._rows(sql, session_id):
            return profile, activity, seq or 0
        raise no_such_session(session_id)

    def created_with(self, key: str) -> tuple[str, str] | None:
        """The id and fingerprint of the session that this key made."""
        return next(iter(self._rows("SELECT id, fingerprint FROM sessions WHERE key = ?", key)), None)

    def holder(self, provider: str, agent_session_id: str) -> str | None:
        """The session that has this conversation of the agent's."""
        sql = """
            SELECT id FROM sessions WHERE provider = ?
            AND CASE WHEN json_valid(profile) THEN json_extract(profile, '$.agentSessionId') END = ?
        """
        return next((id for (id,) in self._rows(sql, provider, agent_session_id)), None)

    def working_in(self, folder: str) -> list[str]:
        """The sessions whose directory is this one, or is inside it."""
        sql = "SELECT id FROM sessions WHERE instr(cwd || '/', ?) = 1"
        return [id for (id,) in self._rows(sql, f"{folder}/")]

    def wakeful(self) -> list[str]:
        """The sessions that have a process, a turn or a queue to run."""
        return [id for (id,) in self._rows("SELECT session FROM snapshots WHERE NOT dormant")]

    def sessions(
        self,
        *,
        provider: str | None,
        cwd: str | None,
        label: str | None,
        archived: bool,
        before: int,
        limit: int,
    ) -> list[tuple[int, str]]:
        """The number and id of the sessions that match, newest first."""
        sql = """
            SELECT number, id FROM sessions JOIN snapshots ON session = id
            WHERE number < ? AND provider = coalesce(?, provider) AND cwd = coalesce(?, cwd)
                AND label = coalesce(?, label) AND (? OR label != 'archived')
            ORDER BY number DESC LIMIT ?
        """
        return self._rows(sql, before, provider, cwd, label, archived, limit)

    def find(self, session_id: str, kind: str, name: str) -> Event | None:
        """A turn's, approval's or question's event. Kind "key" finds that key's `turn.queued`."""
        sql = f"""
            SELECT {_BODY} FROM landmarks JOIN events USING (session, seq)
            WHERE session = ? AND kind = ? AND name = ?
        """
        for (body,) in self._rows(sql, session_id, kind, name):
            return Event.from_json(json.loads(body))
        return None

    def has(self, session_id: str, kind: str, name: str) -> bool:
        """Whether `find` would find it, without reading the event."""
        sql = "SELECT 1 FROM landmarks WHERE session = ? AND kind = ? AND name = ?"
        return bool(self._rows(sql, session_id, kind, name))

    def prompt(self, session_id: str, turn_id: str) -> list[JsonObject]:
        queued = self.find(session_id, "turn.queued", turn_id)
        if not queued or not isinstance(queued.body, events.TurnQueued):
            raise StorageFailed(sqlite3.DatabaseError(f"the prompt of {turn_id} is damaged"))
        return queued.body.prompt

    def excerpt(self, session_id: str, seq: int, offset: int) -> tuple[str, int | None] | None:
        """Some of an event's JSON text from this byte on, and where the rest begins if there is any."""
        for (row,) in self._rows("SELECT rowid FROM events WHERE session = ? AND seq = ?", session_id, seq):
            with _storage_errors(), self._reader.blobopen("events", "body", row, readonly=True) as body:
                body.seek(min(offset, len(body)))
                data = body.read(PAGE_BYTES * 3 // 4)  # Quoted again, a byte takes two at most.
                last = offset + len(data) >= len(body)
            text, used = codecs.utf_8_decode(data, "replace", last)
            return text, None if last else offset + used
        return None

    def page(
        self,
        session_id: str,
        after: int = 0,
        before: int = _NO_END,
        limit: int = _NO_END,
        backwards: bool = False,
    ) -> Page:
        """Events from one end of the range: `PAGE_BYTES` of them, or one if it is larger than that."""
        sql = f"""
            SELECT seq, {_BODY} FROM events WHERE session = ? AND seq > ? AND seq < ?
            ORDER BY seq {"DESC" if backwards else "ASC"}
        """
        rows: list[tuple[int, str]] = []
        room, more = PAGE_BYTES, False
        with _storage_errors(), closing(self._reader.execute(sql, (session_id, after, before))) as cursor:
            for seq, body in cursor:
                room -= 1 + (len(body) if body.isascii() else len(body.encode()))
                if more := len(rows) == limit or (room < 0 and bool(rows)):
                    break
                rows.append((seq, body))
        if backwards:
            rows.reverse()
        first, last = (rows[0][0], rows[-1][0]) if rows else (after + 1, after)
        return Page([body for _, body in rows], first, last, more)


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise  # Our bug, not the disk's.
    except sqlite3.Error as exc:
        raise StorageFailed(exc) from exc
