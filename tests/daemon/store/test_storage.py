"""A full disk, a damaged journal, and giving space back."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import psutil
import pytest

from support.daemon import COMMAND, PATIENCE, alive, prompt, refusal, until


def stored_bytes(daemon):
    return sum(path.stat().st_size for path in daemon.home.glob("journal.db*"))


@contextmanager
def disk_full(daemon):
    """To the daemon, no file can be written to."""
    process = psutil.Process(daemon.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)


@contextmanager
def stopped(daemon):
    daemon.stop()
    with closing(sqlite3.connect(daemon.home / "journal.db", isolation_level=None)) as database:
        yield database
    daemon.start()


def test_full_disk_refuses_work_lets_stop_kill_and_passes(own_daemon):
    session = own_daemon.session()
    turn, pid = session.begin(), session.get()["process"]["pid"]
    seen = session.get()["lastSeq"]
    with disk_full(own_daemon):
        assert refusal(session.start, "more")[0] == "storage_failed"
        assert refusal(own_daemon.session)[0] == "storage_failed"
        assert alive(pid)
        assert refusal(session.call, "turn.cancel")[0] == "storage_failed"
        assert not alive(pid)
        assert session.get()["lastSeq"] == seen == len(session.events)
    assert session.ended(turn)["error"]["reason"] == "storage_failed"
    assert session.run(["recall"]) == "2"
    assert (
        own_daemon.attach(session).call("session.history")["events"][: len(session.events)] == session.events
    )


def test_failure_that_cannot_be_recorded_is_still_shown(own_daemon):
    project = own_daemon.project()
    script = prompt(["say", "begun\n"], ["await_file", "go"], ["say", "lost"], ["hang"])[0]["text"]
    argv = [*COMMAND, "run", "--provider", "scripted", "--cwd", project.path, script]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, env=own_daemon.env, text=True, **pipes) as run:
        assert run.stdout.readline() == "begun\n"
        with disk_full(own_daemon):
            (project.path / "go").touch()
            assert "The journal failed" in run.communicate(timeout=PATIENCE)[1] and run.returncode == 1
            (listed,) = json.loads(own_daemon.cli("ls", "--json").stdout)
            assert (listed["state"], listed["error"]["reason"]) == ("stuck", "storage_failed")
            assert "The journal failed" in own_daemon.cli("wait", listed["sessionId"]).stderr
    assert own_daemon.cli("send", listed["sessionId"], "again").stdout == "<again>\n"


def test_output_that_cannot_be_stored_is_never_shown(own_daemon):
    session = own_daemon.session()
    turn = session.start(["say", "kept"], ["await_file", "go"], ["say", "lost"], ["hang"])
    session.wait("message")
    with disk_full(own_daemon):
        (session.project.path / "go").touch()
        until(lambda: not session.project.survivors())
    assert session.ended(turn)["outcome"] == "failed"
    assert session.events.said() == "kept"


def test_deleting_a_session_frees_its_space_and_leaves_no_trace_of_it(own_daemon):
    bystander, session = own_daemon.session(), own_daemon.session()
    session.run(["say", "confidential ", 1_500_000, False])
    bystander.run("hello")
    assert stored_bytes(own_daemon) > 19_000_000
    session.call("session.delete")
    assert stored_bytes(own_daemon) < 500_000
    assert not any(b"confidential" in path.read_bytes() for path in own_daemon.home.glob("journal.db*"))
    assert bystander.run(["recall"]) == "2"


@pytest.mark.slow
@pytest.mark.parametrize("garbage", ["'{\"seq\": '", "x'ff00fe'", "'[1]'", "'{}'"])
def test_garbled_event_keeps_its_place_and_the_session_works(own_daemon, garbage):
    session = own_daemon.session(own_daemon.project(capabilities={}))
    session.run("first", key="k")
    seq = session.wait("turn.queued")["seq"]
    with stopped(own_daemon) as database:
        database.execute(f"UPDATE events SET body = {garbage} WHERE seq = ?", [seq])
    session = own_daemon.attach(session)
    assert session.wait("notice", code="damaged")["seq"] == seq
    assert refusal(session.start, "first", key="k")[0] == "storage_failed"
    assert session.run("second") == "<second>"


def test_rm_needs_no_force_for_a_damaged_session(own_daemon):
    session = own_daemon.session()
    with stopped(own_daemon) as database:
        database.execute("UPDATE snapshots SET activity = 'garbage'")
    assert own_daemon.cli("rm", session.id).stdout == f"{session.id}\n"
    assert refusal(own_daemon.connect().call, "session.get", sessionId=session.id)[0] == "not_found"


def test_damaged_session_can_be_deleted(own_daemon):
    session = own_daemon.session()
    with stopped(own_daemon) as database:
        database.execute("UPDATE snapshots SET activity = 'garbage'")
    connection = own_daemon.connect()
    assert "Delete it" in refusal(connection.call, "session.get", sessionId=session.id)[1]
    connection.call("session.delete", sessionId=session.id)
    assert refusal(connection.call, "session.get", sessionId=session.id)[0] == "not_found"


def test_journal_with_a_ruined_page_is_refused_untouched(own_daemon):
    own_daemon.session().run(["say", "x", 100_000])
    own_daemon.stop()
    journal = own_daemon.home / "journal.db"
    with closing(sqlite3.connect(journal)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'events'").fetchone()
    ruined = bytearray(journal.read_bytes())
    ruined[(page - 1) * 4096 : page * 4096] = b"\xa5" * 4096
    journal.write_bytes(ruined)
    result = own_daemon.cli("serve")
    assert result.returncode == 1 and "restore a backup" in result.stderr and "Traceback" not in result.stderr
    assert journal.read_bytes() == ruined


def test_stale_files_never_block_a_start(own_daemon):
    own_daemon.kill()
    (own_daemon.home / "daemon.lock").write_text("1\n")
    (own_daemon.home / "daemon.json").write_text(json.dumps({"pid": 1, "url": "ws://127.0.0.1:1"}))
    (own_daemon.home / ".daemon.json.new").write_text("{")
    (own_daemon.home / "token").write_text("")
    assert (own_daemon.home / "control.sock").exists()
    assert own_daemon.start().session().run("hi") == "<hi>"


def test_files_are_utf8_in_any_locale(tmp_path):
    script = (
        "import pathlib, turnkeeper.daemon.system.home_files as files\n"
        "files.write_atomically(pathlib.Path('a'), '\\xe9')"
    )
    subprocess.run(
        [sys.executable, "-X", "utf8=0", "-c", script], cwd=tmp_path, env={"LC_ALL": "C"}, check=True
    )
    assert (tmp_path / "a").read_text("utf-8") == "é"
