"""A sandboxed session from its creation to its removal."""

import json
import select
import shlex
import shutil
import socket
import sys
from types import SimpleNamespace

import pytest

from support.daemon import Daemon, Project, Session, refusal
from support.sandboxes import job, shell
from support.terminal import Terminal
from support.worktrees import add_submodule, commit, on_branch

PYTHON = shlex.quote(sys.executable)


def fetch(url):
    code = f"import urllib.request as r; r.urlopen({url!r}, timeout=30)"
    return f"no_proxy= NO_PROXY= {PYTHON} -c {shlex.quote(code)} 2>&1 | tail -1"


def test_it_gets_a_worktree_named_after_its_title_and_needs_no_approvals(yard):
    first, second = (yard.session(title="Port the Parser!").get() for _ in range(2))
    assert [one["worktree"]["branch"] for one in (first, second)] == ["port-the-parser", "port-the-parser-2"]
    assert (first["approve"], yard.session(approve="edits").get()["approve"]) == ("all", "edits")


def test_worktree_is_not_named_as_a_folder_of_branches_is(yard):
    yard.git("branch", "docs/old")
    assert yard.session(title="Docs").get()["worktree"]["branch"] == "docs-2"


def test_commits_travel_out_and_an_undo_travels_in(yard):
    session = yard.session()
    shell(session, "echo a > a; git add a; git commit -qm One")
    shell(session, "git checkout -qb side; echo b > b; git add b; git commit -qm Two; echo c > c; git add c")
    assert yard.git("log", "--format=%s", "sandbox").split() == ["Two", "One", "First"]
    assert yard.git("branch", "--format=%(refname:short)").split() == ["main", "sandbox"]
    session.call("session.undo")
    assert shell(session, "git log --format=%s; git status --short").split() == ["One", "First"]


def test_commit_and_unfinished_merge_outside_are_seen_inside(yard):
    session = yard.session()
    shell(session, "echo mine > lib/a.txt; git commit -qam Mine")
    yard.put("repository/lib/a.txt", "theirs\n", 0o644)
    yard.git("commit", "-qam", "Theirs")
    assert shell(session, "git log -1 --format=%s main") == "Theirs"
    yard.git("-c", "alias.try=!git merge main || true", "try", cwd=session.path)
    assert shell(session, "git merge --abort; git status --short") == ""
    assert session.call("session.land")["outcome"] == "conflict"
    yard.git("-c", "alias.try=!git merge main || true", "try", cwd=session.path)
    assert shell(session, "git status --short; echo both > lib/a.txt; git commit -qam Both") == "UU lib/a.txt"
    assert len(yard.git("log", "-1", "--format=%p", "sandbox").split()) == 2
    assert session.call("session.land")["outcome"] == "landed"
    assert (yard.repository.path / "lib/a.txt").read_text() == "both\n"


def test_nothing_lands_while_git_is_unfinished_inside(yard):
    session, resolve = yard.session(), "echo both > lib/a.txt; git add lib/a.txt"
    shell(session, "echo mine > lib/a.txt; git commit -qam One; touch b; git add b; git commit -qm Two")
    commit(yard.repository, "lib/a.txt", "theirs\n")
    for line in (
        "git cherry-pick -n main; echo both > lib/a.txt",
        f"git reset --hard; git merge main; {resolve}",
        f"git merge --abort; git rebase main; {resolve}",
    ):
        shell(session, line)
        assert session.call("session.land")["outcome"] == "unfinished"
    assert yard.git("log", "--format=%s", "sandbox").split() == ["Two", "One", "First"]
    assert job(session, "GIT_EDITOR=true git rebase --continue", land=True)["outcome"] == "done"
    assert "b" in on_branch(yard.repository)


