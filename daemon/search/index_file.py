"""The index's tables, and opening and removing its file. Blocking.

No connection stays open between uses, so the file can be deleted at any time, and costs no memory at rest.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...protocol.errors import Busy, StorageError
from .words import TOKENIZER

FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"TKSI")
#: A passage's rowid is its session's number, followed by this many bits for its place in the session.
PLACE_BITS = 32
TITLE_PLACE = 2**PLACE_BITS - 1
_STEPS_BETWEEN_CHECKS = 1_000_000

_TABLES = f"""
PRAGMA journal_mode = WAL;
BEGIN;
-- `original` is the text as it was written, if `text` spells it differently.
CREATE VIRTUAL TABLE passages USING fts5 (
    text, original UNINDEXED, kind UNINDEXED, seq UNINDEXED, time UNINDEXED,
    tokenize = '{TOKENIZER}', columnsize = 0
);
-- How far each session has been indexed. `places` is how many it has used, and `unfinished` is the rowid
-- of the passage that more chunks of `message_id` would add to.
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    seq INTEGER NOT NULL DEFAULT 0,
    title TEXT NOT NULL DEFAULT '',
    places INTEGER NOT NULL DEFAULT 0,
    unfinished INTEGER,
    message_id TEXT
);
-- `has_traces` says that a session has been removed since the file was last rewritten.
CREATE TABLE state (has_traces INTEGER NOT NULL);
INSERT INTO state VALUES (FALSE);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Damaged(Exception):
    """The file is missing, or cannot be used. It must be built again."""


def remove(path: Path) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def create(path: Path) -> None:
    """Replace whatever is there with an empty index."""
    remove(path)
    # SQLite gives its side files the mode of the main one.
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600))
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(_TABLES)


@contextmanager
def opened(path: Path, check_cancelled: Callable[[], None] = lambda: None) -> Iterator[sqlite3.Connection]:
    """A long statement is interrupted if `check_cancelled` raises."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.set_progress_handler(check_cancelled, _STEPS_BETWEEN_CHECKS)
            sql = "SELECT * FROM pragma_application_id, pragma_user_version"
            application, version = connection.execute(sql).fetchone()
            if application == _APPLICATION_ID and version > FORMAT:
                message = (
                    f"{path} has format {version}, from a newer Turnkeeper. Upgrade, or delete the file."
                )
                raise StorageError(message)
            if (application, version) != (_APPLICATION_ID, FORMAT):
                raise Damaged("it is not an index in today's format")
            connection.execute("PRAGMA synchronous = NORMAL")
            yield connection
    except (sqlite3.Error, UnicodeError) as exc:
        check_cancelled()
        if getattr(exc, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
            raise Busy(f"Another program has locked {path}. Try again.") from exc
        raise Damaged(str(exc)) from exc
