"""Checkpoints and landings in repositories that use the less common parts of git."""

import shutil
from pathlib import Path

import pytest

from support.daemon import Daemon, refusal
from support.worktrees import add_submodule, commit, delete, files, git_version, on_branch, start

ADD_ALL = "git add -A; git commit -qm Work"


def clone(repository, place, *options):
    """Make `repository` stand for a clone of itself."""
    repository.git("clone", "-q", *options, f"file://{repository.path}", str(place))
    use(repository, place)


def use(repository, place):
    git, repository.path = repository.git, place
    repository.git = lambda *words, cwd=place: git(*words, cwd=cwd)
    repository.git("config", "user.name", "A")
    repository.git("config", "user.email", "a@a")


def needs_git(repository, *version):
    if git_version(repository) < version:
        pytest.skip("this git lacks the feature; `make test-git` has one that has it")


@pytest.mark.parametrize(
    "layout",
    ["submodule", "separate", "separate .git", "shallow", "partial", "reftable", "sha256", "split index"],
)
def test_work_is_undone_redone_and_landed(daemon, repository, tmp_path, layout):
    commit(repository, "second")
    place = tmp_path / "clone"
    if layout == "submodule":
        add_submodule(repository, tmp_path / "library")
        use(repository, repository.path / "vendor")
    elif layout.startswith("separate"):
        (tmp_path / "store").mkdir()
        clone(
            repository, place, f"--separate-git-dir={tmp_path}/store/{'.git' if '.git' in layout else 'app'}"
        )
    elif layout == "sha256":
        shutil.copytree(repository.path, place, ignore=shutil.ignore_patterns(".git"))
        repository.git("init", "-qb", "main", "--object-format=sha256", cwd=place)
        use(repository, place)
        repository.git("add", ".")
        repository.git("commit", "-qm", "First")
    elif layout == "split index":
        repository.git("config", "core.splitIndex", "true")
        repository.git("update-index", "--split-index")
    else:
        needs_git(repository, 2, 45 if layout == "reftable" else 0)
        repository.git("config", "uploadpack.allowFilter", "true")
        options = {
            "shallow": "--depth=1",
            "partial": "--filter=blob:none",
            "reftable": "--ref-format=reftable",
        }
        clone(repository, place, options[layout])
    (session := start(daemon, repository)).run(["shell", f"echo 1 > ours; {ADD_ALL}; echo 2 > loose"])
    assert session.call("session.undo")["files"] == session.call("session.redo")["files"] == ["loose", "ours"]
    commit(repository, "theirs")
    assert session.call("session.land")["files"] == ["loose", "ours"]
    assert {"ours", "loose"} < set(files(repository.path)) and not repository.git("status", "--short")
    assert delete(session) == {} and not session.events.of("notice", code="checkpoint")
    repository.git("fsck")


def test_merge_needs_no_signature_of_the_agents(daemon, repository):
    repository.git("config", "merge.verifySignatures", "true")
    commit(repository, "ours", cwd=(session := start(daemon, repository)).path)
    commit(repository, "theirs")
    assert session.call("session.land")["outcome"] == "landed"


def test_merge_follows_the_attributes_of_a_bare_repository(daemon, repository, tmp_path):
    commit(repository, ".gitattributes", "lib/a.txt merge=union\n")
    commit(repository, "lib/a.txt", "one\ntheirs\n")
    clone(repository, tmp_path / "app.git", "--bare")
    (session := start(daemon, repository, base="main^")).run(["file", "lib/a.txt", "one\nours\n"])
    assert session.call("session.land", into="main")["outcome"] == "landed"
    assert repository.git("show", "main:lib/a.txt").split() == ["one", "theirs", "ours"]


