"""`ls`, `inspect`, `logs` and `rename`, after a night of sessions."""

import json
import re
import time

import pytest

from support import jobs, worktrees
from support.daemon import PATIENCE, refusal
from support.terminal import launch, read_until


def listed(daemon, *options, **where):
    result = daemon.cli("ls", "--json", *options, **where)
    assert result.stdout == json.dumps(json.loads(result.stdout), indent=2) + "\n", result.stderr
    return [session["sessionId"] for session in json.loads(result.stdout)]


@pytest.mark.slow
def test_ls_tells_failed_from_finished_and_filters(own_daemon, repository):
    daemon = own_daemon
    fine, crashed, cut, stopped, retried = (daemon.session() for _ in range(5))
    fine.run("hello")
    crashed.ended(crashed.start(["exit", 3]))
    cut.ended(cut.start(["finish", "max_tokens"]))
    stopped.cancel(stopped.begin(), force=True)
    retried.ended(retried.start(["fail", -32603, "No luck"]))
    running = retried.pause()
    retried.cancel(retried.start("dropped from the queue"))
    assert (retried.get()["lastOutcome"], retried.get()["lastError"]["reason"]) == ("failed", "agent_error")
    midnight = time.time()
    done, spent = (
        jobs.start(daemon, jobs.FIX, until=jobs.CHECK),
        jobs.start(daemon, until="false", maxTurns=1),
    )
    jobs.ending(done), jobs.ending(spent)
    dirty, clean = worktrees.start(daemon, repository, "dirty"), worktrees.start(daemon, repository, "clean")
    dirty.run(["file", "new.txt", "new"])

    rows = {row.split()[0]: " ".join(row.split()) for row in daemon.cli("ls").stdout.splitlines()}
    for session, ending in {
        fine: "- completed",
        crashed: "- failed: The agent exited .*3.*",
        cut: "- cut short: The answer was cut off .*",
        stopped: "- cancelled",
        retried: "-",
        done: "- job done",
        spent: "- exhausted: .*",
        dirty: "dirty unlanded completed",
        clean: "clean clean",
    }.items():
        assert re.search(f" {ending}$", rows[session.id])
    assert listed(daemon, "--failed") == [spent.id, cut.id, crashed.id]
    assert listed(daemon, "--unlanded") == [dirty.id]
    assert listed(daemon, "--here", cwd=repository.path / "lib") == [clean.id, dirty.id]
    assert listed(daemon, "--here", cwd=fine.project.path) == [fine.id]
    assert listed(daemon, "--failed", "--since", "2099-01-01") == []
    assert "12h" in daemon.cli("ls", "--since", "yesterday").stderr
    recent = fine.connection.call("session.list", since=midnight)["sessions"]
    assert [one["sessionId"] for one in recent] == [clean.id, dirty.id, spent.id, done.id, retried.id]
    assert refusal(fine.connection.call, "session.list", within=["lib"])[0] == "invalid_params"

    assert re.search(r"Last outcome +failed \(agent_exited\)", daemon.cli("inspect", crashed.id).stdout)
    assert re.search(r"Unlanded +changes .*new.txt", daemon.cli("inspect", "dirty").stdout)
    repository.git("config", "user.name", "Test"), repository.git("config", "user.email", "test@example.com")
    assert dirty.call("session.land")["outcome"] == "landed"
    assert dirty.connection.call("session.unlanded", sessionIds=[dirty.id, fine.id, "gone"]) == {
        "worktrees": [{"sessionId": dirty.id, "work": None, "landed": True}]
    }
    assert re.search(r" dirty +landed ", daemon.cli("ls").stdout)
    for begun, offered in ("dir", "dirty"), (dirty.id[:8], dirty.id):
        tab = {
            "COMP_WORDS": f"turnkeeper diff {begun}",
            "COMP_CWORD": "2",
            "_TURNKEEPER_COMPLETE": "bash_complete",
        }
        assert daemon.cli(env=daemon.env | tab).stdout == f"plain,{offered}\n"

    assert retried.get()["turn"] == {"turnId": running}
    daemon.stop()
    assert listed(daemon.start(), "--failed", "--since", "1d") == [spent.id, retried.id, cut.id, crashed.id]


def test_inspect_lists_what_the_agent_has_left_running(daemon):
    session = daemon.session()
    session.run(["stray", "child", "double fork"])
    (left,) = re.findall(r"Left running +(.*)", daemon.cli("inspect", session.id).stdout)
    assert left == ", ".join(f"sleep (pid {pid})" for pid in sorted(session.project.trace("strays")))
    session.call("session.suspend")
    assert session.call("session.processes") == {"processes": []}


def test_rename_needs_no_agent_and_an_empty_title_shows_the_agents_own(daemon):
    session = daemon.session(title="before")
    session.run(["update", {"sessionUpdate": "session_info_update", "title": "Its own"}])
    session.call("session.archive")
    assert daemon.cli("rename", session.id, "Café", "work").stdout == f"{session.id}\n"
    assert json.loads(daemon.cli("rename", "CAFÉ WORK", "", "--json").stdout)["title"] == "Its own"
    assert daemon.cli("rename", session.id, "x" * 5000).returncode == 2


def test_logs_with_times_and_a_tail(daemon):
    session = daemon.session()
    session.pause(["say", "\n"], *[["tool", "completed", "Step"]] * 2, ["count", 700])
    turn = session.start("queued early")
    session.project.proceed()
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(session.ended(turn)["time"]))

    def logs(*options):
        return daemon.cli("logs", session.id, *options, env=daemon.env | {"TZ": "UTC"}).stdout.splitlines()

    whole = logs("--timestamps")
    assert all(re.match(r"[\d-]{10} [\d:]{8} ", line) and line[:19] <= began for line in whole)
    assert [line[20:] for line in whole] == list(filter(None, logs()))
    assert (
        logs("-t", "--tail", "3") == whole[-3:] and logs("-t", "-n", "999") == whole and not logs("-n", "0")
    )
    assert logs("--tail", "2") == ["> queued early", "<queued early>"]
    assert [json.loads(line)["seq"] for line in logs("--json", "-n", "1")] == [session.get()["lastSeq"]]
    with launch(daemon, "logs", session.id, "--follow", "--tail", "1") as following:
        assert "> queued" not in read_until(following.stdout, "<queued early>")
        session.run("later")
        read_until(following.stdout, "<later>")
        session.call("session.archive")
        assert following.wait(PATIENCE) == 0
