"""What counts as work, what stops a landing, and which branch it goes to."""

import json

import pytest

from support.daemon import Daemon, parameter_to_give, prompt, refusal
from support.worktrees import commit, delete, hook, on_branch, start
from turnkeeper.daemon.changes.land import commit_message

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
        (
            "cp .env settings; git add settings; git commit -qm A; git rm -q settings; git commit -qm B",
            "settings",
        ),
    ],
)
def test_copy_of_an_ignored_file_stops_a_landing(with_secrets, repository, line, name):
    tip = repository.git("rev-parse", "main")
    (session := start(with_secrets, repository)).run(["shell", f"echo 1 > ours; {line}"])
    stopped = session.call("session.land")
    assert (stopped["outcome"], stopped["files"]) == ("ignored_copy", [name])
    assert repository.git("rev-parse", "main") == tip


@pytest.mark.parametrize(
    ("output", "copy", "outcome"),
    [
        ("tax", "lib/tax.golden", "landed"),
        ("tax", "expected/tax", "landed"),
        (".env", "lib/tax.golden", "ignored_copy"),
    ],
)
def test_expected_output_of_a_test_is_no_copy_of_its_ignored_output(
    daemon, repository, output, copy, outcome
):
    commit(repository, ".gitignore", (repository.path / ".gitignore").read_text() + "out/\n")
    line = f"mkdir out; echo 21 > out/{output}; install -D -m 644 out/{output} {copy}"
    (session := start(daemon, repository)).run(["shell", line])
    landed = session.call("session.land")
    assert (landed["outcome"], landed["files"]) == (outcome, [copy])


def test_check_that_fails_for_want_of_an_ignored_file_names_it(daemon, repository):
    commit(repository, ".gitignore", (repository.path / ".gitignore").read_text() + "local.ini\n")
    (session := start(daemon, repository)).run(["shell", "touch work local.ini"])
    session.call("job.start", prompt=prompt("[]"), until="test -e local.ini", land=True, maxTurns=1)
    message = session.wait("job.ended")["message"]
    assert "local.ini" in message.partition("also has")[2] and "`copy`" in message


def test_copied_file_stays_out_when_its_ignore_rule_is_gone(with_secrets, repository):
    (session := start(with_secrets, repository)).run(["shell", f"sed -i /env/d .gitignore; {ADD_ALL}"])
    assert session.call("session.land")["files"] == [".gitignore"]
    assert ".env" not in repository.git("log", "--format=", "--name-only", "main")


def test_what_an_undone_rule_ignored_stays_and_never_lands(daemon, repository):
    line = "printf 'key\\ndata/\\n' >> .gitignore; echo secret > key; mkdir data own; echo 1 > data/a"
    line += "; echo '*' > own/.gitignore"
    (session := start(daemon, repository)).run(["shell", line])
    assert [left["path"] for left in session.call("session.undo")["unrestored"]] == ["data/", "key"]
    session.run(["shell", f"echo 1 > ours; {ADD_ALL}"])
    assert session.call("session.land")["files"] == ["ours"] and (session.path / "key").exists()


def test_folder_becomes_a_link_and_back_unless_a_staged_file_is_in_it(daemon, repository):
    (session := start(daemon, repository)).run(["shell", "mv lib src; ln -s src lib"])
    (repository.path / "lib/mine").touch()
    repository.git("add", "lib/mine")
    blocked = session.call("session.land")
    assert (blocked["outcome"], blocked["files"]) == ("blocked", ["lib/mine"])
    repository.git("rm", "-qf", "lib/mine")
    assert session.call("session.land")["outcome"] == "landed"
    assert session.call("session.undoLanding")["outcome"] == "taken_back"
    assert (repository.path / "lib/a.txt").exists() and not repository.git("status", "--short")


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


@pytest.fixture(scope="module")
def copying(tmp_path_factory):
    """A daemon that copies the user's ignored files into each worktree, and whose set-up writes `token`."""
    config = '[worktrees]\ncopy = [".env", "keys/*"]\nsetup = ["sh", "-c", "echo secret > token"]'
    with Daemon(tmp_path_factory.mktemp("copying"), config) as daemon:
        yield daemon


@pytest.fixture
def with_secrets(copying, repository):
    commit(repository, "example", "KEY=\n")
    commit(repository, ".gitignore", (repository.path / ".gitignore").read_text() + ".env\nkeys/\n")
    (repository.path / "keys").mkdir()
    for name in (".env", "keys/a"):
        (repository.path / name).write_text(f"KEY=secret of {name}\n")
    return copying


def leaks(repository):
    return "secret" in repository.git("log", "--patch", "--diff-merges=first-parent", "main")


@pytest.mark.parametrize(
    "line",
    [
        f"sed -i /env/d .gitignore; {ADD_ALL}",
        f"{ADD_ALL}; rm token; {ADD_ALL}",
        f"git add ours; git commit -qm Ours; git merge --no-commit main; {ADD_ALL}",
    ],
)
def test_no_landing_brings_a_commit_that_has_a_by_product(with_secrets, repository, line):
    session = start(with_secrets, repository)
    commit(repository, "theirs")
    session.run(["shell", f"echo 1 > ours; {line}"])
    assert "squashed" in session.call("session.land")["message"] and not leaks(repository)
    commit(repository, "more", cwd=session.path)
    assert session.call("session.land")["files"] == ["more"] and not leaks(repository)


