"""What the daemon does outside a sandbox follows no link or `.git` file that the agent has made."""

import sys
from types import SimpleNamespace

import pytest

from support.daemon import Session, prompt, refusal
from support.sandboxes import job, shell

VENV = """
    mkdir -p .venv/bin .venv/lib/python3/site-packages; cd .venv; ln -s /bin/sh bin/python
    for name in pyvenv.cfg bin/activate lib/python3/site-packages/a.pth; do ln -s {0} $name; done
"""


def copies(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if b"marzipan" in path.read_bytes()]


def test_worktrees_git_file_cannot_be_removed_from_a_nested_namespace(yard):
    """The kernel protects a mount point only in the namespaces that have the mount."""
    session, code = yard.session(), "import os; os.unlink('.git', dir_fd=3)"
    system = "--ro-bind /usr /usr --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 --ro-bind /bin /bin"
    python = f"--ro-bind {sys.base_prefix} {sys.base_prefix} {sys._base_executable}"
    shell(session, f'bwrap --unshare-user {system} {python} -c "{code}" 3< .')
    assert (session.path / ".git").exists()
    # Root cannot map its id in the line above, with or without the guard.
    assert shell(session, "unshare --user true 2> /dev/null; echo $?") == "1"


def test_trash_takes_no_file_from_beyond_a_link(yard):
    session = yard.session()
    theirs = yard.put("documents/a.txt", "marzipan")
    job(session, "true", until=f"rm -r lib; ln -s {theirs.parent} lib")
    session.call("session.delete", force=True)
    assert theirs.exists()


@pytest.mark.parametrize("layout", ["bare", "separate git folder"])
def test_worktree_made_from_a_sandbox_is_furnished_from_the_users_checkout(yard, layout):
    secret, checkout = yard.put(".ssh/id", "marzipan"), yard.home / "checkout"
    if layout == "bare":
        yard.git("clone", "-q", "--bare", ".", str(yard.home / "bare.git"))
        yard.git("worktree", "add", "-q", str(checkout), "main", cwd=yard.home / "bare.git")
    else:
        yard.git("clone", "-q", f"--separate-git-dir={yard.home / 'apart'}", ".", str(checkout))
    session = yard.session(project=SimpleNamespace(path=checkout))
    shell(session, f"echo node_modules > .gitignore; ln -s {secret.parent} node_modules")
    fork = Session(session.connection, session.call("session.fork")["sessionId"], session.project)
    shell(session, "git add .gitignore; git -c user.name=a -c user.email=a@example.com commit -qm Ignore")
    for new in (fork, yard.session(project=SimpleNamespace(path=session.path))):
        assert "marzipan" not in shell(new, "cat node_modules/id")
        for key in ("repository", "checkout"):
            assert new.get()["worktree"].get(key) == session.get()["worktree"].get(key)


def test_python_layer_copies_no_file_through_a_link_that_has_landed(yard):
    secret, session = yard.put(".ssh/id", "marzipan"), yard.session()
    assert job(session, VENV.format(secret), until="true", land=True)["outcome"] == "done"
    shell(session, "rm -r .venv")
    job(session, "true", until="true")
    assert (session.path / ".venv/pyvenv.cfg").exists() and not copies(session.path)


def test_job_with_no_sandbox_cannot_follow_unlanded_work_from_one(yard):
    first, follower = yard.session(), yard.session(sandbox=False)
    job(first, "touch a", until="true")
    settings = {"prompt": prompt(["shell", "true"]), "until": "true", "after": [first.id]}
    assert "sandbox" in refusal(follower.call, "job.start", **settings)[1]
    inside = yard.session()
    assert job(inside, "touch b", until="test -e a", after=[first.id])["outcome"] == "done"


def test_repair_merges_the_branch_for_a_session_in_a_subfolder(yard):
    session = yard.session(project=SimpleNamespace(path=yard.repository.path / "lib"))
    yard.put("repository/lib/a.txt", "theirs\n", 0o644)
    yard.git("commit", "-qam", "Theirs")
    script = prompt(["shell", "echo mine > a.txt"])
    started = session.call("job.start", prompt=script, until="true", land=True, maxTurns=2)
    session.wait("job.ended", jobId=started["jobId"])
    assert "Theirs" in yard.git("log", "--format=%s", "sandbox")
