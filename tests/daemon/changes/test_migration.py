"""Version 0.2 recorded a landing as one ref, with no branch and no old tip. `compatibility` has the rest."""

from support.worktrees import commit, on_branch, start


def test_old_landing_is_taken_back_from_its_own_branch_whatever_that_did_since(daemon, repository):
    git, session = repository.git, start(daemon, repository)
    before = git("rev-parse", "main")
    git("checkout", "-qb", "release")
    commit(repository, "work")
    result = git("rev-parse", "HEAD")
    git("reset", "-q", "--hard", before)
    git("update-ref", "-m", "turnkeeper: land", "refs/heads/release", result)
    git("reset", "-q", "--hard")
    session.run(["file", "work", ""])
    checkpoints = session.call("session.checkpoints")
    git("fetch", "-q", checkpoints["repository"], snapshot := checkpoints["checkpoints"][-1]["commit"])
    record = git("commit-tree", "-m", "Landed", "-p", snapshot, "-p", result, f"{result}^{{tree}}")
    git("update-ref", f"refs/turnkeeper/landed/{session.id}", record)
    commit(repository, "discarded")
    git("reset", "-q", "--hard", "HEAD~")
    (daemon.home / "sessions" / session.id / "checkpoints.git/complete").unlink()
    assert session.call("session.undoLanding")["branch"] == "release"
    assert git("rev-parse", "release") == before and not on_branch(repository, "release")
