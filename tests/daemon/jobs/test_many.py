"""Jobs that land together, and jobs that follow each other."""

import json
import shlex

import pytest

from support.daemon import prompt, refusal, until
from support.jobs import ending
from support.worktrees import start

RESOLVE = "grep -q '^<<<<<<<' lib/a.txt && echo both > lib/a.txt"


@pytest.fixture
def repository(repository):
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    (repository.path / ".git/info/exclude").write_text("plan\n")
    return repository


def planned(daemon, repository, name, *lines):
    """A session in a worktree, whose agent runs one of the lines for each prompt."""
    session = start(daemon, repository, name)
    (session.path / "plan").write_text(json.dumps([[["shell", line]] for line in lines]))
    return session


def go(session, **settings):
    session.call("job.start", prompt=prompt("go"), **settings)
    return session


def commit(repository, subject, files):
    for name, text in files.items():
        (repository.path / name).write_text(text)
    repository.git("add", ".")
    repository.git("commit", "-qm", subject)


def last_prompt(session):
    return session.events.of("turn.queued")[-1]["prompt"][0]["text"]


@pytest.mark.parametrize("then", ["true", "git add -A; git commit -qm Mine"])
def test_conflict_goes_back_to_the_agent_and_no_marker_is_ever_committed(daemon, repository, then):
    commit(repository, "Add a file", {"old.txt": "old\n"})
    session = planned(
        daemon, repository, "w", f"echo mine | tee new.txt > lib/a.txt; {then}", "true", RESOLVE
    )
    repository.git("rm", "-q", "old.txt")
    commit(repository, "Say theirs", {"lib/a.txt": "theirs\n", "b.txt": "b\n"})
    assert ending(go(session, land=True, until="touch made")) == ("done", "landed")
    second = session.events.of("turn.queued")[1]["prompt"][0]["text"]
    assert "lib/a.txt" in second and "Say theirs" in second and "markers" in last_prompt(session)
    assert repository.git("show", "main:lib/a.txt") == "both" and "<<<" not in repository.git(
        "log", "-p", "-m"
    )
    assert repository.git("ls-files").split() == [".gitignore", "b.txt", "lib/a.txt", "new.txt"]
    assert "Say theirs" in repository.git("log", "--first-parent", "--format=%s")


@pytest.mark.parametrize("target", [{}, {"into": "release"}])
def test_check_that_fails_on_the_merged_tree_goes_back_and_the_targets_tests_are_not_held_against_it(
    daemon, repository, target
):
    commit(repository, "Test it", {"test_a.sh": "grep -q one lib/a.txt && test -e new.txt"})
    session = planned(daemon, repository, "w", "touch new.txt", "touch newer.txt")
    if target:
        repository.git("switch", "-qc", "release")
    commit(
        repository,
        "Want two",
        {"test_a.sh": "grep -q two lib/a.txt && test -e newer.txt", "lib/a.txt": "two\n"},
    )
    assert ending(go(session, land=True, until="sh test_a.sh", **target)) == ("done", "landed")
    assert [check.get("restored") for check in session.events.of("job.checked")] == [None, None]


def test_with_no_turn_left_one_short_command_repairs_and_keeps_the_options(daemon, repository):
    session = planned(daemon, repository, "w", "echo mine > lib/a.txt; git commit -qam Mine", RESOLVE)
    commit(repository, "Say theirs", {"lib/a.txt": "theirs\n"})
    session.run("go")
    tip = repository.git("rev-parse", "main")
    failed = daemon.cli("land", session.id, "--squash", "--check", "test -s lib/a.txt")
    words = shlex.split(failed.stderr.splitlines()[-1].partition(" land ")[2])
    assert words == [session.id, "--repair", "--squash", "--check", "test -s lib/a.txt"]
    assert daemon.cli("land", *words).returncode == 0 and ending(session) == ("done", "landed")
    assert repository.git("log", "-1", "--format=%P") == tip and session.get()["job"]["until"] == words[-1]


def test_conflict_with_no_markers_goes_back_though_the_target_is_merged_in_already(
    daemon, repository, tmp_path
):
    """This is the state that a daemon leaves if it dies between a repair's merge and its prompt."""
    session = planned(daemon, repository, "w", r"printf 'ours\0' > logo; git add logo; git commit -qm Ours")
    commit(repository, "Theirs", {"logo": "theirs\0"})
    go(session, until=f"until test -e {tmp_path}/go; do sleep 0.05; done", land=True).wait("turn.ended")
    assert session.call("session.land", noCheck=True)["outcome"] == "conflict"
    repository.git("-C", str(session.path), "merge", "-q", "-Xours", "main")
    (tmp_path / "go").touch()
    assert ending(session) == ("done", "landed") and "conflicts with main in: logo" in last_prompt(session)


