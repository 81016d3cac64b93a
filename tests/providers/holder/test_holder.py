"""The holder as a process: its socket, its lease, and what it costs when it dies or hangs."""

import json
import socket
import stat
from contextlib import suppress

import psutil
import pytest

from support.daemon import PATIENCE, Daemon, alive, findable_strays, until
from turnkeeper.protocol.home import socket_address
from turnkeeper.providers.holder import messages
from turnkeeper.providers.holder.messages import LENGTH, encode

HELLO, ATTACH = encode(messages.Hello()), encode(messages.Configure(lease=120))


def watchers(holder):
    return [child for child in holder.children() if alive(child.pid) and child.name() == "sh"]


def stubborn(daemon, *strays):
    session = daemon.session(daemon.project(ignore_sigterm=True, ignore_eof=True))
    return session, session.begin(["stray", *strays])


def dial(daemon):
    (path,) = (daemon.home / "holders").iterdir()
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    with socket_address(path) as address:
        connection.connect(address)
    return connection


def framed(body):
    return LENGTH.pack(len(body)) + body


@pytest.mark.usefixtures("cold_starts")
def test_holder_starts_with_the_first_agent_and_ends_with_the_last(own_daemon):
    assert not own_daemon.holders()
    sessions = own_daemon.session(), own_daemon.session()
    (holder,) = own_daemon.holders()
    (path,) = (own_daemon.home / "holders").iterdir()
    assert [stat.S_IMODE(one.stat().st_mode) for one in (path.parent, path)] == [0o700, 0o600]
    for session in sessions:
        assert psutil.Process(session.get()["process"]["pid"]).ppid() == holder.pid
        session.call("session.suspend")
    until(lambda: not own_daemon.holders() and not path.exists())
    assert sessions[0].run("again") == "<again>"


def test_bad_frame_drops_its_connection_and_harms_no_agent(own_daemon):
    session = own_daemon.session()
    turn = session.pause(["say", "after"])
    bad = [
        framed(b"\xff not JSON"),
        framed(b"[" * 100_000),
        framed(b'{"type": "Nonsense"}'),
        framed(b'{"type": "Forward", "agent": 1}'),
        LENGTH.pack(messages.FRAME_BYTES + 1),
        encode(messages.Release("unknown:1")),
    ]
    for openings in ([b"", HELLO], [HELLO + ATTACH]):
        for frames in (opening + frame for opening in openings for frame in bad):
            with dial(own_daemon) as connection, suppress(ConnectionError):
                connection.sendall(frames)
                connection.makefile("rb").read()  # This returns once the holder has hung up.
        own_daemon.kill()  # So that the second round can attach.
    session = own_daemon.start().attach(session)
    session.project.proceed()
    assert session.ended(turn)["outcome"] == "completed" and session.events.said() == "before,after"
    assert "where the limit is 268,435,456" in own_daemon.holder_log


def test_second_daemon_gets_no_agent_while_the_first_is_attached(own_daemon):
    session = own_daemon.session()
    turn = session.pause(["say", "after"])
    assert own_daemon.cli("serve").returncode == 1
    with dial(own_daemon) as rival:
        rival.sendall(HELLO + ATTACH + encode(messages.Query(1, "kill", f"{session.id}:1")))
        assert b"Greeting" in rival.recv(4096)
        session.project.proceed()
        assert session.ended(turn)["outcome"] == "completed" and session.events.said() == "before,after"


@pytest.mark.usefixtures("cold_starts")
def test_dead_holder_costs_its_turns_and_the_next_prompt_resumes(own_daemon, daemon):
    bystander, idle = daemon.session(), own_daemon.session()
    idle.run("one")
    session, turn = stubborn(own_daemon, *findable_strays())
    own_daemon.holders()[0].kill()
    assert session.ended(turn)["error"]["reason"] == "agent_exited"
    until(lambda: not session.project.survivors())
    idle.wait("process.exited")
    assert (session.run(["recall"]), idle.run(["recall"])) == ("2", "2")
    assert bystander.run("unharmed") and bystander.events.contexts() == ["new"]


