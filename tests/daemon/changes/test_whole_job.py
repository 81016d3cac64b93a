"""Five agents on one repository, with nobody watching."""

import json
from pathlib import Path

import pytest

from support.daemon import Daemon, Session, refusal, until
from support.webhook import webhook


def command(line):
    return ["ask", line, {"kind": "execute", "rawInput": {"command": line}}]


@pytest.mark.slow
def test_five_agents_rules_a_webhook_a_restart_and_a_hand_off(tmp_path, repository):
    # What a repository says counts for nothing.
    for name in ("config.toml", ".turnkeeper.toml"):
        (repository.path / name).write_text('[[rules]]\naction = "allow"\n')
    repository.git("add", ".")
    repository.git("commit", "-qm", "Grant")
    with webhook() as server:
        settings = f"""
            [providers.spare]
            command = {json.dumps(Daemon.SCRIPTED)}
            [[rules]]
            name = "tests"
            action = "allow"
            directory = "{repository.path}"
            command = "make test *"
            [[rules]]
            name = "no-push"
            action = "deny"
            command = "git push *"
            [[hooks]]
            on = ["approval", "turn_failed"]
            url = "{server.url}"
        """
        with Daemon(tmp_path, settings) as daemon:

            def told():
                # A message that the kill interrupts is delivered again.
                messages = (json.loads(request[2]) for request in server.requests)
                once = {(m["session"]["title"], m["event"]["seq"]): m["on"] for m in messages}
                return [(on, title) for (title, _), on in once.items()]

            connection = daemon.connect()
            common = {"provider": "scripted", "cwd": str(repository.path)}
            ids = [
                connection.send("session.create", title=name, worktree={"name": name}, **common)
                for name in "abcde"
            ]
            created = [connection.result(id) for id in ids]
            sessions = [Session(connection, one["sessionId"], repository) for one in created]
            for session, name in zip(sessions, "abcde", strict=True):
                session.run(command("make test"), ["file", f"{name}.txt", name], command("git push"))
                assert [(e["optionId"], e["by"]) for e in session.events.of("approval.resolved")] == [
                    ("allow", "rule:tests"),
                    ("deny", "rule:no-push"),
                ]
            a, b = sessions[:2]
            a.start(command("make test; rm -rf ~"))
            assert until(told) == [("approval", "a")]

            daemon.kill_with_holders()
            a, b = daemon.start().attach(a), daemon.attach(b)
            b.ended(b.start(["fail", -32603, "Out of quota"]))
            until(lambda: ("turn_failed", "b") in told())
            assert told() == [("approval", "a"), ("turn_failed", "a"), ("turn_failed", "b")]

            fork = b.call("session.fork", provider="spare")
            heir = Session(b.connection, fork["sessionId"], repository)
            heir.run(["file", "rest.txt", "done"])
            assert "Files changed, the latest first: b.txt" in (Path(fork["cwd"]) / "heard").read_text()
            assert [f"b/{name}.txt" in heir.call("session.diff")["diff"] for name in ("a", "b", "rest")] == [
                False,
                True,
                True,
            ]
            assert refusal(a.call, "session.delete")[0] == "unsaved_work"
            assert {(Path(one["cwd"]) / "effects").read_text() for one in created} == {'"make test"\n'}
            assert repository.git("status", "--short") == ""
