import pytest

from support.daemon import Daemon, prompt, refusal


def test_info_and_providers(tmp_path):
    with Daemon(tmp_path, '[providers.absent]\ncommand = ["no-such-agent"]') as daemon:
        connection = daemon.connect()
        info = connection.call("daemon.info")
        assert (info["versions"]["acp"], info["limits"]["killGrace"]) == (1, 0.2)
        providers = {p["name"]: p for p in connection.call("provider.list")["providers"]}
        assert [name for name, p in providers.items() if p["available"]] == ["scripted", "demo"]
        assert "`no-such-agent` was not found" in providers["absent"]["reason"]
        failure = refusal(connection.call, "session.create", provider="absent", cwd=str(tmp_path))
        assert failure == ("start_failed", providers["absent"]["reason"])
        assert connection.call("session.list") == {"sessions": [], "cursor": None}


def test_session_shows_its_process_turn_queue_and_approvals(daemon):
    session = daemon.session(title="Mine")
    usage = {"sessionUpdate": "usage_update", "used": 5, "size": 10}
    named = {"sessionUpdate": "session_info_update", "title": "The agent's"}
    turn, queued = session.start(["update", usage], ["update", named], ["ask"]), session.start("next")
    request = session.wait("approval.requested")
    shown = session.get()
    assert shown["process"]["pid"] == session.project.trace("pids")[0] and shown["process"]["memory"] > 0
    assert shown["agentSessionId"].startswith("conversation-")
    assert shown.items() >= {
        "title": "Mine",
        "state": "waiting",
        "turn": {"turnId": turn},
        "queue": [{"turnId": queued}],
        "approvals": [request],
        "usage": {"used": 5, "size": 10},
        "lastSeq": session.call("session.history")["events"][-1]["seq"],
    }.items()  # fmt: skip


def test_creation_with_a_key_happens_once(daemon):
    connection, project = daemon.connect(), daemon.project()
    params = {"provider": "scripted", "cwd": str(project.path), "key": "create once"}
    racing = [connection.send("session.create", **params) for _ in range(3)]
    made = [*map(connection.result, racing), connection.call("session.create", **params)]
    assert len({session["sessionId"] for session in made}) == len(project.trace("pids")) == 1
    assert {session["state"] for session in made} == {"idle"}
    assert refusal(connection.call, "session.create", **params, title="other")[0] == "key_conflict"


@pytest.mark.parametrize(
    ("trouble", "reason", "cause"),
    [
        ({"initialize": "exit"}, "start_failed", "status 7 during `initialize`"),
        ({"session/new": {"code": -32000, "message": "No key"}}, "auth_required", "No key"),
        ({"session/new": {"code": -32603, "message": "Broken"}}, "start_failed", "Broken"),
    ],
)
def test_creation_that_fails_says_why_and_leaves_nothing(daemon, trouble, reason, cause):
    project = daemon.project(trouble=trouble)
    found, message = refusal(daemon.session, project, key=cause)
    assert found == reason and cause in message
    assert not project.survivors()
    assert not daemon.connect().call("session.list", cwd=str(project.path))["sessions"]
    assert daemon.session(project.set(), key=cause).run("retried") == "<retried>"


def test_one_connections_commands_take_effect_in_the_order_sent(daemon):
    session = daemon.session()
    send = session.connection.send
    calls = [send("turn.start", sessionId=session.id, prompt=prompt(str(n))) for n in range(50)]
    turns = [session.connection.result(id)["turnId"] for id in calls]
    assert session.call("turn.wait", turnId=turns[-1]) == session.ended(turns[-1])
    assert session.events.said() == "".join(f"<{n}>" for n in range(50))
    edges = [(e["type"], e["turnId"]) for e in session.events if e["type"] in ("turn.started", "turn.ended")]
    assert edges == [(edge, turn) for turn in turns for edge in ("turn.started", "turn.ended")]


def test_call_that_waits_holds_up_no_other(daemon):
    session = daemon.session()
    turn = session.begin()
    waiting = session.connection.send("turn.wait", sessionId=session.id, turnId=turn)
    assert session.call("turn.cancel", force=True) == {"turnIds": [turn]}
    assert session.connection.result(waiting)["forced"] is True


