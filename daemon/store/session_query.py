"""Turns the filters of `session.list` into a query that reads as few rows as they allow."""

import sqlite3
from collections.abc import Collection

from attrs import asdict

from ...protocol.errors import Invalid
from ...protocol.methods import SessionList

#: The title that clients see, given that `profile` is valid JSON.
TITLE = "coalesce(nullif(json_extract(profile, '$.title'), ''), json_extract(profile, '$.agentTitle'))"
_IN_PROFILE = "CASE WHEN json_valid(profile) THEN {} END"
#: The condition of each filter that is given.
_CONDITIONS = {
    "provider": "provider = :provider",
    "cwd": "cwd = :cwd",
    "parent_id": "id IN (SELECT child FROM children WHERE caller = :parent_id)",
    "state": "label = :state",
    "id_prefix": "id >= :id_prefix AND id < :id_prefix || 'g'",
    "failed": "failed AND turn IS NULL AND NOT job_is_open",
    "since": "(active >= :since OR turn IS NOT NULL OR job_is_open)",
    "until": "active < :until",
    "within": "(is_within(cwd) OR worktree IS NOT NULL AND {})".format(
        _IN_PROFILE.format("is_within(json_extract(profile, '$.worktree.repository'))")
    ),
    "name": "(instr(id, :name) = 1 OR {})".format(
        _IN_PROFILE.format(f":name IN (folded({TITLE}), folded(json_extract(profile, '$.worktree.name')))")
    ),
}


def folded(name: object) -> str | None:
    return name.strip().casefold() if isinstance(name, str) else None


def _is_within(path: object, folders: Collection[str]) -> bool:
    """The folders have no slash at the end, so the root is the empty string."""
    while isinstance(path, str):
        if path in folders:
            return True
        path = path.rpartition("/")[0] if path else None
    return False


def _tables(wanted: SessionList) -> str:
    """The tables in the order in which to read them, the most selective first."""
    # A session in any other state is not dormant, and the `wakeful` index holds those.
    if wanted.state not in (None, "suspended", "archived"):
        return """
            snapshots INDEXED BY wakeful CROSS JOIN sessions ON session = id AND NOT dormant
            LEFT JOIN summaries USING (number)
        """
    if wanted.failed or wanted.since is not None or wanted.until is not None:
        return "summaries CROSS JOIN sessions USING (number) CROSS JOIN snapshots ON session = id"
    return "sessions CROSS JOIN snapshots ON session = id"


def select(reader: sqlite3.Connection, wanted: SessionList) -> list[tuple[str, str]]:
    cursor = "9" * 18 if wanted.cursor is None else wanted.cursor
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= 18):
        raise Invalid("`cursor` must be one that an earlier page of the list gave.")
    values = asdict(wanted) | {
        "before": int(cursor),
        "cwd": wanted.cwd and (wanted.cwd.rstrip("/") or "/"),
        "name": folded(wanted.name),
        "id_prefix": wanted.id_prefix or None,
        "failed": wanted.failed or None,
    }
    conditions = [condition for name, condition in _CONDITIONS.items() if values[name] is not None]
    if not (wanted.archived or wanted.state == "archived"):
        conditions.append("label != 'archived'")
    if wanted.within is not None:
        folders = {folder.rstrip("/") for folder in wanted.within}
        reader.create_function("is_within", 1, lambda path: _is_within(path, folders))
    sql = f"""
        SELECT id, CAST(number + 1 AS TEXT) FROM {_tables(wanted)}
        WHERE {" AND ".join(["number < :before", *conditions])} ORDER BY number DESC LIMIT :limit
    """
    return reader.execute(sql, values).fetchall()
