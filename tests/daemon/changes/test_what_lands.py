"""What counts as work, what stops a landing, and which branch it goes to."""

import json

import pytest

from support.daemon import Daemon, parameter_to_give, prompt, refusal
from support.worktrees import commit, delete, hook, on_branch, start

ADD_ALL = "git add -A; git commit -qm Work"


def run_job(session, line, until):
    job = session.call("job.start", prompt=prompt(["shell", line]), until=until, maxTurns=1)["jobId"]
    assert session.wait("job.ended", jobId=job)["outcome"] == "done"


@pytest.mark.parametrize("then", ["true", ADD_ALL])
def test_what_only_set_up_or_a_check_made_never_lands(tmp_path, repository, then):
    commit(repository, "lock", "old\n")
    setup = "mkdir effects; echo 1 > effects/dependency; echo new > lock; ln -s lib link; echo 1 > edited"
    with Daemon(tmp_path, f"[worktrees]\nsetup = {json.dumps(['sh', '-c', setup])}") as daemon:
        session = start(daemon, repository)
        assert (
            session.call("session.diff")["diff"] == "" and session.call("session.delete", dryRun=True) == {}
        )
        run_job(session, "echo 1 > ours; echo 2 > edited", "echo 1 > report; echo formatted >> ours")
        session.run(["shell", f"sed -i /effects/d .gitignore; {then}"])
        work = [".gitignore", "edited", "ours"]
        assert [file["path"] for file in session.call("session.changes")["files"]] == work
        landed = session.call("session.land", noCheck=True)
        assert (landed["files"], landed["leftOut"]) == (
            work,
            ["effects/dependency", "link", "lock", "report"],
        )
        assert (
            repository.git("log", "--format=", "--name-only", f"{landed['previous']}..main").split() == work
        )
        assert "files/report" in delete(session)["trash"]["files"]


def test_by_product_is_not_taken_back_from_a_branch_that_has_come_to_have_it(daemon, repository):
    commit(repository, "lock", "old\n")
    run_job(session := start(daemon, repository), "echo 1 > ours", "echo new > lock")
    commit(repository, "lock", "new\n")
    session.run(["shell", "git checkout -q lock; git merge -q main"])
    assert session.call("session.land")["files"] == ["ours"]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("cp .env settings", "settings"),
        ("echo MORE=1 >> .env; sed -i /env/d .gitignore", ".env"),
        (f"cp .env settings; {ADD_ALL}; git rm -q settings; git commit -qm Oops", "settings"),
    ],
)
def test_copy_of_an_ignored_file_stops_a_landing(tmp_path, repository, line, name):
    commit(repository, ".gitignore", (repository.path / ".gitignore").read_text() + ".env\n")
    (repository.path / ".env").write_text("KEY=secret\n")
    with Daemon(tmp_path, '[worktrees]\ncopy = [".env"]') as daemon:
        (session := start(daemon, repository)).run(["shell", f"echo 1 > ours; {line}"])
        stopped = session.call("session.land")
        assert (stopped["outcome"], stopped["files"]) == ("ignored_copy", [name]) and not on_branch(
            repository
        )


def test_copied_file_stays_out_when_its_ignore_rule_is_gone(tmp_path, repository):
    commit(repository, ".gitignore", (repository.path / ".gitignore").read_text() + ".env\n")
    (repository.path / ".env").write_text("KEY=secret\n")
    with Daemon(tmp_path, '[worktrees]\ncopy = [".env"]') as daemon:
        (session := start(daemon, repository)).run(["shell", f"sed -i /env/d .gitignore; {ADD_ALL}"])
        assert session.call("session.land")["files"] == [".gitignore"]
        assert ".env" not in repository.git("log", "--format=", "--name-only", "main")


def test_what_an_undone_rule_ignored_stays_and_never_lands(daemon, repository):
    line = "printf 'key\\ndata/\\n' >> .gitignore; echo secret > key; mkdir data own; echo 1 > data/a"
    line += "; echo '*' > own/.gitignore"
    (session := start(daemon, repository)).run(["shell", line])
    assert [left["path"] for left in session.call("session.undo")["unrestored"]] == ["data/", "key"]
    session.run(["shell", f"echo 1 > ours; {ADD_ALL}"])
    assert session.call("session.land")["files"] == ["ours"] and (session.path / "key").exists()


def test_new_conflict_markers_stop_a_landing_unless_it_is_forced(daemon, repository):
    markers = "<<<<<<< ours\n1\n=======\n2\n>>>>>>> theirs\n"
    commit(repository, "example", markers)
    session = start(daemon, repository)
    session.run(["shell", "git mv example moved"], ["file", "title.rst", "Heading\n=======\n"])
    commit(repository, "lib/a.txt", markers.replace("1", "3"), session.path)
    stopped = session.call("session.land")
    assert (stopped["outcome"], stopped["files"]) == ("conflict_markers", ["lib/a.txt"])
    assert daemon.cli("land", session.id, "--force").returncode == 0


@pytest.mark.parametrize("base", ["v1", "gone"])
def test_work_goes_to_no_branch_that_nobody_named(daemon, repository, base):
    repository.git("tag", "v1")
    repository.git("branch", "gone")
    (session := start(daemon, repository, base=base)).run(["file", "ours", "1"])
    repository.git("branch", "-D", "gone")
    assert parameter_to_give(session.call, "session.land") == "into"
    assert "--into" in daemon.cli("land", session.id).stderr
    assert session.call("session.land", into="main")["outcome"] == "landed"


@pytest.mark.parametrize("diverged", [False, True])
def test_squash_leaves_a_colleagues_commits_whole(daemon, repository, diverged):
    commit(repository, "theirs")
    repository.git("update-ref", "refs/remotes/origin/main", "main")
    repository.git("reset", "-q", "--hard", "main^")
    (session := start(daemon, repository, base="origin/main")).run(["file", "ours", "1"])
    if diverged:
        commit(repository, "local")
        assert "origin/main" in refusal(session.call, "session.land", squash=True)[1]
    assert session.call("session.land", squash=not diverged)["outcome"] == "landed"
    assert repository.git("merge-base", "main", "origin/main") == repository.git("rev-parse", "origin/main")
    assert "theirs" not in session.call("session.diff")["diff"]
    commit(repository, "later")
    assert session.call("session.undoLanding")["files"] == ["ours"]


def test_control_characters_stay_out_of_the_commit_message(daemon, repository):
    repository.git("config", "commit.cleanup", "strip")
    session = start(daemon, repository)
    session.run(
        ["file", "ours", "1"],
        ["update", {"sessionUpdate": "session_info_update", "title": "#1 \x1b[2Jfix\u202e\x9b"}],
    )
    session.call("session.land")
    assert repository.git("log", "-1", "--format=%B") == "#1 [2Jfix"


@pytest.mark.parametrize("name", ["pre-commit", "commit-msg"])
def test_agents_commits_meet_hooks_that_the_worktree_lacks(daemon, repository, name):
    """Husky keeps its hooks in an ignored folder, by a relative path."""
    repository.git("config", "core.hooksPath", ".husky/_")
    hook(repository, name, 'git diff --cached --name-only | cat - "${1:-/dev/null}"; exit 1', ".husky/_")
    (repository.path / ".husky/_/.gitignore").write_text("*")
    commit(repository, "ours", cwd=(session := start(daemon, repository)).path)
    failed = session.call("session.land")
    assert failed["outcome"] == "commit_failed" and "ours" in failed["output"] and not on_branch(repository)