@pytest.mark.parametrize("driver", ["union", "script"])
def test_landing_checks_out_the_tree_only_for_a_program_that_may_need_it(
    daemon, repository, tmp_path, driver
):
    commit(repository, "lib/.gitattributes", f"a.txt merge={driver}\nunchanged filter=noted\n")
    commit(repository, "lib/unchanged")
    commit(repository, "merge.sh", 'git merge-file --union "$@"\n')
    (session := start(daemon, repository)).run(["file", "lib/a.txt", "one\nours\n"])
    commit(repository, "lib/a.txt", "one\ntheirs\n")
    repository.git("config", "filter.noted.smudge", f"tee {tmp_path}/checked-out")
    if driver == "script":
        repository.git("config", "merge.script.driver", "sh merge.sh %A %O %B")
    assert session.call("session.land")["files"] == ["lib/a.txt"]
    assert (repository.path / "lib/a.txt").read_text().split() == ["one", "theirs", "ours"]
    assert repository.git("diff", "--name-only", "main^", "main") == "lib/a.txt"
    assert (tmp_path / "checked-out").exists() == (driver == "script")


@pytest.mark.parametrize("rule", ["attribute", "autocrlf"])
def test_one_changed_line_of_a_crlf_file_lands_as_one(daemon, repository, rule):
    commit(repository, "dos", "a\r\nb\r\nc\r\n")
    commit(repository, ".gitattributes", "* text=auto\n" if rule == "attribute" else "\n")
    repository.git("config", "core.autocrlf", str(rule == "autocrlf"))
    (session := start(daemon, repository)).run(["shell", "sed -i s/b/B/ dos"])
    assert session.call("session.diff", turn=1, stat=True)["files"] == [
        {"path": "dos", "added": 1, "removed": 1}
    ]
    session.call("session.land")
    assert repository.git("diff", "--numstat", "main^", "main").split() == ["1", "1", "dos"]


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_sparse_checkout_stays_sparse_and_the_diff_shows_all_that_lands(daemon, repository, index):
    commit(repository, "out/old")
    repository.git("sparse-checkout", "set", index, "lib")
    (session := start(daemon, repository)).run(["shell", "mkdir out; echo 1 > out/new; echo 2 > lib/new"])
    assert session.call("session.undo")["files"] == session.call("session.redo")["files"]
    assert set(files(session.path)) == {"lib/a.txt", "lib/new", "out/new"}
    shown = [file["path"] for file in session.call("session.changes")["files"]]
    assert session.call("session.land")["files"] == shown == ["lib/new", "out/new"]
    assert set(files(repository.path)) == {"lib/a.txt", "lib/new"} and not repository.git("status", "--short")
    assert on_branch(repository) == {"lib/new", "out/new", "out/old"}


def test_no_hook_of_gits_config_runs_but_for_a_landings_commit(daemon, repository, tmp_path):
    needs_git(repository, 2, 54)
    for event in ("reference-transaction", "post-index-change", "post-checkout"):
        repository.git("config", "--add", "hook.mine.event", event)
    repository.git("config", "hook.mine.command", f"touch {tmp_path}/ran #")
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    for method in ("undo", "redo", "diff"):
        session.call(f"session.{method}")
    assert not (tmp_path / "ran").exists()
    repository.git("config", "hook.lint.event", "pre-commit")
    repository.git("config", "hook.lint.command", "false")
    assert session.call("session.land")["outcome"] == "commit_failed"


@pytest.mark.parametrize(("version", "named"), [("2.53.1", False), ("2.54.0", True), ("unknown", True)])
def test_hooks_of_the_config_are_turned_off_by_name_if_git_may_have_them(
    daemon, repository, tmp_path, version, named
):
    real = shutil.which("git", path=daemon.env["PATH"])
    answer = f'case "$*" in *" version") echo "git version {version}"; exit;; esac'
    (wrapper := tmp_path / "git").write_text(
        f'#!/bin/sh\n{answer}\necho "$@" >> "$0.log"\nexec {real} "$@"\n'
    )
    wrapper.chmod(0o755)
    repository.git("config", "hook.mine.event", "post-checkout")
    repository.git("config", "hook.mine.command", "true")
    env = daemon.env | {"PATH": f"{tmp_path}:{daemon.env['PATH']}"}
    daemon.session(repository, worktree={"name": "w"}, env=env)
    (added,) = (line for line in (tmp_path / "git.log").read_text().splitlines() if "worktree add" in line)
    assert ("hook.mine.enabled=false" in added) == named


