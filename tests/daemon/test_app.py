"""The daemon as a process: starting, stopping, being killed, and its files."""

import json
import socket
import sqlite3
import stat
from contextlib import closing

import psutil
import pytest
from websockets.exceptions import ConnectionClosedOK

from support.daemon import Daemon, alive, refusal, until
from turnkeeper.protocol.client import Client
from turnkeeper.protocol.home import Home
from turnkeeper.protocol.methods import DaemonInfo


def test_power_cut_loses_nothing_repeats_nothing_and_runs_the_queue(own_daemon):
    before = own_daemon.session()
    done = before.start("one", key="done")
    streaming = before.start(["count", 100_000, 0.001], key="streaming")
    queued = before.start("two")
    before.wait("message", turnId=streaming)
    own_daemon.kill_with_holders()

    after = own_daemon.start().attach(before)
    assert after.ended(queued)["outcome"] == "completed"
    assert after.ended(streaming)["outcome"] == "interrupted"
    assert after.events[: len(before.events)] == before.events
    assert [event["seq"] for event in after.events] == list(range(1, len(after.events) + 1))
    assert after.start("one", key="done") == done
    assert after.start(["count", 100_000, 0.001], key="streaming") == streaming
    assert refusal(after.start, "other", key="done")[0] == "key_conflict"
    assert len(after.project.heard("session/prompt")) == 3


def test_open_approval_lapses_visibly_after_a_power_cut(own_daemon):
    session = own_daemon.session()
    session.start(["ask"])
    request = session.wait("approval.requested")
    own_daemon.kill_with_holders()
    session = own_daemon.start().attach(session)
    assert session.wait("approval.resolved")["optionId"] is None
    assert refusal(session.answer, request, "allow")[0] == "already_resolved"
    assert (session.get()["state"], session.project.trace("effects")) == ("suspended", [])


@pytest.mark.usefixtures("cold_starts")
def test_sigterm_interrupts_turns_tells_clients_and_leaves_nothing(own_daemon):
    session = own_daemon.session(own_daemon.project(ignore_sigterm=True))
    turn, queued = session.begin(["stray", "double fork"]), session.start("queued")
    children = psutil.Process(own_daemon.process.pid).children()
    assert own_daemon.stop() == 0
    assert not session.project.survivors() and not any(alive(child.pid) for child in children)
    assert session.ended(turn)["outcome"] == "interrupted"
    with pytest.raises(ConnectionClosedOK, match="1001"):
        session.ended(queued)
    assert not {"daemon.json", "control.sock"} & {path.name for path in own_daemon.home.iterdir()}
    assert own_daemon.start().attach(session).ended(queued)["outcome"] == "completed"


def test_session_whose_provider_was_removed_says_so(own_daemon):
    session = own_daemon.session()
    own_daemon.stop()
    (own_daemon.home / "config.toml").write_text('[server]\nlisten = "127.0.0.1:0"')
    session = own_daemon.start().attach(session)
    assert "`scripted` is no longer in config.toml" in session.ended(session.start("x"))["error"]["message"]


def test_damaged_session_takes_no_other_down(own_daemon):
    damaged, healthy = own_daemon.session(), own_daemon.session()
    own_daemon.kill()
    with closing(sqlite3.connect(own_daemon.home / "journal.db")) as database, database:
        database.execute("UPDATE snapshots SET activity = '{' WHERE session = ?", [damaged.id])
    healthy = own_daemon.start().attach(healthy)
    assert healthy.run("fine") == "<fine>"
    assert refusal(healthy.connection.call, "session.get", sessionId=damaged.id)[0] == "storage_failed"
    assert [session["sessionId"] for session in healthy.connection.call("session.list")["sessions"]] == [
        healthy.id
    ]


def test_files_are_private(daemon):
    daemon.session().run("hello")
    modes = {
        path.name: stat.S_IMODE(path.stat().st_mode) for path in daemon.home.iterdir() if not path.is_dir()
    }
    del modes["config.toml"]
    assert set(modes.values()) == {0o600}
    assert modes.keys() >= {"journal.db", "journal.db-wal", "token", "control.sock", "daemon.json"}
    assert stat.S_IMODE(daemon.home.stat().st_mode) == 0o700


def test_greeting_gives_the_address_the_providers_and_a_next_step(daemon):
    until(lambda: "run --provider demo" in daemon.log)
    assert all(text in daemon.log for text in (daemon.url, "Scripted", "scripted"))
    assert daemon.token not in daemon.log


def test_the_daemon_does_not_load_the_command_line(tmp_path):
    daemon = Daemon(tmp_path)
    daemon.env["PYTHONPROFILEIMPORTTIME"] = "1"
    with daemon:
        assert " trio\n" in daemon.log and " click\n" not in daemon.log


def test_second_daemon_is_refused_and_disturbs_nothing(daemon):
    session = daemon.session()
    second = daemon.cli("serve")
    assert second.returncode == 1 and f"pid {daemon.process.pid}" in second.stderr
    assert json.loads((daemon.home / "daemon.json").read_text())["pid"] == daemon.process.pid
    assert session.run("still here") and session.events.contexts() == ["new"]


def test_port_in_use_and_bad_config_are_one_sentence_each(tmp_path):
    daemon = Daemon(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        for config, cause in [
            (f'listen = "{address}"', f"{address}: Address already in use"),
            ("oops", "line 2"),
        ]:
            (daemon.home / "config.toml").write_text(f"[server]\n{config}\n")
            result = daemon.cli("serve")
            assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1
    assert not (daemon.home / "journal.db").exists()


@pytest.mark.usefixtures("each_platform")
def test_unix_socket_needs_no_token_however_long_its_path(tmp_path):
    with Daemon(tmp_path / ("long" * 30)) as daemon, Client.local(Home.at(daemon.home)) as client:
        assert client.call(DaemonInfo())["pid"] == daemon.process.pid


def test_without_turnkeeper_home_the_xdg_folders_are_used(tmp_path):
    daemon = Daemon(tmp_path)
    del daemon.env["TURNKEEPER_HOME"]
    (tmp_path / ".config").mkdir()
    daemon.home.rename(tmp_path / ".config" / "turnkeeper")
    daemon.home = tmp_path / ".local" / "state" / "turnkeeper"
    with daemon:
        assert daemon.cli("run", "--provider", "scripted", "hi").stdout == "<hi>\n"


def test_keys_reach_an_agent_only_by_name(tmp_path):
    env = {"WANTED_API_KEY": "1", "OTHER_API_KEY": "2", "CLAUDECODE": "3", "EDITOR": "4"}
    with Daemon(tmp_path, 'pass_env = ["WANTED_API_KEY"]\nenv = { MINE = "5" }', env) as daemon:
        assert json.loads(daemon.session().run(["env", *env, "MINE"])) == ["1", None, None, "4", "5"]


@pytest.mark.slow
@pytest.mark.parametrize("end", ["kill -9", "SIGTERM", "hang-up"])
def test_creation_that_is_cut_short_leaves_no_session(own_daemon, end):
    project, connection = own_daemon.project(trouble={"initialize": "hang"}), own_daemon.connect()
    connection.send("session.create", provider="scripted", cwd=str(project.path))
    until(project.survivors)
    if end == "hang-up":
        connection.socket.close()
    else:
        own_daemon.kill() if end == "kill -9" else own_daemon.stop()
        own_daemon.start()
    connection = own_daemon.connect()
    until(lambda: not connection.call("session.list")["sessions"])
    assert not project.survivors()
