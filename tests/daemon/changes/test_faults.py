"""A commit by hand, a kill of everything, a stale lock or a full disk, at each step of a landing or undo."""

import itertools
import json
import os
import resource
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed

import support
from support.daemon import Daemon, Failed, until
from support.worktrees import files, git, on_branch, start

pytestmark = pytest.mark.slow

FAULTS = ["commit", "kill", "stale lock", "full disk"]
COMMIT = "git commit -q"
#: A change's steps are dealt out to this many tests, so that they run in parallel.
SHARES = 3
#: Every step is tried, unless this is set.
STRIDE = int(os.environ.get("STRIDE", "1"))


@pytest.fixture
def daemon(tmp_path):
    with Daemon(
        tmp_path, env={"PYTHONPATH": str(Path(support.__file__).with_name("checkout_saboteur"))}
    ) as one:
        yield one


@pytest.fixture(params=range(SHARES))
def steps(request):
    return itertools.count(1 + request.param * STRIDE, SHARES * STRIDE)


def work(n):
    """It changes, deletes and adds files, and puts a folder in a file's place or the reverse."""
    swap = f"if rm -r swap/; then echo {n} > swap; else rm -f swap; mkdir swap; echo {n} > swap/in; fi"
    return f"echo {n} > lib/a.txt; rm -rf new; mkdir -p new/{n}; echo {n} > new/{n}/file; {swap}"


def call_with_fault(daemon, session, method, step, fault, checkout, branch):
    """Returns the session, whether the call succeeded, and whether the change has that many steps."""
    lock = Path(
        git(checkout, "rev-parse", "--path-format=absolute", "--git-common-dir"), f"refs/heads/{branch}.lock"
    )
    line = {
        "commit": f"cd {checkout}; {COMMIT} --allow-empty -m 'By hand {step}' && touch ~/committed",
        "stale lock": f"set -C; echo stale > {lock}",
    }.get(fault)
    for name in ("struck", "outlasted", "committed"):
        (daemon.folder / name).unlink(missing_ok=True)
    (daemon.folder / "fault").write_text(json.dumps([step, fault, line]))
    succeeded = False
    with suppress(Failed, ConnectionClosed):
        succeeded = session.call(method).get("outcome", "landed") == "landed"
    struck = (daemon.folder / "struck").exists()
    if struck and fault == "kill":
        daemon.kill()
        session, session.path = daemon.start().attach(session), session.path
    elif fault == "full disk":
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    elif lock.exists():
        assert lock.read_text() == "stale\n"  # Another's lock is never removed.
        lock.unlink()
    until(
        lambda: "unfinished" not in str(session.connection.call("session.unlanded", sessionIds=[session.id]))
    )
    assert not [
        *lock.parents[2].rglob("*.lock"),
        *lock.parents[2].rglob("turnkeeper-*"),
        *checkout.glob(".turnkeeper*"),
    ]
    return session, succeeded, struck


@pytest.mark.parametrize("fault", FAULTS)
def test_landing_is_whole_or_nothing_whatever_happens_at_any_step(daemon, repository, steps, fault):
    session = start(daemon, repository)
    for step in steps:
        line = f"git add -A; git reset -q --hard main; {work(step)}"
        subprocess.run(["sh", "-c", line], cwd=session.path, env=daemon.env, check=True, capture_output=True)
        before, after = files(repository.path), files(session.path)
        session, succeeded, struck = call_with_fault(
            daemon, session, "session.land", step, fault, repository.path, "main"
        )
        assert repository.git("status", "--short") == "", step
        assert files(repository.path) in ([after] if succeeded else [before, after]), step
        assert succeeded or fault != "commit", step
        if fault == "stale lock":
            assert succeeded == (files(repository.path) == after), step
        if (daemon.folder / "committed").exists():
            assert f"By hand {step}" in repository.git("log", "--format=%s").splitlines()
        if not succeeded:
            expected = "unchanged" if files(repository.path) == after else "landed"
            assert session.call("session.land")["outcome"] == expected, step
            assert files(repository.path) == after and repository.git("status", "--short") == "", step
        if not struck:
            break
    assert step > 15 and len(repository.git("worktree", "list").splitlines()) == 2
    daemon.stop()
    session = daemon.start().attach(session)
    session.wait("landing.ended", commit=repository.git("rev-parse", "main"))
    ids = [
        [event["landingId"] for event in session.events.of(f"landing.{kind}")]
        for kind in ("started", "ended")
    ]
    assert len(set(ids[1])) == len(ids[1]) and (ids[0] == ids[1] or fault == "full disk")


@pytest.mark.parametrize(("fault", "moves_branch"), [*((one, True) for one in FAULTS), ("kill", False)])
def test_undo_counts_only_if_it_is_whole_whatever_happens_at_any_step(
    daemon, repository, steps, fault, moves_branch
):
    def state():
        return (
            files(session.path),
            git(session.path, "status", "--short"),
            git(session.path, "ls-files", "--stage"),
        )

    session = start(daemon, repository)
    session.run(["shell", f"{work(1)}; git add swap"])
    earlier = state()
    session.run(["shell", work(2) + f"; git add -A; {COMMIT} -m Work; echo > loose" * moves_branch])
    later = state()
    for step in steps:
        session, succeeded, struck = call_with_fault(
            daemon, session, "session.undo", step, fault, session.path, "w"
        )
        counted = session.call("session.checkpoints")["nextUndo"] == "before-1"
        if (daemon.folder / "committed").exists():  # It came before the lock was taken, or after the undo.
            assert succeeded and files(session.path) == earlier[0], step
            if git(session.path, "log", "-1", "--format=%s") != f"By hand {step}":
                session.call("session.redo")
                assert git(session.path, "log", "-1", "--format=%s") == f"By hand {step}"
                git(session.path, "reset", "--soft", "HEAD^")
                continue
            git(session.path, "reset", "--soft", "HEAD^")
        assert state() == (earlier if counted else later) and (counted or not succeeded), step
        if not counted:
            assert session.call("session.undo")["checkpoint"]["name"] == "before-2" and state() == earlier, (
                step
            )
        session.call("session.redo")
        assert state() == later, step
        if not struck:
            break
    assert step > 15


def has_begun(repository, number):
    return any((repository.path / name).exists() for name in (".git/index.lock", f"work-{number}"))


def succeeds(argv, **options):
    return subprocess.run(argv, capture_output=True, check=False, **options).returncode == 0


def test_commit_that_races_a_landing_deletes_nothing(daemon, repository):
    """The person commits again and again, from when the landing takes the lock until one commit succeeds."""
    session = start(daemon, repository)
    for number in range(6):
        (session.path / f"work-{number}").write_text("work")
        landing = session.connection.send("session.land", sessionId=session.id)
        until(partial(has_begun, repository, number))
        attempt = ["sh", "-c", f"{COMMIT} --allow-empty -m Mine"]
        until(partial(succeeds, attempt, cwd=repository.path, env=daemon.env))
        assert session.connection.result(landing)["outcome"] == "landed"
    assert (
        repository.git("log", "--diff-filter=D", "--format=%s") == repository.git("status", "--short") == ""
    )
    assert on_branch(repository) == {f"work-{number}" for number in range(6)}
