"""Landing a worktree's work."""

import json
import subprocess

import pytest

from support.daemon import Daemon, refusal, until
from support.worktrees import add_submodule, commit, delete, files, hook, on_branch, start


def state(repository):
    listings = (["for-each-ref", "refs/heads"], ["status", "--short"], ["worktree", "list"])
    return files(repository.path), [repository.git(*words) for words in listings]


@pytest.mark.parametrize(("flags", "commits"), [(["--squash"], 3), ([], 5)])
def test_committed_and_uncommitted_work_lands_after_a_check_on_the_merged_tree(
    daemon, repository, flags, commits
):
    session = start(daemon, repository)
    commit(repository, "committed", "1", session.path)
    session.run(["file", "loose", "2"])
    commit(repository, "theirs", "3")
    (repository.path / "lib/a.txt").write_text("unsaved, and not in the way")
    done = daemon.cli("land", session.id, *flags, "--check", "cat committed loose theirs", "-m", "Port it")
    assert done.returncode == 0, done.stderr
    old = repository.git("rev-parse", "main^")
    assert f"from {old[:12]}" in done.stdout and "added committed, loose." in done.stdout
    assert {"committed", "loose", "theirs"} < set(files(repository.path))
    assert repository.git("status", "--short") == "M lib/a.txt"
    log = repository.git("log", "--format=%s").splitlines()
    assert len(log) == commits and "Port it" in log
    assert "has all of this session's work" in daemon.cli("land", session.id).stdout
    shown = daemon.cli("diff", session.id)
    assert "b/loose" in shown.stdout and "theirs" not in shown.stdout and "main before" in shown.stderr

    session.run(["file", "loose", "more"])
    assert daemon.cli("rm", session.id).returncode == 1
    assert daemon.cli("land", session.id, *flags).returncode == 0
    assert daemon.cli("rm", session.id).returncode == 0 and not session.path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["conflict", "check_failed", "blocked", "commit_failed"])
def test_landing_that_fails_names_the_files_and_changes_nothing(daemon, repository, trouble):
    session = start(daemon, repository)
    session.run(["file", "lib/a.txt", "ours\n"])
    if trouble == "conflict":
        commit(repository, "lib/a.txt", "theirs\n")
    elif trouble == "blocked":
        (repository.path / "lib/a.txt").write_text("unsaved\n")
    elif trouble == "commit_failed":
        hook(repository, "pre-commit", "exit 1")
    before, check = state(repository), "false" if trouble == "check_failed" else "true"
    done = daemon.cli("land", session.id, "--check", check)
    assert done.returncode == 1 and "lib/a.txt" in done.stderr
    assert (f"land {session.id} --repair" in done.stderr) == (trouble != "blocked")
    assert session.call("session.land", check=check)["outcome"] == trouble and state(repository) == before


def test_branch_that_moves_during_the_check_is_merged_and_checked_again(daemon, repository):
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    moves = f"cd {repository.path} && touch theirs && git add theirs && git commit -qm Theirs"
    check = f"ls | grep -c theirs >> {repository.path}/effects || ({moves})"
    assert session.call("session.land", check=check)["outcome"] == "landed"
    assert repository.trace("effects") == [0, 1] and {"ours", "theirs"} < set(files(repository.path))


@pytest.mark.slow
def test_landings_on_one_branch_take_turns(daemon, repository):
    sessions = [start(daemon, repository, name) for name in "abc"]
    for session in sessions:
        session.run(["file", session.id, "text"])
    check = f"mkdir {repository.path}/lock && sleep 0.1 && rmdir {repository.path}/lock"
    commands = [
        subprocess.Popen([*daemon.command, "land", s.id, "--check", check], env=daemon.env) for s in sessions
    ]
    assert [command.wait() for command in commands] == [0, 0, 0]
    assert {session.id for session in sessions} < set(files(repository.path))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"user.name": ""}, "empty ident name"),
        ({"commit.gpgSign": "true", "gpg.program": "false"}, "failed to sign"),
    ],
)
def test_agent_is_not_asked_to_repair_the_users_git_settings(daemon, repository, settings, said):
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    for name, value in settings.items():
        repository.git("config", name, value)
    failed = session.call("session.land")
    assert (failed["outcome"], failed["prompt"]) == ("commit_failed", None)
    assert said in failed["message"] and "Check git's settings" in failed["message"]


