import json

import pytest

from support.daemon import Daemon, Failed, alive, refusal, until
from support.worktrees import delete, start


def untouched(daemon, repository):
    return (
        repository.git("branch", "--format=%(refname:short)") == "main"
        and len(repository.git("worktree", "list").splitlines()) == 1
        and not list(daemon.home.glob("worktrees/*"))
        and not daemon.connect().call("session.list")["sessions"]
    )


@pytest.mark.slow
def test_work_is_apart_shows_in_the_diff_and_is_not_destroyed_without_force(own_daemon, repository):
    session = start(own_daemon, repository, "fix/login")
    session.run(["file", "lib/a.txt", "two\n"], ["file", "né w.txt", "new\n"])
    assert (repository.path / "lib/a.txt").read_text() == "one\n"
    diff = session.call("session.diff")["diff"]
    assert "-one\n+two\n" in diff and "b/né w.txt" in diff
    assert "??" in repository.git("status", "--short", cwd=session.path)

    turn = session.begin()
    assert refusal(session.call, "session.delete")[0] == "unsaved_work"
    assert session.get()["turn"] == {"turnId": turn}
    repository.git("add", ".", cwd=session.path)
    repository.git("commit", "-qm", "Work", cwd=session.path)
    assert session.call("session.diff")["diff"] == diff
    assert "no other branch" in refusal(session.call, "session.delete")[1]
    repository.git("merge", "fix/login")
    assert delete(session) == {} and untouched(own_daemon, repository)


@pytest.mark.slow
@pytest.mark.parametrize("state", ["detached", "folder removed"])
def test_commits_are_protected_however_they_are_held_and_force_removes_them(own_daemon, repository, state):
    session = start(own_daemon, repository, "w")
    if state == "detached":
        repository.git("checkout", "--detach", cwd=session.path)
    repository.git("commit", "--allow-empty", "-m", "Work", cwd=session.path)
    if state == "folder removed":
        session.path.rename(repository.path.with_name("moved"))
    assert refusal(session.call, "session.delete")[0] == "unsaved_work"
    session.call("session.delete", force=True)
    assert untouched(own_daemon, repository)


def test_base_and_subfolder(daemon, repository):
    first = repository.git("rev-parse", "HEAD")
    repository.git("commit", "--allow-empty", "-m", "Second")
    params = {
        "provider": "scripted",
        "cwd": f"{repository.path}/lib",
        "worktree": {"name": "w", "base": "main~"},
    }
    session = daemon.connect().call("session.create", **params)
    assert (session["worktree"]["base"], session["cwd"]) == (first, session["worktree"]["path"] + "/lib")


def test_what_is_refused_leaves_nothing(own_daemon, repository):
    for name in ["", "-f", "../x", "a..b", "a b", "a.lock", "HEAD", "x" * 300, "a\0", "$(x)"]:
        assert "cannot name a worktree" in refusal(start, own_daemon, repository, name)[1]
    assert "exists already" in refusal(start, own_daemon, repository, "main")[1]
    assert "main" in refusal(start, own_daemon, repository, "main/x")[1]
    for base in ["nothing", "--help", "a\0"]:
        assert "names no commit" in refusal(start, own_daemon, repository, "w", base=base)[1]
    assert "not in a git checkout" in refusal(start, own_daemon, own_daemon.project(), "w")[1]
    assert (
        refusal(own_daemon.session, repository, worktree={"name": "w"}, config={"a": 1})[0]
        == "invalid_params"
    )
    assert untouched(own_daemon, repository)


def test_of_two_with_one_name_the_loser_takes_nothing_from_the_winner(daemon, repository):
    connection = daemon.connect()
    params = {"provider": "scripted", "cwd": str(repository.path), "worktree": {"name": "w"}}
    ids, created = [connection.send("session.create", **params) for _ in range(2)], []
    for id in ids:
        try:
            created.append(connection.result(id))
        except Failed as refused:
            created.append(str(refused))
    (winner,) = (one for one in created if isinstance(one, dict))
    assert repository.git("branch", "--show-current", cwd=winner["cwd"]) == "w"


