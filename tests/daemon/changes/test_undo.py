"""Checkpoints, undo and redo."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from support.daemon import Daemon, Failed, refusal
from support.worktrees import commit, delete, files, start

COMMIT = "git -c user.name=A -c user.email=a@a commit -q"


def test_undo_puts_back_every_kind_of_file_and_the_branch_and_tells_the_agent(daemon, repository):
    session = start(daemon, repository)
    session.run(
        [
            "shell",
            r"printf '\0\377' > binary; ln -s lib link; echo x > 'né w'; chmod 600 'né w'; git add link",
        ]
    )
    before = files(session.path), repository.git("status", "--short", cwd=session.path)
    head = repository.git("rev-parse", "w")
    session.run(
        ["shell", f"rm -r lib link binary; echo > lib; chmod 755 'né w'; git add -A; {COMMIT} -m Work"]
    )
    after = files(session.path), repository.git("rev-parse", "w")
    (session.path / "effects").write_text("ignored")

    assert "before turn 2" in daemon.cli("undo", session.id).stdout
    assert (files(session.path), repository.git("status", "--short", cwd=session.path)) == before
    assert repository.git("rev-parse", "w") == head and (session.path / "effects").exists()
    assert daemon.cli("redo", session.id).returncode == 0
    assert (files(session.path), repository.git("rev-parse", "w")) == after
    session.call("session.undo", turn=1)
    session.run("next")
    heard = json.loads((session.path / "heard").read_text().splitlines()[-1])["params"]["prompt"]
    assert "as they were before turn 1" in heard[0]["text"] and list(files(session.path)) == ["lib/a.txt"]


def test_checkpoint_leaves_the_index_and_the_stash_alone_and_runs_no_hook(daemon, repository):
    session = start(daemon, repository)
    for name in ("reference-transaction", "post-index-change"):
        (hook := repository.path / ".git/hooks" / name).write_text(
            f"#!/bin/sh\ntouch {repository.path}/ran\n"
        )
        hook.chmod(0o755)
    index = (repository.path / ".git/worktrees" / session.path.name / "index").read_bytes
    before = index()
    session.run(["file", "new", "text"])
    assert (
        index() == before and not (repository.path / "ran").exists() and not repository.git("stash", "list")
    )
    assert len(session.call("session.checkpoints")["checkpoints"]) == 2
    session.call("session.delete", force=True)
    assert not (daemon.home / "sessions" / session.id).exists()


def test_diff_of_one_turn_and_its_counts(daemon, repository):
    session = start(daemon, repository)
    for name in ("first", "second"):
        session.run(["file", name, "a\nb\n"])
    patch = daemon.cli("diff", session.id, "--turn", "2").stdout
    assert "b/second" in patch and "first" not in patch
    assert "2 files changed, +4 -0" in daemon.cli("diff", session.id, "--stat").stdout
    assert "Its last is turn 2" in daemon.cli("diff", session.id, "--turn", "3").stderr


def test_undo_is_refused_in_a_shared_checkout_and_during_a_turn(daemon, repository):
    assert "--worktree" in refusal(daemon.session(repository).call, "session.undo")[1]
    (session := start(daemon, repository)).begin()
    assert refusal(session.call, "session.undo")[0] == "busy"


def test_file_past_the_limit_is_a_notice_and_is_left_as_it_is(tmp_path, repository):
    with Daemon(tmp_path, "[worktrees]\ncheckpoint_file_mib = 1") as daemon:
        session = start(daemon, repository)
        session.run(["shell", "head -c 2000000 /dev/zero > large; touch small"])
        assert "large (too large)" in session.wait("notice", code="checkpoint")["description"]
        assert "Not restored: large" in daemon.cli("undo", session.id).stderr
        assert set(files(session.path)) == {"lib/a.txt", "large"}


def test_checkpoint_that_fails_does_not_fail_the_turn(daemon, repository):
    session = start(daemon, repository)
    (session.path / ".git").write_text("gitdir: /nowhere\n")
    assert session.run("hello") == "<hello>" and session.events.of("notice", code="checkpoint")


def test_checkpoint_whose_folder_goes_meanwhile_is_no_bug(daemon, repository):
    session = start(daemon, repository)
    (repository.path / ".git/info/attributes").write_text("new filter=delete\n")
    record = daemon.home / "sessions" / session.id / "checkpoints.git/borrowed.json"
    repository.git("config", "filter.delete.clean", f"rm -f {record}; cat")
    session.run(["shell", "echo 1 > new"])
    assert "borrowed.json" in session.wait("notice", code="checkpoint")["description"]


def test_turn_that_outlives_the_daemon_keeps_its_checkpoints(own_daemon, repository):
    session = start(own_daemon, repository)
    turn, path = session.pause(["file", "late", "text"]), session.path
    own_daemon.kill()
    (path / "proceed").touch()
    session = own_daemon.start().attach(session)
    session.ended(turn)
    assert "b/late" in session.call("session.diff", turn=1)["diff"]
    assert "late" in session.call("session.undo")["files"]


def test_fork_has_a_worktree_of_its_own_by_default(daemon, repository):
    for name in ("deleted", "removed", "deleted.log"):
        commit(repository, name, name)
    (repository.path / ".gitignore").write_text((repository.path / ".gitignore").read_text() + "*.log\n")
    repository.git("commit", "-qam", "Ignore a file that is tracked")
    (session := start(daemon, repository)).run(["shell", "echo 1 > ours; rm deleted*; git rm -q removed"])
    forks = [session.call("session.fork") for _ in range(2)]
    assert [fork["worktree"]["branch"] for fork in forks] == ["w-fork", "w-fork-2"]
    assert files(Path(forks[0]["cwd"])) == files(session.path) and forks[0]["cwd"] != str(session.path)
    assert json.loads(daemon.cli("fork", session.id, "--same-worktree", "--json").stdout)["cwd"] == str(
        session.path
    )


def test_ignored_file_is_deleted_only_if_a_commit_since_has_removed_it(daemon, repository):
    for name in ("dist/app.js", "untracked"):
        commit(repository, name, name)
    (repository.path / ".git/info/exclude").write_text("dist\nuntracked\nkey\n")
    ((session := start(daemon, repository)).path / "key").write_text("secret")
    session.run(["shell", f"git rm -rq dist; git rm -q --cached untracked; git add -f key; {COMMIT} -m Work"])
    after = files(session.path)
    assert set(files(Path(session.call("session.fork")["cwd"]))) == {"lib/a.txt", "key"}
    session.call("session.undo")
    assert set(files(session.path)) == {*after, "dist/app.js"}
    session.call("session.redo")
    assert files(session.path) == after


def test_fork_at_a_turn_has_that_turns_files_and_conversation(daemon, repository):
    session = start(daemon, repository)
    for name in ("first", "second"):
        session.run(["file", name, "text"])
    fork = json.loads(daemon.cli("fork", session.id, "--at", "1", "--worktree", "other", "--json").stdout)
    assert set(files(Path(fork["cwd"]))) == {"lib/a.txt", "first"} and "second" in files(session.path)
    (told,) = (
        e
        for e in session.connection.call("session.history", sessionId=fork["sessionId"])["events"]
        if e.get("code") == "forked"
    )
    assert "first" in told["description"] and "second" not in told["description"]


@pytest.mark.parametrize("then", ["true", f"git add -A; {COMMIT} -m Work"])
@pytest.mark.slow
def test_undo_and_redo_keep_what_a_filter_strips(daemon, repository, then):
    (repository.path / ".git/info/attributes").write_text("*.nb filter=strip\n")
    repository.git("config", "filter.strip.clean", "sed /^OUT/d")
    notebook = (session := start(daemon, repository)).path / "n.nb"
    notebook.write_text("code\nOUT 1\n")
    session.run(["shell", f"echo more >> n.nb; echo OUT 2 >> n.nb; {then}"])
    session.call("session.undo")
    assert notebook.read_text() == "code\nOUT 1\n"
    session.call("session.redo")
    assert notebook.read_text() == "code\nOUT 1\nmore\nOUT 2\n"


def test_checkpoint_does_not_bypass_a_filter_that_encrypts(daemon, repository):
    (repository.path / ".git/info/attributes").write_text("secret filter=crypt\n")
    for direction in ("clean", "smudge"):
        repository.git("config", f"filter.crypt.{direction}", "tr a-z n-za-m")
    (session := start(daemon, repository)).run(["file", "secret", "password"])
    plain = repository.git("hash-object", "--no-filters", "secret", cwd=session.path)
    own = session.call("session.checkpoints")["repository"]
    assert plain not in repository.git("cat-file", "--batch-all-objects", "--batch-check", cwd=own)
    session.call("session.undo")
    session.call("session.redo")
    assert (session.path / "secret").read_text() == "password"


def test_undo_leaves_files_whose_ignore_rule_ignored_itself(daemon, repository):
    (data := (session := start(daemon, repository)).path / "data").mkdir()
    (data / ".gitignore").write_text("*\n")
    (data / "mine").write_text("precious")
    time.sleep(0.05)  # The files have to be older than the checkpoint by a tick of the clock.
    session.run(["shell", "rm data/.gitignore; echo > data/new; mv lib moved"])
    assert [left["path"] for left in session.call("session.undo")["unrestored"]] == ["data/mine"]
    assert set(files(session.path)) == {"lib/a.txt", "data/mine"}
    assert (data / "mine").read_text() == "precious"


@pytest.mark.parametrize("then", ["true", "chmod u+x lib/a.txt"])
def test_undo_keeps_a_private_file_private(daemon, repository, then):
    ((session := start(daemon, repository)).path / "lib/a.txt").chmod(0o600)
    session.run(["shell", f"echo two > lib/a.txt; {then}"])
    session.call("session.undo")
    assert files(session.path) == {"lib/a.txt": (b"one\n", 0o600)}


@pytest.mark.slow
@pytest.mark.parametrize("maker", ["hand", "landing", "hand, in a shared worktree"])
def test_rm_keeps_undone_work_that_no_turn_made(daemon, repository, maker):
    (session := start(daemon, repository)).run(["file", "turns", "1"])
    if maker == "landing":
        (other := start(daemon, repository, "part", base="w")).run(["file", "notes", "mine"])
        other.call("session.land")
        other.call("session.delete")
    else:
        (session.path / "notes").write_text("mine")
    if "shared" in maker:
        session.call("session.fork", sameWorktree=True)
    if maker == "landing":
        assert "The work of part has landed here" in refusal(session.call, "session.undo")[1]
    session.call("session.undo", force=maker == "landing")
    assert refusal(session.call, "session.delete", dryRun=True)[0] == "unsaved_work"
    assert "no turn made (notes; `undo --to saved-1`" in refusal(session.call, "session.delete")[1]
    session.call("session.undo", to="saved-1")
    assert session.call("session.land")["files"] == ["notes", "turns"]
    session.call("session.delete")
    assert (repository.path / "notes").read_text() == "mine"


def test_rm_lets_go_of_undone_turns_and_of_what_came_from_the_base(daemon, repository):
    (session := start(daemon, repository)).run(["file", "turns", "1"])
    (repository.path / "lib/a.txt").write_text("theirs")
    repository.git("commit", "-qam", "Theirs")
    repository.git("merge", "main", cwd=session.path)
    session.call("session.undo")
    trash = delete(session)["trash"]
    assert trash["files"] == ["undone/saved-1/turns"] and not session.path.exists()
    assert Path(trash["path"], "undone/saved-1/turns").read_text() == "1"


CHANGES = [
    *(
        "echo {n} > a",
        "echo {n} >> lib/a.txt",
        "rm -rf lib",
        "rm -rf a; mkdir a; echo {n} > a/b",
        "rm -rf a; ln -s {n} a",
    ),
    *("rm -rf b; printf '{n}\\r\\n' > b; chmod 700 b", "git add -A", COMMIT + " -am {n}", "git stash -uq"),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", "3"))))
def test_no_state_of_the_files_is_ever_out_of_reach(daemon, repository, seed):
    session, choose, lost = start(daemon, repository), random.Random(seed), []
    for n in range(14):
        change = "; ".join(choose.choices(CHANGES, k=2)).format(n=n) + "; true"
        step = choose.choice(["turn", "turn", "hand", "undo", "undo", "redo"])
        if step == "hand":
            subprocess.run(
                ["sh", "-c", change], cwd=session.path, env=daemon.env, capture_output=True, check=True
            )
            continue
        lost += [now] if (now := files(session.path)) not in lost else []
        try:
            session.run(["shell", change]) if step == "turn" else session.call(f"session.{step}")
        except Failed as refused:
            if refused.data["reason"] != "not_found":  # There may be nothing to undo, or to redo.
                raise
            lost = lost[:-1] if lost[-1] is now else lost
    for checkpoint in session.call("session.checkpoints")["checkpoints"]:
        session.call("session.undo", to=checkpoint["name"])
        lost = [state for state in lost if state != files(session.path)]
    assert not lost


def test_turn_that_lacks_a_checkpoint_still_counts_as_the_maker_of_its_files(own_daemon, repository):
    (session := start(own_daemon, repository)).begin(["file", "ours", "1"])
    own_daemon.stop()
    (session := own_daemon.start().attach(session)).run(["file", "more", "2"])
    session.call("session.undo", turn=1)
    assert delete(session)["trash"]["files"] == ["undone/saved-1/more", "undone/saved-1/ours"]