def test_users_hooks_identity_and_signing_apply(daemon, repository, tmp_path):
    (signer := tmp_path / "sign").write_text(
        "#!/bin/sh\ncat >/dev/null\nprintf '\\n[GNUPG:] SIG_CREATED \\n' >&2\n"
        "echo '-----BEGIN PGP SIGNATURE-----'\n"
    )
    signer.chmod(0o755)
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    repository.git("config", "gpg.program", str(signer))
    repository.git("config", "commit.gpgSign", "true")
    hook(repository, "commit-msg", 'echo Hooked >> "$1"')
    session.call("session.land", squash=True)
    assert all(
        part in repository.git("cat-file", "commit", "main") for part in ("The User", "gpgsig", "Hooked")
    )


@pytest.mark.parametrize("when", ["check", "checkout"])
@pytest.mark.slow
def test_crash_leaves_the_branch_before_or_after(own_daemon, repository, when):
    (session := start(own_daemon, repository)).run(["file", "ours.slow", "1"])
    hang = f"test -e {repository.path}/effects || {{ touch {repository.path}/effects; sleep 300; }}"
    if when == "checkout":
        (repository.path / ".git/info/attributes").write_text("*.slow filter=slow\n")
        repository.git(
            "config", "filter.slow.smudge", f'test "$(pwd -P)" != {repository.path} || {hang}; cat'
        )
    argv = [*own_daemon.command, "land", session.id, "--check", hang if when == "check" else "true"]
    with subprocess.Popen(argv, env=own_daemon.env):
        until((repository.path / "effects").exists)
        own_daemon.kill()
    assert ("half done" in own_daemon.cli("doctor").stdout) == (when == "checkout")
    own_daemon.start()
    assert "ours.slow" not in files(repository.path) and not on_branch(repository)
    assert own_daemon.attach(session).wait("landing.ended")["outcome"] == "interrupted"
    assert (
        not repository.git("status", "--short") and len(repository.git("worktree", "list").splitlines()) == 2
    )


@pytest.mark.parametrize(("check", "status"), [("test -e ours", 0), ("test -e ours -a ! -e theirs", 1)])
def test_job_lands_when_it_is_done_and_its_check_passes_on_the_merged_tree(daemon, repository, check, status):
    theirs = f"cd {repository.path} && touch theirs && git add theirs && git commit -qm Theirs"
    script = json.dumps([["file", "ours", "1"], ["shell", theirs]])
    options = [
        "--provider",
        "scripted",
        "--cwd",
        repository.path,
        "--worktree",
        "w",
        "--until",
        check,
        "--land",
    ]
    done = daemon.cli("run", *options, "--max-turns", "1", script)  # No turn is left for a repair.
    assert done.returncode == status, done.stderr
    assert ("ours" in files(repository.path)) == (status == 0) != ("--repair" in done.stderr)


def test_only_a_worktree_can_land(daemon, repository):
    assert "--worktree" in daemon.cli("run", "--provider", "scripted", "--land", "go").stderr
    assert "--worktree" in daemon.cli("land", daemon.session(repository).id).stderr


@pytest.mark.slow
@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("tidy", ["git stash -uq", "git reset -q --hard; git clean -fdq"])
def test_landing_again_does_not_take_back_work_that_was_tidied_away(daemon, repository, tidy, squash):
    (session := start(daemon, repository)).run(["shell", "echo 1 > first; echo two >> lib/a.txt"])
    session.call("session.land", squash=squash)
    session.run(["shell", f"{tidy}; echo 2 > second"])
    before, refused = state(repository), session.call("session.land", squash=squash)
    assert (refused["outcome"], refused["files"]) == ("takes_back", ["first", "lib/a.txt"])
    assert state(repository) == before

    session.run(["shell", "git add -A; git commit -qm Second; git merge -q --no-edit main; rm first"])
    assert session.call("session.land", squash=squash)["message"].endswith(": added second; deleted first.")
    assert set(files(repository.path)) == {"lib/a.txt", "second"}
    assert (repository.path / "lib/a.txt").read_text() == "one\ntwo\n"


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["filter", "lock"])
def test_checkout_that_cannot_follow_is_put_back_and_the_landing_can_be_repeated(daemon, repository, trouble):
    commit(repository, "z", "old")
    (session := start(daemon, repository)).run(["file", "lib/a.txt", "two"])
    session.call("session.land")
    session.run(["shell", "echo three > lib/a.txt; mkdir new; echo > new/file; echo new > z"])
    obstacle = repository.path / ".git" / ("index.lock" if trouble == "lock" else "broken")
    (repository.path / ".git/info/attributes").write_text("z filter=x\n")
    smudge = f'test "$(pwd -P)" = {repository.path} -a -e .git/broken && exit 1; cat'
    for name, value in {"clean": "cat", "smudge": smudge, "required": "true"}.items():
        repository.git("config", f"filter.x.{name}", value)
    before = state(repository), daemon.cli("diff", session.id).stdout
    obstacle.touch()
    assert daemon.cli("land", session.id).returncode == 1
    assert (state(repository), daemon.cli("diff", session.id).stdout) == before and obstacle.exists()
    obstacle.unlink()
    assert session.call("session.land")["outcome"] == "landed"
    assert files(repository.path) == files(session.path)


