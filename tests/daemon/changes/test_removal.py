"""What `rm` and `prune` refuse, keep in the trash, and remove."""

import ctypes
import os
import shutil
import time
from pathlib import Path

import pytest

from support.daemon import Daemon, until
from support.worktrees import commit, delete, files, start


def unlanded(session):
    return session.connection.call("session.unlanded", sessionIds=[session.id])["worktrees"][0]["work"]


def test_ignored_files_from_after_the_set_up_go_to_the_trash(tmp_path, repository):
    commit(
        repository,
        ".gitignore",
        (repository.path / ".gitignore").read_text() + "*.env\nnotes/\nnode_modules\nmade\n",
    )
    for name in ("edited.env", "same.env"):
        (repository.path / name).write_text("A=1\n")
    with Daemon(tmp_path, '[worktrees]\ncopy = ["*.env"]\nsetup = "touch made"') as daemon:
        path = (session := start(daemon, repository)).path
        for name in (
            "edited.env",
            "notes/plan.md",
            "notes/__pycache__/a.pyc",
            "node_modules/a.js",
            "notes/c/CACHEDIR.TAG",
        ):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text(name)
        done = daemon.cli("rm", session.id)
        (kept,) = (daemon.home / "trash").iterdir()
        assert (
            done.returncode == 0
            and not path.exists()
            and f"{kept}" in done.stderr
            and "edited.env" in done.stderr
        )
        assert {name: text for name, (text, _) in files(kept / "files").items()} == {
            name: name.encode() for name in ("edited.env", "notes/plan.md")
        }


def test_prune_names_its_trash_and_the_trash_expires(tmp_path, repository):
    commit(repository, ".gitignore", (repository.path / ".gitignore").read_text() + "notes\n")
    with Daemon(tmp_path) as daemon:
        for session in (start(daemon, repository, name) for name in "ab"):
            (session.path / "notes").write_text("mine")
            session.call("session.suspend")
        done = daemon.cli("prune", "--older-than", "0s")
        old, new = sorted((daemon.home / "trash").iterdir())
        assert str(old) in done.stdout and "notes" in done.stdout
        os.utime(old, (0, time.time() - 31 * 86400))
        daemon.stop()
        daemon.start()
        until(lambda: not old.exists())
        assert (new / "files/notes").read_text() == "mine"


@pytest.mark.parametrize("gone", ["folder", "folder and git's record", "folder, record and branch"])
def test_missing_folder_is_spared_and_undo_makes_it_again(daemon, repository, gone):
    session = start(daemon, repository)
    session.run(["shell", "echo 1 > ours; git add ours; git commit -qm Work; echo 2 > loose; rm lib/a.txt"])
    state = files(session.path), repository.git("status", "--short", "--branch", cwd=session.path)
    shutil.rmtree(session.path)
    if "record" in gone:
        repository.git("worktree", "prune")
    if "branch" in gone:
        repository.git("branch", "-D", "w")
        repository.git("gc", "-q", "--prune=now")
    assert "lib/a.txt, loose; `undo` makes the folder again" in unlanded(session)
    assert (
        session.connection.call("session.prune", olderThan=0, within=[str(repository.path)])["prunedCount"]
        == 0
    )
    assert daemon.cli("undo", session.id).returncode == 0
    assert (files(session.path), repository.git("status", "--short", "--branch", cwd=session.path)) == state
    assert session.call("session.undo")["checkpoint"]["name"] == "before-1"
    (session.path / session.get()["agentSessionId"]).touch()  # The scripted agent resumes from this file.
    session.run(["shell", "touch later"])
    assert (session.path / "later").exists()