def test_repair_may_resolve_a_conflict_in_a_test(daemon, repository):
    commit(repository, "Test it", {"test_a.sh": "true\n"})
    both = "echo 'test -e mine && test -e theirs' > test_a.sh"
    session = planned(daemon, repository, "w", "touch mine; echo 'test -e mine' > test_a.sh", both)
    commit(repository, "Want theirs", {"test_a.sh": "test -e theirs\n", "theirs": ""})
    session.run("go")
    assert daemon.cli("land", session.id, "--repair", "--check", "sh test_a.sh").returncode == 0
    assert ending(session) == ("done", "landed")


@pytest.mark.parametrize("lands", [{}, {"land": True, "squash": True}])
def test_job_starts_from_the_work_of_all_that_it_follows(own_daemon, repository, tmp_path, lands):
    held = f"until test -e {tmp_path}/go; do sleep 0.05; done"
    first = go(
        planned(own_daemon, repository, "a", "echo a > a.txt; git add a.txt; git commit -qm A"), **lands
    )
    second = go(planned(own_daemon, repository, "b", "echo b > b.txt"), until=held, **lands)
    last = planned(own_daemon, repository, "c", "cat a.txt b.txt > c.txt")
    go(last, after=[first.id, second.id], land=True, maxTime=60)
    last.wait("process.exited")
    first.wait("job.ended")
    assert (
        f"waits for {first.id}" in own_daemon.cli("inspect", last.id).stdout
        and "began" not in last.get()["job"]
    )
    assert refusal(first.call, "session.delete")[0] == "busy"
    assert refusal(go, first, after=[last.id])[1].count("cycle") == 1
    own_daemon.kill()
    (tmp_path / "go").touch()
    last = own_daemon.start().attach(last)
    assert ending(last) == ("done", "landed") and len(last.events.of("turn.started")) == 1
    assert repository.git("show", "main:c.txt") == "a\nb"


def test_failure_stops_all_that_follows_until_a_retry(daemon, repository, tmp_path):
    first = go(planned(daemon, repository, "a", "touch a"), until=f"test -e {tmp_path}/go", maxTurns=1)
    left, right = (go(planned(daemon, repository, name, f"cp a {name}"), after=[first.id]) for name in "lr")
    last = go(planned(daemon, repository, "z", "cat l r > z"), after=[left.id, right.id], until="test -e z")
    for session in (left, right, last):
        assert ending(session) == ("failed", "dependency_failed") and not session.events.of("turn.started")
    (tmp_path / "go").touch()
    retried = daemon.cli("retry", first.id).stdout.split()
    assert (retried[0], len(retried), retried[-1]) == (first.id, 4, last.id)
    assert last.call("job.wait")["outcome"] == "done"


def test_retry_names_a_follower_that_has_been_archived(daemon):
    first = go(daemon.session(), until="test -e go", maxTurns=1)
    archived, kept = (go(daemon.session(), after=[first.id]) for _ in range(2))
    assert ending(archived) == ending(kept) == ("failed", "dependency_failed")
    archived.call("session.archive")
    (first.project.path / "go").touch()
    retried = daemon.cli("retry", first.id)
    assert retried.stdout.split() == [first.id, kept.id]
    assert f"{archived.id} was not started again" in retried.stderr and "archived" in retried.stderr
    assert kept.call("job.wait")["outcome"] == "done"


def test_follower_that_adds_nothing_to_unlanded_work_needs_review_and_lands_none_of_it(daemon, repository):
    first, tip = go(planned(daemon, repository, "a", "touch a")), repository.git("rev-parse", "main")
    follower = planned(daemon, repository, "b", "true", "true", "touch b")
    go(follower, after=[first.id], until="test -e a && date +%N > log", land=True)
    for _ in range(2):
        assert follower.call("job.wait")["reason"] == "nothing_changed"
        assert repository.git("rev-parse", "main") == tip
        follower.call("job.retry")
    assert follower.call("job.wait")["reason"] == "landed"


def reported(session):
    jobs = session.connection.call("job.report")["jobs"]
    return next(job["group"] for job in jobs if job["sessionId"] == session.id)


@pytest.mark.parametrize("then", ["true", "git add a; git commit -qm A"])
def test_job_is_ready_until_a_follower_has_landed_its_work(daemon, repository, then):
    first = go(planned(daemon, repository, "a", f"echo 1 > a; {then}"))
    follower = go(planned(daemon, repository, "b", "touch b"), after=[first.id])
    assert ending(follower)[0] == "done" and reported(first) == "ready"
    follower.call("session.land")
    until(lambda: reported(first) == "over")
    assert first.call("session.land")["outcome"] == "unchanged" and reported(first) == "landed"