@pytest.mark.slow
def test_commit_in_a_submodule_lands_only_into_the_users_copy_of_it(daemon, repository, tmp_path):
    add_submodule(repository, tmp_path / "library")
    session = start(daemon, repository)
    commit(repository, "new", "work", session.path / "vendor")
    repository.git("submodule", "deinit", "vendor")
    before, refused = state(repository), daemon.cli("land", session.id)
    assert refused.returncode == 1 and "vendor has" in refused.stderr and state(repository) == before

    repository.git("submodule", "update", "--init")
    assert session.call("session.land")["outcome"] == "landed"
    assert delete(session) == {}
    repository.git("gc", "-q", "--prune=now", cwd=repository.path / "vendor")
    repository.git("submodule", "update", "--no-fetch")
    assert (repository.path / "vendor/new").read_text() == "work"


@pytest.mark.slow
def test_undo_to_the_middle_of_a_rebase_says_so_and_cannot_land(daemon, repository):
    session = start(daemon, repository)
    commit(repository, "lib/a.txt", "ours\n", session.path)
    commit(repository, "later", "1", session.path)
    commit(repository, "lib/a.txt", "theirs\n")
    session.run(["shell", "git rebase main || true"])
    conflicts, before = repository.git("ls-files", "-u", cwd=session.path), state(repository)[0]
    session.run(["shell", "echo both > lib/a.txt; git add lib; GIT_EDITOR=true git rebase --continue"])
    assert "`git rebase` was unfinished" in daemon.cli("undo", session.id).stderr
    assert repository.git("ls-files", "-u", cwd=session.path) == conflicts != ""
    assert session.call("session.land")["outcome"] == "unfinished"
    repository.git("add", "lib", cwd=session.path)
    assert "lacks commits of `w`" in daemon.cli("land", session.id).stderr
    assert files(repository.path) == before

    session.call("session.redo")
    assert session.call("session.land")["files"] == ["later", "lib/a.txt"]
    assert (repository.path / "lib/a.txt").read_text() == "both\n"


def test_landing_goes_on_if_its_client_leaves_and_ends_at_a_stop(daemon, repository, tmp_path):
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    check = f"touch {tmp_path}/began; until test -e {tmp_path}/go; do sleep 0.02; done"
    for stop in (True, False):
        (client := daemon.connect()).send("session.land", sessionId=session.id, check=check)
        until((tmp_path / "began").exists)
        client.socket.close()
        assert "a landing is under way" in refusal(session.call, "session.undo")[1]
        session.call("turn.cancel") if stop else (tmp_path / "go").touch()
        ended = session.wait("landing.ended", outcome="cancelled" if stop else "landed")
        assert session.events.of("landing.started")[-1]["landingId"] == ended["landingId"]
        assert on_branch(repository) == (set() if stop else {"ours"})
        (tmp_path / "began").unlink()


