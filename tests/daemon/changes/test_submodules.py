"""The user moves or adds a submodule while a session works."""

import tempfile
from pathlib import Path

import pytest

from support.sandboxes import Yard, job, shell
from support.worktrees import add_submodule


@pytest.fixture
def yard(daemon):
    yard = Yard(daemon, Path(tempfile.mkdtemp(dir=daemon.folder)))
    add_submodule(yard.repository, yard.home / "library")
    return yard


def bump(yard):
    """The submodule's new commit is only in the user's copy."""
    vendor = yard.put("repository/vendor/lib/a.txt", "two\n", 0o644).parents[1]
    yard.git("-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qam", "Two", cwd=vendor)
    yard.git("commit", "-qam", "Bump it")
    return yard.git("rev-parse", "main:vendor")


def test_agent_that_merges_the_branch_does_not_move_its_submodule_back(yard):
    session, bumped = yard.session(sandbox=False), bump(yard)
    shell(session, "git merge -q main; touch work")
    refused = session.call("session.land")
    assert (refused["outcome"], refused["files"]) == ("submodule_behind", ["vendor"])
    assert session.call("session.land", force=True)["outcome"] == "landed"
    assert yard.git("rev-parse", "main:vendor") != bumped


def test_submodule_that_moved_on_the_way_to_the_base_is_not_behind(yard):
    yard.git("branch", "release")
    bumped, session = bump(yard), yard.session(sandbox=False)
    shell(session, "touch work")
    assert session.call("session.land", into="release")["outcome"] == "landed"
    assert yard.git("rev-parse", "release:vendor") == bumped


@pytest.mark.parametrize("sandbox", [False, True])
def test_follower_gets_the_submodules_that_its_leader_landed_on(yard, sandbox):
    leader, follower = (yard.session(sandbox=sandbox, worktree={"name": name}) for name in "ab")
    bumped = bump(yard)
    yard.git(
        "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(yard.home / "library"), "extra"
    )
    yard.git("commit", "-qm", "Add another")
    assert job(leader, "touch a", until="test -e a && cat vendor/lib/a.txt", land=True)["outcome"] == "done"
    check = "grep two vendor/lib/a.txt" + " && cat extra/lib/a.txt" * (not sandbox)
    assert job(follower, "touch b", until=check, land=True, after=[leader.id])["outcome"] == "done"
    assert yard.git("rev-parse", "main:vendor") == bumped and yard.git("ls-tree", "main", "extra")
