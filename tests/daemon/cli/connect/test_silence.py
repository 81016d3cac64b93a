"""Commands that meet a daemon which is frozen, hung or merely busy."""

import json
import signal
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from support.daemon import PATIENCE, Daemon, alive, until
from support.editor import Editor, error_of
from support.terminal import launch, read_until
from turnkeeper.protocol import methods as m
from turnkeeper.protocol.client import Client, Unreachable
from turnkeeper.protocol.home import Home
from turnkeeper.protocol.websocket import WebSocket

pytestmark = pytest.mark.slow

#: SIGUSR1 then blocks the daemon's event loop with this statement, until the file `release` exists.
BLOCKER = """
import os, signal, time
def block(*_):
    open(os.environ["HOME"] + "/blocked", "w").close()
    while not os.path.exists(os.environ["HOME"] + "/release"):
        {}
signal.signal(signal.SIGUSR1, block)
"""


def blockable(folder, statement):
    (folder / "sitecustomize.py").write_text(BLOCKER.format(statement))
    return Daemon(folder, env={"PYTHONPATH": str(folder)})


def block(daemon):
    daemon.process.send_signal(signal.SIGUSR1)
    until((daemon.folder / "blocked").exists)


@contextmanager
def frozen(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@pytest.fixture
def commands():
    """Launches commands, and kills those that a failed test leaves."""
    with ExitStack() as stack:

        def start(daemon, *argv):
            stack.callback((process := stack.enter_context(launch(daemon, *argv))).kill)
            return process

        yield start


def names_it(daemon, text):
    return f"(pid {daemon.process.pid}) is frozen" in text and "turnkeeper daemon stop --force" in text


def test_every_command_names_a_frozen_daemon_and_the_fix(own_daemon, commands):
    session = own_daemon.session()
    lines = "ls", f"send {session.id} hi", "daemon status", "daemon start", "daemon stop", "daemon restart"
    with frozen(own_daemon):
        doctor = commands(own_daemon, "doctor", "--json")
        for command in [commands(own_daemon, *line.split()) for line in lines]:
            assert names_it(own_daemon, command.communicate(timeout=PATIENCE)[1]), command.args
            assert command.returncode == 3
        (finding,) = (f for f in json.loads(doctor.stdout.read()) if f["subject"] == "daemon")
        assert finding["level"] == "problem" and names_it(own_daemon, finding["text"] + finding["fix"])
    assert session.run("unharmed") and session.events.contexts() == ["new"]


def test_editor_is_told_of_a_frozen_daemon(own_daemon):
    with frozen(own_daemon):
        assert names_it(own_daemon, str(error_of(Editor.bridged(own_daemon).initialize)))


def test_freeze_after_connecting_is_reported_and_the_command_goes_on_if_it_passes(own_daemon, commands):
    session = own_daemon.session()
    session.start(["ask"], ["say", "done"])
    request = session.wait("approval.requested")
    wait, logs = commands(own_daemon, "wait", session.id), commands(own_daemon, "logs", "-f", session.id)
    remote = commands(
        own_daemon, "--url", own_daemon.url, "--token-file", own_daemon.home / "token", "wait", session.id
    )
    for stream in (wait.stderr, logs.stdout, remote.stderr):
        read_until(stream, " approve ")
    with frozen(own_daemon):
        assert all(names_it(own_daemon, read_until(each.stderr, "frozen")) for each in (wait, logs))
        assert "turnkeeper daemon status" in read_until(remote.stderr, "has not answered")
    session.answer(request, "allow")
    assert (wait.wait(PATIENCE), remote.wait(PATIENCE)) == (0, 0)
    read_until(logs.stdout, "done")


@pytest.mark.parametrize("size", [1, 8_000_000], ids=["reading", "writing"])
def test_call_on_an_open_connection_ends(own_daemon, size):
    def give_up(checks):
        if armed:
            raise Unreachable("silent")

    armed = False
    with Client(WebSocket.local("/rpc", Home.at(own_daemon.home), give_up)) as client, frozen(own_daemon):
        armed = True
        with pytest.raises(Unreachable, match=r"^silent$"):
            client.call(m.TurnStart("0" * 12, [{"type": "text", "text": "x" * size}]))


def test_quiet_connection_is_kept_alive_by_pings(daemon):
    websocket = WebSocket.local("/rpc", Home.at(daemon.home), lambda checks: None)
    with Client(websocket):
        # Nothing is asked or subscribed to, so each read is the answer to a ping.
        assert websocket.read(None) and websocket.read(None) and not websocket.received


def test_busy_daemon_is_waited_for(tmp_path, commands):
    with blockable(tmp_path, "sum(range(500_000)); time.sleep(0.02)") as daemon:
        block(daemon)
        ls = commands(daemon, "ls", "--json")
        said = read_until(ls.stderr, "Still waiting")
        (tmp_path / "release").touch()
        assert (ls.wait(PATIENCE), json.load(ls.stdout)) == (0, [])
        assert f"pid {daemon.process.pid}" in said and "frozen" not in said + ls.stderr.read()


def test_force_ends_a_hung_daemon_and_its_agents_without_its_watcher(tmp_path, daemon):
    bystander = daemon.session()
    with blockable(tmp_path, "time.sleep(3600)") as hung:
        session = hung.session(hung.project(ignore_sigterm=True, ignore_eof=True))
        turn = session.begin(["stray", "double fork"])
        block(hung)
        for child in psutil.Process(hung.process.pid).children():
            if child.name() == "sh":  # It has a watcher only if it has run a program, such as git.
                child.kill()
        assert names_it(hung, hung.cli("ls").stderr)
        assert hung.cli("daemon", "stop", "--force").stdout == f"Stopped pid {hung.process.pid}.\n"
        assert hung.process.wait() == -signal.SIGKILL and not session.project.survivors()
        assert hung.start().attach(session).ended(turn)["outcome"] == "interrupted"
    assert bystander.run("unharmed") and bystander.events.contexts() == ["new"]


@pytest.mark.usefixtures("each_platform")
def test_force_restarts_a_stopped_daemon_and_keeps_its_turns(unstarted):
    with unstarted as daemon:
        session = daemon.session()
        session.pause()
        with frozen(daemon):
            new = json.loads(daemon.cli("daemon", "restart", "--force", "--json").stdout)["pid"]
        assert alive(new) and not alive(daemon.process.pid)
        session.project.proceed()
        assert daemon.cli("wait", session.id).stdout == f"{session.id} completed\n"
        daemon.cli("daemon", "stop")


@pytest.mark.usefixtures("each_platform")
def test_force_trusts_no_pid_in_a_file(unstarted, daemon):
    (unstarted.home / "daemon.lock").write_text(f"{daemon.process.pid}\n")
    (unstarted.home / "daemon.json").write_text((daemon.home / "daemon.json").read_text())
    assert unstarted.cli("daemon", "stop", "--force").stdout == "The daemon is not running.\n"
    assert daemon.session().run("unharmed")


@pytest.mark.parametrize("flags", [["--drain"], ["--url", "ws://127.0.0.1:1"]])
def test_force_goes_with_neither_drain_nor_url(unstarted, flags):
    assert unstarted.cli("daemon", "stop", "--force", *flags).returncode == 2
