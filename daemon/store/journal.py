"""Every session's events and snapshot, in one SQLite database.

Writes go through one connection, in `writer`. Reads go through another, on the event loop, and see only
complete commits: so nothing uncommitted can reach a client. A read is an index lookup or a bounded page,
except for the searches: `holders`, and `sessions` when few of them match.
"""

import codecs
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import trio
from attrs import define

from ...protocol import events
from ...protocol.errors import Reason, Refused, StorageError
from ...protocol.events import Event
from ...protocol.fast_frozen import fast_frozen
from ...protocol.limits import PAGE_BYTES
from ...protocol.methods import SessionList
from ...protocol.text import JsonObject, clip, dumps
from . import delegation, schema, session_query, summaries
from .pages import LatestPages, Page, size
from .reserve import Reserve
from .writer import Offload, Request, Statement, Writer, in_thread

NO_LIMIT = 2**63 - 1
# A damaged event is read as a notice with the same seq, so that cursors work and the rest can be read.
_BODY = """
    CASE WHEN body GLOB '{"seq":*' AND json_valid(body) THEN body ELSE json_object(
        'seq', seq, 'time', 0, 'type', 'notice', 'severity', 'error', 'code', 'damaged',
        'title', 'This event is damaged in the journal'
    ) END
"""
# One step of a purge takes up to 250 rows, and ends early after 1 MB. It takes the newest events, since
# those are nearest to the end of the file, and so the fewest pages have to move for the file to shrink.
_PURGES = {
    "events": """
        WITH RECURSIVE step (first, bytes) AS (
            SELECT max(seq) + 1, 0 FROM events WHERE session = ?1
            UNION ALL
            SELECT seq, bytes + max(4000, length(CAST(body AS BLOB)))
            FROM step JOIN events ON session = ?1 AND seq = first - 1 WHERE bytes < 1000000
        )
        DELETE FROM events WHERE session = ?1 AND seq >= (SELECT min(first) FROM step)
    """,
    "landmarks": """
        DELETE FROM landmarks WHERE session = ?1
        AND (kind, name) IN (SELECT kind, name FROM landmarks WHERE session = ?1 LIMIT 250)
    """,
}

_OPEN_JOBS = {
    events.JobStarted.type: "INSERT OR IGNORE INTO open_jobs VALUES (?)",
    events.JobEnded.type: "DELETE FROM open_jobs WHERE session = ?",
}


class StorageFailed(StorageError):
    def __init__(self, cause: sqlite3.Error) -> None:
        full = "full" in str(cause)
        advice = "Free some space, as with `turnkeeper rm`" if full else "Check the disk that holds it"
        message = f"The journal failed ({cause}). {advice}, then try again."
        super().__init__(Reason.STORAGE_FAILED, message)


def no_such_session(session_id: str) -> Refused:
    return Refused(Reason.NOT_FOUND, f"There is no session `{clip(session_id)}`. Check its id.")


class Item(NamedTuple):
    """One of the many things that a session may have open. A `value` of None removes it."""

    kind: str
    name: str
    value: str | None


@fast_frozen
class Snapshot:
    """A session's state, as JSON text. A part that is None has not changed."""

    label: str
    dormant: bool
    profile: str | None
    activity: str | None
    #: Only the items that have changed.
    items: Sequence[Item] = ()
    #: Whether anything has changed that a description of the session shows.
    shown: bool = True
    #: Given with `profile`, since lists are filtered by it.
    provider: str | None = None
    batch: int | None = None


_TURNS = (events.TurnQueued, events.TurnEnded)
_APPROVALS = (events.ApprovalRequested, events.ApprovalResolved)
_QUESTIONS = (events.QuestionAsked, events.QuestionResolved)
_JOBS = (events.JobStarted, events.JobEnded)
_MARKED = (*_TURNS, events.TurnSteered, *_APPROVALS, *_QUESTIONS, *_JOBS)


def _landmarks(event: Event) -> Iterator[tuple[str, str | None]]:
    if isinstance(body := event.body, _TURNS):
        yield body.type, event.turn_id
    if isinstance(body, events.TurnQueued | events.TurnSteered) and body.key is not None:
        yield "key", body.key
    if isinstance(body, _APPROVALS):
        yield body.type, body.approval_id
    if isinstance(body, _QUESTIONS):
        yield body.type, body.question_id
    if isinstance(body, _JOBS):
        yield body.type, body.job_id
    if isinstance(body, events.JobStarted) and body.key is not None:
        yield "job.key", body.key


@define
class Rows:
    """What one step writes, and what is announced once it has."""

    session_id: str
    statements: list[Statement]
    #: About how many bytes the rows hold.
    length: int
    page: Page | None
    #: Whether a description of the session would now differ.
    changed: bool
    request: Request | None = None


