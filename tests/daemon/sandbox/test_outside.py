"""What the daemon does outside a sandbox follows no link or `.git` file that the agent has made."""

import shutil
import signal
import subprocess
import sys
import venv
from types import SimpleNamespace

import psutil
import pytest

from support.daemon import Session, alive, prompt, refusal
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


def test_environment_of_the_checkout_works_though_it_is_not_active(yard):
    venv.create(prefix := yard.repository.path / ".venv", symlinks=True)
    (next(prefix.glob("lib/*/site-packages")) / "dependency.py").touch()
    yard.put("repository/.git/info/exclude", ".venv\n")
    ended = job(yard.session(), "touch a", until=".venv/bin/python -c 'import dependency'", land=True)
    assert ended["outcome"] == "done"
    assert shell(yard.session(), "echo $UV_NO_SYNC") == "1"
    assert shell(yard.session(allowHosts=["packages.test"]), "echo $UV_NO_SYNC") == ""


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


@pytest.mark.parametrize("sandbox", [False, True], ids=["no sandbox", "sandbox"])
def test_daemons_git_finds_nothing_beyond_a_link(own_yard, sandbox):
    """Git follows a link if the agent wins a race. This stand-in for git loses every race."""
    own_yard.git("config", "remote.origin.url", "https://marzipan@example.com")
    secrets = [own_yard.put(".ssh/id", "marzipan"), own_yard.put("repository/.env", "marzipan")]
    secrets += [own_yard.repository.path / ".git/config", "/unlisted"]
    reading = "*' status '*|*' update-index '*|*' diff '*|*' add '*"
    body = f'case "$*" in {reading}) echo ran >> seen; grep -Rhs marzipan link-* >> seen;; esac'
    own_yard.put("bin/git", f'#!/bin/sh\n[ -L link-0 ] && {body}\nexec {shutil.which("git")} "$@"\n')
    env = own_yard.daemon.env | {"PATH": f"{own_yard.home}/bin:{own_yard.daemon.env['PATH']}"}
    session = own_yard.session(sandbox=sandbox, env=env)
    shell(session, "; ".join(f"ln -s {path} link-{number}" for number, path in enumerate(secrets)))
    assert "link-0" in session.call("session.diff")["diff"]
    seen = (session.path / "seen").read_text()
    assert "ran" in seen and ("marzipan" in seen) != sandbox


def test_daemons_git_keeps_to_the_users_settings(own_yard):
    own_yard.put(".gitconfig", "[core]\nexcludesFile = ~/ignored\nautocrlf = input\n")
    own_yard.put("ignored", "*.log\n")
    session = own_yard.session()
    assert job(session, r"touch a.log; printf 'a\r\n' > b", until="true", land=True)["outcome"] == "done"
    assert own_yard.git("ls-tree", "--format=%(path) %(objectsize)", "HEAD", "a.log", "b") == "b 2"


def test_landing_does_not_tell_whether_a_guess_at_a_file_is_right(yard):
    secret, session = yard.put(".ssh/id", "marzipan"), yard.session()
    shell(session, f"echo probe > .gitignore; ln -s {secret} probe; printf marzipan > guess")
    assert session.call("session.land")["outcome"] == "landed"


LANDED = {
    "a Python's home": "mkdir bin; cp /bin/true bin/python; echo 'home = {home}/.ssh' > pyvenv.cfg",
    "an environment's home": (
        "mkdir -p .venv/bin; cp /bin/true .venv/bin/python; echo 'home = {home}/.ssh' > .venv/pyvenv.cfg"
    ),
    "an environment's programs": "mkdir .venv; touch .venv/pyvenv.cfg; ln -s {home}/.ssh .venv/bin",
    "a folder to read": "ln -s {home}/.ssh data",
    "a folder to write": "ln -s {home}/.ssh cache",
}


@pytest.mark.parametrize("name", LANDED)
def test_nothing_that_has_landed_widens_the_next_sandbox(own_yard, name):
    secret, checkout = own_yard.put(".ssh/id", "marzipan"), own_yard.repository.path
    own_yard.configure(f'[sandbox]\nread = ["{checkout}/data"]\nwrite = ["{checkout}/cache"]')
    own_yard.put("repository/.git/info/exclude", "tools\n")
    own_yard.put("repository/tools/own/tool", "#!/bin/sh\necho works\n")
    (checkout / "tools/tool").symlink_to("own/tool")
    env = own_yard.daemon.env | {"PATH": f"{checkout}/bin:{checkout}/tools:{own_yard.daemon.env['PATH']}"}
    first, second = own_yard.session(), own_yard.session(env=env)
    assert job(first, LANDED[name].format(home=own_yard.home), until="true", land=True)["outcome"] == "done"
    second.call("session.suspend")
    assert shell(second, f"tool; cat {secret} 2> /dev/null") == "works"


def test_hooks_are_not_taken_from_beyond_a_link_that_has_landed(yard):
    yard.put("repository/.git/info/exclude", ".env\n")
    secret, session = yard.put("repository/.env", "marzipan"), yard.session()
    yard.git("config", "core.hooksPath", "hooks")
    shell(session, f"ln -s . hooks; printf '#!/bin/sh\\n! cat {secret}' > pre-commit; chmod +x pre-commit")
    assert session.call("session.land")["outcome"] == "landed"
    shell(session, "touch more")
    landed = session.call("session.land")
    assert landed["outcome"] == "commit_failed" and "core.hooksPath" in str(landed)
    assert "marzipan" not in str(landed)


def test_hook_that_the_user_has_linked_to_a_script_runs(yard):
    yard.put("repository/scripts/lint", "#!/bin/sh\necho Untidy; exit 1\n")
    (yard.repository.path / ".git/hooks").mkdir(exist_ok=True)
    (yard.repository.path / ".git/hooks/pre-commit").symlink_to("../../scripts/lint")
    shell(session := yard.session(), "touch a")
    assert "Untidy" in str(session.call("session.land"))


@pytest.mark.parametrize("method", ["session.undo", "session.delete"])
@pytest.mark.parametrize("client", ["running", "stopped"])
def test_command_of_exec_is_killed_before_the_files_change(yard, method, client):
    shell(session := yard.session(), "touch a")
    argv = [*yard.daemon.command, "exec", session.id, "--", "sh", "-c", "trap '' TERM; echo; sleep 600"]
    with subprocess.Popen(argv, env=yard.daemon.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as cli:
        try:
            cli.stdout.readline()
            inside = psutil.Process(cli.pid).children(recursive=True)[1:]
            if client == "stopped":
                cli.send_signal(signal.SIGSTOP)
            session.call(method, force=True)
            assert inside and not any(alive(process.pid) for process in inside)
            assert not (session.path / "a").exists()
            cli.send_signal(signal.SIGCONT)
            assert b"was killed" in cli.communicate()[1] and cli.returncode == 137
        finally:
            cli.kill()


def test_program_of_the_checkout_on_the_path_shows_nothing_beside_it(yard):
    secret = yard.put("repository/lib/keys.local.js", "marzipan")
    beside = yard.put("repository/bin/.env", "marzipan")
    yard.put("repository/.git/info/exclude", "bin/\n*.local.js\n")
    (yard.home / "links").mkdir()
    (yard.home / "links/till").symlink_to(yard.put("repository/bin/till", "#!/bin/sh\necho runs"))
    for folder in ("links", "repository/bin"):
        env = yard.daemon.env | {"PATH": f"{yard.home / folder}:{yard.daemon.env['PATH']}"}
        assert shell(yard.session(env=env), f"till; cat {secret} {beside} 2> /dev/null") == "runs"
