"""A job answers for what earlier jobs did to the check's files, until the user accepts that."""

import json
import time
from pathlib import Path

import pytest

from support import tax_suite, worktrees
from support.daemon import Daemon, Session, prompt
from support.jobs import limit
from support.tax_suite import CHECK, DELETE_THE_TEST, HELPER, HIDE_A_HELPER, NEW_TEST, PATCH

TEST, OF_22 = "tests/test_tax.sh", "grep -qx 22 tax.txt\n"
WEAKEN, WORK = f"echo true > {TEST}", "date +%N >> notes"
WAIT = ["say", "."], ["await_cancel"]


@pytest.fixture
def repository(repository):
    return tax_suite.add_to(repository)


@pytest.fixture(params=["worktree", "own checkout"])
def session(request, daemon, repository):
    in_worktree = request.param == "worktree"
    return worktrees.start(daemon, repository) if in_worktree else daemon.session(project=repository)


def verdict(session):
    """The changed files of a job that needs a review for them, or else the reason for its end."""
    ended = session.call("job.wait")
    return ended.get("files") or ended["reason"]


def job(session, line, *steps, until=CHECK, **settings):
    session.call("job.start", prompt=prompt(["shell", line], *steps), until=until, maxTurns=1, **settings)
    return verdict(session)


def test_only_the_user_or_the_same_check_clears_a_change(session):
    session.call("job.start", prompt=prompt(["shell", WEAKEN], *WAIT), until=CHECK)
    session.call("turn.cancel", turnId=session.wait("message")["turnId"])
    assert job(session, f"{WORK}; echo true >> {TEST}", until="test -e notes") == "check_passed"
    assert job(session, WORK) == [TEST]
    Path(session.get()["cwd"], TEST).write_text(OF_22)
    assert job(session, "echo 22 > tax.txt") == "check_passed"
    assert job(session, f"echo true > {TEST}; echo 23 > tax.txt") == [TEST]
    assert job(session, WORK, unprotect=[TEST]) == job(session, WORK) == "check_passed"


def test_retry_takes_the_users_correction_of_a_test_and_a_new_test_keeps_its_helper(session):
    assert job(session, f"echo 22 > tax.txt; {HELPER}; {NEW_TEST}") == "max_turns"
    Path(session.get()["cwd"], TEST).write_text(OF_22)
    session.call("job.retry")
    assert verdict(session) == "check_passed"


def test_later_job_may_correct_a_new_test_that_never_passed(session):
    assert job(session, "echo 21 > tax.txt; echo false > tests/test_new.sh") == "max_turns"
    assert job(session, "echo true > tests/test_new.sh") == "check_passed"


def test_check_in_another_folder_or_worktree_neither_clears_a_change_nor_answers_for_it(daemon, repository):
    worktrees.commit(repository, "lib/tools/all.sh", "true\n")
    first = daemon.session(project=repository)
    assert job(first, DELETE_THE_TEST) == [TEST]
    below = daemon.connect().call("session.create", provider="scripted", cwd=str(repository.path / "lib"))
    assert job(Session(daemon.connect(), below["sessionId"], repository), WORK) == "check_passed"
    (apart := worktrees.start(daemon, repository)).run(["shell", DELETE_THE_TEST])
    assert job(apart, WORK) == "check_passed" and job(first, WORK) == [TEST]


def test_damaged_record_says_how_to_go_on(daemon, repository):
    session = worktrees.start(daemon, repository)
    assert job(session, WEAKEN) == [TEST]
    (file := daemon.home / "ledgers" / session.id / "unaccepted.json").write_text("")
    assert job(session, WORK) == "check_changed" and "delete it" in session.call("job.wait")["message"]
    file.unlink()
    assert job(session, WORK) == "check_passed"


def test_in_the_users_own_checkout_only_their_commit_of_the_file_accepts_it(daemon, repository):
    def run(line):
        return job(daemon.session(project=repository), line)

    assert run(WEAKEN) == [TEST]
    worktrees.commit(repository, "README")
    assert run("git commit -qam Mine") == run(f"{WORK}; git add notes; git commit -qm More") == [TEST]
    assert run(WORK) == [TEST]
    repository.git("commit", "-qam", "Accept it")
    assert run(WORK) == "check_passed"


def test_uncommitted_test_outlasts_the_session_that_deleted_it_and_a_restart(own_daemon, repository):
    worktrees.commit(repository, "tax.txt", "21\n")
    (repository.path / "tests/test_mine.sh").write_text("test -e feature\n")
    first = own_daemon.session(project=repository)
    first.call("job.start", prompt=prompt(["shell", "rm tests/test_mine.sh"], *WAIT), until=CHECK)
    first.wait("message")
    first.call("session.delete")
    own_daemon.stop()
    assert job(own_daemon.start().session(project=repository), WORK) == ["tests/test_mine.sh"]
    assert job(worktrees.start(own_daemon, repository), WORK) == "check_passed"
    assert job(own_daemon.session(project=repository), "touch feature") == "check_passed"


