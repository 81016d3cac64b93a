"""The rows of `interfaces.py`. Each function prepares a `Subject`, and has `timed` make the row's one call.

A row's name is a method, or a command with any options. After a comma it may say which case it times.
"""

import json
import time
from contextlib import suppress
from pathlib import Path

from bench.homes import new_name
from support.daemon import prompt, until
from support.worktrees import git

ROWS = {}
#: These use up what took long to build, so they come last and have one round.
LAST = ("prune", "session.prune", "rm, of the subject after an undo")
_SLOW_TURN = "paced 1000 50"


def is_method(name):
    return "." in name


def row(*names):
    def add(function):
        ROWS.update(dict.fromkeys(names, function))

    return add


def of_the_home(name, *words, **params):
    ROWS[name] = lambda it, timed: timed(*words, **params)


def of_the_subject(name, *words, **params):
    ROWS[name] = lambda it, timed: timed.on(it.id, *words, **params)


# Looking

for name in (
    *("session.list", "session.count", "provider.list", "job.report", "usage.get", "console.list"),
    *("daemon.info", "daemon.disk", "daemon.reload", "daemon.rotateToken", "console.link"),
    *("ls", "ls --all", "ls --json", "ls --unlanded", "report", "usage", "approvals", "providers", "top"),
    *("--help", "config check", "config path", "token", "token --rotate", "web --print"),
    *("daemon status", "daemon reload", "service print", "service install", "service uninstall", "demo"),
):
    of_the_home(name)
for name in (
    *("session.get", "session.diff", "session.changes", "session.checkpoints", "session.history"),
    *("session.processes", "session.stderr", "session.environment"),
    *("inspect", "logs", "attach", "export", "diff", "diff --stat", "checkpoints", "set"),
):
    of_the_subject(name)
of_the_home("session.search", query="edited")
of_the_home("ls --all --here")
of_the_home("search", "edited")
of_the_home("completion", "bash")
of_the_home("rule.test", command="make test", cwd="/")
of_the_home("rules test", "make test")
of_the_home("defaults.get", cwd="/")
of_the_home("daemon.directory", path="/")
of_the_home("console.render", markdown="# A heading\n\nSome *text*.")
of_the_home("console.revoke", all=True)
of_the_home("request.cancel", requestId=0)
of_the_home("session.prune, a dry run", olderThan=0, dryRun=True)
of_the_home("prune --dry-run", "--older-than", "0")
of_the_subject("session.event", seq=1)
of_the_subject("session.prepareCommand", argv=["true"])
of_the_subject("exec", "--", "true")


@row("session.unlanded")
def _(it, timed):
    timed(sessionIds=[one["sessionId"] for one in it.line.call("session.list", limit=1000)["sessions"]])


@row("ls --all, after an edit by hand")
def _(it, timed):
    it.cli("ls", "--all")
    file = Path(it.call("session.get", other := it.named("other0"))["cwd"], "folder0/file0")
    before = file.read_text()
    file.write_text(before.replace("0", "1"))
    try:
        assert any(other in line and "unlanded" in line for line in timed().splitlines())
    finally:
        file.write_text(before)


@row("ls --all, after a commit")
def _(it, timed):
    it.cli("ls", "--all")
    git(it.crowded, "commit", "--allow-empty", "-qm", "Another")
    assert all("clean" in line for line in timed().splitlines() if "other" in line)


@row("ls --all, after a restart")
def _(it, timed):
    it.cli("ls", "--all")
    it.cli("daemon", "stop")
    it.start()
    assert all("clean" in line for line in timed().splitlines() if "other" in line)


@row("ls --all, with every worktree changed")
def _(it, timed):
    for worktree in (it.daemon.home / "worktrees").iterdir():
        worktree.touch()
    time.sleep(0.1)
    timed()
    it.cli("ls", "--unlanded")  # It has no time limit, so it leaves every answer remembered.


@row("inspect, after an undo")
def _(it, timed):
    it.run("edit")
    it.call("session.undo")
    timed.on(it.id)
    it.call("session.redo")


@row("doctor")
def _(it, timed):
    timed.during(it.cli, "doctor", expected=(0, 1))


@row("session.subscribe", "session.unsubscribe")
def _(it, timed):
    last = it.call("session.get")["lastSeq"]
    for method, params in (("session.subscribe", {"after": last}), ("session.unsubscribe", {})):
        timed.on(it.id, **params) if method == timed.name else it.call(method, **params)


@row("session.watch")
def _(it, timed):
    timed()
    it.connect()  # A watch lasts as long as its connection.


@row("acp", "mcp", "daemon stdio")
def _(it, timed):
    """From the start to the exit. The relays get one request, and then the end of their input."""
    version = {"acp": 1, "mcp": "2025-06-18"}.get(timed.name)
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": version}}
    timed.during(it.cli, *timed.name.split(), input=f"{json.dumps(request)}\n" if version else "")


# Turns and jobs


@row("turn.start", "send")
def _(it, timed):
    it.run("echo")
    timed.on(it.id, "edit", prompt=prompt("edit"))


