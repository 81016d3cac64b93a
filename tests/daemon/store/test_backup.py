"""Backups, the way back from one, and the write-ahead log of a journal that has been moved aside."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from support.daemon import refusal
from support.jobs import ending, prompts, start
from support.worktrees import new_repository
from support.worktrees import start as in_worktree


def titles(daemon):
    return [session["title"] for session in daemon.connect().call("session.list")["sessions"]]


def test_backup_during_a_turn_is_consistent_and_restores(own_daemon, tmp_path):
    session, copy = own_daemon.session(title="before"), tmp_path / "a backup?.db"
    turn = session.start(["count", 100_000, 0.001])
    queued = session.start("deploy")
    session.wait("message")
    result = json.loads(own_daemon.cli("backup", copy.name, "--json").stdout)
    assert result == {"path": str(copy), "bytes": copy.stat().st_size} and copy.stat().st_mode & 0o077 == 0
    assert session.get()["state"] == "running"
    own_daemon.session(title="after")
    own_daemon.stop()
    shutil.copy(copy, own_daemon.home / "journal.db")
    assert titles(own_daemon.start()) == ["before"]
    restored = own_daemon.attach(session)
    assert restored.ended(turn)["outcome"] == "interrupted"
    assert "".join(f"{n}," for n in range(100_000)).startswith(restored.events.said())
    # The queued prompt may have run since the backup, so it waits for a person.
    assert restored.get()["queueHeld"] and restored.cancel(queued)["delivered"] is False
    assert restored.run("more") == "<more>"


def test_restore_runs_no_job_again_and_undo_still_takes_back_one_turn(own_daemon, tmp_path):
    job = start(own_daemon, until="until test -e proceed; do sleep 0.05; done; false", maxTurns=2)
    session = in_worktree(own_daemon, new_repository(tmp_path / "repository"))
    session.run(["file", "one", ""])
    job.wait("turn.ended")
    own_daemon.cli("backup", "backup")
    job.project.proceed()
    ending(job)
    for name in ("two", "three"):
        session.run(["file", name, ""])
    session.call("session.undo")
    own_daemon.stop()
    shutil.copy(tmp_path / "backup", own_daemon.home / "journal.db")
    own_daemon.start()
    assert ending(own_daemon.attach(job)) == ("failed", "interrupted") and len(prompts(job)) == 2
    restored = own_daemon.attach(session)
    for name in ("four", "five"):
        restored.run(["file", name, ""])
    assert restored.call("session.undo")["files"] == ["five"]


@pytest.mark.slow
@pytest.mark.parametrize("replacement", ["none", "backup", "copy"])
def test_log_of_a_journal_that_was_moved_aside_is_kept_and_not_mixed_in(own_daemon, tmp_path, replacement):
    journal = own_daemon.home / "journal.db"
    own_daemon.session(title="old").run("hi")
    own_daemon.cli("backup", "backup")
    own_daemon.stop()
    shutil.copy(journal, tmp_path / "copy")
    own_daemon.start().session(title="middle")
    own_daemon.stop()
    own_daemon.start().session(title="latest").call("session.suspend")
    own_daemon.kill()
    log = (own_daemon.home / "journal.db-wal").read_bytes()
    journal.rename(tmp_path / "aside.db")
    if replacement != "none":
        shutil.copy(tmp_path / replacement, journal)
    assert titles(own_daemon.start()) == ["old"] * (replacement != "none")
    (kept,) = own_daemon.home.glob("journal.db-wal.*")
    assert kept.read_bytes() == log and kept.name in own_daemon.log
    kept.rename(tmp_path / "aside.db-wal")
    with closing(sqlite3.connect(tmp_path / "aside.db")) as salvaged:
        assert salvaged.execute("SELECT count(*) FROM sessions").fetchone() == (3,)


@pytest.mark.slow
def test_own_log_is_used_after_any_number_of_crashes_and_checkpoints(own_daemon):
    for number in range(4):
        own_daemon.session(title=str(number)).run(["say", "x", 2_000_000 * number, False])
        own_daemon.kill()
        assert len(titles(own_daemon.start())) == number + 1
    assert not list(own_daemon.home.glob("journal.db-wal.*"))


def test_backup_refuses_a_bad_path(daemon, tmp_path):
    call = daemon.connect().call
    (tmp_path / "link").symlink_to(daemon.home / "journal.db")
    for path, cause in [
        ("relative", "absolute"),
        (tmp_path, "not a regular file"),
        (tmp_path / "link", "the journal itself"),
        (daemon.home / "journal.db-wal", "the journal itself"),
        (tmp_path / "no" / "folder", "No such file"),
        ("/nul\0", "null"),
    ]:
        assert cause in refusal(call, "daemon.backup", path=str(path))[1]