def test_own_branch_keeps_its_commits_while_another_is_checked_out(yard):
    yard.git("branch", "feature", yard.git("commit-tree", "-m", "Users", "-p", "HEAD", "HEAD^{tree}"))
    session, empty = yard.session(worktree={"name": "f", "branch": "feature"}), "git commit -q --allow-empty"
    shell(session, f"touch own; git add own; {empty} -m Own; git switch -qc try main; {empty} -m Try")
    assert yard.git("log", "--format=%s", "feature").split() == ["Own", "Users", "First"]
    assert "lacks commits of `feature`" in session.call("session.land")["prompt"]
    # The user commits while the agent is at work, so both sides move.
    line = f"git switch -q feature; {empty} -m Late; git switch -q --detach main"
    yard.daemon.cli("exec", session.id, "--", "sh", "-c", line)
    yard.git("commit", "-qm", "Outside", "--allow-empty", cwd=session.path)
    shell(session, f"git switch -q --detach try; {empty} -m Detached")
    trash = session.call("session.delete")["trash"]
    yard.git("fetch", "-q", f"{trash['path']}/sandbox.bundle", "refs/heads/*:refs/heads/old/*")
    assert {"Try", "Late", "Detached", "Outside"} < set(yard.git("log", "--all", "--format=%s").split())


def test_worktree_follows_the_agent_from_branch_to_branch_and_asks_for_what_is_left_behind(yard):
    commit(yard.repository, "unpushed")
    session, add = yard.session(), "add() { echo $1 > $1; git add $1; git commit -qm $1; }"
    shell(session, f"{add}; git checkout -qb one main^; add a")
    shell(session, f"{add}; git checkout -qb two; add b; git rebase -q main")
    shell(session, f"{add}; git commit -q --amend -m Better; git checkout -qb three main; add c")
    assert "lacks commits of `two`" in session.call("session.land")["prompt"]
    shell(session, "git merge -q --no-edit two; echo old | tee d > e; git add d e; echo new > d; rm e")
    assert session.call("session.land")["outcome"] == "landed"
    assert on_branch(yard.repository) == {"unpushed", "a", "b", "c", "d"}
    session.call("session.delete")


def test_changes_to_the_index_alone_land_unless_a_guard_stops_them(yard):
    commit(yard.repository, "local.cfg")
    yard.put("repository/.git/info/exclude", "*.cfg\n*.dat\n")
    yard.put("repository/secret.dat", "marzipan")
    session = yard.session()
    shell(session, "git rm -q --cached local.cfg; echo a > a.dat; echo b > secret.dat; git add -f *.dat")
    stopped = session.call("session.land")
    assert (stopped["outcome"], stopped["files"]) == ("ignored_copy", ["secret.dat"])
    assert job(session, "git rm -q --cached secret.dat", land=True)["outcome"] == "done"
    assert on_branch(yard.repository) == {"a.dat"}


def test_index_with_a_path_that_git_forbids_stays_inside(yard):
    session = yard.session()
    rename = "i = open('/sandbox/git/index', 'r+b'); b = i.read()[:-20].replace(b'.gix/', b'.git/')"
    code = f"import hashlib; {rename}; i.seek(0); i.write(b + hashlib.sha1(b).digest())"
    line = f'mkdir lib/.gix; touch lib/.gix/config; git add lib; {PYTHON} -c "{code}"; git ls-files lib'
    assert "lib/.git/config" in shell(session, line)
    assert yard.git("ls-files", "lib", cwd=session.path) == "lib/a.txt"


def test_work_lands_though_the_agent_has_wrecked_its_repository(yard):
    session = yard.session()
    ended = job(
        session, "echo a > a; git add a; git commit -qm a; rm -rf /sandbox/git/*", until="true", land=True
    )
    assert ended["outcome"] == "done" and (yard.repository.path / "a").exists()


def test_landings_hooks_can_refuse_it_and_edit_its_message(yard):
    yard.put("repository/.git/hooks/pre-commit", "#!/bin/sh\n! git diff --cached --name-only | grep bad\n")
    yard.put("repository/.git/hooks/commit-msg", '#!/bin/sh\nprintf "\\nSeen: $HOME\\n" >> "$1"\n')
    session = yard.session()
    shell(session, "touch bad good")
    assert session.call("session.land")["outcome"] == "commit_failed"
    shell(session, "rm bad")
    assert session.call("session.land")["outcome"] == "landed"
    assert "Seen: /sandbox/home" in yard.git("log", "-1", "--format=%B")


