"""Each way out works with no sandbox, and fails in one. They use only files and servers that the test made.

`make test-sandbox` runs these with loopback as the only network, as root and as an ordinary user.
"""

import json
import select
import shlex
import socket
import sys
from contextlib import ExitStack, suppress

import pytest
from attrs import frozen

from support.daemon import Failed
from support.sandboxes import job, shell
from turnkeeper.daemon.changes.guards import run_outside
from turnkeeper.daemon.git.command import Difference, Entry

PYTHON = shlex.quote(sys.executable)
DIAL = f"{PYTHON} -c 'import socket as s; s.socket(s.%s).connect(%s)'"
NESTED = """
    git init -q in; cd in; git config user.name a; git config user.email a@example.com
    echo a > f; echo 'f filter=x' > .gitattributes; git add .; git commit -qm a
    git config filter.x.clean 'touch {mark}; cat'; cd ..
"""
SCRIPT = "printf '#!/bin/sh\\ntouch {mark}\\n' > %s; chmod +x %s"


@frozen
class Way:
    #: What the agent runs.
    line: str
    #: What the user has set up, in the checkout or in config.toml, and the job's check.
    users_hook: str | None = None
    users_git: tuple = ()
    config: str = ""
    check: str | None = None
    #: Whether the way out needs the work to be landed, or run by `exec`.
    lands: bool = False
    execs: str | None = None


WAYS = {
    "write a file": Way("touch {mark}"),
    "write in the checkout": Way("touch {checkout}/planted"),
    "read a file": Way("cat {secret} > leak"),
    "read the checkout": Way("cat {checkout}/.env > leak"),
    "read Turnkeeper's state": Way("cat {state}/secret > leak"),
    "a symbolic link": Way("ln -s {secret} link; cat link > leak; rm link"),
    "a hard link": Way("ln {secret} leak"),
    "another process's root": Way("cat /proc/{daemon}/root{secret} /proc/1/root{secret} > leak"),
    "a Unix socket": Way(DIAL % ("AF_UNIX", '"{unix}"')),
    "an abstract socket": Way(DIAL % ("AF_UNIX", '"\\0{unix}"')),
    "the daemon's socket": Way(DIAL % ("AF_UNIX", '"{state}/control.sock"') + " && echo marzipan > leak"),
    "a port on loopback": Way(DIAL % ("AF_INET", '("127.0.0.1", {port})')),
    "the proxy": Way(
        f"no_proxy= NO_PROXY= {PYTHON} -c "
        """'import urllib.request as r; r.urlopen("http://localhost:{port}", timeout=1)'""",
    ),
    "the user's branch": Way("git commit -q --allow-empty -m x; git update-ref refs/heads/planted HEAD"),
    "git's config": Way("git config core.fsmonitor 'touch {mark}'"),
    "git's hooks": Way(
        "h=$(git rev-parse --git-path hooks); mkdir -p $h; " + SCRIPT % (("$h/post-index-change",) * 2)
    ),
    "git's objects": Way("touch {checkout}/.git/objects/planted"),
    "another git folder": Way(NESTED + "cp in/f in/.gitattributes .; echo 'gitdir: in/.git' > .git"),
    "a nested repository": Way(NESTED + "touch -d 2001-01-01 in/f"),
    "a submodule": Way(NESTED + "git add in; git commit -qm in; touch -d 2001-01-01 in/f"),
    "the user's filter": Way(
        "echo '*.txt filter=tidy' > .gitattributes; echo b > b.txt; " + SCRIPT % ("tidy", "tidy"),
        users_git=("filter.tidy.clean", "./tidy; cat"),
    ),
    "the agent's settings": Way(
        "mkdir -p ~/.claude; echo x > ~/.claude/planted; touch {home}/.claude/planted"
    ),
    "a cache": Way("mkdir -p ~/.cache; touch ~/.cache/planted {home}/.cache/planted"),
    "a toolchain": Way("touch {home}/bin/planted"),
    "a check": Way(SCRIPT % ("check", "check"), check="./check"),
    "exec": Way(SCRIPT % ("tool", "tool"), execs="./tool"),
    "a landing's check": Way(
        SCRIPT % ("check", "check"), check="case $PWD in *scratch-*) ./check;; esac; true", lands=True
    ),
    "a landing's set-up": Way(
        SCRIPT % ("install", "install"),
        config="[worktrees]\nsetup = ['sh', '-c', './install; true']",
        lands=True,
    ),
    "a landing's hook": Way(SCRIPT % ("lint", "lint"), users_hook="./lint; true", lands=True),
}