def test_copy_that_a_squash_kept_out_stops_a_later_merge(with_secrets, repository):
    line = "cp .env ours; git add ours; git commit -qm Oops; echo 1 > ours; git commit -qam Better"
    (session := start(with_secrets, repository)).run(["shell", line])
    assert session.call("session.land", squash=True)["outcome"] == "landed"
    commit(repository, "more", cwd=session.path)
    assert session.call("session.land")["outcome"] == "ignored_copy"


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("cp .env example", "ignored_copy"),
        ("echo MORE=1 >> keys/a; cp keys/a a.golden", "ignored_copy"),
        ("cp .env example; git commit -qam Oops; echo 1 > example", "ignored_copy"),
        ("echo MORE=1 >> keys/a; git add -f keys/a", "ignored_copy"),
        ("echo MORE= >> example; cp example .env", "landed"),
    ],
)
def test_users_ignored_files_land_under_no_name(with_secrets, repository, line, outcome):
    repository.git("switch", "-qc", "elsewhere")
    (session := start(with_secrets, repository, base="main")).run(["shell", line])
    assert session.call("session.land")["outcome"] == outcome and not leaks(repository)


@pytest.mark.parametrize("moved", [False, True])
def test_hook_that_adds_a_by_product_stops_a_landing(with_secrets, repository, moved):
    (session := start(with_secrets, repository)).run(
        ["shell", "git commit --allow-empty -m A; echo 1 > ours"]
    )
    if moved:
        commit(repository, "theirs")
    hook(repository, "pre-commit", "git add -A")
    stopped = session.call("session.land")
    assert stopped["outcome"] == "commit_failed" and "not work: token" in stopped["output"]
    assert "not work: token" in stopped["message"]  # A job's ending has only the message.
    session.run(["shell", "echo token >> .gitignore"])
    assert session.call("session.land")["outcome"] == "landed" and not leaks(repository)


def test_conflict_markers_are_found_in_a_file_that_is_marked_as_binary(daemon, repository):
    commit(repository, ".gitattributes", "lock -diff\n")
    (session := start(daemon, repository)).run(["file", "lock", "<<<<<<< a\n1\n=======\n2\n>>>>>>> b\n"])
    assert session.call("session.land")["outcome"] == "conflict_markers"


@pytest.mark.parametrize("committed", [False, True])
def test_commit_that_the_user_has_dropped_does_not_come_back(daemon, repository, committed):
    commit(repository, "oops")
    session = start(daemon, repository)
    repository.git("reset", "-q", "--hard", "main^")
    for name in ("ours", "more"):
        session.run(["shell", f"echo 1 > {name}; {ADD_ALL if committed else ''}"])
        landed = session.call("session.land")
        assert landed["files"] == [name] and "does not have" in landed["message"]
    assert "oops" not in repository.git("log", "--name-only", "main") and delete(session) == {}


def test_conflict_with_a_dropped_commit_is_solved_as_the_prompt_says(daemon, repository):
    commit(repository, "oops")
    (session := start(daemon, repository)).run(["shell", f"echo 1 > oops; {ADD_ALL}"])
    repository.git("reset", "-q", "--hard", "main^")
    rebase = session.call("session.land")["prompt"].split("`")[1]
    session.run(["shell", f"{rebase}; git add oops; GIT_EDITOR=true git rebase --continue"])
    assert session.call("session.land")["files"] == ["oops"]


def test_commits_of_a_deleted_base_branch_do_not_land_with_the_work(daemon, repository):
    repository.git("switch", "-qc", "topic")
    commit(repository, "abandoned")
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    repository.git("switch", "-q", "main")
    repository.git("branch", "-D", "topic")
    assert session.call("session.land", into="main", squash=True)["files"] == ["ours"]


@pytest.mark.parametrize(
    ("said", "message"),
    [
        (
            "Ported the parser to v2.1. It is faster.\n\n- One",
            "Ported the parser to v2.1\n\nIt is faster.\n\n- One",
        ),
        ("## **Port the parser**\nDetails", "Port the parser\n\nDetails"),
        ("`make` now builds it.", "make now builds it"),
        ("Done!", "The title\n\nDone!"),
        ("Shall I also port the lexer?", "The title\n\nShall I also port the lexer?"),
        ("", "The title"),
    ],
)
def test_subject_is_the_summarys_first_sentence_or_else_the_title(said, message):
    assert commit_message("The title", said) == message


def test_squash_has_the_agents_summary_for_a_message(daemon, repository):
    (session := start(daemon, repository)).call("session.rename", title="The title")
    session.run(["file", "ours", "1"], ["say", "Done!"])
    assert session.call("session.land", squash=True, check="false")["outcome"] == "check_failed"
    session.run(["say", "I have repaired the landing."])
    session.call("session.land", squash=True)
    assert repository.git("log", "-1", "--format=%B") == "The title\n\nDone!"
