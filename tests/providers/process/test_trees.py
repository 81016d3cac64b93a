import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trio

from support.daemon import alive, findable_strays
from turnkeeper.providers.config.command import CannotStart
from turnkeeper.providers.interface import Command
from turnkeeper.providers.process import kill
from turnkeeper.providers.process.manager import TreeManager
from turnkeeper.providers.process.table import ProcessTable
from turnkeeper.providers.process.tree import Gone, Survived

pytestmark = pytest.mark.usefixtures("each_platform")


def shell(script):
    return Command(("sh", "-c", script), {"PATH": os.defpath})


@pytest.fixture
async def manager(tmp_path):
    async with TreeManager(tmp_path, 0.05).watched() as watched:
        yield watched


@pytest.mark.trio
async def test_one_watcher_starts_with_the_first_tree(manager):
    def watchers():
        lines = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"], ad_value=[]))
        return [line for line in lines if line and f"{manager.run}:.+" in line]

    assert not watchers()
    trees = [manager.tree(f"s:{number}") for number in range(3)]
    async with trio.open_nursery() as nursery:
        for tree in trees:
            nursery.start_soon(tree.spawn, shell("exec sleep 300"), "/")
    assert len(watchers()) == 1
    for tree in trees:
        await tree.kill()


def test_kill_finds_every_kind_of_descendant_and_spares_the_next_session(own_daemon):
    doomed, spared, kinds = own_daemon.session(), own_daemon.session(), findable_strays()
    for session in (doomed, spared):
        session.run(["stray", *kinds])
    doomed.call("session.suspend")
    assert (len(doomed.project.survivors()), len(spared.project.survivors())) == (0, 1 + len(kinds))


@pytest.mark.trio
async def test_usage_covers_the_leaders_descendants(manager):
    leader = await (tree := manager.tree("s:1")).spawn(shell("sleep 300 & echo $!; wait"), "/")
    child = int(await leader.stdout.receive_some())
    memory, _, descendants = (await manager.measure({leader.pid: leader.pid}))[leader.pid]
    # The second is as if the pids had wrapped around while the agent started.
    as_parts = [
        (await manager.measure({leader.pid: last}))[leader.pid][2] for last in (child, leader.pid - 1)
    ]
    await tree.kill()
    assert memory > 0 and [process.pid for process in descendants] == [child]
    assert as_parts == [[], []]


@pytest.mark.trio
async def test_agent_gets_sigterm_first_even_if_it_is_frozen(tmp_path):
    tree = TreeManager(tmp_path, 60).tree("s:1")
    leader = await tree.spawn(shell("trap 'exit 5' TERM; echo; while :; do sleep 0.01; done"), "/")
    await leader.stdout.receive_some()
    psutil.Process(leader.pid).suspend()
    assert (await tree.kill()).status == 5


@pytest.mark.trio
async def test_short_run_that_has_ended_leaves_no_child_behind(manager):
    leader = await (tree := manager.tree("s:1")).spawn(shell("sleep 300 & echo $!"), "/")
    child = int(await leader.stdout.receive_some())
    await leader.wait()
    assert (await tree.kill()).status == 0 and not alive(child)


@pytest.mark.trio
async def test_tree_that_keeps_forking_is_killed_whole(manager):
    tree = manager.tree("s:1")
    script = "trap '' TERM; echo; for n in $(seq 300); do (sleep 300 &); done; sleep 300"
    leader = await tree.spawn(shell(script), "/")
    await leader.stdout.receive_some()
    with os.fdopen(os.dup(leader.stdout.fileno()), "rb", buffering=0) as inherited:
        assert (await tree.kill()).status == -9
        assert inherited.read() == b"", "some process still holds the pipe"


