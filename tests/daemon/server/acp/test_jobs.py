"""What an editor's Stop, close, load and delete do to a job that it only watches."""

import time

import pytest

from support import sandboxes, tax_suite, worktrees
from support.daemon import prompt, until
from support.editor import Editor
from support.jobs import ending, limit, start


@pytest.fixture
def repository(tmp_path):
    made = worktrees.new_repository(tmp_path / "repository")
    made.git("config", "user.name", "Test")
    made.git("config", "user.email", "test@example.com")
    return made


def waiting_check(folder):
    return f"touch {folder}/began; until [ -e {folder}/gate ]; do sleep 0.05; done"


@pytest.mark.parametrize("during", ["the check", "the landing", "a prompt of its own"])
def test_stop_ends_a_job_between_its_turns(daemon, repository, tmp_path, during):
    session, check = worktrees.start(daemon, repository), waiting_check(tmp_path)
    editor = Editor.at(daemon).open(session.id)
    if during == "the landing":
        check = f'[ "$(pwd -P)" = {session.path} ] || {{ {check}; }}'
    session.call("job.start", prompt=prompt(["file", "work", "x"]), until=check, land=True)
    until((tmp_path / "began").exists)
    if during == "a prompt of its own":
        editor.start(["say", "busy"], ["await_cancel"])
        editor.hear("busy")
    editor.stop()
    assert ending(session) == ("cancelled", "stopped") and not worktrees.on_branch(repository)


def test_stop_ends_a_job_that_waits_for_a_limit(own_daemon):
    session = own_daemon.session(own_daemon.project().plan(limit(time.time() + 3600)))
    editor = Editor.at(own_daemon).open(session.id)
    session.call("job.start", prompt=prompt("go"), onLimit="wait")
    session.wait("job.paused")
    editor.stop()
    assert ending(session) == ("cancelled", "stopped")


def test_close_spares_the_server_that_a_check_uses(daemon, tmp_path):
    session = daemon.session()
    editor = Editor.at(daemon).open(session.id)
    check = f"{waiting_check(tmp_path)}; grep -q 'S (sleep' /proc/$(cat strays)/status"
    session.call(
        "job.start", prompt=prompt(["stray", "child"], ["say", "It is up."]), until=check, maxTurns=1
    )
    until((tmp_path / "began").exists)
    editor.call("session/close")
    (tmp_path / "gate").touch()
    assert ending(session)[0] == "done"


def test_weakened_test_outlasts_a_session_that_is_deleted_during_its_job(daemon, repository):
    tax_suite.add_to(repository)
    first, weaken = daemon.session(repository), ["shell", "echo true > tests/test_tax.sh"]
    first.call("job.start", prompt=prompt(weaken, ["say", "."], ["await_cancel"]), until=tax_suite.CHECK)
    first.wait("message")
    Editor.at(daemon).call("session/delete", sessionId=first.id)
    second = daemon.session(repository)
    second.call("job.start", prompt=prompt(["shell", "date >> notes"]), until=tax_suite.CHECK, maxTurns=1)
    assert ending(second) == ("needs_review", "check_changed")


def test_load_gives_a_sandboxed_session_none_of_the_editors_keys(tmp_path):
    with sandboxes.yard(tmp_path) as yard:
        session, env = yard.session(), [{"name": "GITHUB_TOKEN", "value": "dummy-marzipan-0123456789"}]
        server = {"name": "github", "command": "/bin/true", "args": [], "env": env}
        Editor.at(yard.daemon).open(session.id, mcpServers=[server]).call("session/close")
        session.run("from the command line")
        assert "dummy-marzipan" not in (session.path / "heard").read_text()


def test_repeated_stop_ends_the_job_that_it_had_seen_though_a_later_turn_runs(daemon):
    session = start(daemon, [["say", "one"]], [["say", "two"], ["await_cancel"]], until="false")
    seen = session.wait("job.started")["seq"]
    session.wait("message", content={"type": "text", "text": "two"})
    params = {"sessionId": session.id, "_meta": {"turnkeeper/seq": seen}}
    Editor.at(daemon).open(session.id).write(method="session/cancel", params=params)
    assert ending(session) == ("cancelled", "stopped")
