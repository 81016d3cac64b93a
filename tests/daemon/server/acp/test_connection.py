import pytest
from websockets.exceptions import InvalidStatus

from support.daemon import Daemon, prompt, until
from support.editor import Editor, error_of


def test_access_is_as_on_rpc(daemon):
    for options, status in [({"additional_headers": {}}, 401), ({"origin": "https://stranger.example"}, 403)]:
        with pytest.raises(InvalidStatus) as caught:
            daemon.socket("/acp", **options)
        assert caught.value.response.status_code == status


def test_each_connection_is_given_an_id(daemon):
    assert len({daemon.socket("/acp").response.headers["Acp-Connection-Id"] for _ in range(2)}) == 2


@pytest.mark.parametrize("version", [0, 1, 2, 65535])
def test_version_1_is_offered_whatever_is_asked(daemon, version):
    result = Editor(daemon.socket("/acp")).call("initialize", protocolVersion=version, info={"name": "new"})
    assert (result["protocolVersion"], result["agentInfo"]["name"], result["authMethods"]) == (
        1,
        "turnkeeper",
        [],
    )


def test_a_request_before_initialize_is_refused(daemon):
    editor = Editor(daemon.socket("/acp"))
    editor.write(method="session/cancel", params={"sessionId": "x"})
    assert error_of(editor.call, "session/list") == (-32600, "Send `initialize` first.")
    assert "sessions" in editor.initialize().call("session/list")


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        ("not json", -32700),
        ("", -32700),
        ('[{"jsonrpc": "2.0", "id": 7, "method": "session/list"}]', -32600),
        ("[]", -32600),
        ('{"foo": "bar"}', -32600),
        ("[" * 1000 + "]" * 1000, -32600),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_frame_gets_one_error_and_the_connection_lives(daemon, frame, code):
    editor = Editor.at(daemon)
    editor.socket.send(frame)
    assert editor.reply(None)["error"]["code"] == code
    editor.call("session/list")
    assert len(editor.log) == 3


def test_what_needs_no_reply_gets_none(daemon):
    editor = Editor.at(daemon)
    editor.socket.send(b"binary")
    editor.write(id=99, result={})
    for method in ("session/cancel", "$/cancel_request", "_custom", "session/list"):
        for params in ({}, [], {"sessionId": "none", "requestId": [1]}):
            editor.write(method=method, params=params)
    editor.call("session/list")
    assert len(editor.log) == 2


def test_ids_are_echoed_exactly(daemon):
    editor = Editor.at(daemon)
    for id in ("7", "", 0, -5, 2**53):
        editor.methods[id] = "session/list"
        editor.write(id=id, method="session/list")
        assert repr(editor.receive()["id"]) == repr(id)


@pytest.mark.parametrize(
    ("method", "params", "code", "says"),
    [
        ("_custom/thing", {}, -32601, "no method `_custom/thing`"),
        ("authenticate", {"methodId": "x"}, -32601, "no method"),
        ("initialize", {"protocolVersion": "1"}, -32602, "protocolVersion must be a whole number"),
        ("session/new", {}, -32602, "cwd is missing"),
        ("session/new", {"cwd": "here"}, -32602, "absolute"),
        ("session/new", {"cwd": "/no/such\nplace"}, -32602, "`/no/such place` does not exist"),
        ("session/new", {"cwd": "/", "mcpServers": [{"name": "a"}]}, -32602, "mcpServers[0].command"),
        ("session/list", {"cursor": "x"}, -32602, "earlier page"),
        ("session/prompt", {"prompt": "hi"}, -32602, "prompt must be a list"),
        ("session/prompt", {"prompt": []}, -32602, "empty prompt"),
        ("session/prompt", {"prompt": [{"type": "audio", "data": "", "mimeType": "a"}]}, -32602, "audio"),
        ("session/prompt", {"prompt": prompt("a"), "_meta": {"turnkeeper/key": 1}}, -32602, "a string"),
        ("session/load", {"cwd": "/", "_meta": {"turnkeeper/after": 10**6}}, -32602, "cursor"),
        ("session/set_mode", {"modeId": "x"}, -32602, "no config option `mode`"),
        ("session/set_config_option", {"configId": "a", "value": None}, -32602, "`value`"),
        ("session/prompt", {"sessionId": "gone", "prompt": prompt("a")}, -32002, "no session `gone`"),
        ("session/load", {"sessionId": "gone", "cwd": "/"}, -32002, "no session"),
        ("session/resume", {"sessionId": "gone", "cwd": "/"}, -32002, "no session"),
        ("session/close", {"sessionId": "gone"}, -32002, "no session"),
        ("session/set_mode", {"sessionId": "gone", "modeId": "a"}, -32002, "no session"),
    ],
)
def test_a_bad_request_gets_the_error_of_the_spec(shared_editor, method, params, code, says):
    found, message = error_of(shared_editor.call, method, **params)
    assert found == code and says in message
    assert shared_editor.run("still there") == "end_turn"


@pytest.fixture(scope="module")
def shared_editor(shared_daemon):
    return Editor.at(shared_daemon).new(shared_daemon.project())


def test_unknown_fields_are_ignored(editor):
    extra = {"_meta": {"traceparent": "00"}, "messageId": "m", "later": 1}
    assert editor.call("session/prompt", prompt=prompt("a"), **extra) == {"stopReason": "end_turn"}


def test_an_unknown_provider_is_named_with_those_there_are(daemon):
    code, message = error_of(Editor.at(daemon, provider="no%20such").new, daemon.project())
    assert code == -32002 and "`no such`" in message and "scripted" in message


def test_a_missing_login_is_explained_and_does_not_ask_for_authenticate(daemon):
    project = daemon.project(trouble={"session/new": {"code": -32000, "message": "Authentication required"}})
    code, message = error_of(Editor.at(daemon).new, project)
    assert code == -32603 and "sign in" in message


def test_cancel_request_abandons_a_new_session_and_leaves_nothing(daemon):
    editor, project = Editor.at(daemon), daemon.project(trouble={"session/new": "hang"})
    id = editor.send("session/new", cwd=str(project.path), mcpServers=[])
    until(lambda: project.heard("session/new"))
    editor.write(method="$/cancel_request", params={"requestId": id})
    assert error_of(editor.result, id)[0] == -32800
    until(
        lambda: not project.survivors() and not editor.call("session/list", cwd=str(project.path))["sessions"]
    )


def test_the_default_provider_is_used_and_only_what_it_has_shown_is_advertised(tmp_path):
    def advertised():
        can = Editor(daemon.socket("/acp")).initialize().agent["agentCapabilities"]
        return {name for name, value in (can["promptCapabilities"] | can["mcpCapabilities"]).items() if value}

    with Daemon(tmp_path) as daemon:
        assert advertised() == {"embeddedContext"}
        capabilities = {"promptCapabilities": {"image": True}, "mcpCapabilities": {"http": True}}
        editor = Editor(daemon.socket("/acp")).initialize().new(daemon.project(capabilities=capabilities))
        assert daemon.connect().call("session.get", sessionId=editor.session)["provider"] == "scripted"
        assert advertised() == {"embeddedContext", "image", "http"}