@pytest.mark.parametrize("refs", ["files", "reftable"])
@pytest.mark.parametrize("then", ["git add -A", "git commit -qam Resolved"])
def test_unfinished_cherry_pick_is_noticed(daemon, repository, tmp_path, refs, then):
    if refs == "reftable":
        needs_git(repository, 2, 45)
        clone(repository, tmp_path / "clone", "--ref-format=reftable")
    session = start(daemon, repository)
    commit(repository, "lib/a.txt", "ours\n", session.path)
    commit(repository, "lib/a.txt", "theirs\n")
    commit(repository, "more")
    picks = "main^" if then == "git add -A" else "main^ main"
    session.run(["shell", f"git cherry-pick {picks}; echo both > lib/a.txt; {then}"])
    assert session.call("session.land")["outcome"] == "unfinished"
    session.call("session.undo")
    assert "cherry-pick" not in repository.git("status", cwd=session.path).lower()


def test_filter_is_found_on_the_callers_path(daemon, repository, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/my-filter").symlink_to(shutil.which("cat"))
    commit(repository, ".gitattributes", "*.txt filter=mine\n")
    for name, value in {"clean": "my-filter", "smudge": "my-filter", "required": "true"}.items():
        repository.git("config", f"filter.mine.{name}", value)
    env = daemon.env | {"PATH": f"{tmp_path}/bin:{daemon.env['PATH']}"}
    session = daemon.session(repository, worktree={"name": "w"}, env=env)
    session.run(["file", "lib/a.txt", "two"])
    assert session.call("session.undo")["files"] == session.call("session.redo")["files"] == ["lib/a.txt"]
    assert "+two" in session.call("session.diff")["diff"]
    assert session.call("session.land")["outcome"] == "landed" and delete(session) == {}


def test_git_work_outlasts_the_temporary_folder(tmp_path, repository):
    (temporary := tmp_path / "tmp").mkdir()
    with Daemon(tmp_path, env={"TMPDIR": str(temporary)}) as daemon:
        (session := start(daemon, repository)).run(["file", "ours", "1"])
        shutil.rmtree(temporary)
        assert session.call("session.undo")["files"] == session.call("session.redo")["files"] == ["ours"]
        assert session.call("session.land")["outcome"] == "landed"


def test_repository_that_has_moved_is_named_as_the_cause(daemon, repository, tmp_path):
    (session := start(daemon, repository)).run(["file", "ours", "1"])
    repository.path.rename(tmp_path / "elsewhere")
    for method in ("land", "undo", "diff", "delete"):
        assert f"{repository.path} has been moved" in refusal(session.call, f"session.{method}")[1]


def collect_garbage(repository):
    repository.git("reflog", "expire", "--expire=now", "--all")
    repository.git("gc", "-q", "--prune=now")


def test_checkpoints_are_not_in_the_users_repository_and_outlive_its_gc(daemon, repository):
    commit(repository, "rewritten")
    session, states = start(daemon, repository), {}
    lines = [
        "echo 1 > stashed; git stash -uq; git stash pop -q; echo 1 > staged; git add staged; echo 2 > staged",
        f"{ADD_ALL}; echo private > loose",
        "git reset -q --hard HEAD~2; rm loose",
    ]
    for number, line in enumerate(lines, 1):
        session.run(["shell", line])
        states[f"after-{number}"] = (
            files(session.path),
            repository.git("log", "-p", "w"),
            repository.git("diff", cwd=session.path),
        )
    assert repository.git("for-each-ref", "--format=%(refname)").split() == [
        "refs/heads/main",
        "refs/heads/w",
    ]
    listed = session.call("session.checkpoints")
    private = repository.git(
        "rev-parse", f"{listed['checkpoints'][3]['commit']}:loose", cwd=listed["repository"]
    )
    assert private not in repository.git("cat-file", "--batch-all-objects", "--batch-check")
    repository.git("reset", "-q", "--hard", "main^")
    for name, state in states.items():
        collect_garbage(repository)
        session.call("session.undo", to=name)
        assert (
            files(session.path),
            repository.git("log", "-p", "w"),
            repository.git("diff", cwd=session.path),
        ) == state
        repository.git("fsck")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="Git LFS is not installed")
