"""`format-1.sql` is a journal as format 1 wrote it, cut off by `kill -9`. Never regenerate it."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.daemon import Daemon, Session, refusal
from turnkeeper.daemon.store import schema
from turnkeeper.daemon.store.journal import Journal

FIXTURE = Path(__file__).with_name("format-1.sql")


def restore(path, project="/nowhere"):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(FIXTURE.read_text().replace("/PROJECT", str(project)))
        return [json.loads(body) for (body,) in database.execute("SELECT body FROM events ORDER BY seq")]


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())


def test_journal_in_format_1_opens_whole_and_carries_on(tmp_path):
    daemon = Daemon(tmp_path)
    project = daemon.project(capabilities={})
    stored = restore(daemon.home / "journal.db", project.path)
    with daemon:
        connection = daemon.connect()
        (listed,) = connection.call("session.list")["sessions"]
        assert (listed["title"], listed["approve"], listed["usage"]) == (
            "Fixture",
            "reads",
            {"used": 3, "size": 9},
        )
        session = Session(connection, listed["sessionId"], project)
        first, cut_off, queued = (event["turnId"] for event in stored if event["type"] == "turn.queued")
        assert [session.ended(turn)["outcome"] for turn in (cut_off, queued)] == ["interrupted", "completed"]
        assert session.events[: len(stored)] == stored
        assert session.events.tools()[-1]["execution"] == "never_ran"
        assert refusal(session.answer, session.wait("approval.requested"), "allow")[0] == "already_resolved"
        assert session.call("turn.start", prompt=session.wait("turn.queued")["prompt"], key="k") == {
            "turnId": first
        }
        assert "a.txt" in project.heard("session/prompt")[0]["prompt"][0]["text"].splitlines()[-2]


def test_migrations_run_in_order_once_and_keep_the_data(tmp_path, monkeypatch):
    stored = restore(path := tmp_path / "journal.db")
    later = ["ALTER TABLE sessions ADD COLUMN note TEXT", "UPDATE sessions SET note = 'migrated'"]
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS + later)
    for _ in range(2):
        with closing(Journal(path)) as journal:
            assert [event.to_json() for event in journal.page(journal.wakeful()[0]).events()] == stored
    version, statements = dump(path)
    assert version == len(schema.MIGRATIONS) and "'migrated'" in "".join(statements)


def test_migration_that_fails_changes_nothing(tmp_path, monkeypatch):
    restore(path := tmp_path / "journal.db")
    before = dump(path)
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM events", "nonsense"])
    with pytest.raises(schema.Unusable):
        Journal(path)
    assert dump(path) == before


def test_jobs_and_tasks_in_format_4_keep_their_clocks_and_their_stops(tmp_path):
    profile = json.dumps({"job": {"started": 7}})
    with closing(sqlite3.connect(path := tmp_path / "journal.db")) as database:
        database.executescript(
            f"""{";".join(schema.MIGRATIONS[:4])}; PRAGMA user_version = 4;
            INSERT INTO sessions VALUES (1, 'p', '', '/', NULL, '', NULL, '{profile}');
            INSERT INTO open_jobs VALUES ('p');
            INSERT INTO events VALUES ('p', 5, '{{"outcome": "cancelled"}}');
            INSERT INTO summaries (number, active, ending) VALUES (1, 0, 5);
            INSERT INTO tasks VALUES ('before', 'p', 'a', 'awaited', 4, NULL);
            INSERT INTO tasks VALUES ('after', 'p', 'b', 'awaited', 9, NULL);
            """
        )
    with closing(Journal(path)) as journal:
        tasks = [(task.key, task.state, task.stops) for task in journal.delegation.tasks("p")]
    assert tasks == [("before", "stopping", 0), ("after", "awaited", 0)]
    assert '"began":7' in "".join(dump(path)[1])
