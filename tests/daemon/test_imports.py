"""Listing an agent's own conversations, and saying why an import failed."""

import json

from support.daemon import refusal

LISTS = {"loadSession": True, "sessionCapabilities": {"list": {}}}


def test_list_has_this_directorys_conversations_newest_first_and_completes_them(daemon):
    held = daemon.session()
    id, project = held.get()["agentSessionId"], held.project
    here = {"cwd": str(project.path)}
    listed = [
        {"sessionId": id, "updatedAt": "2026-01-01T00:00:00Z", **here},
        {"sessionId": "elsewhere", "cwd": "/"},
        {"title": "It has no id", **here},
        {"sessionId": "latest", "updatedAt": "2026-02-01T00:00:00Z", "title": "\x1b[2Jred", **here},
    ]
    project.set(capabilities=LISTS, listed=listed)
    command = ["import", "--provider", "scripted", "--cwd", str(project.path)]
    found = json.loads(daemon.cli(*command, "--list", "--json").stdout)
    assert [(one["agentSessionId"], one["sessionId"]) for one in found] == [("latest", None), (id, held.id)]
    assert "red" in (table := daemon.cli(*command, "--list").stdout) and "\x1b" not in table
    tab = {"COMP_WORDS": f"turnkeeper {' '.join(command)} ", "COMP_CWORD": "6"}
    tab["_TURNKEEPER_COMPLETE"] = "bash_complete"
    assert daemon.cli(env=daemon.env | tab).stdout == "plain,latest\n"
    assert project.survivors() == [held.get()["process"]["pid"]]


def test_agent_that_cannot_list_says_why(daemon):
    for settings, why in [
        ({}, "it offers no list"),
        ({"capabilities": LISTS, "trouble": {"session/list": "exit"}}, "it exited during `session/list`"),
    ]:
        params = {"provider": "scripted", "cwd": str(daemon.project(**settings).path)}
        assert why in refusal(daemon.connect().call, "provider.conversations", **params)[1]


def test_failed_import_says_whether_the_id_or_the_directory_is_wrong(daemon, tmp_path):
    project = daemon.project(
        capabilities=LISTS,
        listed=[{"sessionId": "known", "cwd": str(tmp_path)}],
        trouble={"session/load": {"code": -32002, "message": "No"}},
    )
    assert f"give --cwd {tmp_path}" in refusal(daemon.session, project, agentSessionId="known")[1]
    assert (
        "no conversation with the id `other`" in refusal(daemon.session, project, agentSessionId="other")[1]
    )
    assert not daemon.connect().call("session.list", cwd=str(project.path))["sessions"]
    assert not project.heard("session/new") and not project.survivors()