def test_set_up_command_runs_there_and_the_repositorys_hooks_do_not(tmp_path, repository):
    (hook := repository.path / ".git/hooks/post-checkout").write_text("#!/bin/sh\ntouch hooked\n")
    hook.chmod(0o755)
    setup = (
        "echo $TURNKEEPER_REPOSITORY > made; test $TURNKEEPER_BRANCH = good || { echo no npm >&2; exit 1; }"
    )
    with Daemon(tmp_path, f"[worktrees]\nsetup = ['sh', '-c', '{setup}']") as daemon:
        with pytest.raises(Failed, match="set-up command failed") as failed:
            start(daemon, repository, "bad")
        assert failed.value.data["stderr"] == "no npm" and untouched(daemon, repository)
        path = start(daemon, repository, "good").path
        assert (path / "made").read_text() == f"{repository.path}\n" and not (path / "hooked").exists()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill -9", "SIGTERM", "hang up"])
def test_set_up_that_is_cut_short_leaves_nothing(tmp_path, repository, how):
    marker = tmp_path / "pid"
    with Daemon(
        tmp_path, f"[worktrees]\nsetup = ['sh', '-c', 'touch junk; echo $$ > {marker}; sleep 300']"
    ) as daemon:
        connection = daemon.connect()
        connection.send(
            "session.create", provider="scripted", cwd=str(repository.path), worktree={"name": "w"}
        )
        pid = int(until(lambda: marker.exists() and marker.read_text()))
        {"kill -9": daemon.kill, "SIGTERM": daemon.stop, "hang up": connection.socket.close}[how]()
        if how != "hang up":
            daemon.start()
        until(lambda: untouched(daemon, repository))
        assert not alive(pid)


def test_worktree_goes_with_the_last_session_that_works_in_it(own_daemon, repository):
    session = start(own_daemon, repository, "w")
    fork = session.call("session.fork", sameWorktree=True)
    assert delete(session, force=True) == {"worktreeKept": str(session.path)}
    session.connection.call("session.delete", sessionId=fork["sessionId"])
    assert untouched(own_daemon, repository)


def test_commit_is_kept_by_the_last_branch_that_has_it(own_daemon, repository):
    first = start(own_daemon, repository, "a")
    repository.git("commit", "--allow-empty", "-m", "Work", cwd=first.path)
    fork = first.call("session.fork")["sessionId"]
    first.call("session.delete")
    assert refusal(first.connection.call, "session.delete", sessionId=fork)[0] == "unsaved_work"


@pytest.mark.slow
def test_sessions_started_inside_a_worktree_belong_to_its_repository(own_daemon, repository):
    first = start(own_daemon, repository, "𠀀" * 60)
    inside, connection = {"provider": "scripted", "cwd": str(first.path)}, first.connection
    made = [connection.call("session.create", **inside, **more) for more in ({}, {"worktree": {"name": "b"}})]
    assert [session["worktree"]["repository"] for session in made] == [str(repository.path)] * 2
    assert refusal(connection.call, "session.create", **inside, config={"a": 1})[0] == "invalid_params"
    assert delete(first) == {"worktreeKept": str(first.path)} and first.path.exists()
    for session in made:
        connection.call("session.delete", sessionId=session["sessionId"])
    assert untouched(own_daemon, repository)


def test_removal_that_a_crash_cut_short_is_finished_at_the_next_start(own_daemon, repository):
    session = start(own_daemon, repository, "w")
    session.connection.call("session.watch")
    session.connection.send("session.delete", sessionId=session.id)
    while not any(change.get("deleted") for change in session.connection.changes):
        session.connection.receive()
    own_daemon.kill()
    assert untouched(own_daemon.start(), repository)


def test_missing_git_is_not_blamed_on_the_config(tmp_path, repository):
    with Daemon(tmp_path, env={"PATH": str(tmp_path / "empty")}) as daemon:
        message = refusal(start, daemon, repository, "w")[1]
    assert "`git` was not found" in message and "Install it." in message and "config.toml" not in message


@pytest.mark.slow
def test_garbled_notes_of_removals_are_named_and_stop_no_other(own_daemon, repository):
    session = start(own_daemon, repository, "w")
    worktree = session.get()["worktree"]
    session.call("session.delete")
    own_daemon.stop()
    repository.git("worktree", "add", "-b", "w", worktree["path"])
    notes = [b"{", b"[]", json.dumps(worktree).encode(), b"{}", b"\xff"]
    for number, note in enumerate(notes):
        (own_daemon.home / "sessions" / f"removal-{number}.json").write_bytes(note)
    assert untouched(own_daemon.start(), repository)
    assert [f"removal-{number}.json" in own_daemon.log for number in range(5)] == [1, 1, 0, 1, 1]
