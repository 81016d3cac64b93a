"""Nothing suspends a session unasked while its agent has left a detached process running."""

import json
import os
import signal

import pytest
import trio

from support.daemon import Daemon, alive, until
from support.puppets import on_mock_clock, staged
from turnkeeper.protocol.events import DetachedProcess

TMUX = DetachedProcess(7, "tmux: server")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["own session", "double fork", "orphan with no environment"])
def test_idle_timeout_spares_it_and_a_kill_that_was_asked_for_records_it(tmp_path, kind):
    with Daemon(tmp_path, idle_timeout=0.2) as daemon:
        session = daemon.session()
        session.run(["stray", "child", kind], ["say", "started"])
        _, pid = session.project.trace("strays")
        assert session.wait("notice", code="detached")["title"].endswith(f"left running: sleep (pid {pid})")
        assert session.call("session.suspend", spareDetached=True)["state"] == "idle" and alive(pid)
        session.call("session.suspend")
        assert session.wait("process.exited", reason="suspended")["killed"] == [{"pid": pid, "name": "sleep"}]
        assert f"Killed with the agent: sleep (pid {pid})" in daemon.cli("logs", session.id).stdout


def test_run_leaves_the_agent_awake_until_the_process_has_exited(tmp_path):
    with Daemon(tmp_path, idle_timeout=0.5) as daemon:
        project = daemon.project()
        daemon.cli("run", "--provider", "scripted", json.dumps([["stray", "own session"]]), cwd=project.path)
        id = daemon.cli("ls", "--quiet").stdout.strip()
        until(lambda: "kept awake" in daemon.cli("logs", id).stdout)
        os.kill(*project.trace("strays"), signal.SIGKILL)
        until(lambda: not project.survivors())


@on_mock_clock
async def test_it_is_announced_once_and_the_agent_is_suspended_after_it_exits(tmp_path):
    async with staged(tmp_path, supervision={"idle_timeout": 100}) as stage:
        stage.agent.left_running = [TMUX]
        await trio.sleep(1000)
        stage.agent.left_running = [TMUX, DetachedProcess(8, "bash")]
        await trio.sleep(1000)
        assert stage.agent.alive and len(stage.events.of("notice", code="detached")) == 1
        stage.agent.left_running = []
        await trio.sleep(131)
        assert not stage.agent.alive


@on_mock_clock
async def test_it_is_not_evicted_for_another_session(tmp_path):
    async with staged(tmp_path, supervision={"max_processes": 1}) as stage, trio.open_nursery() as nursery:
        (first := stage.agent).left_running = [TMUX]
        nursery.start_soon(stage.create)
        await trio.sleep(1000)
        assert first.alive and stage.puppets == [first]
        first.left_running = []
        await trio.sleep(31)
        assert not first.alive and stage.agent.alive
