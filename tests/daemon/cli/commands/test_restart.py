"""`daemon restart`, `stop` and `status` while turns are running, and the commands that follow those turns."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import turnkeeper.protocol
from support.agent import STRAYS
from support.daemon import PATIENCE, Daemon, alive, until
from support.editor import Editor, error_of
from support.terminal import launch, read_until, run_arguments
from turnkeeper.protocol.version import VERSION
from turnkeeper.providers.holder.messages import FORMAT

SCRIPT = ["say", "before\n"], ["await_file", "proceed"], ["say", "after\n"]


def status(daemon):
    return json.loads(daemon.cli("daemon", "status", "--json").stdout)


def successor(daemon, pid):
    """Wait for a daemon that starts by itself. `status` starts none."""
    return until(
        lambda: (
            (new := json.loads(daemon.cli("daemon", "status", "--json").stdout or "{}").get("pid")) != pid
            and new
        )
    )


def processes_of(daemon):
    """Whatever has this home in its environment, as all that the daemon starts has."""
    found = psutil.process_iter(["environ"])
    return [p for p in found if (p.info["environ"] or {}).get("HOME") == daemon.env["HOME"] and alive(p.pid)]


def detached_turn(daemon, *script):
    project = daemon.project()
    id = daemon.cli(*run_arguments(project, *script), "-d").stdout.strip()
    until(lambda: project.heard("session/prompt"))
    return id, project


@pytest.mark.slow
def test_run_attach_logs_and_wait_carry_on_and_show_nothing_twice(unstarted, terminal):
    project = unstarted.project()
    with launch(unstarted, *run_arguments(project, *SCRIPT)) as run:
        assert run.stdout.readline() == "before\n"
        id = unstarted.cli("ls", "-q").stdout.strip()
        attach = terminal("attach", id, on=unstarted)
        attach.expect("before")
        with launch(unstarted, "wait", id) as wait, launch(unstarted, "logs", "-f", id) as logs:
            assert read_until(logs.stdout, "before\n")
            for _ in range(2):
                assert unstarted.cli("daemon", "restart").returncode == 0
            project.proceed()
            assert (run.wait(PATIENCE), run.stdout.read()) == (0, "after\n")
            assert (wait.wait(PATIENCE), wait.stdout.read()) == (0, f"{id} completed\n")
            assert "before" not in read_until(logs.stdout, "after")
            logs.terminate()
            attach.expect(r"(?m)^after")
            assert [line.strip() for line in attach.text.splitlines()].count("before") == 1
    assert len(project.trace("pids")) == 1


def test_sigusr2_keeps_a_running_turn_and_suspends_an_idle_agent(own_daemon):
    idle, forgetful, busy = (
        own_daemon.session(),
        own_daemon.session(own_daemon.project(capabilities={})),
        own_daemon.session(),
    )
    for session in idle, forgetful:
        session.run("one")
    turn = busy.pause(["say", "after"])
    own_daemon.process.send_signal(signal.SIGUSR2)
    assert own_daemon.process.wait(PATIENCE) == 0 and not idle.project.survivors()
    busy.project.proceed()
    idle, forgetful, busy = map(own_daemon.start().attach, (idle, forgetful, busy))
    assert busy.ended(turn)["outcome"] == "completed" and busy.events.said() == "before,after"
    assert (idle.run(["recall"]), idle.events.contexts()) == ("2", ["new", "resumed"])
    assert (forgetful.run(["recall"]), forgetful.events.contexts()) == ("2", ["new"])


@pytest.mark.slow
def test_agent_can_restart_the_daemon_that_it_runs_under(unstarted):
    unstarted.env["ONLY_THE_DAEMONS_KEY"] = "kept"
    id, project = detached_turn(
        unstarted, ["await_file", "proceed"], ["shell", shlex.join([*unstarted.command, "daemon", "restart"])]
    )
    first = status(unstarted)["pid"]
    project.proceed()
    assert unstarted.cli("wait", id).stdout == f"{id} completed\n"
    second = status(unstarted)["pid"]
    assert second != first and f"pid {second}" in unstarted.cli("logs", id).stdout
    assert unstarted.cli("suspend", id).returncode == 0 and not project.survivors()
    assert psutil.Process(second).environ()["ONLY_THE_DAEMONS_KEY"] == "kept"


@pytest.mark.slow
def test_daemon_that_started_on_demand_comes_back_five_times_a_minute(unstarted):
    id, project = detached_turn(unstarted, *SCRIPT)
    pid = status(unstarted)["pid"]
    for _ in range(5):
        os.kill(pid, signal.SIGKILL)
        pid = successor(unstarted, pid)
    os.kill(pid, signal.SIGKILL)
    until(lambda: "left stopped" in (unstarted.home / "daemon.log").read_text())
    assert not status(unstarted)["running"]
    project.proceed()
    assert unstarted.cli("wait", id).stdout == f"{id} completed\n"


@pytest.mark.slow
def test_stop_leaves_no_process_at_all(unstarted):
    id, project = detached_turn(unstarted, ["stray", *STRAYS], ["hang"])
    until(lambda: len(project.trace("strays")) == len(STRAYS))
    assert unstarted.cli("daemon", "restart").returncode == unstarted.cli("daemon", "stop").returncode == 0
    assert not project.survivors() and not unstarted.holders()
    until(lambda: not processes_of(unstarted))
    assert unstarted.cli("wait", id).stdout == f"{id} interrupted\n"


@pytest.mark.slow
def test_status_and_stop_find_the_holder_of_a_dead_daemon(own_daemon):
    session = own_daemon.session()
    session.begin(["stray", *STRAYS])
    (holder,) = own_daemon.holders()
    line = f"pid {holder.pid}, version {VERSION}, 1 agent"
    assert line in own_daemon.cli("daemon", "status").stdout and line in own_daemon.cli("doctor").stdout
    own_daemon.kill()
    assert f"A holder waits for it: {line}" in own_daemon.cli("daemon", "status").stdout
    assert "Stopped the agents" in own_daemon.cli("daemon", "stop").stdout
    assert not session.project.survivors() and not own_daemon.holders()


@pytest.fixture
def install(tmp_path):
    """Puts a copy of the package in a folder, in place of any that is there, under another version."""

    def installing(version, holder_format=FORMAT):
        package = tmp_path / "site" / "turnkeeper"
        shutil.rmtree(package, ignore_errors=True)
        shutil.copytree(Path(turnkeeper.protocol.__file__).parent.parent, package)
        source = package / "protocol" / "version.py"
        source.write_text(source.read_text().replace(f'"{VERSION}"', f'"{version}"'))
        shutil.rmtree(package / "protocol" / "__pycache__", ignore_errors=True)
        source = package / "providers" / "holder" / "messages.py"
        source.write_text(source.read_text().replace(f"FORMAT = {FORMAT}", f"FORMAT = {holder_format}"))
        shutil.rmtree(source.parent / "__pycache__", ignore_errors=True)
        return package.parent

    return installing


def test_upgrade_under_a_running_turn(tmp_path, install):
    with Daemon(tmp_path, env={"PYTHONPATH": str(install("1.0.0"))}) as daemon:
        old = daemon.session()
        turn = old.pause(["ask"], ["say", "after"])
        install("2.0.0")
        assert "1.0.0, while 2.0.0 is installed" in daemon.cli("daemon", "status").stdout
        assert "version 1.0.0, and this command is 2.0.0" in daemon.cli("doctor").stdout
        refused = daemon.cli("ls")
        assert refused.returncode == 3 and "version 1.0.0, and this command is 2.0.0" in refused.stderr
        assert "turnkeeper daemon restart" in refused.stderr
        assert "turnkeeper daemon restart" in str(error_of(Editor.bridged(daemon).initialize))
        daemon.process.send_signal(signal.SIGUSR2)
        daemon.process.wait(PATIENCE)

        old, new = daemon.start().attach(old), daemon.session()
        holders = [(one["version"], one["agents"], one["current"]) for one in status(daemon)["holders"]]
        assert holders == [("1.0.0", 1, False), ("2.0.0", 1, True)]
        old.project.proceed()
        old.answer(old.wait("approval.requested"), "allow")
        assert old.ended(turn)["outcome"] == "completed" and old.events.said() == "before,after"
        old.call("session.suspend")
        until(lambda: len(daemon.holders()) == 1)
        assert (old.run(["recall"]), new.run("hi")) == ("2", "<hi>")


def test_restart_lets_turns_finish_if_the_holders_format_has_changed(tmp_path, install):
    with Daemon(tmp_path, env={"PYTHONPATH": str(install("1.0.0"))}) as daemon:
        session = daemon.session()
        turn = session.pause(["say", "after"])
        install("2.0.0", FORMAT + 1)
        argv, pipes = (
            [*daemon.command, "daemon", "restart"],
            dict.fromkeys(["stdout", "stderr"], subprocess.PIPE),
        )
        with subprocess.Popen(argv, env=daemon.env, text=True, **pipes) as restart:
            assert "cannot take over the agents of 1.0.0" in restart.stderr.readline()
            assert session.id in restart.stderr.readline()
            until(lambda: status(daemon)["draining"])
            session.project.proceed()
            assert session.ended(turn)["outcome"] == "completed" and session.events.said() == "before,after"
            assert "Started" in restart.communicate(timeout=PATIENCE)[0]
        assert daemon.cli("send", session.id, "again").stdout == "<again>\n"
        assert daemon.cli("daemon", "stop").returncode == 0