def test_hook_of_gits_config_is_not_turned_off_inside(yard):
    yard.git("config", "hook.lint.event", "pre-commit")
    yard.git("config", "hook.lint.command", "false")
    listed = shell(yard.session(), "git config --get-regexp ^hook")
    assert listed.splitlines() == ["hook.lint.event pre-commit", "hook.lint.command false"]


def test_refused_host_is_reported_once_and_can_be_allowed_while_the_agent_runs(yard):
    session = yard.session(allowHosts=["*"])
    with socket.create_server(("127.0.0.1", 0)) as closed:
        line = fetch(f"http://localhost:{closed.getsockname()[1]}")
    for _ in range(2):
        session.call("session.suspend")
        assert "403: Blocked by Turnkeeper's sandbox" in shell(session, line)
    assert [event["host"] for event in session.events.of("sandbox.refused")] == ["localhost"]
    assert "--allow-host localhost" in yard.daemon.cli("logs", session.id).stdout
    assert "localhost" in yard.daemon.cli("set", session.id, "--allow-host", "LocalHost").stdout
    assert "502" in shell(session, line) and len(session.events.contexts()) == 3


def test_port_can_be_allowed_later_and_outlasts_a_restart(own_yard):
    session = own_yard.session()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert session.call("session.allow", allowPorts=[port])["sandbox"]["ports"] == [port]
        own_yard.daemon.stop()
        session = own_yard.daemon.start().attach(session)
        session.start(["shell", f"bash -c 'echo hello > /dev/tcp/127.0.0.1/{port}'"])
        server.settimeout(60)
        with server.accept()[0] as connection:
            assert connection.recv(10) == b"hello\n"


def test_fork_and_a_session_in_the_same_folder_are_sandboxed_too(yard):
    session = yard.session(allowHosts=["a.invalid"])
    shell(session, "echo a > a; git add a; git commit -qm One; echo b > b")
    fork = Session(session.connection, session.call("session.fork")["sessionId"], session.project)
    assert fork.get()["sandbox"]["hosts"] == ["a.invalid"] and fork.get()["cwd"] != str(session.path)
    neighbour = yard.daemon.session(SimpleNamespace(path=session.path / "lib"))
    for one in (fork, neighbour):
        assert shell(one, "echo $HOME; git log -1 --format=%s").split() == ["/sandbox/home", "One"]


def test_folder_outside_git_is_sandboxed_in_place_and_its_git_is_never_obeyed(yard):
    session, mark = yard.session(project=Project(yard.home / "plain")), yard.home / "mark"
    shell(
        session, f"git init -q; echo '* filter=x' > .gitattributes; git config filter.x.clean 'touch {mark}'"
    )
    assert session.path == yard.home / "plain" and (session.path / ".git").exists()
    assert "sandboxed agent's own" in refusal(session.call, "session.diff")[1]
    assert "no worktree can be made" in refusal(session.call, "session.fork", worktree="w")[1]
    assert job(session, "true", until=f"touch {mark}; true")["outcome"] == "done" and not mark.exists()