def _rows_of(session_id: str, new: list[Event], state: Snapshot) -> Rows:
    bodies, rows, marks, summarised, length = [], [], [], [], 0
    for event in new:
        bodies.append(body := dumps(event.to_json()))
        rows.append((session_id, event.seq, body))
        length += len(body)
        if type(event.body) in _MARKED:
            marks += [(session_id, *mark, event.seq) for mark in _landmarks(event)]
        if type(event.body) in summaries.SUMMARISED:
            summarised.append(event)
    statements: list[Statement] = [("INSERT INTO events VALUES (?, ?, ?)", rows)]
    if marks:
        statements.append(("INSERT INTO landmarks VALUES (?, ?, ?, ?)", marks))
        statements += ((_OPEN_JOBS[kind], [(session_id,)]) for _, kind, *_ in marks if kind in _OPEN_JOBS)
    if summarised:
        statements += summaries.updates(session_id, summarised)
    if state.activity is not None and state.shown:
        sql = "UPDATE snapshots SET label = ?, dormant = ?, activity = ? WHERE session = ?"
        statements.append((sql, [(state.label, state.dormant, state.activity, session_id)]))
    elif state.activity is not None:
        sql = "UPDATE snapshots SET activity = ? WHERE session = ?"  # This leaves the index alone.
        statements.append((sql, [(state.activity, session_id)]))
    if state.batch is not None:
        statements.append(("UPDATE snapshots SET batch = ? WHERE session = ?", [(state.batch, session_id)]))
    if state.profile is not None:
        sql = "UPDATE sessions SET profile = ?, provider = coalesce(?, provider) WHERE id = ?"
        statements.append((sql, [(state.profile, state.provider, session_id)]))
    if state.items:
        closed = [(session_id, kind, name) for kind, name, value in state.items if value is None]
        statements.append(("DELETE FROM items WHERE session = ? AND kind = ? AND name = ?", closed))
        # An update keeps the rowid, by which `load` orders the items.
        sql = """
            INSERT INTO items VALUES (?, ?, ?, ?)
            ON CONFLICT (session, kind, name) DO UPDATE SET value = excluded.value
        """
        statements.append((sql, [(session_id, *item) for item in state.items if item.value is not None]))
        length += sum(len(item.value or "") for item in state.items)
    page = Page(bodies, new[0].seq, new[-1].seq, False) if new else None
    # A notice counts as a change: it may tell of a landing or an undo, which the state does not show.
    noticed = bool(new) and new[-1].body.type == "notice"
    return Rows(session_id, statements, length, page, noticed or (state.activity is not None and state.shown))


