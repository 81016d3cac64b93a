"""The reference is current, the daemon keeps to it, and the manual's clients run."""

import json
import subprocess
from pathlib import Path

import jsonschema
import pytest

import reference
from support.daemon import PATIENCE, Session, prompt
from support.examples import ANSWER, blocks, run_client


def test_reference_and_schema_are_current():
    assert all(path.read_text() == text for path, text in reference.files().items()), "Run `make reference`."


def test_every_method_keeps_to_the_schema(own_daemon):
    whole = json.loads((reference.DOCS / "schema.json").read_text())
    for definition in whole["$defs"].values():
        if "properties" in definition:
            definition["additionalProperties"] = False
    connection, untried = own_daemon.local(), set(whole["methods"])
    unchecked_call = connection.call

    def check(value, schema):
        jsonschema.Draft202012Validator(schema | {"$defs": whole["$defs"]}).validate(value)
        return value

    def call(method, **params):
        untried.discard(method)
        schemas = whole["methods"][method]
        return check(unchecked_call(method, **check(params, schemas["params"])), schemas["result"])

    connection.call, project = call, own_daemon.project()
    subprocess.run(["git", "init", "-q"], cwd=project.path, env=own_daemon.env, check=True)
    for method in (
        "session.watch",
        "daemon.info",
        "daemon.reload",
        "provider.list",
        "console.link",
        "console.list",
    ):
        call(method)
    call("request.cancel", requestId=1)
    call("console.revoke", all=True)
    call("console.render", markdown="*")
    session = Session(
        connection, call("session.create", provider="demo", cwd=str(project.path))["sessionId"], project
    )
    session.run("show")
    turn = session.call("turn.start", prompt=prompt("ask"))["turnId"]
    request = session.wait("approval.requested")
    call("session.list")
    call("session.count")
    assert call("session.search", query="show", wait=PATIENCE)["hits"]
    session.call("session.rename", title="Renamed")
    session.call("session.processes")
    boxed = call("session.create", provider="demo", cwd=str(own_daemon.project().path), sandbox=True)[
        "sessionId"
    ]
    call("session.allow", sessionId=boxed, allowHosts=["a.invalid"])
    call("rule.test", command="ls", cwd="/")
    session.answer(request, "allow")
    asking = own_daemon.session()
    asking.start(["ask", "List", {"kind": "execute", "rawInput": {"command": "ls"}}])
    call("rule.save", sessionId=asking.id, approvalId=asking.wait("approval.requested")["approvalId"])
    session.call("turn.wait", turnId=turn)
    session.call("turn.prompt", turnId=turn)
    turn = session.start("question")
    session.call("question.answer", questionId=session.wait("question.asked")["questionId"], action="decline")
    session.ended(turn)
    session.wait("tool", turnId=(turn := session.start("hang")))
    session.cancel(turn)
    session.call("job.start", prompt=prompt("show"), until="true", onLimit=["demo", "wait"])
    session.call("job.wait")
    assert call("job.report")["jobs"]
    session.call("job.retry")
    session.call("job.cancel")
    session.call("session.handOver", provider="scripted")
    session.call("session.configure", config={})
    session.call("session.event", seq=1)
    session.call("session.prepareCommand", argv=["true"])
    simple = (
        "stderr environment setEnvironment diff history fork suspend archive unarchive get unsubscribe delete"
    )
    for method in simple.split():
        session.call(f"session.{method}")
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@a", "commit", "--allow-empty", "-qm", "First"]
    subprocess.run(git, cwd=project.path, env=own_daemon.env, check=True)
    created = call("session.create", provider="demo", cwd=str(project.path), worktree={"name": "w"})
    (apart := Session(connection, created["sessionId"], project)).run("hello")
    call("session.unlanded", sessionIds=[apart.id])
    for setting in (["user.name", "A"], ["user.email", "a@a"]):
        subprocess.run(["git", "config", *setting], cwd=project.path, env=own_daemon.env, check=True)
    Path(created["cwd"], "work").write_text("work")
    for method in ("changes", "checkpoints", "undo", "redo", "land", "undoLanding"):
        apart.call(f"session.{method}")
    apart.call("job.repair")
    Path(created["cwd"], "more").write_text("work")
    assert call("session.prune", olderThan=0, dryRun=True)["spared"]
    call("daemon.disk")
    call("usage.get")
    call("defaults.get", cwd="/")
    assert call("daemon.directory", path="~")["path"] == str(own_daemon.folder)
    call("provider.conversations", provider="claude", cwd="/")
    call("daemon.backup", path=str(project.path / "backup"))
    own_daemon.session().begin()  # The drain below waits for this turn, so the daemon can still be stopped.
    call("daemon.rotateToken")
    call("daemon.restart", drain=True, start=False)
    call("daemon.stop")
    check({"sessionId": session.id, "events": session.events}, whole["notifications"]["session.events"])
    for change in connection.changes:
        check(change, whole["notifications"]["session.changed"])
    assert not untried


@pytest.mark.parametrize("language", ["python", "js"])
def test_client_in_the_manual_runs(daemon, tmp_path, language):
    (code,) = blocks(reference.DOCS / "protocol.md", language)
    assert run_client(daemon, tmp_path, language, code) == ANSWER and len(code.splitlines()) <= 21