def test_missing_folder_whose_work_has_landed_holds_none(daemon, repository):
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    session.call("session.land")
    shutil.rmtree(session.path)
    assert delete(session) == {} and len(repository.git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("line", ["git branch -m renamed", "git switch -qc other"])
def test_commits_on_a_branch_of_the_agents_own_are_work(daemon, repository, line):
    (session := start(daemon, repository)).run(
        ["shell", f"{line}; echo 1 > ours; git add ours; git commit -qm Work"]
    )
    assert unlanded(session) == "commits that no other branch has"
    assert session.call("session.land")["files"] == ["ours"] and unlanded(session) is None


@pytest.mark.parametrize("lock", ["worktree", "refs/heads/w.lock", "packed-refs.lock"])
def test_lock_refuses_the_deletion_before_anything_is_deleted(daemon, repository, lock):
    session = start(daemon, repository)
    repository.git("worktree", "lock", session.path) if lock == "worktree" else (
        repository.path / ".git" / lock
    ).touch()
    done = daemon.cli("rm", session.id)
    assert done.returncode == 1 and ("is locked" if lock == "worktree" else lock) in done.stderr
    assert session.get() and session.path.exists()
    (repository.path / ".git" / lock).unlink(missing_ok=True)
    assert daemon.cli("rm", "--force", session.id).returncode == 0
    assert not session.path.exists() and not repository.git("branch", "--list", "w")


def test_only_the_worktrees_own_record_is_removed_whatever_its_git_file_names(daemon, repository):
    session, other = start(daemon, repository), start(daemon, repository, "other")
    (session.path / ".git").write_text((other.path / ".git").read_text())
    session.call("session.delete", force=True)
    assert len(repository.git("worktree", "list").splitlines()) == 2
    assert repository.git("branch", "--show-current", cwd=other.path) == "other"


def test_worktree_that_the_user_has_moved_away_outlasts_its_session(daemon, repository, tmp_path):
    session = start(daemon, repository)
    repository.git("worktree", "move", str(session.path), str(moved := tmp_path / "moved"))
    session.call("session.delete", force=True)
    assert repository.git("branch", "--show-current", cwd=moved) == "w"
    assert repository.git("status", "--short", cwd=moved) == ""


def test_read_only_folders_are_removed(tmp_path, repository):
    def obey_permissions():
        for capability in (1, 2):  # Root could otherwise write and read anything.
            ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)

    daemon = Daemon(tmp_path)
    (repository.path / "effects").mkdir()
    (repository.path / "effects/note").touch(0)  # The worktree's file cannot be compared with this one.
    try:
        assert daemon.cli("daemon", "start", preexec_fn=obey_permissions).returncode == 0
        line = '[["shell", "mkdir -p effects/.cache; cd effects; touch .cache/a note; chmod -R a-w ."]]'
        daemon.cli("run", "--provider", "scripted", "--cwd", repository.path, "--worktree", "w", line)
        (unreadable := next(daemon.home.glob("worktrees/*")) / "locked").mkdir(0)
        assert (
            "locked" in daemon.cli("rm", "w").stderr
            and "locked (not readable)" in daemon.cli("land", "w").stderr
        )
        unreadable.rmdir()
        done = daemon.cli("rm", "w")
        assert done.returncode == 0 and "effects/note" in done.stderr, done.stderr
        assert not [*Path(daemon.home, "worktrees").iterdir()] and not repository.git("branch", "--list", "w")
    finally:
        daemon.cli("daemon", "stop")


def test_each_change_by_hand_is_noticed_though_the_last_answer_is_remembered(daemon, repository):
    def after(*words, cwd=None):
        repository.git(*words, cwd=cwd or session.path)
        answers = [unlanded(session), time.sleep(0.02), unlanded(session), unlanded(session)]
        assert answers[0] == answers[2] == answers[3]
        return answers[0]

    session = start(daemon, repository)
    assert after("status") is None
    (session.path / "lib/a.txt").write_text("two\n")  # The size stays the same.
    assert "lib/a.txt" in after("--version")
    assert after("commit", "-qam", "Work") == "commits that no other branch has"
    assert after("branch", "deep/keeper") is None
    assert after("pack-refs", "--all") is None
    assert after("branch", "-D", "deep/keeper") == "commits that no other branch has"
    assert after("merge", "w", cwd=repository.path) is None
    assert after("reset", "-q", "--hard", "HEAD~", cwd=repository.path) == "commits that no other branch has"
    assert after("reset", "-q", "--hard", "main") is None
    (session.path / "notes").write_text("mine")
    assert "notes" in after("--version")
    (repository.path / ".git/info").mkdir(exist_ok=True)
    (repository.path / ".git/info/exclude").write_text("notes\n")
    assert after("--version") is None


def test_suspended_worktree_is_examined_once_whatever_the_trunk_and_other_sessions_do(own_daemon, repository):
    def statuses():
        return trace.read_text().count("cmd_name status")

    (trace := own_daemon.folder / "trace").touch()
    (own_daemon.folder / ".gitconfig").write_text(f"[trace2]\nnormalTarget = {trace}\n")
    session, other = start(own_daemon, repository), start(own_daemon, repository, "other")
    session.run(["file", "new.txt", "new"])
    session.call("session.suspend")
    until(lambda: [*own_daemon.home.glob(f"sessions/{session.id}/*/finding-1.json")])
    commit(repository, "later.txt")
    other.call("session.delete")
    own_daemon.stop()
    session, before = own_daemon.start().attach(session), statuses()
    assert "new.txt" in unlanded(session) and statuses() == before
    Path(session.get()["cwd"], "new.txt").unlink()
    assert unlanded(session) is None and statuses() == before + 1