@row("turn.wait", "turn.prompt", "wait")
def _(it, timed):
    timed.on(it.id, **it.begin("edit"))


@row("turn.cancel", "cancel")
def _(it, timed):
    it.begin(_SLOW_TURN)
    timed.on(it.id)


@row("job.start")
def _(it, timed):
    timed.on(it.id, prompt=prompt("edit"), until="true")


@row("job.wait", "job.cancel")
def _(it, timed):
    it.call("job.start", prompt=prompt("edit" if timed.name == "job.wait" else _SLOW_TURN), until="true")
    timed.on(it.id)


@row("job.retry", "retry")
def _(it, timed):
    it.call("job.start", prompt=prompt("edit"), until="false", maxTurns=1)
    it.call("job.wait")
    timed.on(it.id)


@row("approval.answer", "approve", "deny")
def _(it, timed):
    timed.on(it.id, approvalId=it.waiting("ask", "approvals")["approvalId"], optionId="allow_once")


@row("rule.save")
def _(it, timed):
    timed.on(it.id, approvalId=it.waiting("ask", "approvals")["approvalId"])


@row("question.answer", "answer")
def _(it, timed):
    question = it.waiting("question", "questions")
    timed.on(it.id, "name=Ada", questionId=question["questionId"], content={"name": "Ada"})


# The work


@row("session.undo", "undo")
def _(it, timed):
    it.run("edit")
    timed.on(it.id)
    it.call("session.redo")


@row("session.redo", "redo")
def _(it, timed):
    it.run("edit")
    it.call("session.undo")
    timed.on(it.id)


@row("session.land", "land --no-check", "land --check true", "job.repair")
def _(it, timed):
    it.run("edit")
    before = git(it.root, "rev-parse", "main")
    timed.on(it.id, noCheck=True)
    assert git(it.root, "rev-parse", "main") != before


@row("session.undoLanding", "undo --landing")
def _(it, timed):
    it.run("edit")
    it.call("session.land", noCheck=True)
    timed.on(it.id)


# Managing sessions

of_the_subject("session.rename", title="The subject")
of_the_subject("rename", "A subject")
of_the_subject("session.configure", approve="ask")
of_the_subject("session.setEnvironment", setEnv={"NAME": "value"})


@row("session.handOver")
def _(it, timed):
    timed.on(it.id, provider="demo")
    it.call("session.handOver", provider="bench")


@row("session.suspend", "suspend")
def _(it, timed):
    it.run("echo")
    timed.on(it.id)


@row("session.archive", "archive")
def _(it, timed):
    timed.on(it.id)
    it.call("session.unarchive")


@row("session.unarchive", "unarchive")
def _(it, timed):
    it.call("session.archive")
    timed.on(it.id)


@row("session.create", "run --detach")
def _(it, timed):
    name = new_name()
    timed("--provider", "bench", "--worktree", name, "echo", **it.place, worktree={"name": name})


@row("session.fork", "fork")
def _(it, timed):
    timed.on(it.id, "--worktree", name := new_name(), worktree=name)


@row("session.allow")
def _(it, timed):
    id = it.create(provider="demo", cwd=str(it.repository(20)), sandbox=True, worktree={"name": new_name()})
    timed.on(id, allowHosts=["packages.example.com"])


@row("provider.conversations", "import --list", "import")
def _(it, timed):
    (project := it.folder / "project").mkdir(exist_ok=True)
    (project / (name := new_name())).touch()
    capabilities = {"loadSession": True, "sessionCapabilities": {"list": {}}}
    settings = {"capabilities": capabilities, "listed": [{"sessionId": name, "cwd": str(project)}]}
    (project / "agent.json").write_text(json.dumps(settings))
    which = [name] if timed.name == "import" else []
    timed(*which, "--provider", "scripted", "--cwd", project, provider="scripted", cwd=str(project))


@row("session.delete", "rm")
def _(it, timed):
    it.run("echo", id := it.create(worktree={"name": new_name()}))
    timed.on(id)


# The daemon


@row("daemon.backup", "backup")
def _(it, timed):
    timed(path := str(it.folder / "backup.db"), path=path)


@row("daemon.stop", "daemon stop", "daemon.restart", "daemon restart")
def _(it, timed):
    def record():
        with suppress(FileNotFoundError):
            return (it.daemon.home / "daemon.json").read_text()

    before = record()
    timed()
    until(lambda: record() != before)
    time.sleep(1)  # The methods return at once, and a successor may be on its way.
    it.start()


@row("daemon start", "serve")
def _(it, timed):
    it.cli("daemon", "stop")
    timed.during(it.daemon.start) if timed.name == "serve" else timed()
    it.start()


# The rows of `LAST`


@row("prune", "session.prune")
def _(it, timed):
    it.run("edit")  # Its unlanded work spares the subject.
    timed("--older-than", "0", olderThan=0)
    assert not it.named("other0")


@row("rm, of the subject after an undo")
def _(it, timed):
    it.run("edit")
    it.call("session.land", noCheck=True)
    it.run("edit")
    it.call("session.undo")
    timed.on(it.id)
