"""The journal's tables, and opening its file: creating it, migrating it, or refusing it untouched."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from . import stale_log

_APPLICATION_ID = int.from_bytes(b"TKPR")
#: A file up to this size is checked whole at start-up. In a larger one, damage is found when it is read.
_CHECKED_BYTES = 32 * 1024 * 1024

_FORMAT_1 = f"""
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    provider TEXT NOT NULL,
    cwd TEXT NOT NULL,
    key TEXT UNIQUE,            -- of session.create, with a digest of its parameters
    fingerprint TEXT NOT NULL,
    worktree TEXT,              -- its path
    profile TEXT NOT NULL
);
CREATE INDEX worktrees ON sessions (worktree) WHERE worktree IS NOT NULL;
CREATE TABLE snapshots (
    session TEXT PRIMARY KEY,
    label TEXT NOT NULL,
    dormant INTEGER NOT NULL,
    activity TEXT NOT NULL
);
CREATE INDEX wakeful ON snapshots (session) WHERE NOT dormant;
CREATE TABLE events (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,         -- the JSON text that clients are sent
    PRIMARY KEY (session, seq)
);
-- Finds the event for a key, turn or approval, and makes a second one impossible to store.
CREATE TABLE landmarks (
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (session, kind, name)
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID};
"""

_FORMAT_2 = """
-- Sessions that have been deleted, and still have events or landmarks to remove.
CREATE TABLE erasures (session TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE INDEX endings ON landmarks (session, seq) WHERE kind = 'turn.ended';
-- Tells this file's write-ahead log from another's. See `stale_log`.
CREATE TABLE log_names (previous TEXT NOT NULL, current TEXT NOT NULL);
INSERT INTO log_names VALUES ('', hex(randomblob(8)));
-- The sessions that have a job with no `job.ended` yet.
CREATE TABLE open_jobs (session TEXT PRIMARY KEY) WITHOUT ROWID;
-- The open tool calls, approvals and questions, and the queue, which used to be part of `activity`.
CREATE TABLE items (
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (session, kind, name)
);
INSERT OR IGNORE INTO items
SELECT session, kind.value, iif(kind.value = 'queue', item.value, item.key),
    iif(kind.value = 'queue', '"back"', item.value)
FROM snapshots
CROSS JOIN json_each('["queue", "tools", "approvals", "questions"]') AS kind
CROSS JOIN json_each(iif(json_valid(activity), activity, 'null'), '$.' || kind.value) AS item;
UPDATE snapshots SET activity = json_remove(activity, '$.queue', '$.tools', '$.approvals', '$.questions')
WHERE session IN (SELECT session FROM items);
"""

_SUMMARIES = """
-- See `summaries`. `number` is the session's, `turn` is its running turn, and `ending` is the seq of the
-- `turn.ended` or `job.ended` that is its last outcome.
CREATE TABLE summaries (
    number INTEGER PRIMARY KEY,
    active REAL NOT NULL,
    turn TEXT,
    job_is_open INTEGER NOT NULL DEFAULT FALSE,
    ending INTEGER,
    failed INTEGER NOT NULL DEFAULT FALSE
);
CREATE INDEX failures ON summaries (number) WHERE failed;
CREATE TEMP VIEW marked AS
SELECT session, seq, kind, iif(json_valid(body), body, '{}') AS body
FROM landmarks CROSS JOIN events USING (session, seq)
WHERE kind IN ('turn.queued', 'turn.ended', 'job.ended');
INSERT INTO summaries (number, active, turn, job_is_open, ending)
SELECT number,
    coalesce(
        (SELECT max(json_extract(body, '$.time')) FROM marked WHERE marked.session = id),
        iif(json_valid(profile), json_extract(profile, '$.created'), NULL),
        0
    ),
    iif(json_valid(activity), json_extract(activity, '$.turn.id'), NULL),
    id IN open_jobs,
    (
        SELECT max(seq) FROM marked WHERE marked.session = id AND kind != 'turn.queued' AND (
            kind = 'job.ended' OR json_extract(body, '$.outcome') != 'cancelled'
            OR json_extract(body, '$.delivered')
        )
    )
FROM sessions LEFT JOIN snapshots ON session = id;
UPDATE summaries SET failed = TRUE WHERE EXISTS (
    SELECT 1 FROM sessions CROSS JOIN events ON session = id AND seq = ending
    WHERE sessions.number = summaries.number AND json_valid(body) AND (
        json_extract(body, '$.outcome') IN ('failed', 'interrupted', 'exhausted')
        OR json_extract(body, '$.error') IS NOT NULL
        OR json_extract(body, '$.outcome') = 'completed'
            AND json_extract(body, '$.stopReason') IN ('max_tokens', 'max_turn_requests', 'refusal')
    )
);
DROP VIEW marked;
"""

_DELEGATION = """
-- See `delegation`. A caller is a session, or an agent that runs elsewhere.
CREATE TABLE children (child TEXT PRIMARY KEY, caller TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX children_by_caller ON children (caller);
CREATE TABLE tasks (
    key TEXT PRIMARY KEY,
    caller TEXT NOT NULL,
    child TEXT NOT NULL,
    state TEXT NOT NULL,
    since INTEGER NOT NULL,
    failure TEXT
);
CREATE INDEX tasks_by_caller ON tasks (caller);
"""

_FORMAT_5 = """
-- A deleted child's usage, as JSON. It still counts towards its ancestors' budgets.
ALTER TABLE children ADD COLUMN spent TEXT;
-- A task now holds its parent's count of Stops, which starts at 0, instead of a seq.
UPDATE tasks SET state = 'stopping' WHERE state = 'awaited' AND EXISTS (
    SELECT 1 FROM sessions JOIN summaries USING (number) JOIN events ON session = id AND seq = ending
    WHERE id = caller AND since < seq AND json_valid(body)
        AND json_extract(body, '$.outcome') IN ('cancelled', 'exhausted')
);
UPDATE tasks SET since = 0;
ALTER TABLE tasks RENAME COLUMN since TO stops;
UPDATE sessions SET profile = json_set(profile, '$.job.began', json_extract(profile, '$.job.started'))
WHERE id IN open_jobs AND json_valid(profile);
-- A landing used to be told of only by a notice. As ever, it settles a failure before it.
INSERT INTO landmarks SELECT session, 'landing.ended', seq, seq
FROM sessions CROSS JOIN events ON session = id WHERE worktree IS NOT NULL AND CASE
    WHEN instr(body, '"code":"landed"') AND json_valid(body) THEN json_extract(body, '$.code') = 'landed' END;
UPDATE summaries SET failed = FALSE WHERE failed AND EXISTS (
    SELECT 1 FROM sessions JOIN landmarks ON session = id
    WHERE sessions.number = summaries.number AND kind = 'landing.ended' AND seq > ending
);
-- The queue's fields are now one value.
UPDATE snapshots SET activity = json_remove(
    json_set(activity, '$.queue', json_object(
        'held', json(coalesce(json_type(activity, '$.queueHeld'), 'false')),
        'lastCompleted', json(coalesce(json_type(activity, '$.lastCompleted'), 'true')),
        'unsteered', json(coalesce(json_extract(activity, '$.unsteered'), '[]'))
    )),
    '$.queueHeld', '$.lastCompleted', '$.unsteered'
) WHERE json_valid(activity);
-- Each chunk of text changes this part of the state, and no other.
ALTER TABLE snapshots ADD COLUMN batch INTEGER NOT NULL DEFAULT 0;
UPDATE snapshots SET batch = coalesce(json_extract(activity, '$.batch'), 0)
WHERE NOT dormant AND json_valid(activity);
-- See `outbox`.
CREATE TABLE outbox (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    hook TEXT NOT NULL,
    message TEXT NOT NULL,
    UNIQUE (session, seq, hook)
);
-- The profile now has the start of the first prompt.
UPDATE sessions SET profile = json_set(profile, '$.opening', (
    SELECT substr(coalesce(
        json_extract(body, '$.prompt[0].text'), json_extract(body, '$.prompt[#-1].text'),
        json_extract(body, '$.content.text'), ''
    ), 1, 200)
    FROM events WHERE session = id AND seq <= 100 AND CASE WHEN json_valid(body) THEN
        json_extract(body, '$.type') = 'turn.queued' OR json_extract(body, '$.role') = 'user' END
    ORDER BY seq LIMIT 1
)) WHERE json_valid(profile);
-- See `spending`. A figure is null where no agent has reported one.
CREATE TABLE spending (
    seconds INTEGER NOT NULL,
    time INTEGER NOT NULL,
    provider TEXT NOT NULL,
    folder TEXT NOT NULL,
    currency TEXT NOT NULL,
    input INTEGER,
    output INTEGER,
    cost REAL,
    turns INTEGER NOT NULL,
    PRIMARY KEY (seconds, time, provider, folder, currency)
) WITHOUT ROWID;
-- All that an older session has spent counts as of its last activity, and for its last provider.
INSERT INTO spending
SELECT 900, CAST(active / 900 AS INTEGER) * 900, provider,
    coalesce(json_extract(profile, '$.worktree.repository'), cwd),
    coalesce(json_extract(activity, '$.usage.cost.currency'), ''),
    sum(1.0 * json_extract(activity, '$.usage.inputTokens')),
    sum(1.0 * json_extract(activity, '$.usage.outputTokens')),
    sum(1.0 * json_extract(activity, '$.usage.cost.amount')),
    sum((SELECT count(*) FROM landmarks WHERE landmarks.session = id AND kind = 'turn.ended'))
FROM sessions JOIN snapshots ON session = id JOIN summaries USING (number)
WHERE json_valid(profile) AND json_valid(activity) GROUP BY 2, 3, 4, 5;
INSERT INTO spending
SELECT 86400, strftime('%s', time, 'unixepoch', 'localtime', 'start of day', 'utc'), provider, folder,
    currency, sum(1.0 * input), sum(1.0 * output), sum(cost), sum(turns)
FROM spending GROUP BY 2, 3, 4, 5;
CREATE TABLE windows (
    provider TEXT NOT NULL,
    login TEXT NOT NULL,
    name TEXT NOT NULL,
    used REAL NOT NULL,
    resets_at REAL,
    seen REAL NOT NULL,
    PRIMARY KEY (provider, login, name)
) WITHOUT ROWID;
CREATE TABLE limits (
    provider TEXT NOT NULL,
    login TEXT NOT NULL,
    message TEXT NOT NULL,
    resets_at REAL,
    first_met REAL NOT NULL,
    last_met REAL NOT NULL,
    PRIMARY KEY (provider, login)
) WITHOUT ROWID;
"""

#: The script at index n takes a journal from format n to format n + 1. Never edit a released one.
MIGRATIONS = [_FORMAT_1, _FORMAT_2, _SUMMARIES, _DELEGATION, _FORMAT_5]


class Unusable(Exception):
    """The journal cannot be opened. It has been left as it was."""


def _stored_format(path: Path) -> int:
    # Open read-only: merely closing a writable connection would copy the write-ahead log into the file.
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if version > len(MIGRATIONS):
            raise Unusable(
                f"{path} has format {version}, from a newer Turnkeeper; this one reads up to format "
                f"{len(MIGRATIONS)}. Upgrade Turnkeeper."
            )
        if tables and application != _APPLICATION_ID:
            raise Unusable(
                f"{path} is not a Turnkeeper journal. Move it aside, or set TURNKEEPER_HOME elsewhere."
            )
        if path.stat().st_size <= _CHECKED_BYTES:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
    return int(version)


def open_for_writing(path: Path) -> tuple[sqlite3.Connection, bool]:
    """Open the journal, and migrate it in one transaction. Also returns whether it needed that."""
    connection = None
    try:
        # SQLite gives its side files the mode of the main one.
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        stale_log.set_aside(path)
        version = _stored_format(path)
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA fullfsync = ON")  # This matters only on macOS. See `platform.sync`.
        if not version:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA journal_size_limit = 8388608")
        if steps := MIGRATIONS[version:]:
            connection.executescript(
                f"BEGIN; {';'.join(steps)}; PRAGMA user_version = {len(MIGRATIONS)}; COMMIT;"
            )
    except (sqlite3.Error, OSError) as exc:
        if connection:
            connection.close()
        raise Unusable(
            f"Cannot open {path}: {exc}. If the disk is full, free some space. If the file is damaged, "
            f"move it and {path.name}-wal aside together. Then restore a backup, or salvage the two with the "
            "sqlite3 shell's .recover."
        ) from exc
    return connection, bool(steps)