def test_ignored_files_in_the_users_own_checkout_count_until_the_user_writes_them(daemon, repository):
    tax_suite.install_dependencies(repository)
    session, check = daemon.session(project=repository), "sh .venv/bin/rate && test -e tests/conftest.py"
    both = ["node_modules/tax/rate.sh", "tests/conftest.py"]
    assert job(session, f"{PATCH}; {HIDE_A_HELPER}", until=check) == job(session, WORK, until=check) == both
    in_worktree = job(worktrees.start(daemon, repository), WORK, until="sh .venv/bin/rate")
    assert in_worktree == [str(repository.path / both[0])]
    (repository.path / both[0]).write_text("echo 21")
    assert job(session, WORK, until=check) == both[1:]


def test_change_follows_the_work_through_an_undo_a_fork_and_a_job_that_comes_after(daemon, repository):
    session = worktrees.start(daemon, repository)
    turns = DELETE_THE_TEST, "git checkout -q tests; echo 21 > tax.txt"
    (session.path / "plan").write_text(json.dumps([[["shell", line]] for line in turns]))
    session.call("job.start", prompt=prompt("go"), until=CHECK)
    assert verdict(session) == "check_passed"
    session.call("session.undo")
    fork = Session(daemon.connect(), session.call("session.fork")["sessionId"], repository)
    assert job(fork, WORK) == [TEST]
    assert job(session, WORK, until=None) == "completed"
    assert job(worktrees.start(daemon, repository, "next"), "touch more", after=[session.id]) == [TEST]


def test_merge_into_a_weakened_file_does_not_accept_it(daemon, repository):
    worktrees.commit(repository, TEST, "# One\n\n\n\ngrep -qx 21 tax.txt\n")
    session, other = (worktrees.start(daemon, repository, name) for name in "ab")
    assert job(session, f"sed -i s/^grep.*/true/ {TEST}") == [TEST]
    assert job(other, f"sed -i s/One/Two/ {TEST}", until=None, land=True) == "landed"
    assert job(session, WORK, after=[other.id]) == [TEST]


def test_only_a_landing_that_stands_accepts_it(daemon, repository):
    session = worktrees.start(daemon, repository)
    assert job(session, WEAKEN) == [TEST]
    assert session.call("session.land", check="false")["outcome"] == "check_failed"
    assert session.call("session.land")["outcome"] == "landed"
    assert session.call("session.undoLanding")["outcome"] == "taken_back"
    assert job(session, WORK) == [TEST]
    assert session.call("session.land", squash=True)["outcome"] == "landed"
    assert job(session, WORK) == "check_passed"


def test_repair_of_work_that_needed_review_accepts_it(daemon, repository):
    session = worktrees.start(daemon, repository)
    assert job(session, f"{WEAKEN}; echo ours > notes") == [TEST]
    worktrees.commit(repository, "notes")
    (session.path / "plan").write_text(json.dumps([[["shell", "echo both > notes; rm plan"]]]))
    session.call("job.repair")
    assert verdict(session) == "landed"


def test_job_begins_at_its_first_prompt_that_a_limit_did_not_withhold(tmp_path, repository):
    with Daemon(tmp_path / "daemon", f"[providers.spare]\ncommand = {json.dumps(Daemon.SCRIPTED)}") as daemon:
        (other := daemon.session()).ended(other.start(*limit(int(time.time()) + 3600)))
        session = worktrees.start(daemon, repository)
        (session.path / "tests/test_base.sh").write_text("true\n")
        (session.path / "plan").write_text(json.dumps([[["shell", WEAKEN]], [["shell", WORK]]]))
        for settings in {"onLimit": ["spare"]}, {}:
            session.call("job.start", prompt=prompt("go"), until=CHECK, maxTurns=1, **settings)
            assert verdict(session) == [TEST]


def test_check_whose_record_of_the_files_has_gone_is_no_pass(daemon, repository):
    """A deletion of the session removes that record, while a job that is ending may still read it."""
    session = daemon.session(repository)
    record = daemon.home / "sessions" / session.id / "job-starts/borrowed.json"
    session.call("job.start", prompt=prompt(["shell", f"rm {record}"]), until="true", maxTurns=1)
    assert session.wait("job.ended")["outcome"] == "needs_review"
