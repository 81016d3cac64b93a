"""Brings the index up to date with the journal. Blocking."""

import sqlite3
import time
from collections.abc import Iterable

from ..store.queries import StorageFailed
from ..store.reader import Head, JournalReader
from .index_file import PLACE_BITS, TITLE_PLACE
from .passages import Passage, passages
from .words import for_index, from_index, without_marks

_INSERT = "INSERT INTO passages (rowid, text, original, kind, seq, time) VALUES (?, ?, ?, ?, ?, ?)"
_DELETE = "DELETE FROM passages WHERE rowid = ?"
#: The indexer rests this long. Otherwise the event loop rarely gets the interpreter's lock, and Stop is late.
_BETWEEN_READS = 0.005


def _spellings(text: str) -> tuple[str, str | None]:
    indexed = for_index(original := without_marks(text))
    return indexed, None if from_index(indexed) == original else original


class Indexer:
    def __init__(self, index: sqlite3.Connection, journal: JournalReader) -> None:
        self._index = index
        self._journal = journal

    def compare(self) -> list[str]:
        """Remove the sessions that the journal lacks, and return those that are behind it, oldest first."""
        rows = self._index.execute("SELECT number, id, seq, title FROM sessions")
        indexed, behind = {head.id: head for head in map(Head._make, rows)}, []
        with self._index:
            for head in self._journal.heads():
                if (known := indexed.get(head.id)) != head:
                    behind.append(head.id)
                # A journal that was restored from a backup may have less than the index.
                if known and known.number == head.number and known.seq <= head.seq:
                    del indexed[head.id]
            for session_id in indexed:
                self._remove(session_id)
        return behind

    def update(self, session_ids: Iterable[str], seconds: float, may_grow: bool) -> list[str]:
        """Work for about this long, in one transaction. Returns the sessions that are now up to date."""
        deadline, done = time.monotonic() + seconds, []
        with self._index:
            for session_id in session_ids:
                if (head := self._journal.head(session_id)) is None:
                    self._remove(session_id)
                    done.append(session_id)
                elif may_grow and self._add(head, deadline):
                    done.append(session_id)
                if (done or may_grow) and time.monotonic() > deadline:
                    break
        return done

    def _add(self, head: Head, deadline: float) -> bool:
        """Returns whether the index has reached `head`."""
        first_row = head.number << PLACE_BITS
        self._index.execute("INSERT OR IGNORE INTO sessions (number, id) VALUES (?, ?)", head[:2])
        sql = "SELECT seq, title, places, unfinished, message_id FROM sessions WHERE number = ?"
        seq, title, places, unfinished, message_id = self._index.execute(sql, [head.number]).fetchone()
        while seq < head.seq:
            try:
                events = self._journal.events(head.id, seq)
            except StorageFailed:
                head = head._replace(seq=seq)  # Damage in one session must not hold up the others.
                break
            earlier = self._passage(unfinished, message_id)
            found = passages(events, earlier)
            if earlier and found[0].text == earlier.text:
                message_id = found.pop(0).message_id
            elif earlier:
                self._index.execute(_DELETE, [unfinished])
            rows = list(enumerate(found, first_row + places))
            self._index.executemany(
                _INSERT, [(n, *_spellings(p.text), p.kind, p.seq, p.time) for n, p in rows]
            )
            for row, passage in rows:
                if passage.message_id is not None:
                    unfinished, message_id = row, passage.message_id
            seq, places = events[-1][0] if events else head.seq, places + len(rows)
            if time.monotonic() > deadline:
                break
            if seq < head.seq:
                time.sleep(_BETWEEN_READS)
        if title != head.title:
            self._index.execute(_DELETE, [first_row + TITLE_PLACE])
            self._index.execute(_INSERT, (first_row + TITLE_PLACE, *_spellings(head.title), "title", 0, None))
        self._index.execute(
            "REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)",
            (head.number, head.id, seq, head.title, places, unfinished, message_id),
        )
        return bool(seq >= head.seq)

    def _passage(self, row: int | None, message_id: str | None) -> Passage | None:
        if message_id is not None:
            sql = "SELECT kind, seq, time, coalesce(original, text) FROM passages WHERE rowid = ?"
            for kind, seq, when, text in self._index.execute(sql, [row]).fetchall():
                return Passage(kind, seq, when, from_index(text), message_id)
        return None

    def _remove(self, session_id: str) -> None:
        sql = "SELECT number FROM sessions WHERE id = ?"
        for (number,) in self._index.execute(sql, [session_id]).fetchall():
            self._index.execute("DELETE FROM sessions WHERE number = ?", [number])
            first_row = number << PLACE_BITS
            sql = "DELETE FROM passages WHERE rowid BETWEEN ? AND ?"
            self._index.execute(sql, (first_row, first_row + TITLE_PLACE))
            self._index.execute("UPDATE state SET has_traces = TRUE")


def remove_traces(index: sqlite3.Connection) -> None:
    """Rewrite the file if a session has been removed. FTS5 only marks words as deleted, until it merges."""
    if index.execute("SELECT 1 FROM state WHERE has_traces").fetchall():
        index.executescript("""
            INSERT INTO passages (passages) VALUES ('optimize');
            VACUUM;
            UPDATE state SET has_traces = FALSE;
            PRAGMA wal_checkpoint(TRUNCATE);
        """)
