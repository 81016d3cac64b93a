"""Each gets an error that names the cause, while its connection and a running turn carry on."""

import json

import pytest
from websockets.exceptions import ConnectionClosed

from support.daemon import PATIENCE, prompt, refusal
from turnkeeper.protocol import limits


@pytest.fixture(scope="module")
def running(shared_daemon):
    session = shared_daemon.session()
    session.begin()
    return session


@pytest.fixture
def session(running):
    before = running.get()["lastSeq"]
    yield running
    assert (running.get()["state"], running.get()["lastSeq"]) == ("running", before)


@pytest.mark.parametrize(
    ("frame", "code", "cause"),
    [
        ("{nope", -32700, "not valid JSON"),
        ("", -32700, "not valid JSON"),
        (b"{}", -32600, "text frames"),
        ("[]", -32600, "batches"),
        ("null", -32600, "JSON object"),
        ('{"id": 1, "method": "daemon.info"}', -32600, "jsonrpc"),
        ('{"jsonrpc": "2.0", "id": 1}', -32600, "`method`"),
        ('{"jsonrpc": "2.0", "id": [], "method": "daemon.info"}', -32600, "`id`"),
        ('{"jsonrpc": "2.0", "id": 1, "method": "session.fly"}', -32601, "`session.fly`"),
        (
            '{"jsonrpc": "2.0", "id": 1, "method": "session.get", "params": ["x"]}',
            -32602,
            "must be an object",
        ),
        pytest.param("[" * 200 + "]" * 200, -32600, "nested", id="deep"),
        pytest.param("[" * 100_000, -32600, "nested", id="deeper than the parser's stack"),
    ],
)
def test_malformed_frame(session, frame, code, cause):
    session.connection.socket.send(frame)
    error = session.connection.receive()["error"]
    session.connection.replies.clear()
    assert error["code"] == code and cause in error["message"] and error["data"]["reason"]


@pytest.mark.parametrize(
    ("method", "params", "reason", "cause"),
    [
        ("turn.start", {}, "invalid_params", "params.prompt is missing"),
        ("turn.start", {"prompt": "text"}, "invalid_params", "params.prompt must be a list"),
        ("turn.start", {"prompt": [1]}, "invalid_params", "params.prompt[0] must be an object"),
        ("turn.start", {"prompt": [], "ifBusy": "interrupt"}, "invalid_params", "empty prompt"),
        ("turn.start", {"prompt": prompt(" ")}, "invalid_params", "empty prompt"),
        ("turn.start", {"prompt": [{"type": "text", "text": 1}]}, "invalid_params", "prompt[0].text"),
        ("turn.start", {"prompt": [{"type": ["video"]}]}, "invalid_params", "prompt[0].type"),
        ("turn.start", {"prompt": [{"type": "resource"}]}, "invalid_params", "prompt[0].resource.uri"),
        (
            "turn.start",
            {"prompt": prompt("x"), "ifBusy": "now"},
            "invalid_params",
            "params.ifBusy must be one of",
        ),
        (
            "turn.start",
            {"prompt": prompt("x"), "ifbusy": "reject"},
            "invalid_params",
            "no field called ifbusy",
        ),
        ("turn.start", {"prompt": prompt("x"), "key": ""}, "invalid_params", "empty `key`"),
        ("turn.start", {"prompt": prompt("x"), "ifBusy": "reject"}, "busy", "ifBusy"),
        ("turn.cancel", {"force": "false"}, "invalid_params", "params.force must be true or false"),
        ("turn.cancel", {"turnId": "x", "force": True}, "not_found", "no turn `x`"),
        ("turn.wait", {"turnId": "x"}, "not_found", "no turn `x`"),
        ("approval.answer", {"approvalId": "x", "optionId": "allow"}, "not_found", "no approval `x`"),
        ("session.history", {"after": -1}, "invalid_params", "`after`"),
        ("session.history", {"before": 2**70}, "invalid_params", "`before`"),
        ("session.history", {"limit": True}, "invalid_params", "params.limit must be a whole number"),
        ("session.configure", {"config": {"mode": "plan"}}, "invalid_params", "no config option `mode`"),
    ],
)
def test_bad_command(session, method, params, reason, cause):
    found, message = refusal(session.call, method, **params)
    assert found == reason and cause in message


@pytest.mark.parametrize(
    ("params", "reason", "cause"),
    [
        ({"provider": "nobody"}, "not_found", "no provider `nobody`"),
        ({"cwd": "/no/such/place"}, "invalid_params", "`/no/such/place` does not exist"),
        ({"cwd": __file__}, "invalid_params", "is not a directory"),
        ({"cwd": "relative"}, "invalid_params", "not an absolute path"),
        ({"cwd": "/a\0b"}, "invalid_params", "does not exist"),
        ({"mcpServers": [{"name": "m"}]}, "invalid_params", "mcpServers[0].command"),
    ],
)
def test_bad_creation(session, params, reason, cause):
    found, message = refusal(
        session.connection.call, "session.create", **{"provider": "demo", "cwd": "/", **params}
    )
    assert found == reason and cause in message


def test_notifications_and_stray_replies_get_no_answer(session):
    for fields in ({"method": "no.such"}, {"method": "daemon.info"}, {"id": 0, "result": 1}):
        session.connection.socket.send(json.dumps({"jsonrpc": "2.0", **fields}))
    session.get()
    assert not session.connection.replies


def test_message_past_the_limit_closes_only_its_own_connection(daemon, session):
    socket = daemon.socket()
    with pytest.raises(ConnectionClosed, match="1009"):  # noqa: PT012
        socket.send("x" * (limits.CLIENT_MESSAGE_BYTES + 1))
        socket.recv(PATIENCE)


def test_requests_past_the_limit_are_refused(daemon, session):
    connection, turn = daemon.connect(), session.get()["turn"]["turnId"]
    for _ in range(limits.REQUESTS_IN_FLIGHT):
        connection.send("turn.wait", sessionId=session.id, turnId=turn)
    assert refusal(connection.call, "daemon.info")[0] == "limit"


def test_stop_and_answers_pass_the_limit_on_requests(daemon):
    session = daemon.session()
    turn = session.start(["ask"], ["await_cancel"])
    request = session.wait("approval.requested")
    for _ in range(limits.REQUESTS_IN_FLIGHT):
        session.connection.send("turn.wait", sessionId=session.id, turnId=turn)
    assert refusal(session.get)[0] == "limit"
    assert session.answer(request, "allow") == {"duplicate": False}
    assert session.cancel(turn)["outcome"] == "cancelled"
