"""Copies the journal as it is at one moment, while the daemon goes on writing. Blocking."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

# Prompts that are queued now may have run by the time that the copy is restored, so the copy holds them.
_HOLD_QUEUES = """
    UPDATE snapshots SET activity = json_set(activity, '$.queue.held', json('true'))
    WHERE json_valid(activity) AND (
        session IN (SELECT session FROM items WHERE kind = 'queue')
        OR session IN (SELECT caller FROM tasks WHERE state = 'awaited')
        OR activity GLOB '*"turn":{"is":"Preparing"*'
    )
"""
# Likewise, a job may have gone on or ended. See `JobMemory.restored`.
_MARK_JOBS = """
    UPDATE sessions SET profile = json_set(profile, '$.jobNotes.restored', json('true'))
    WHERE id IN open_jobs AND json_valid(profile)
"""
_STEPS_BETWEEN_CHECKS = 100_000


def copy_journal(journal: Path, copy: Path, check_cancelled: Callable[[], None]) -> None:
    """`copy` must be an empty file. It has no write-ahead log afterwards, so it can be moved by itself."""
    with closing(sqlite3.connect(f"{journal.absolute().as_uri()}?mode=ro", uri=True)) as source:
        source.set_progress_handler(check_cancelled, _STEPS_BETWEEN_CHECKS)
        try:
            source.execute("VACUUM INTO ?", [str(copy)])
        finally:
            Path(f"{copy}-journal").unlink(missing_ok=True)  # A copy that fails leaves this behind.
    with closing(sqlite3.connect(copy, isolation_level=None)) as made:
        made.execute(_HOLD_QUEUES)
        made.execute(_MARK_JOBS)
