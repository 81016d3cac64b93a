"""The daemon's side of systemd's protocols, and its log."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.daemon import COMMAND, PATIENCE, Daemon, refusal, until
from support.terminal import Terminal
from turnkeeper.daemon.config import Server
from turnkeeper.daemon.server.sockets import CannotListen, listen_on_tcp

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-socket-activate"), reason="needs systemd's tools"
)
SYSTEMDS = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "LISTEN_FDS", "LISTEN_PID"]


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")
        listener.settimeout(PATIENCE)
        yield listener


def heard(manager, text):
    """The messages up to the first that has this text."""
    messages = []
    while not messages or text not in messages[-1]:
        messages.append(manager.recv(4096).decode())
    return messages


def notifying(manager):
    return {"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode()}


def test_ready_status_and_stopping_are_told_and_a_drain_is_not_yet_a_stop(tmp_path, manager):
    with Daemon(tmp_path, env=notifying(manager)) as daemon:
        assert heard(manager, "READY=1") == [f"READY=1\nSTATUS=Listening on {daemon.url}; no agent awake\n"]
        session = daemon.session()
        session.start(["ask"])
        heard(manager, "1 waiting")
        session.connection.call("daemon.stop", drain=True)
        assert "STOPPING" not in str(heard(manager, "STATUS=Draining"))
        session.answer(session.wait("approval.requested"), "allow")
        assert "WATCHDOG" not in str(heard(manager, "STOPPING=1"))
        assert daemon.process.wait(PATIENCE) == 0


def test_watchdog_is_fed_by_the_event_loop_and_starves_with_it(tmp_path, manager):
    with Daemon(tmp_path, env=notifying(manager) | {"WATCHDOG_USEC": "150000"}) as daemon:
        for _ in range(3):
            heard(manager, "WATCHDOG=1")
        # A reload reads the config on the loop, and so hangs it for as long as this pipe has no writer.
        (config := daemon.home / "config.toml").unlink()
        os.mkfifo(config)
        daemon.process.send_signal(signal.SIGHUP)
        with config.open("w"):
            manager.settimeout(0)
            with pytest.raises(BlockingIOError):
                heard(manager, "never")
            manager.settimeout(0.5)
            with pytest.raises(TimeoutError):
                manager.recv(4096)
        manager.settimeout(PATIENCE)
        heard(manager, "WATCHDOG=1")


def activate(daemon, *addresses):
    options = [f"--listen={address}" for address in addresses]
    options += [f"--setenv={name}={value}" for name, value in daemon.env.items()]
    with (daemon.folder / "log").open("ab") as log:
        argv = ["systemd-socket-activate", *options, *COMMAND, "serve"]
        daemon.process = subprocess.Popen(argv, env=daemon.env, stdout=log, stderr=log)
    until(lambda: daemon.log.count("Listening on") >= len(addresses))


@needs_systemd
def test_activated_daemon_serves_the_passed_sockets_and_agents_inherit_nothing(tmp_path, manager):
    daemon = Daemon(tmp_path, env=notifying(manager) | {"WATCHDOG_USEC": "600000000"})
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    activate(daemon, daemon.home / "control.sock", address)
    try:
        status = json.loads(daemon.cli("ls", "--json").stdout), daemon.cli("daemon", "status").stdout
        assert status[0] == [] and f"ws://{address}" in status[1] and str(daemon.process.pid) in status[1]
        daemon.url, daemon.token = f"ws://{address}", daemon.cli("token").stdout.strip()
        assert json.loads(daemon.session().run(["env", *SYSTEMDS])) == [None] * len(SYSTEMDS)
        children = psutil.Process(daemon.process.pid).children()
        addresses = [one.laddr for child in children for one in child.net_connections("all")]
        assert {Path(address).name for address in addresses if address} == {
            path.name for path in (daemon.home / "holders").iterdir()
        }
        assert not any(set(SYSTEMDS) & child.environ().keys() for child in children)
    finally:
        daemon.__exit__()
    assert (daemon.home / "control.sock").exists()


def test_passed_socket_that_would_face_the_network_is_refused():
    with socket.socket() as unbound, pytest.raises(CannotListen, match="not loopback"):
        listen_on_tcp([unbound], Server("127.0.0.1", 0, frozenset())).__enter__()


def test_sighup_reloads_and_a_bad_config_keeps_the_old_settings(own_daemon):
    config, connection = own_daemon.home / "config.toml", own_daemon.connect()
    good = config.read_text() + '[providers.added]\ncommand = "cat"\n'
    for text, logged in [(good, "Reloaded"), (good.replace("kill_grace", "kil_grace"), "old settings stay")]:
        config.write_text(text)
        own_daemon.process.send_signal(signal.SIGHUP)
        until(lambda logged=logged: logged in own_daemon.log)
        assert "added" in [provider["name"] for provider in connection.call("provider.list")["providers"]]


def test_daemon_in_the_foreground_stops_with_its_terminal(tmp_path):
    with Terminal(Daemon(tmp_path), "serve") as terminal:
        terminal.expect("Started")
        terminal.process.send_signal(signal.SIGHUP)
        terminal.expect("Reloaded")
        terminal.hang_up()
        terminal.process.wait(PATIENCE)
    assert (tmp_path / "home" / "daemon.log").read_text().endswith("Stopped.\n")


def test_agents_are_the_preferred_victims_and_one_that_is_killed_costs_only_its_turn(daemon):
    victim, bystander = daemon.session(), daemon.session()
    turn = victim.begin(["stray", "child"])
    own, *agents = (
        int(Path(f"/proc/{pid}/oom_score_adj").read_text())
        for pid in (daemon.process.pid, *victim.project.survivors())
    )
    assert len(agents) == 2 and min(agents) == min(1000, max(0, own) + 500)
    os.kill(victim.get()["process"]["pid"], signal.SIGKILL)
    assert victim.ended(turn)["outcome"] == "failed"
    assert bystander.run("unharmed") and bystander.events.contexts() == ["new"] and victim.run("again")


def test_log_has_ids_and_no_prompts_or_secrets(daemon):
    session = daemon.session(title="private")
    turn = session.start(["say", "private"], ["ask", "private"], ["fail", -32603, "private"])
    session.answer(session.wait("approval.requested"), "allow")
    session.ended(turn)
    assert refusal(session.start, " ")[0] == "invalid_params"
    log = daemon.home / "daemon.log"
    until(lambda: f"WARNING turn.ended session={session.id} turn={turn} outcome=failed" in log.read_text())
    assert not any(secret in log.read_text() for secret in ("private", daemon.token))


def log_from_a_process(code, **options):
    prelude = "import logging, os, pathlib; from turnkeeper.daemon.system import logs\n"
    return subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True, **options)


def test_daemon_that_crashes_logs_where_and_exits_for_a_restart(tmp_path):
    code = "from turnkeeper.daemon import app, cli; app._run = None; cli.main(['serve'])"
    crashed = log_from_a_process(code, env=Daemon(tmp_path).env)
    assert crashed.returncode == 1 and "CRITICAL" in crashed.stderr and "app.py" in crashed.stderr


def test_journald_gets_priorities_and_no_forged_entry():
    code = """
os.environ["JOURNAL_STREAM"] = f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}"
logs.begin()
logs.logger.info("calm")
logs.logger.error("one\\x1b\\n<0>two")
"""
    assert log_from_a_process(code).stderr == "<6>calm\n<3>one\\x1b\n<3>  <0>two\n"


def test_file_is_rotated_with_stderr_following(tmp_path):
    code = """
logs.FILE_BYTES = 1000
logs.begin(pathlib.Path("log"))
for number in range(200):
    logs.logger.info("entry %d", number)
raise SystemExit("last words")
"""
    log_from_a_process(code, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "log.1", "log.2", "log.3"]
    assert (tmp_path / "log").read_text().endswith("entry 199\nlast words\n")
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 1100
