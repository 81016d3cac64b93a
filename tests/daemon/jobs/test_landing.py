"""A job's landing, and what may happen around it."""

import pytest

from support.daemon import Session, parameter_to_give, prompt, refusal, until
from support.jobs import ending
from support.worktrees import start

WORK = prompt(["file", "new.txt", "new"])


@pytest.fixture
def session(daemon, repository):
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    return start(daemon, repository)


def slow_in_landing(folder):
    """A check that passes at once in the worktree, and hangs when it runs again."""
    return f"test -e {folder}/once || exec touch {folder}/once; touch {folder}/twice; sleep 300"


def test_time_bounds_a_landing(session, repository, tmp_path):
    session.call("job.start", prompt=WORK, until=slow_in_landing(tmp_path), land=True, maxTime=8)
    until((tmp_path / "twice").exists)
    assert ending(session) == ("exhausted", "max_time") and not (repository.path / "new.txt").exists()


@pytest.mark.parametrize("stop", ["job.cancel", "turn.cancel"])
def test_stop_ends_a_landing_during_which_undo_is_refused(session, repository, tmp_path, stop):
    session.call("job.start", prompt=WORK, until=slow_in_landing(tmp_path), land=True)
    until((tmp_path / "twice").exists)
    assert refusal(session.call, "session.undo")[0] == "busy"
    session.call(stop)
    assert ending(session) == ("cancelled", "stopped") and not (repository.path / "new.txt").exists()


def test_undo_is_refused_during_the_check(session, tmp_path):
    session.call("job.start", prompt=WORK, until=f"touch {tmp_path}/checking; sleep 300")
    until((tmp_path / "checking").exists)
    assert refusal(session.call, "session.undo")[0] == "busy"
    session.call("job.cancel")


def test_job_that_is_stopped_as_its_branch_moves_is_done(session, repository):
    session.call("job.start", prompt=WORK, land=True)
    while not (repository.path / "new.txt").exists():  # Any pause could miss the moment.
        assert "outcome" not in (job := session.get()["job"]) or job["outcome"] == "done"
    assert session.call("job.cancel")["reason"] == "landed"


def test_landing_waits_for_a_forks_turn(session, repository, tmp_path):
    session.call(
        "job.start", prompt=WORK, until=f"until test -e {tmp_path}/go; do sleep 0.05; done", land=True
    )
    session.wait("turn.ended")
    forked = session.call("session.fork", sameWorktree=True)
    fork = Session(session.connection, forked["sessionId"], repository)
    fork.start(["say", "."], ["await_file", str(tmp_path / "end")])
    fork.wait("message")
    (tmp_path / "go").touch()
    session.wait("landing.started")
    (tmp_path / "end").touch()
    assert ending(session) == ("done", "landed")


def test_report_offers_to_repair_the_landing_that_the_job_asked_for(session, repository):
    repository.git("checkout", "-qb", "release")
    (repository.path / "new.txt").write_text("in the way")
    session.call("job.start", prompt=WORK, land=True, into="release", squash=True)
    assert ending(session) == ("failed", "not_landed")
    (job,) = (job for job in session.connection.call("job.report")["jobs"] if job["sessionId"] == session.id)
    assert job["next"] == ["land", session.id, "--repair", "--squash", "--into", "release"]


def test_session_is_no_longer_failed_once_a_person_has_landed_it(daemon, session, repository):
    (repository.path / "new.txt").write_text("in the way")
    session.call("job.start", prompt=WORK, land=True)
    assert ending(session) == ("failed", "not_landed")
    (repository.path / "new.txt").unlink()
    session.call("session.land")
    assert session.get()["lastOutcome"] == "landed" and "lastError" not in session.get()
    assert session.id not in daemon.cli("ls", "--failed").stdout
    assert "did not land" not in daemon.cli("inspect", session.id).stdout
    session.call("session.undoLanding")
    assert session.get()["lastOutcome"] == "taken_back"


def test_job_with_no_branch_to_land_on_is_refused_before_it_works(daemon, repository):
    repository.git("checkout", "-q", "--detach")
    session = start(daemon, repository)
    for target in ({}, {"into": "mian"}):
        assert parameter_to_give(session.call, "job.start", prompt=WORK, land=True, **target) == "into"
    assert not session.get().get("job")
