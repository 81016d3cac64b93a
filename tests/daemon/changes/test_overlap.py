"""Work lands whole, and only once, though git's history does not show what the branch has of it."""

import json
from pathlib import Path

import pytest

from support.daemon import Session, prompt, refusal
from support.worktrees import commit, on_branch, start

COMMIT = "; git add -A; git commit -qm Work"


@pytest.fixture
def repository(repository):
    (repository.path / ".git/info/exclude").write_text("plan\n")
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    return repository


def worked(session, line, **job):
    session.call("job.start", prompt=prompt(["shell", line]), **job)
    assert session.call("job.wait")["outcome"] == "done"
    return session


def land(session, **options):
    return session.call("session.land", **options)["outcome"]


def fork(session):
    return Session(session.connection, session.call("session.fork")["sessionId"], session.project)


def repair(session, line):
    Path(session.get()["cwd"], "plan").write_text(json.dumps([[["shell", line]]]))
    session.call("job.repair")
    return session.call("job.wait")["reason"]


def remove(repository, name):
    repository.git("rm", "-q", name)
    repository.git("commit", "-qm", "Remove it")


def test_follower_may_edit_work_that_lands_ahead_of_it(daemon, repository):
    leader = worked(start(daemon, repository, "a"), "echo 1 > unwanted; echo two > lib/a.txt")
    middle = worked(start(daemon, repository, "b"), "echo three > lib/a.txt", after=[leader.id])
    last = worked(start(daemon, repository, "c"), "echo four > lib/a.txt", after=[middle.id])
    assert land(leader) == land(middle) == "landed"
    for session in leader, middle:
        session.call("session.delete")
    remove(repository, "unwanted")
    assert land(last) == "landed"
    assert not on_branch(repository) and repository.git("show", "main:lib/a.txt") == "four"


def test_followers_landing_counts_for_the_job_that_it_followed(daemon, repository):
    leader = worked(start(daemon, repository, "a"), "seq 9 > old")
    assert land(worked(start(daemon, repository, "b"), "mv old new", after=[leader.id])) == "landed"
    assert land(leader) == "unchanged" and on_branch(repository) == {"new"}


def test_two_attempts_conflict_though_one_is_a_fork_of_the_other(daemon, repository):
    copy = fork(original := worked(start(daemon, repository), "echo first > lib/a.txt"))
    original.call("session.undo")
    assert [land(worked(original, "echo second > lib/a.txt")), land(copy)] == ["landed", "conflict"]


def test_fork_brings_its_own_work_and_no_other_after_a_revert(daemon, repository):
    copy = fork(original := worked(start(daemon, repository), "echo 1 > feature"))
    assert land(original) == "landed"
    repository.git("revert", "--no-edit", "main")
    assert land(copy) == "landed" and on_branch(repository) == {"feature"}
    assert land(worked(original, "echo 2 > bad")) == "landed"
    commit(repository, "users")
    worked(copy, f"echo 3 > good {COMMIT}; git merge -q --no-edit main")
    assert original.call("session.undoLanding")["outcome"] == "taken_back"
    assert land(copy) == "landed" and on_branch(repository) == {"feature", "users", "good"}


def test_childs_branch_does_not_stand_in_for_its_parents_landing(daemon, repository):
    parent = worked(start(daemon, repository, "parent"), f"echo 1 > parents {COMMIT}")
    child = worked(start(daemon, repository, "child", base="parent"), "echo 2 > childs")
    assert land(child) == "landed" and "commits" in refusal(parent.call, "session.delete")[1]
    assert land(parent, squash=True) == "landed"
    for session in parent, child:
        session.call("session.delete")
    assert on_branch(repository) == {"parents", "childs"}


def test_fork_has_its_originals_landings(daemon, repository):
    original = worked(start(daemon, repository), "echo 1 > edited; echo 2 > unwanted; echo 3 > tidied")
    assert land(original) == "landed"
    remove(repository, "unwanted")
    copy = worked(fork(original), "echo more >> edited; rm tidied")
    assert land(copy) == "takes_back"
    assert land(worked(copy, "echo 3 > tidied")) == "landed" and on_branch(repository) == {"edited", "tidied"}


def test_fork_lands_whole_after_its_original_was_taken_back(daemon, repository):
    original = worked(start(daemon, repository), f"echo 1 > committed {COMMIT}; echo 2 > loose")
    copy = worked(fork(original), "echo 3 > better")
    assert land(original) == "landed"
    commit(repository, "users")
    assert original.call("session.undoLanding")["outcome"] == "taken_back"
    original.call("session.delete", force=True)
    assert land(copy) == "landed" and on_branch(repository) == {"users", "committed", "loose", "better"}


def test_folder_that_git_takes_for_a_repository_does_not_land_without_its_files(daemon, repository):
    nested = "(git init -q dep; cd dep; touch f; git add f; git -c user.name=a -c user.email=a commit -qm a)"
    session = worked(start(daemon, repository), f"{nested}; git add -A; rm -rf dep/.git")
    assert "git rm --cached" in refusal(session.call, "session.land")[1]


def test_landing_still_counts_once_the_user_has_rebased_it(daemon, repository):
    session = worked(start(daemon, repository), f"seq 9 > old {COMMIT}")
    assert land(session, squash=True) == "landed"
    repository.git("checkout", "-qb", "upstream", "main^")
    commit(repository, "theirs")
    repository.git("rebase", "-q", "upstream", "main")
    assert land(worked(session, f"git mv old new {COMMIT}"), squash=True) == "landed"
    assert on_branch(repository) == {"theirs", "new"}


def test_repair_of_a_second_landing_resolves_its_conflict_and_keeps_what_was_tidied_away(daemon, repository):
    session = worked(start(daemon, repository), "echo 1 > x; echo two > lib/a.txt")
    assert land(session) == "landed"
    commit(repository, "lib/a.txt", "the user's\n")
    worked(session, "git stash -uq; echo three > lib/a.txt")
    assert repair(session, "echo both > lib/a.txt") == "landed"
    assert on_branch(repository) == {"x"} and repository.git("show", "main:lib/a.txt") == "both"
    assert "gone from your files: x." in Path(session.get()["cwd"], "heard").read_text()


def test_landing_after_a_revert_brings_the_work_and_nothing_that_the_user_removed(daemon, repository):
    session = worked(start(daemon, repository), f"echo 1 > x; echo two > lib/a.txt {COMMIT}")
    assert land(session) == "landed"
    commit(repository, "users")
    worked(session, "git merge -q main")
    remove(repository, "users")
    assert session.call("session.undoLanding")["outcome"] == "taken_back"
    commit(repository, "lib/a.txt", "the user's\n")
    assert repair(session, "echo both > lib/a.txt") == "landed" and on_branch(repository) == {"x"}
