"""Deleting a session takes many small steps, and the session is gone after the first."""

import sqlite3
from contextlib import closing

import pytest
import trio

from support.daemon import prompt, refusal, until
from support.puppets import on_mock_clock, seconds_since
from turnkeeper.daemon.sessions.api import Expire
from turnkeeper.protocol import methods as m
from turnkeeper.protocol.errors import Refused


def lengthen(journal, session_id, count, size=100):
    """Add events to a session that has no actor."""
    with closing(sqlite3.connect(journal)) as database, database:
        (last,) = database.execute("SELECT max(seq) FROM events WHERE session = ?", [session_id]).fetchone()
        body = '{"seq":%d,"time":0,"type":"raw","data":{"text":"' + "x" * size + '"}}'
        seqs = range(last + 1, last + 1 + count)
        database.executemany("INSERT INTO events VALUES (?, ?, ?)", ((session_id, n, body % n) for n in seqs))


def rows_of(journal, session_id):
    with closing(sqlite3.connect(journal)) as database:
        return sum(
            database.execute(f"SELECT count(*) FROM {table} WHERE session = ?", [session_id]).fetchone()[0]
            for table in ("events", "landmarks", "snapshots", "erasures")
        )


async def long_session(stage, tmp_path, count=5000, size=100):
    turn = await stage.start(key="k")
    stage.agent.finish()
    await stage.ended(turn)
    await stage.call(m.SessionSuspend)
    lengthen(tmp_path / "journal.db", stage.id, count, size)
    return stage.id


@on_mock_clock
@pytest.mark.parametrize(("count", "size"), [(5000, 100), (20, 1_000_000)])
async def test_stop_waits_for_one_step_of_a_purge(stage, tmp_path, count, size):
    deleted = await long_session(stage, tmp_path, count, size)
    before = rows_of(tmp_path / "journal.db", deleted)
    await stage.create()
    await stage.prompted()
    stage.disk.seconds = 1
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stage.sessions.delete, m.SessionDelete(deleted))
        await trio.sleep(10.5)
        began = trio.current_time()
        await stage.post(m.TurnCancel).wait()
        assert seconds_since(began) == 0.5
        assert before / 2 < rows_of(tmp_path / "journal.db", deleted) < before - 2
    assert rows_of(tmp_path / "journal.db", deleted) == 0


@on_mock_clock
async def test_session_is_gone_for_every_reader_while_its_history_is_still_there(stage, tmp_path):
    id, sessions = await long_session(stage, tmp_path), stage.sessions
    stage.disk.seconds = 1
    stage.nursery.start_soon(sessions.delete, m.SessionDelete(id))
    await trio.sleep(1.5)
    assert await sessions.describe.listing(m.SessionList(archived=True)) == ([], None)
    for attempt in (
        sessions.start_turn(m.TurnStart(id, prompt("go"), key="k")),
        sessions.events.follow(id, 0).follow(pytest.fail),
        sessions.create(m.SessionFork(id)),
        sessions.delete(m.SessionDelete(id)),
    ):
        with pytest.raises(Refused, match="There is no session"):
            await attempt
    assert rows_of(tmp_path / "journal.db", id) > 5000


@on_mock_clock
async def test_session_that_is_prompted_as_it_expires_is_kept(stage):
    await stage.call(m.SessionSuspend)
    seq = stage.sessions.last_seq(stage.id)
    stage.post(m.TurnStart, prompt("just in time"))
    with pytest.raises(Refused, match="just been used"):
        await stage.sessions.delete(Expire(stage.id, last_seq=seq))
    assert stage.sessions.get(stage.id).turn


@pytest.mark.slow
def test_purge_that_was_cut_short_is_finished_by_the_next_start(own_daemon):
    bystander, session, journal = own_daemon.session(), own_daemon.session(), own_daemon.home / "journal.db"
    bystander.run("hello")
    session.call("session.suspend")
    lengthen(journal, session.id, 100_000)
    session.connection.call("session.watch")
    session.connection.send("session.delete", sessionId=session.id)
    while not any(change.get("deleted") for change in session.connection.changes):
        session.connection.receive()
    own_daemon.kill()
    assert rows_of(journal, session.id)
    (folder := own_daemon.home / "sessions" / session.id).mkdir()
    own_daemon.start()
    assert refusal(own_daemon.connect().call, "session.get", sessionId=session.id)[0] == "not_found"
    until(lambda: journal.stat().st_size < 500_000 and not rows_of(journal, session.id))
    assert not folder.exists()
    assert own_daemon.attach(bystander).run(["recall"]) == "2"