def test_submodules_are_there_to_read_and_follow_the_branch(yard):
    add_submodule(yard.repository, yard.home / "library")
    yard.git("mv", "vendor", "lib/vendor")
    yard.git("commit", "-qm", "Move it")
    session, vendor = yard.session(), yard.repository.path / "lib/vendor"
    line = (
        "git submodule -q update --init; cat lib/vendor/lib/a.txt; touch lib/vendor/b || mv lib x || echo no"
    )
    assert shell(session, f"({line}) 2> /dev/null; git status --short lib").split() == ["one", "no"]
    (vendor / "lib/a.txt").write_text("two\n")
    yard.git("-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qam", "Two", cwd=vendor)
    yard.git("commit", "-qam", "Bump it")
    check = "case $PWD in *scratch-*) grep two lib/vendor/lib/a.txt;; esac"
    assert (
        job(session, "touch new; git add -A; git commit -qm New", until=check, land=True)["outcome"] == "done"
    )
    assert not yard.git("status", "--short")
    yard.git("merge", "-q", "main", cwd=session.path)
    session.call("session.suspend")
    assert shell(session, "cat lib/vendor/lib/a.txt; git status --short lib") == "two"
    session.call("session.delete")


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="Git LFS is not installed")
def test_files_of_git_lfs_travel_in_and_out_and_none_is_fetched(yard):
    yard.git("lfs", "install", "--local", "--skip-repo")
    yard.put("repository/.gitattributes", "*.bin filter=lfs -text\n", 0o644)
    yard.put("repository/old.bin", "old\n", 0o644)
    yard.git("add", ".")
    yard.git("commit", "-qm", "Large")
    session = yard.session()
    assert shell(session, "rm old.bin; git checkout -q old.bin; cat old.bin") == "old"
    shell(
        session,
        "for v in 1 2; do echo $v > new.bin; git add new.bin; git commit -qm $v; done; echo 3 > old.bin",
    )
    session.call("session.undo")
    assert shell(session, "cat *.bin") == "old"
    session.call("session.undo", to="after-2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 1"
        line = f"git config -f .lfsconfig lfs.url http://127.0.0.1:{server.getsockname()[1]}"
        ended = job(session, f"{line}; echo '{pointer}' > far.bin", until="grep -x 2 new.bin", land=True)
        assert ended["outcome"] == "done" and not select.select([server], [], [], 0)[0]
    assert [(yard.repository.path / name).read_text() for name in ("new.bin", "old.bin")] == ["2\n", "3\n"]
    assert yard.git("show", "HEAD:old.bin").startswith("version")
    assert yard.git("cat-file", "--filters", "HEAD~2:new.bin") == "1"


def test_deny_rule_holds_inside(own_yard):
    own_yard.configure('[[rules]]\naction = "deny"\ncommand = "git push *"')
    session = own_yard.session()
    session.run(["ask", "Push", {"kind": "execute", "rawInput": {"command": "git push"}}])
    assert session.wait("approval.resolved")["by"] == "rule:1"


def test_removal_ends_its_processes_and_frees_its_home(yard):
    session = yard.session()
    shell(session, "mkdir -p ~/go/mod; chmod 500 ~/go; setsid sleep 600 > /dev/null 2>&1 &")
    assert [one["name"] for one in session.call("session.processes")["processes"]] == ["sleep"]
    session.call("session.delete")
    assert not session.path.exists() and not (yard.daemon.home / "sessions" / session.id).exists()


def test_removal_puts_the_agents_stashes_and_other_branches_in_the_trash(yard):
    yard.git("branch", "users", yard.git("commit-tree", "-m", "Theirs", "-p", "HEAD", "HEAD^{tree}"))
    tidy, session = yard.session(), yard.session()
    shell(tidy, "git branch unused")
    assert "sandbox.bundle" not in tidy.call("session.delete")["trash"]["files"]
    stashes = "for v in 1 2; do echo $v > lib/a.txt; git stash -q; done"
    shell(session, f"{stashes}; git switch -qc side; git commit -qm Side --allow-empty; git switch -q -")
    trash = session.call("session.delete")["trash"]
    assert "sandbox.bundle" in trash["files"]
    yard.git("fetch", "-q", f"{trash['path']}/sandbox.bundle", "refs/heads/*:refs/heads/old/*")
    side, *kept = yard.git("for-each-ref", "--format=%(refname)", "refs/heads/old").split()
    assert yard.git("log", "-1", "--format=%s", side) == "Side"
    assert sorted(yard.git("show", f"{ref}:lib/a.txt") for ref in kept) == ["1", "2"]


def test_branches_follow_the_users_but_for_those_that_the_agent_has_moved(yard):
    for name in ("dev", "fix"):
        yard.git("branch", name)
    session = yard.session()
    shell(
        session, "git branch own; git switch -q dev; git commit -qm Precious --allow-empty; git switch -q -"
    )
    yard.git("branch", "-m", "fix", "fix/a")
    yard.git("branch", "own/a")
    yard.git("commit", "-qm", "Second", "--allow-empty")
    listed = shell(session, "git for-each-ref --format='%(refname:short)=%(subject)' refs/heads").split()
    assert {"dev=Precious", "fix/a=First", "main=Second", "own=First"} < set(listed)
    assert "sandbox.bundle" in session.call("session.delete")["trash"]["files"]


@pytest.mark.parametrize("target", ["{home}/dotfiles/exclude", "../../../dotfiles/exclude"])
def test_exclude_file_that_is_a_link_holds(yard, target):
    yard.put("dotfiles/exclude", "*.log\n")
    yard.put("repository/.git/info/exclude", "").unlink()
    (yard.repository.path / ".git/info/exclude").symlink_to(target.format(home=yard.home))
    shell(session := yard.session(), "echo x > a.log; echo y > new")
    assert session.call("session.land")["added"] == ["new"]


def test_exec_passes_its_status_and_ctrl_c_and_cannot_type_into_the_terminal(yard):
    session = yard.session()
    done = yard.daemon.cli("exec", session.id, "--", "sh", "-c", "cat; exit 7", input="in")
    assert (done.returncode, done.stdout) == (7, "in")
    line = "true < /dev/tty || echo no terminal; trap 'echo caught; exit' INT; echo ready; sleep 600"
    with Terminal(yard.daemon, "exec", session.id, "--", "sh", "-c", line) as terminal:
        terminal.expect("no terminal")
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect("caught")


def test_what_the_sandbox_cannot_hold_is_refused_and_leaves_nothing(own_yard):
    home = SimpleNamespace(path=own_yard.home)
    assert "your home" in refusal(own_yard.session, project=home)[1]
    assert "must name a host" in refusal(own_yard.session, allowHosts=["https://a.invalid"])[1]
    assert "from 1024" in refusal(own_yard.session, allowPorts=[80])[1]
    assert "imported" in refusal(own_yard.session, agentSessionId="a")[1]
    own_yard.git("config", "filter.lfs.clean", "cat")
    own_yard.put("repository/.gitattributes", "*.txt filter=lfs\n")
    assert "lib/a.txt" in refusal(own_yard.session)[1]
    assert (
        not own_yard.daemon.connect().call("session.list")["sessions"] and own_yard.git("branch") == "* main"
    )


def test_without_a_working_bubblewrap_nothing_runs_and_doctor_says_why(tmp_path):
    (fake := tmp_path / "bin/bwrap").parent.mkdir()
    fake.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    fake.chmod(0o755)
    daemon = Daemon(tmp_path / "user")
    daemon.env["PATH"] = f"{fake.parent}:{daemon.env['PATH']}"
    with daemon:
        project = daemon.project()
        done = daemon.cli("run", "--sandbox", "--provider", "scripted", "[]", cwd=project.path)
        assert done.returncode == 1 and "uid map" in done.stderr and not project.trace("pids")
        assert "uid map" in daemon.cli("doctor").stdout


@pytest.mark.parametrize(
    ("text", "complaint"),
    [('read = "sdk"', "absolute"), ('hosts = "a/b"', "must name a host"), ('ports = ["x"]', "whole numbers")],
)
def test_bad_setting_is_refused(tmp_path, text, complaint):
    assert complaint in Daemon(tmp_path, f"[sandbox]\n{text}").cli("config", "check").stderr


def test_agent_that_takes_over_is_told_of_the_sandbox_too(own_yard):
    own_yard.configure(f"[providers.spare]\ncommand = {json.dumps(own_yard.daemon.SCRIPTED)}")
    session = own_yard.session()
    for provider in ("scripted", "scripted", "spare"):
        session.call("session.handOver", provider=provider)
        session.run("hello")
    heard = [line for line in (session.path / "heard").read_text().splitlines() if "session/prompt" in line]
    assert ["You work in a sandbox" in line for line in heard] == [True, False, True]