@pytest.mark.parametrize("then", ["true", ADD_ALL])
def test_checkpoints_outlive_a_prune_of_git_lfs(daemon, repository, then):
    repository.git("lfs", "install", "--local", "--skip-repo")
    commit(repository, ".gitattributes", "*.bin filter=lfs -text\n")
    commit(repository, "old.bin", "old")
    (session := start(daemon, repository)).run(
        ["shell", f"echo new > new.bin; echo changed > old.bin; {then}"]
    )
    state = files(session.path)
    session.call("session.undo")
    assert (session.path / "old.bin").read_text() == "old"
    collect_garbage(repository)
    repository.git("lfs", "prune")
    assert len([path for path in (repository.path / ".git/lfs/objects").rglob("*") if path.is_file()]) == 1
    session.call("session.undo", to="after-1")
    assert files(session.path) == state
    assert session.call("session.land")["outcome"] == "landed" and files(repository.path) == state


def test_checkpoint_has_a_total_size_and_hashes_no_file_twice(tmp_path, repository):
    (repository.path / ".git/info/attributes").write_text("small filter=count\n")
    repository.git("config", "filter.count.clean", f"echo 1 >> {tmp_path}/hashed; cat")
    with Daemon(tmp_path, "[worktrees]\ncheckpoint_total_mib = 1") as daemon:
        session = start(daemon, repository)
        session.run(
            [
                "shell",
                "echo 1 > small; for n in 1 2 3; do head -c 50000$n /dev/urandom > out$n; done; sleep 0.05",
            ]
        )
        assert (
            session.wait("notice", code="checkpoint")["description"]
            == "out3 (past the checkpoint's total size)"
        )
        session.run("nothing")
        assert (tmp_path / "hashed").read_text() == "1\n"
        own = Path(session.call("session.checkpoints")["repository"])
        assert sum(path.stat().st_size for path in own.rglob("*") if path.is_file()) < 2**20 + 50_000


@pytest.mark.parametrize("rule", ["eol=crlf", "filter=lfs -text"])
def test_files_are_written_by_the_attributes_that_come_with_them(daemon, repository, rule):
    if "lfs" in rule:
        if not shutil.which("git-lfs"):
            pytest.skip("Git LFS is not installed")
        repository.git("lfs", "install", "--local", "--skip-repo")
    commit(repository, ".gitattributes", "*.txt text\n")
    session = start(daemon, repository)
    session.run(["shell", rf"echo 'data {rule}' >> .gitattributes; printf '1\r\n' > data; {ADD_ALL}"])
    state = files(session.path)
    assert session.call("session.land")["outcome"] == "landed" and files(repository.path) == state
    session.run(["shell", "echo > .gitattributes; rm data"])
    session.call("session.undo")
    assert files(session.path) == state


def test_checkpoint_has_the_commit_that_a_turn_moved_a_submodule_to(daemon, repository, tmp_path):
    add_submodule(repository, tmp_path / "library")
    session = start(daemon, repository)
    session.run(["shell", "git -C vendor -c user.name=A -c user.email=a@a commit --allow-empty -m New"])
    moved = repository.git("rev-parse", "HEAD", cwd=session.path / "vendor")
    assert moved in session.call("session.diff", turn=1)["diff"]
    assert [left["path"] for left in session.call("session.undo")["unrestored"]] == ["vendor"]