@pytest.mark.slow
def test_busy_branch_is_tried_for_as_long_as_a_check_may_take(tmp_path, repository):
    moves = f"cd {repository.path}; test $(git rev-list --count main) -gt %d || git commit --allow-empty -mx"
    with Daemon(tmp_path) as daemon:
        (session := start(daemon, repository)).run(["file", "ours", "1"])
        assert session.call("session.land", check=moves % 7)["outcome"] == "landed"
        session.run(["file", "ours", "2"])
        (daemon.home / "config.toml").write_text(
            (daemon.home / "config.toml").read_text() + '[worktrees]\ncheck_timeout = "3s"'
        )
        daemon.connect().call("daemon.reload")
        assert "kept moving for 3 s" in refusal(session.call, "session.land", check=moves % 10**6)[1]


def test_jobs_check_is_the_landings_unless_another_or_none_is_given(daemon, repository):
    options = [
        "--provider",
        "scripted",
        "--cwd",
        repository.path,
        "--worktree",
        "checked",
        "--max-turns",
        "1",
    ]
    assert daemon.cli("run", *options, "--until", "test -e other", '[["file", "ours", "1"]]').returncode == 4
    assert "test -e other" in daemon.cli("land", "checked").stderr and not on_branch(repository)
    assert daemon.cli("land", "checked", "--check", "true", "--no-check").returncode == 2
    assert daemon.cli("land", "checked", "--no-check").returncode == 0 and on_branch(repository) == {"ours"}


@pytest.mark.parametrize("since", ["nothing", "a commit", "a push"])
@pytest.mark.parametrize("work", ["true", "git add -A; git commit -qm Work"])
def test_landing_that_is_taken_back_is_unlanded_again(daemon, repository, work, since):
    (session := start(daemon, repository)).run(["shell", f"echo 1 > ours; echo two > lib/a.txt; {work}"])
    old, landed = repository.git("rev-parse", "main"), session.call("session.land")["commit"]
    if since == "a commit":
        commit(repository, "later")
    elif since == "a push":
        repository.git("update-ref", "refs/remotes/origin/main", "main")
    done = daemon.cli("undo", session.id, "--landing")
    assert done.returncode == 0 and "deleted ours" in done.stdout, done.stderr
    assert (repository.git("rev-parse", "main") == old) == (since == "nothing")
    assert (landed in repository.git("rev-list", "main")) == (since != "nothing")
    assert (repository.path / "lib/a.txt").read_text() == "one\n" and not repository.git("status", "--short")
    assert "b/ours" in session.call("session.diff")["diff"]
    assert refusal(session.call, "session.delete")[0] == "unsaved_work"
    assert refusal(session.call, "session.undoLanding")[0] == "not_found"

    repository.git("gc", "-q", "--prune=now")
    session.run(["shell", "echo 2 > more"])
    assert session.call("session.land")["files"] == ["lib/a.txt", "more", "ours"]
    assert on_branch(repository) == {"ours", "more", *["later"] * (since == "a commit")}
    repository.git("gc", "-q", "--prune=now")
    assert delete(session) == {}


def test_target_is_the_first_parent_even_if_the_agent_has_merged_it(daemon, repository):
    session = start(daemon, repository)
    commit(repository, "ours", cwd=session.path)
    commit(repository, "theirs")
    repository.git("merge", "-q", "--no-edit", "main", cwd=session.path)
    assert session.call("session.land")["previous"] == repository.git("rev-parse", "main^")
    assert repository.git("log", "-1", "--format=%s", "main^") == "Write theirs"


def test_landing_that_version_0_2_left_half_done_is_finished(own_daemon, repository, tmp_path):
    """That version moved the branch first, and then wrote the files."""
    old, scratch = repository.git("rev-parse", "main"), tmp_path / "landing-0123456789ab"
    repository.git("worktree", "add", "--detach", scratch)
    for name in ("written", "not yet"):
        commit(repository, name, cwd=scratch)
    repository.git("update-ref", "refs/heads/main", new := repository.git("rev-parse", "HEAD", cwd=scratch))
    (repository.path / "written").write_text("text\n")
    advance = {"branch": "main", "old": old, "new": new}
    note = {"format": 1, "repository": str(repository.path), "scratch": str(scratch), "advance": advance}
    own_daemon.stop()
    (path := own_daemon.home / "sessions/landing-0123456789ab.json").write_text(json.dumps(note))
    own_daemon.start()
    assert set(files(repository.path)) == {"lib/a.txt", "written", "not yet"}
    assert not repository.git("status", "--short") and not scratch.exists() and not path.exists()