@pytest.mark.slow
@pytest.mark.usefixtures("each_platform")
def test_frozen_holder_holds_up_neither_stop_nor_the_next_prompt(own_daemon):
    session, turn = stubborn(own_daemon, *findable_strays())
    (holder,) = own_daemon.holders()
    holder.suspend()
    assert session.cancel(turn)["forced"]
    session.wait("process.exited")
    assert not session.project.survivors()
    assert session.run(["recall"]) == "2"
    assert own_daemon.stop() == 0 and not own_daemon.holders()


def test_turn_goes_on_when_a_frozen_holder_thaws(own_daemon):
    session = own_daemon.session()
    turn = session.pause(["say", "after"])
    (holder,) = own_daemon.holders()
    holder.suspend()
    session.project.proceed()
    assert own_daemon.session().run("elsewhere") == "<elsewhere>"
    holder.resume()
    assert session.ended(turn)["outcome"] == "completed" and session.events.said() == "before,after"


@pytest.mark.parametrize("lease", [0, 0.5])
@pytest.mark.slow
def test_with_no_daemon_nothing_outlives_the_lease(tmp_path, lease):
    with Daemon(tmp_path, orphan_timeout=lease) as daemon:
        session, turn = stubborn(daemon, *findable_strays())
        daemon.kill()
        until(lambda: not session.project.survivors() and not daemon.holders())
        assert daemon.start().attach(session).ended(turn)["outcome"] == "interrupted"


def test_reload_changes_the_lease_of_a_running_holder(own_daemon):
    session, _ = stubborn(own_daemon)
    config = own_daemon.home / "config.toml"
    config.write_text(config.read_text().replace("[supervision]", "[supervision]\norphan_timeout = 0"))
    session.connection.call("daemon.reload")
    own_daemon.kill()
    until(lambda: not session.project.survivors())


@pytest.mark.usefixtures("each_platform")
def test_watcher_kills_the_trees_of_a_killed_holder_and_no_others(own_daemon, daemon):
    bystander = daemon.session()
    session, _ = stubborn(own_daemon, *findable_strays())
    (holder,) = own_daemon.holders()
    (first,) = watchers(holder)
    first.kill()
    until(lambda: [watcher for watcher in watchers(holder) if watcher != first])
    assert len(session.project.survivors()) == 1 + len(findable_strays())
    own_daemon.kill_with_holders()
    until(lambda: not session.project.survivors())
    assert bystander.run("unharmed") and bystander.events.contexts() == ["new"]


@pytest.mark.slow
@pytest.mark.usefixtures("each_platform")
def test_start_up_sweeps_what_the_watcher_could_not(own_daemon):
    session, _ = stubborn(own_daemon, "double fork")
    (watcher,) = watchers(*own_daemon.holders())
    watcher.suspend()
    own_daemon.kill_with_holders()
    watcher.kill()
    assert len(session.project.survivors()) == 2
    own_daemon.start()
    assert not session.project.survivors() and not list((own_daemon.home / "holders").iterdir())


def test_agent_of_which_a_restored_journal_has_older_news_is_killed(own_daemon):
    session = own_daemon.session()
    turn = session.pause(["ask"], ["hang"])
    own_daemon.cli("backup", "backup.db")
    later = own_daemon.session()
    later.begin()
    session.project.proceed()
    session.answer(session.wait("approval.requested"), "allow")
    session.wait("tool", status="completed")
    own_daemon.kill()
    (own_daemon.folder / "backup.db").replace(own_daemon.home / "journal.db")
    session = own_daemon.start().attach(session)
    assert session.ended(turn)["outcome"] == "interrupted" and not session.events.of("approval.requested")
    assert not session.project.survivors() and not later.project.survivors()
    assert json.loads(session.run(["recall"])) == 2 and len(session.project.trace("effects")) == 1