@pytest.mark.trio
async def test_kill_that_times_out_names_the_survivors_and_can_be_tried_again(manager, monkeypatch):
    tree = manager.tree("s:1")
    leader = await tree.spawn(shell("exec sleep 300"), "/")
    with monkeypatch.context() as deaf:
        deaf.setattr(kill, "KILL_SECONDS", 0.05)
        deaf.setattr(psutil.Process, "send_signal", lambda *_: None)
        assert await tree.kill() == Survived([leader.pid])
    assert isinstance(await manager.tree("s:1").kill(), Gone)


@pytest.mark.trio
async def test_kill_that_races_the_spawn_leaves_nothing(manager):
    for generation in range(5):
        tree = manager.tree(f"s:{generation}")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(tree.kill)
            try:
                leader = await tree.spawn(shell("sleep 300"), "/")
            except CannotStart:
                leader = None
        assert leader is None or leader.returncode is not None


def test_kills_share_a_reading_of_the_process_table_but_never_one_that_began_before_they_asked(monkeypatch):
    table, readings, arrived = ProcessTable("TURNKEEPER_TREE_TEST"), [], threading.Semaphore(0)
    lock, began, proceed = threading.Lock(), threading.Event(), threading.Event()

    class CountingLock:
        def __enter__(self):
            arrived.release()
            lock.acquire()

        def __exit__(self, *_):
            lock.release()

    def read():
        readings.append(len(readings))
        began.set()
        proceed.wait()
        return readings[-1]

    monkeypatch.setattr(table, "_read", read)
    monkeypatch.setattr(table, "_reading", CountingLock())
    with ThreadPoolExecutor(10) as pool:
        takers = [pool.submit(table.take)]
        began.wait()
        takers += [pool.submit(table.take) for _ in range(9)]
        for _ in takers:
            arrived.acquire()
        proceed.set()
    assert [taker.result() for taker in takers] == [0] + [1] * 9


def test_living_stranger_with_a_founders_pid_is_left_alone():
    with subprocess.Popen(["sleep", "300"], start_new_session=True) as stranger:
        search = kill.TreeKiller(ProcessTable("TURNKEEPER_TREE_TEST"), ".+")
        search.add_leader(stranger.pid)
        found = search.find()
        stranger.kill()
    assert found == set()


def test_process_that_takes_a_pid_after_the_table_was_read_is_left_alone():
    with subprocess.Popen(["sleep", "300"], env={"TURNKEEPER_TREE_TEST": "a=b"}) as child:
        (entry,) = (one for one in ProcessTable("TURNKEEPER_TREE_TEST").take() if one.pid == child.pid)
        same, earlier = entry.process(), entry._replace(started=entry.started - 1).process()
        child.kill()
    assert (entry.marker, same.pid, earlier) == ("a=b", child.pid, None)


@pytest.mark.trio
@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        (None, 0, "does not exist"),
        ("#!/bin/sh", 0o600, "not an executable file"),
        ("#!/no/such/node\n", 0o700, "interpreter"),
        ("#!/bin/sh\r\n", 0o700, "interpreter"),
        ("#!/etc/passwd\n", 0o700, "Permission denied"),
        ("\0\0", 0o700, "Exec format error"),
        ("echo no first line\n", 0o700, "Exec format error"),
        ("\x7fELF" + "\0" * 100, 0o700, "Exec format error"),
    ],
)
async def test_program_that_cannot_run_is_explained(manager, tmp_path, text, mode, cause):
    program = tmp_path / "agent"
    if text:
        program.write_text(text)
        program.chmod(mode)
    with pytest.raises(CannotStart, match=cause):
        await manager.tree("s:1").spawn(Command((str(program),), {}), "/")


@pytest.mark.trio
async def test_output_that_waits_in_the_pipe_is_known_of(manager):
    tree = manager.tree("s:1")
    leader = await tree.spawn(shell("echo hi; sleep 300"), "/")
    await trio.lowlevel.wait_readable(leader.stdout.fileno())
    assert tree.has_unread_output()
    await leader.stdout.receive_some()
    assert not tree.has_unread_output()
    await tree.kill()
