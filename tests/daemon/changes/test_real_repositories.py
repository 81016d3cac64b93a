"""Worktrees of repositories as people really have them."""

import json
import subprocess

import pytest

from support.daemon import Daemon, parameter_to_give, refusal
from support.worktrees import add_submodule, commit, delete, files, start
from turnkeeper.providers.config.quirks import with_trust_of
from turnkeeper.providers.interface import Command


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_diff_leaves_out_what_came_from_the_base(daemon, repository, how):
    session = start(daemon, repository)
    commit(repository, "ours", cwd=session.path)
    commit(repository, "theirs")
    repository.git(how, "main", cwd=session.path)
    done = daemon.cli("diff", session.id)
    assert (
        "b/ours" in done.stdout and "theirs" not in done.stdout and "the merge base with main" in done.stderr
    )


def test_patch_applies_byte_for_byte(daemon, repository):
    session = start(daemon, repository)
    for name, data in {
        "latin": b"caf\xe9\r\n",
        "binary": bytes(range(256)),
        "lib/a.txt": b"no newline",
    }.items():
        (session.path / name).write_bytes(data)
    patch = subprocess.check_output([*daemon.command, "diff", session.id], env=daemon.env)
    subprocess.run(["git", "apply"], input=patch, cwd=repository.path, env=daemon.env, check=True)
    assert files(repository.path) == files(session.path)


def test_branch_that_was_squashed_by_hand_holds_no_work(daemon, repository):
    session = start(daemon, repository)
    for name in "ab":
        commit(repository, name, cwd=session.path)
    repository.git("merge", "--squash", "w")
    repository.git("commit", "-qm", "Squashed")
    assert delete(session) == {} and not session.path.exists()


@pytest.mark.parametrize("where", ["skip-worktree", "clone", "worktree"])
def test_work_that_git_status_does_not_show_is_kept(daemon, repository, where):
    session = start(daemon, repository)
    if where == "skip-worktree":
        repository.git("update-index", "--skip-worktree", "lib/a.txt", cwd=session.path)
    else:  # The scripted agent's traces are ignored, and so is a folder of that name.
        words = ["clone", "-q", str(repository.path)] if where == "clone" else ["worktree", "add", "--detach"]
        repository.git(*words, "effects", cwd=session.path)
    (session.path / ("" if where == "skip-worktree" else "effects") / "lib/a.txt").write_text("work")
    session.begin()
    done = daemon.cli("rm", session.id)
    assert done.returncode == 1 and "lib/a.txt" in done.stderr and "A turn is running" in done.stderr


def test_submodule_is_filled_and_a_commit_that_only_it_has_is_work(daemon, repository, tmp_path):
    add_submodule(repository, tmp_path / "library")
    clean, worked = start(daemon, repository, "clean"), start(daemon, repository, "worked")
    assert (clean.path / "vendor/lib/a.txt").exists()
    assert delete(clean) == {} and not clean.path.exists()
    commit(repository, "new", cwd=worked.path / "vendor")
    repository.git("commit", "-qam", "Newer", cwd=worked.path)
    repository.git("merge", "worked")
    assert "only its submodule vendor" in refusal(worked.call, "session.delete")[1]


def test_bare_repository_with_worktrees(daemon, repository, tmp_path):
    bare, checkout = tmp_path / "app.git", tmp_path / "main"
    repository.git("clone", "-q", "--bare", ".", str(bare))
    repository.git("worktree", "add", str(checkout), "main", cwd=bare)
    for setting in (["user.name", "A"], ["user.email", "a@a"]):
        repository.git("config", *setting, cwd=bare)
    repository.path = checkout
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    assert session.call("session.land")["outcome"] == "landed" and (checkout / "ours").exists()
    assert delete(session) == {} and not session.path.exists()


def test_existing_branch_is_worked_on_and_outlasts_the_session(daemon, repository):
    repository.git("branch", "feature")
    assert parameter_to_give(start, daemon, repository, "feature") == "branch"
    session = start(daemon, repository, branch="feature")
    commit(repository, "ours", cwd=session.path)
    assert delete(session) == {} and "ours" in repository.git("ls-tree", "feature")


def test_repository_has_its_own_set_up_and_ignored_files(tmp_path, repository):
    entry = f'[[worktrees.repositories]]\npath = "{repository.path}"\nsetup = "touch own"\ncopy = ["effects"]'
    (repository.path / "effects").write_text("KEY=1")
    with Daemon(tmp_path, f'[worktrees]\nsetup = "false"\n{entry}') as daemon:
        path = start(daemon, repository).path
        assert (path / "own").exists() and (path / "effects").read_text() == "KEY=1"


def test_exact_title_and_the_worktrees_name_mean_the_original_and_not_its_fork(daemon, repository):
    session = daemon.session(repository, title="Parser", worktree={"name": "port"})
    session.call("session.fork")
    for name in ("Parser", "port"):
        assert json.loads(daemon.cli("inspect", name, "--json").stdout)["sessionId"] == session.id


@pytest.mark.parametrize(
    ("rules", "trusted"),
    [
        ({"/src/app": "TRUST_FOLDER"}, True),
        ({"/src/other": "TRUST_PARENT"}, True),
        ({"/src": "TRUST_FOLDER", "/src/app": "DO_NOT_TRUST"}, False),
        ({"/src/app": "TRUST_FOLDER", "/trees": "DO_NOT_TRUST"}, False),
        ([1], False),
    ],
)
def test_gemini_trusts_a_worktree_only_as_it_does_the_repository(tmp_path, rules, trusted):
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini/trustedFolders.json").write_text(json.dumps(rules))
    command = with_trust_of(Command(("gemini", "--acp"), {"HOME": str(tmp_path)}), "/trees/w", "/src/app")
    assert ("GEMINI_CLI_TRUST_WORKSPACE" in command.env) == trusted


@pytest.mark.slow
@pytest.mark.parametrize("tagged", [False, True])
def test_forks_clone_of_a_submodule_does_not_keep_a_side_branch(daemon, repository, tmp_path, tagged):
    add_submodule(repository, tmp_path / "library")
    vendor = (session := start(daemon, repository)).path / "vendor"
    repository.git("checkout", "-qb", "side", cwd=vendor)
    commit(repository, "new", cwd=vendor)
    if tagged:
        repository.git("tag", "v1", cwd=vendor)
    repository.git("checkout", "-q", "--detach", "HEAD^", cwd=vendor)
    assert daemon.cli("fork", session.id, "--worktree", "f").returncode == 0
    assert "only its submodule vendor" in refusal(session.call, "session.delete")[1]