def test_list_filters_and_pages_newest_first(daemon):
    project = daemon.project()
    first, second, third = (daemon.session(project) for _ in range(3))

    def ids(**filters):
        page = first.connection.call("session.list", cwd=str(project.path), **filters)
        rest = ids(**filters | {"cursor": page["cursor"]}) if page["cursor"] else []
        return [session["sessionId"] for session in page["sessions"]] + rest

    assert ids() == ids(limit=1) == ids(limit=2) == [third.id, second.id, first.id]
    second.call("session.archive")
    assert ids() == ids(state="idle") == [third.id, first.id]
    assert (ids(state="archived"), len(ids(archived=True)), ids(provider="demo")) == ([second.id], 3, [])


def test_list_finds_a_session_by_title_or_the_start_of_its_id_in_any_case(daemon):
    project = daemon.project()
    street, percent = daemon.session(project, title=" Straße "), daemon.session(project, title="%")

    def named(name):
        page = street.connection.call("session.list", cwd=str(project.path), name=name)
        return [session["sessionId"] for session in page["sessions"]]

    assert named("STRASSE") == named(street.id[:9].upper()) == [street.id]
    assert (named("%"), named("Stra"), named(street.id[1:]), named("*")) == ([percent.id], [], [], [])


def test_history_pages_both_ways(daemon):
    session = daemon.session()
    session.run("one")
    last = len(session.events)

    def page(**bounds):
        result = session.call("session.history", **bounds)
        return [event["seq"] for event in result["events"]], result["more"]

    assert session.call("session.history") == {"events": session.events, "more": False}
    assert page(limit=2) == ([1, 2], True)
    assert page(after=last - 2, limit=2) == ([last - 1, last], False)
    assert page(before=last, limit=2) == ([last - 2, last - 1], True)
    assert page(after=1, before=4) == ([2, 3], False)
    assert page(after=last) == ([], False)


def test_archive_stops_all_work_and_keeps_the_history(daemon):
    session = daemon.session()
    turns = [session.begin(), session.start("queued")]
    assert refusal(session.call, "session.suspend")[0] == "busy"
    assert session.call("session.archive")["state"] == "archived"
    assert not session.project.survivors()
    assert [session.ended(turn)["outcome"] for turn in turns] == ["cancelled"] * 2
    assert "archived" in refusal(session.start, "more")[1]
    assert session.call("session.history")["events"][: len(session.events)] == session.events


def test_delete_stops_all_work_and_forgets_it(daemon):
    session = daemon.session()
    session.begin(["stray", "double fork"])
    session.call("session.delete")
    assert not session.project.survivors()
    for method in ("get", "history", "subscribe", "suspend", "delete"):
        assert refusal(session.call, f"session.{method}")[0] == "not_found"


def test_images_resources_servers_and_settings_reach_the_agent_unchanged(daemon):
    capabilities = {"promptCapabilities": {"image": True, "embeddedContext": True}}
    options = [{"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False}]
    project = daemon.project(capabilities=capabilities, opened={"configOptions": options})
    session = daemon.session(project, mcpServers=[{"name": "m", "command": "/bin/m"}], config={"fast": True})
    blocks = [
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "a"}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
        {"type": "text", "text": "look"},
    ]
    session.ended(session.call("turn.start", prompt=blocks)["turnId"])
    assert project.heard("session/prompt")[0]["prompt"] == blocks
    assert project.heard("session/new")[0]["mcpServers"] == [
        {"name": "m", "command": "/bin/m", "args": [], "env": []}
    ]
    assert session.call("session.configure", config={"fast": False})["configOptions"] == options
    assert [params["value"] for params in project.heard("session/set_config_option")] == [True, False]

    audio = [{"type": "audio", "data": "", "mimeType": "audio/wav"}]
    assert "does not accept audio" in refusal(session.call, "turn.start", prompt=audio)[1]
    remote = [{"type": "http", "name": "m", "url": "http://127.0.0.1/"}]
    assert "over http" in refusal(daemon.session, mcpServers=remote)[1]