def test_failed_job_that_was_merged_by_hand_is_landed_unless_it_has_no_work(daemon, repository):
    failing = {"until": "date > log; false", "maxTurns": 1}
    merged = go(planned(daemon, repository, "a", "touch a; git add a; git commit -qm A"), **failing)
    assert ending(merged)[0] == "exhausted"
    repository.git("merge", "a")
    assert merged.call("session.land")["outcome"] == "unchanged" and reported(merged) == "landed"
    merged.run("Thanks")
    idle = go(planned(daemon, repository, "b", "true"), after=[merged.id], **failing)
    assert ending(idle)[0] == "exhausted"
    assert idle.call("session.land")["outcome"] == "unchanged" and reported(idle) == "needs_you"


def test_retry_does_not_take_a_weakened_check_for_the_users(daemon, repository):
    commit(repository, "Test it", {"test_a.sh": "false"})
    session = go(planned(daemon, repository, "w", "echo true > test_a.sh"), until="sh test_a.sh", maxTurns=1)
    for _ in range(3):
        assert session.call("job.wait")["reason"] == "check_changed"
        session.call("job.retry")
    session.call("job.cancel")


def test_run_whose_job_would_be_refused_starts_no_agent(daemon, repository):
    apart, in_checkout = (
        go(planned(daemon, repository, "a", "touch a")),
        go(daemon.session(project=repository)),
    )
    assert ending(apart)[0] == ending(in_checkout)[0] == "done"
    started = daemon.log.count("process.started")
    for words, why in [
        (["--after", apart.id], "its work stays in its worktree"),
        (["--after", in_checkout.id, "--worktree", "refused"], "it works in your own checkout"),
    ]:
        refused = daemon.cli("run", "--provider", "scripted", "--cwd", str(repository.path), *words, "go")
        assert refused.returncode == 1 and why in refused.stderr and "Working in" not in refused.stderr
    assert daemon.log.count("process.started") == started > 0
    assert not repository.git("branch", "--list", "refused")


def test_job_that_waits_can_be_stopped_and_a_bad_chain_makes_nothing(daemon, repository):
    first = go(planned(daemon, repository, "a", "touch a"), until="sleep 300")
    second = go(planned(daemon, repository, "b"), after=[first.id])
    assert second.call("job.cancel")["outcome"] == "cancelled" and not second.get()["queue"]
    jobless = daemon.session()
    assert "no job" in refusal(go, second, after=[jobless.id])[1]
    assert "worktree" in refusal(go, daemon.session(project=repository), after=[first.id])[1]
    before = daemon.cli("ls", "-aq").stdout
    assert daemon.cli("run", "--provider", "scripted", "--after", "nobody", "go").returncode == 1
    assert daemon.cli("ls", "-aq").stdout == before
    # Making the session would be refused for another reason.
    words = ["--provider", "absent", "--after", jobless.id, "go"]
    assert "it has had no job" in daemon.cli("run", *words).stderr
    first.call("job.cancel")


def test_retry_of_a_job_that_never_began_keeps_what_it_waited_for(daemon):
    leader, follower = daemon.session(), daemon.session()
    leader.call("job.start", prompt=prompt(["say", "."], ["await_cancel"]))
    follower.call("job.start", prompt=prompt("go"), after=[leader.id])
    for session in follower, leader:
        session.call("job.cancel")
    follower.call("job.retry")
    assert follower.call("job.wait")["reason"] == "dependency_failed"
    leader.call("job.start", prompt=prompt("deploy"), ifCompleted=True)
    leader.call("job.wait")
    leader.call("job.retry")
    assert leader.call("job.wait")["message"] == "Its prompt was never sent."


def test_job_does_not_follow_a_later_turn_that_was_left_half_done(daemon):
    leader, follower = go(daemon.session()), daemon.session()
    assert ending(leader)[0] == "done" and leader.ended(leader.start(["exit", 1]))["outcome"] == "failed"
    assert ending(go(follower, after=[leader.id])) == ("failed", "dependency_failed")


def test_job_does_not_follow_an_unfinished_rebase(daemon, repository):
    stopped = "touch a; git add a; git commit -qm A; git rebase -q --exec false HEAD^ || true"
    leader = go(planned(daemon, repository, "a", stopped))
    follower = go(start(daemon, repository, "b"), after=[leader.id])
    assert "unfinished" in follower.call("job.wait")["message"]
