"""Every session's events and snapshot, in one SQLite database.

This module has the writes, which go through one connection, in `writer`. The reads are in `queries`.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from ...protocol import events
from ...protocol.events import Event
from ...protocol.fast_frozen import fast_frozen
from ...protocol.limits import PAGE_BYTES
from ...protocol.text import dumps
from . import delegation, outbox, schema, spending, summaries
from .job_history import JobHistory
from .queries import Item, Page, Queries, size, storage_errors
from .reserve import Reserve
from .tables import Statement
from .writer import SESSION_BYTES, Offload, Request, Writer, in_thread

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
#: These are marked only for `job_history` to find, and have no name.
_REPORTED = (events.LandingEnded, events.SandboxRefused)
_MARKED = (*_REPORTED, *_TURNS, events.TurnSteered, *_APPROVALS, *_QUESTIONS, *_JOBS)
#: The events that change any table but `events`.
_NOTABLE = {*_MARKED, *summaries.SUMMARISED, *spending.COUNTED}


def _landmarks(event: Event) -> Iterator[tuple[str, str | None]]:
    if isinstance(body := event.body, _TURNS):
        yield body.type, event.turn_id
    if isinstance(body, events.TurnQueued | events.TurnSteered) and body.key is not None:
        yield "key", body.key
    if isinstance(body, _REPORTED):
        yield body.type, str(event.seq)
    if isinstance(body, _APPROVALS):
        yield body.type, body.approval_id
    if isinstance(body, _QUESTIONS):
        yield body.type, body.question_id
    if isinstance(body, _JOBS):
        yield body.type, body.job_id
    if isinstance(body, events.JobStarted) and body.key is not None:
        yield "job.key", body.key


_ADD_EVENT = "INSERT INTO events VALUES (?, ?, ?)"
_SET_BATCH = "UPDATE snapshots SET batch = ? WHERE session = ?"


class _Texts:
    """One event of text for each of several sessions, on their way to one commit."""

    def __init__(self, done: Callable[[], None]) -> None:
        self.events: list[tuple[str, int, str]] = []
        self.batches: list[tuple[int, str]] = []
        self.callbacks: list[Callable[[Page | None], None]] = []
        self.request = Request([(_ADD_EVENT, self.events), (_SET_BATCH, self.batches)], done=done)
        self.settled = trio.Event()


def _statements(session_id: str, new: list[Event], bodies: list[str], state: Snapshot) -> list[Statement]:
    rows = [(session_id, event.seq, body) for event, body in zip(new, bodies, strict=True)]
    notable = [event for event in new if type(event.body) in _NOTABLE]
    marks = [(session_id, *mark, event.seq) for event in notable for mark in _landmarks(event)]
    statements: list[Statement] = [(_ADD_EVENT, rows)]
    if marks:
        statements.append(("INSERT INTO landmarks VALUES (?, ?, ?, ?)", marks))
        statements += ((_OPEN_JOBS[kind], [(session_id,)]) for _, kind, *_ in marks if kind in _OPEN_JOBS)
    if summarised := [event for event in notable if type(event.body) in summaries.SUMMARISED]:
        statements += summaries.updates(session_id, summarised)
    if counted := [event for event in notable if type(event.body) in spending.COUNTED]:
        statements += spending.updates(session_id, counted)
    if state.activity is not None and state.shown:
        sql = "UPDATE snapshots SET label = ?, dormant = ?, activity = ? WHERE session = ?"
        statements.append((sql, [(state.label, state.dormant, state.activity, session_id)]))
    elif state.activity is not None:
        sql = "UPDATE snapshots SET activity = ? WHERE session = ?"  # This leaves the index alone.
        statements.append((sql, [(state.activity, session_id)]))
    if state.batch is not None:
        statements.append((_SET_BATCH, [(state.batch, session_id)]))
    if state.profile is not None:
        sql = "UPDATE sessions SET profile = ?, provider = coalesce(?, provider) WHERE id = ?"
        statements.append((sql, [(state.profile, state.provider, session_id)]))
    if state.items:
        emptied = [(session_id, kind) for kind, name, _ in state.items if name is None]
        closed = [
            (session_id, kind, name)
            for kind, name, value in state.items
            if name is not None and value is None
        ]
        statements.append(("DELETE FROM items WHERE session = ? AND kind = ?", emptied))
        statements.append(("DELETE FROM items WHERE session = ? AND kind = ? AND name = ?", closed))
        # An update keeps the rowid, by which `load` orders the items.
        sql = """
            INSERT INTO items VALUES (?, ?, ?, ?)
            ON CONFLICT (session, kind, name) DO UPDATE SET value = excluded.value
        """
        statements.append((sql, [(session_id, *item) for item in state.items if item.value is not None]))
    return statements


class Journal(Queries):
    def __init__(self, path: Path, offload: Offload = in_thread, reserve: Reserve | None = None) -> None:
        """`offload` runs the writes that wait for the disk. Tests on a mock clock cannot use a thread."""
        self.reserve = reserve or Reserve(path.with_name("reserve"))
        self.reserve.release()  # Opening the journal takes a little space, as does the rest of a start.
        writing, self.was_migrated = schema.open_for_writing(path)
        self.reserve.refill()
        super().__init__(path)
        # The kernel caches the file already. But each commit changes a page for each session that streams.
        self._reader.execute("PRAGMA cache_size = -512")
        writing.execute("PRAGMA cache_size = -2048")
        self._writer = Writer(writing, path, self.reserve, offload)
        self.delegation = delegation.DelegationTables(self._rows, partial(self._write, essential=True))
        self.outbox = outbox.Outbox(self._rows, partial(self._write, sync=False, essential=True))
        self.job_history = JobHistory(self._rows, self._write)
        self.spending = spending.SpendingTables(self._rows, partial(self._write, sync=False))
        self._texts: _Texts | None = None
        self._next_commits: WeakValueDictionary[str, trio.Event] = WeakValueDictionary()
        self._listeners: dict[str, list[Callable[[Page | None], None]]] = {}
        #: Each observer is called with a session's id when its snapshot changes or it is erased.
        self.observers: set[Callable[[str], None]] = set()

    def close(self) -> None:
        super().close()
        self._writer.close()

    def data_version(self) -> int:
        """A number that every commit changes."""
        return int(self._rows("PRAGMA data_version")[0][0])

    def drop_caches(self) -> None:
        self._writer.drop_cache()
        with suppress(sqlite3.Error):
            self._reader.execute("PRAGMA shrink_memory")

    # Writing

    async def _write(
        self, *statements: Statement, sync: bool = True, length: int = 0, essential: bool = False
    ) -> None:
        with storage_errors():
            await self._writer.commit(Request([*statements], length, sync, essential))

    def announce(self, session_id: str, new: Page | None) -> None:
        for listener in self._listeners.get(session_id, ()):
            listener(new)

    def _announce_step(self, session_id: str, new: Page | None, *, changed: bool) -> None:
        if (committed := self._next_commits.pop(session_id, None)) is not None:
            committed.set()
        self.announce(session_id, new)
        if changed:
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
        snapshot = session_id, state.label, state.dormant, state.activity
        await self._write(
            ("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", [session]),
            ("INSERT INTO snapshots VALUES (?, ?, ?, ?, 0)", [snapshot]),
            (summaries.CREATE, [(session_id,)]),
        )

    async def append(
        self,
        session_id: str,
        new: list[Event],
        state: Snapshot,
        *,
        sync: bool,
        essential: bool = False,
        letters: Sequence[outbox.Letter] = (),
    ) -> None:
        """Commit events with the state that follows from them. If `essential`, this may use the reserve."""
        bodies = [dumps(event.to_json()) for event in new]
        statements = _statements(session_id, new, bodies, state)
        if letters:
            statements.append((outbox.ADD, letters))
        length = sum(map(len, bodies)) + sum(len(item.value or "") for item in state.items)
        await self._write(*statements, sync=sync, length=length, essential=essential)
        # A character takes four bytes at most, and each event is far longer than its comma.
        fits = 5 * length <= PAGE_BYTES or sum(map(size, bodies)) <= PAGE_BYTES
        page = Page(bodies, new[0].seq, new[-1].seq, False) if new and fits else None
        # A landing's end counts as a change, as does a notice, which may tell of an undo. Neither is state.
        noticed = bool(new) and new[-1].body.type in ("notice", "landing.ended")
        self._announce_step(session_id, page, changed=noticed or (state.activity is not None and state.shown))

    def append_text(
        self, session_id: str, event: Event, batch: int, then: Callable[[Page | None], None]
    ) -> trio.Event:
        """Commit one small event, and no state but `batch`, without waiting. The result is set afterwards.

        The writer's task calls `then` with the page to `announce`, or with None if the commit has failed.
        """
        if not (texts := self._texts):
            texts = self._texts = _Texts(self._settle)
            self._writer.commit_soon(texts.request)
        texts.events.append((session_id, event.seq, body := dumps(event.to_json())))
        texts.batches.append((batch, session_id))
        texts.callbacks.append(then)
        texts.request.length += len(body) + SESSION_BYTES
        return texts.settled

    def _settle(self) -> None:
        assert self._texts
        texts, self._texts = self._texts, None
        for (_, seq, body), then in zip(texts.events, texts.callbacks, strict=True):
            then(None if texts.request.error else Page([body], seq, seq, False))
        texts.settled.set()

    async def erase(self, session_id: str) -> None:
        """Delete the session, as far as any reader can tell. Its history takes up space until `purge`."""
        statements = [
            summaries.ERASE,
            *delegation.ERASE,
            outbox.ERASE,
            "DELETE FROM sessions WHERE id = ?",
            "DELETE FROM snapshots WHERE session = ?",
            "DELETE FROM items WHERE session = ?",
            "DELETE FROM open_jobs WHERE session = ?",
            "INSERT OR IGNORE INTO erasures VALUES (?)",
        ]
        await self._write(*((sql, [(session_id,)]) for sql in statements), essential=True)
        self._announce_step(session_id, None, changed=True)

    async def purge(self, session_id: str) -> None:
        """Remove an erased session's history in small steps, between which other sessions commit."""
        with storage_errors():
            for table, sql in _PURGES.items():
                while self._rows(f"SELECT 1 FROM {table} WHERE session = ? LIMIT 1", session_id):
                    await self._writer.delete([(sql, [(session_id,)])])
            await self._writer.delete([("DELETE FROM erasures WHERE session = ?", [(session_id,)])])
            await self._writer.empty_log()

    # Following

    def next_commit(self, session_id: str) -> trio.Event:
        """An event that the session's next commit sets, unless that is by `append_text`.

        Get it before reading, to miss no commit.
        """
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
