import sqlite3
from contextlib import closing

import pytest
import trio

from support.disk import Disk
from turnkeeper.daemon.sessions.actor import snapshot
from turnkeeper.daemon.sessions.core import state
from turnkeeper.daemon.store.journal import Journal, Snapshot
from turnkeeper.daemon.store.schema import MIGRATIONS, Unusable
from turnkeeper.protocol import events


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("fault", ["newer Turnkeeper", "not a Turnkeeper journal", "damaged"])
def test_file_that_cannot_be_used_is_refused_untouched(tmp_path, fault):
    path = tmp_path / "journal.db"
    if fault == "newer Turnkeeper":
        Journal(path).close()
        database(path, f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    elif fault == "damaged":
        path.write_bytes(b"rubbish" * 1000)
    else:
        database(path, "CREATE TABLE theirs (x)")
    before = path.read_bytes()
    with pytest.raises(Unusable, match=fault):
        Journal(path)
    assert path.read_bytes() == before


def test_second_ending_of_a_turn_cannot_be_stored_and_takes_its_batch_with_it(tmp_path):
    unchanged = Snapshot("idle", False, None, None)
    ending = events.TurnEnded("completed", False, True)
    with closing(Journal(tmp_path / "journal.db")) as journal:

        async def main():
            await journal.create("s", "p", "/", None, "", Snapshot("idle", False, "{}", "{}"))
            await journal.append("s", [events.Event(1, 0, "t", ending)], unchanged, sync=True)
            batch = [events.Event(2, 0, None, events.Raw({})), events.Event(3, 0, "t", ending)]
            with pytest.raises(sqlite3.IntegrityError):
                await journal.append("s", batch, unchanged, sync=True)

        trio.run(main)
        assert journal.last_seq("s") == 1


@pytest.mark.trio
async def test_sessions_that_are_ready_share_a_commit_and_one_fault_fails_only_its_own(tmp_path):
    unchanged, disk, failed = Snapshot("idle", False, None, None), Disk(), []

    async def append(id, seq):
        try:
            await journal.append(id, [events.Event(seq, 0, None, events.Raw({}))], unchanged, sync=False)
        except sqlite3.IntegrityError:
            failed.append(id)

    async def append_at_once(**seqs):
        async with trio.open_nursery() as nursery:
            for id, seq in seqs.items():
                nursery.start_soon(append, id, seq)

    with closing(disk.journal(tmp_path / "journal.db")) as journal:
        await append_at_once(a=1, b=1, c=1)
        assert disk.synced == [False]
        await append_at_once(a=2, b=1, c=2)
        assert failed == ["b"] and [journal.page(id).last for id in "abc"] == [2, 1, 2]


@pytest.mark.parametrize("sync", [False, True])
def test_log_is_folded_into_the_file_as_it_grows(tmp_path, sync):
    unchanged, body = Snapshot("idle", False, None, None), events.Raw({"text": "x" * 100_000})
    with closing(Journal(tmp_path / "journal.db")) as journal:

        async def main():
            for seq in range(1, 201):
                await journal.append("s", [events.Event(seq, 0, None, body)], unchanged, sync=sync)

        trio.run(main)
        assert (tmp_path / "journal.db-wal").stat().st_size < 5_000_000


def test_snapshot_in_format_1_is_read_whole(tmp_path):
    profile = """{"id": "s", "provider": "p", "cwd": "/w", "created": 1.5, "title": "T", "agentTitle": "A",
        "hasMcpServers":true, "chosen": {"mode": "plan"}, "options": [{"id": "mode"}],
        "commandsDigest": "d", "accepts": ["text"], "agentSessionId": "a", "archived": true}"""
    activity = """{"turn": {"is": "Settling", "id": "t", "stopReason": "cancelled"}, "queue": ["u", "a"],
        "queueHeld": true, "provisional": true,
        "generation": 2, "batch": 5, "memory": "journal", "failedResumes": 1, "usage": {"used": 3},
        "process": {"is": "Stopping", "pid": 9, "reason": "cancelled", "announced": true},
        "tools": {"r": {"id": "c", "turnId": "t", "status": "pending", "permission": "asked"}},
        "approvals": {"q": {"ref": "1", "toolRef": "r", "turnId": "t"}},
        "questions": {"z": {"ref": "2", "turnId": null}, "y": {"ref": "3", "turnId": "t"}}}"""
    database(
        path := tmp_path / "journal.db",
        f"""{MIGRATIONS[0]}; PRAGMA user_version = 1;
        INSERT INTO sessions VALUES (1, 's', 'p', '/w', NULL, '', NULL, '{profile}');
        INSERT INTO snapshots VALUES ('damaged', 'idle', 0, '{{"queue'), ('s', 'cancelling', 0, '{activity}');
        INSERT INTO events VALUES ('s', 7, '');""",
    )
    with closing(Journal(path)) as journal:
        read = snapshot.read(*journal.load("s"))
    assert list(read.questions) == ["z", "y"]
    assert read == state.State(
        profile=state.Profile(
            "s",
            "p",
            "/w",
            1.5,
            title="T",
            agent_title="A",
            has_mcp_servers=True,
            chosen={"mode": "plan"},
            options=[{"id": "mode"}],
            commands_digest="d",
            accepts=["text"],
            agent_session_id="a",
            archived=True,
        ),
        seq=7,
        turn=state.Settling("t", "cancelled"),
        queue=state.Queue(["u", "a"], held=True),
        provisional=True,
        generation=2,
        batch=5,
        process=state.Stopping(9, "cancelled", True),
        memory="journal",
        failed_resumes=1,
        tools={"r": state.OpenTool("c", "t", "pending", "asked")},
        approvals={"q": state.OpenApproval("1", "r", "t")},
        questions={"z": state.OpenQuestion("2", None), "y": state.OpenQuestion("3", "t")},
        usage=events.Usage(3),
    )