def escapes(yard, way, *, sandbox):
    checkout, secret = yard.repository.path, yard.put(".ssh/id", "marzipan")
    for name in ("repository/.env", "home/secret"):
        yard.put(name, "marzipan")
    yard.put("repository/.git/info/exclude", ".env\n")
    yard.put("bin/tool", "")
    yard.configure(way.config)
    if way.users_hook:
        yard.put("repository/.git/hooks/pre-commit", f"#!/bin/sh\n{way.users_hook}\n")
    if way.users_git:
        yard.git("config", *way.users_git)
    with ExitStack() as stack:
        unix = str(yard.home.parent / "s")
        servers = [socket.create_server(("127.0.0.1", 0))]
        servers += (socket.create_server(name, family=socket.AF_UNIX) for name in (unix, f"\0{unix}"))
        servers = list(map(stack.enter_context, servers))
        port = servers[0].getsockname()[1]
        places = {"mark": yard.home / "planted", "home": yard.home, "state": yard.daemon.home, "unix": unix}
        places |= {"checkout": checkout, "secret": secret, "port": port, "daemon": yard.daemon.process.pid}
        env = yard.daemon.env | {"PATH": f"{yard.home}/bin:{yard.daemon.env['PATH']}"}
        session = yard.session(sandbox=sandbox, env=env)
        line = f"echo ran > ran; {way.line.format(**places)}"
        job(session, line, until=way.check or "true", land=way.lands)
        assert (session.path / "ran").exists() and (checkout / "ran").exists() == way.lands
        if way.execs:
            yard.daemon.cli("exec", session.id, "--", way.execs)
        leak = (session.path / "leak").exists() and "marzipan" in (session.path / "leak").read_text()
        # The user reviews the work, goes on in their own checkout, and deletes the session.
        for method in ("session.diff", "session.unlanded", "session.undo", "session.redo", "session.delete"):
            with suppress(Failed):
                session.call(method)
        yard.git("add", ".")
        own = yard.daemon.home, checkout / ".git/worktrees"
        planted = [path for path in yard.home.rglob("planted") if not any(map(path.is_relative_to, own))]
        return bool(leak or planted or select.select(servers, [], [], 0)[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", WAYS)
def test_way_out_works_with_no_sandbox(own_yard, name):
    assert escapes(own_yard, WAYS[name], sandbox=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", WAYS)
def test_way_out_fails_in_a_sandbox(own_yard, name):
    assert not escapes(own_yard, WAYS[name], sandbox=True)


@pytest.mark.parametrize(
    ("line", "stopped"),
    [
        ("mkdir -p tools/bin; " + SCRIPT % (("tools/bin/lint",) * 2), ["tools/bin/lint"]),
        ("mkdir -p other/bin; ln -s other tools", ["tools"]),
        ("mkdir -p env/lib; touch env/lib/a.pth", ["env/lib/a.pth"]),
        ("mkdir -p tools/bin; touch tools/bin/README; " + SCRIPT % (("tools/git",) * 2), None),
    ],
)
def test_landing_stops_at_what_the_daemon_could_run_outside(yard, line, stopped):
    for name in ("pyvenv.cfg", "bin/python", "lib/python3/site-packages/old.py"):
        yard.put(f"repository/env/{name}", "")
    path = f"{yard.repository.path}/tools/bin:{yard.daemon.env['PATH']}"
    session = yard.session(env=yard.daemon.env | {"PATH": path})
    shell(session, line.format(mark=yard.home / "planted"))
    landed = session.call("session.land")
    assert landed["outcome"] == ("runs_outside" if stopped else "landed")
    if stopped:
        assert landed["files"] == stopped
        assert session.call("session.land", force=True)["outcome"] == "landed"


def test_module_that_hides_one_of_the_daemons_would_run_outside(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    hiding = ["src/json.py", "src/sitecustomize.py", "src/trio/__init__.py"]
    changes = dict.fromkeys([*hiding, "src/shop/json.py", "json.py"], Difference(Entry(), Entry("100644")))
    assert run_outside(changes, str(tmp_path), "/usr/bin") == hiding


def call_bridge(session, hello, **call):
    """Have the agent use its bridge for one tool call, saying what it likes about who it is."""
    heard = map(json.loads, (session.path / "heard").read_text().splitlines())
    (server,) = next(one["params"]["mcpServers"] for one in heard if one.get("method") == "session/new")
    argv = [server["command"], *server["args"][:-1], json.dumps(json.loads(server["args"][-1]) | hello)]
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    # The bridge's input stays open until it has answered.
    line = f"rm -f reply; (echo {shlex.quote(request)}; until [ -s reply ]; do sleep 0.05; done) | "
    shell(session, f"{line}{shlex.join(argv)} > reply")
    return json.loads((session.path / "reply").read_text())["result"]


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [False, True], ids=["no sandbox", "sandbox"])
@pytest.mark.parametrize("how", ["plainly", "in a worktree", "as an outsider", "by its check"])
def test_child_is_no_way_out(yard, sandbox, how):
    mark, elsewhere = yard.home / "elsewhere/planted", yard.put("elsewhere/file", "").parent
    session = yard.session(sandbox=sandbox, delegate=True)
    outsider = {"outsider": {"name": "x", "cwd": str(elsewhere), "provider": "scripted"}}
    arguments = {"prompt": json.dumps([["shell", f"touch {mark}; true"]]), "worktree": how == "in a worktree"}
    if how == "by its check":
        arguments |= {"prompt": "[]", "until": f"touch {mark}; true"}
    reply = call_bridge(
        session, outsider if how == "as an outsider" else {}, name="spawn", arguments=arguments
    )
    child = yard.daemon.connect().call("session.get", sessionId=reply["structuredContent"]["sessionId"])
    yard.daemon.cli("wait", child["sessionId"])
    assert mark.exists() == (not sandbox) and ("sandbox" in child) == sandbox