class Journal:
    def __init__(self, path: Path, offload: Offload = in_thread, reserve: Reserve | None = None) -> None:
        """`offload` runs the writes that wait for the disk. Tests on a mock clock cannot use a thread."""
        self.reserve = reserve or Reserve(path.with_name("reserve"))
        self.reserve.release()  # Opening the journal takes a little space, as does the rest of a start.
        writing = schema.open_for_writing(path)
        self.reserve.refill()
        self._reader = sqlite3.connect(path, isolation_level=None)
        self._reader.text_factory = lambda data: data.decode(errors="replace")
        self._reader.create_function("folded", 1, session_query.folded, deterministic=True)
        # The kernel caches the file already, and an idle daemon should stay small.
        for connection in (self._reader, writing):
            connection.execute("PRAGMA cache_size = -512")
        self._writer = Writer(writing, path, self.reserve, offload)
        self.delegation = delegation.DelegationTables(
            self._rows, partial(self._write, sync=True, essential=True)
        )
        self._latest = LatestPages()
        self._next_commits: WeakValueDictionary[str, trio.Event] = WeakValueDictionary()
        self._listeners: dict[str, list[Callable[[Page | None], None]]] = {}
        #: Each observer is called with a session's id when its snapshot changes or it is erased.
        self.observers: set[Callable[[str], None]] = set()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def drop_caches(self) -> None:
        self._latest = LatestPages()
        self._writer.drop_cache()
        with suppress(sqlite3.Error):
            self._reader.execute("PRAGMA shrink_memory")

    # Writing

    async def _write(
        self, statements: list[Statement], *, sync: bool, length: int = 0, essential: bool = False
    ) -> None:
        with storage_errors():
            await self._writer.commit(statements, sync=sync, length=length, essential=essential)

    def announce(self, rows: Rows) -> None:
        session_id, new = rows.session_id, rows.page
        # A character takes four bytes at most, and each event is far longer than its comma.
        if new and 5 * rows.length > PAGE_BYTES and sum(map(size, new.bodies)) > PAGE_BYTES:
            new = None
        self._latest.forget(session_id)
        if (committed := self._next_commits.pop(session_id, None)) is not None:
            committed.set()
            if new:
                self._latest.keep(session_id, new)
        for listener in self._listeners.get(session_id, ()):
            listener(new)
        if rows.changed:
            self.tell_observers(session_id)

    def tell_observers(self, session_id: str) -> None:
        for observer in self.observers:
            observer(session_id)

    async def create(
        self,
        session_id: str,
        provider: str,
        cwd: str,
        key: str | None,
        fingerprint: str,
        state: Snapshot,
        worktree: str | None = None,
    ) -> None:
        session = session_id, provider, cwd, key, fingerprint, worktree, state.profile
        statements: list[Statement] = [
            ("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", [session]),
            (
                "INSERT INTO snapshots VALUES (?, ?, ?, ?, 0)",
                [(session_id, state.label, state.dormant, state.activity)],
            ),
            (summaries.CREATE, [(session_id,)]),
        ]
        await self._write(statements, sync=True)

    async def append(
        self, session_id: str, new: list[Event], state: Snapshot, *, sync: bool, essential: bool = False
    ) -> None:
        """Commit events with the state that follows from them. If `essential`, this may use the reserve."""
        rows = _rows_of(session_id, new, state)
        await self._write(rows.statements, sync=sync, length=rows.length, essential=essential)
        self.announce(rows)

    @property
    def can_stage(self) -> bool:
        return not self._writer.offloaded

    def stage(self, session_id: str, new: list[Event], state: Snapshot) -> Rows:
        """`append` without waiting or syncing: call `commit_staged` in the same pass, and then `announce`."""
        rows = _rows_of(session_id, new, state)
        rows.request = self._writer.stage(rows.statements, rows.length)
        return rows

    def commit_staged(self, rows: Rows) -> bool:
        """Commit all that any session has staged. Returns whether these rows were stored."""
        self._writer.commit_staged()
        return not (rows.request and rows.request.error)

    async def erase(self, session_id: str) -> None:
        """Delete the session, as far as any reader can tell. Its history takes up space until `purge`."""
        statements = [
            summaries.ERASE,
            *delegation.ERASE,
            "DELETE FROM sessions WHERE id = ?",
            "DELETE FROM snapshots WHERE session = ?",
            "DELETE FROM items WHERE session = ?",
            "DELETE FROM open_jobs WHERE session = ?",
            "INSERT OR IGNORE INTO erasures VALUES (?)",
        ]
        await self._write([(sql, [(session_id,)]) for sql in statements], sync=True, essential=True)
        self.announce(Rows(session_id, [], 0, None, changed=True))

    async def purge(self, session_id: str) -> None:
        """Remove an erased session's history in small steps, between which other sessions commit."""
        with storage_errors():
            for table, sql in _PURGES.items():
                while self._rows(f"SELECT 1 FROM {table} WHERE session = ? LIMIT 1", session_id):
                    await self._writer.delete([(sql, [(session_id,)])])
            await self._writer.delete([("DELETE FROM erasures WHERE session = ?", [(session_id,)])])
            await self._writer.empty_log()

    # Reading

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with storage_errors():
            return self._reader.execute(sql, values).fetchall()

    def _first(self, sql: str, *values: object) -> str | None:
        return next((text for (text,) in self._rows(sql, *values)), None)

    def next_commit(self, session_id: str) -> trio.Event:
        """An event that the session's next commit sets. Get it before reading, to miss no commit."""
        return self._next_commits.setdefault(session_id, trio.Event())

    @contextmanager
    def listening(self, session_id: str, listener: Callable[[Page | None], None]) -> Iterator[None]:
        """Call the listener after each of the session's commits, with its events if they make one page."""
        (listeners := self._listeners.setdefault(session_id, [])).append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[session_id]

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
        kinds = "'queue', 'approvals', 'questions'"
        kinds += ", 'tools', 'closed_tools', 'calls', 'conditions', 'offers'" * with_tools
        items = f"SELECT kind, name, value FROM items WHERE session = ? AND kind IN ({kinds}) ORDER BY rowid"
        # Read both in one transaction, since a thread may commit between the two statements.
        with storage_errors(), self._reader:
            self._reader.execute("BEGIN")
            for profile, activity, seq, batch in self._rows(sql, session_id):
                return (
                    profile,
                    activity,
                    seq or 0,
                    list(map(Item._make, self._rows(items, session_id))),
                    batch,
                )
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
        if before == limit == NO_LIMIT and (latest := self._latest.after(session_id, after)):
            return latest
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


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise  # These mean a bug in Turnkeeper, not a fault of the disk.
    except sqlite3.Error as exc:
        raise StorageFailed(exc) from exc
