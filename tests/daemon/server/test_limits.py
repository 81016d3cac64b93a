"""The stated limits, tried on a daemon that cannot take more than a few hundred megabytes."""

import json
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from support.daemon import PATIENCE, Connection, Daemon, Session, prompt, refusal, until
from turnkeeper.protocol import limits
from turnkeeper.protocol.limits import MIB


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("capped"), cancel_grace=0.2) as running:
        psutil.Process(running.process.pid).rlimit(psutil.RLIMIT_DATA, (600 * MIB, -1))
        yield running
        assert running.session().run("still there") == "<still there>"


def stock_client(daemon, session, **params):
    """It takes frames of 1 MiB at most."""
    connection = daemon.connect(max_size=MIB)
    return lambda method, **more: connection.call(method, sessionId=session.id, **params, **more)


def test_limits_are_stated(daemon):
    stated = daemon.connect().call("daemon.info")["limits"]
    assert (stated["clientMessageBytes"], stated["agentLineBytes"]) == (32 * MIB, 64 * MIB)
    named = "jsonDepth jsonValues queuedPrompts requestsInFlight connections handshakeSeconds heartbeat"
    assert all(stated[name] > 0 for name in named.split())


@pytest.mark.slow
def test_prompt_just_under_the_limit_reaches_the_agent_and_a_stock_client_can_read_it(daemon):
    project = daemon.project(capabilities={"promptCapabilities": {"image": True}})
    connection = daemon.connect(max_size=None)
    id = connection.call("session.create", provider="scripted", cwd=str(project.path))["sessionId"]
    session = Session(connection, id, project)
    image = {"type": "image", "mimeType": "image/png", "data": "A" * (limits.CLIENT_MESSAGE_BYTES - 1000)}
    session.ended(session.call("turn.start", prompt=[image, *prompt("é")])["turnId"])
    assert project.heard("session/prompt")[0]["prompt"][0] == image

    call, queued = stock_client(daemon, session), session.wait("turn.queued")
    (abridged,) = call("session.history", after=queued["seq"] - 1, abridge=True)["events"]
    assert abridged["abridged"] and abridged["prompt"][1] == prompt("é")[0]
    text, offset = [], 0
    while offset is not None:
        part = call("session.event", seq=queued["seq"], offset=offset)
        text.append(part["text"])
        offset = part["next"]
    assert json.loads("".join(text)) == queued


def test_stock_client_follows_a_session_with_long_answers_and_large_tool_results(daemon):
    session = daemon.session()
    result = {
        "sessionUpdate": "tool_call",
        "toolCallId": "t",
        "status": "completed",
        "rawOutput": "\0" * 300_000,
    }
    session.call("session.unsubscribe")
    turn = session.start(["say", "\0😀", 2_000_000, False], ["update", result, False])
    connection = daemon.connect(max_size=MIB)
    connection.events[session.id] = events = type(session.events)()
    connection.call("session.subscribe", sessionId=session.id, abridge=True)
    while not events.of("turn.ended", turnId=turn):
        connection.receive()
    assert events.said() == "\0😀" * 2_000_000 and events.tools()[0]["abridged"]


def test_stock_client_can_list_a_session_that_waits_on_a_large_approval(daemon):
    session = daemon.session()
    session.call("session.unsubscribe")
    session.start(["ask", "Rewrite", {"rawInput": {"text": "x" * 2_000_000}}])
    connection = daemon.connect(max_size=MIB)
    ((approval,),) = until(
        lambda: [s["approvals"] for s in connection.call("session.list", state="waiting")["sessions"]]
    )
    assert approval["abridged"] and session.answer(approval, "deny") == {"duplicate": False}


@pytest.mark.parametrize("value", ["[]", "{}", '""', "0"])
def test_message_of_countless_values_is_refused_before_it_is_parsed(daemon, value):
    connection = daemon.connect()
    connection.socket.send(f"[{f'{value},' * 10_000_000}0]")
    assert connection.receive()["error"]["data"]["reason"] == "limit"


def test_punctuation_inside_text_is_not_counted_as_values(daemon):
    session = daemon.session()
    assert len(session.run(["say", '[{,\\"', 500_000, False])) == 2_500_000


def test_agent_line_just_under_the_limit_is_kept_and_one_of_countless_values_is_not(daemon):
    session = daemon.session()
    session.call("session.unsubscribe")
    turn = session.start(["say", "x", limits.AGENT_LINE_BYTES - 1000, False])
    assert session.call("turn.wait", turnId=turn)["outcome"] == "completed"
    turn = session.start(["write", '{"a":['], ["write", "[],", 20_000_000], ["write", "0]}\n"], ["hang"])
    assert session.call("turn.wait", turnId=turn)["error"]["reason"] == "limit"


def test_agent_that_asks_without_ever_reading_is_stopped(daemon):
    session = daemon.session(daemon.project(stop_reading=True))
    turn = session.start(["write", '{"id":1,"method":"unknown"}\n', 50_000], ["hang"])
    assert "unread" in session.ended(turn)["error"]["message"]


def test_queue_is_limited(daemon):
    session = daemon.session()
    session.begin()
    connection = session.connection
    for id in [connection.send("turn.start", sessionId=session.id, prompt=prompt("x")) for _ in range(1000)]:
        connection.result(id)
    assert refusal(session.start, "one more")[0] == "limit"
    assert len(session.call("turn.cancel", all=True)["turnIds"]) == 1 + limits.QUEUED_PROMPTS


def tcp(daemon, stack):
    address = urlsplit(daemon.url)
    return stack.enter_context(socket.create_connection((address.hostname, address.port), PATIENCE))


@pytest.fixture
def many_sockets():
    soft, hard = (me := psutil.Process()).rlimit(psutil.RLIMIT_NOFILE)
    me.rlimit(psutil.RLIMIT_NOFILE, (max(soft, 4096), hard))
    with ExitStack() as stack:
        yield stack


def test_sockets_that_never_speak_keep_nobody_out(daemon, many_sockets):
    oldest, *_ = [tcp(daemon, many_sockets) for _ in range(limits.CONNECTIONS + 1)]
    assert daemon.connect().call("daemon.info")
    assert oldest.recv(1) == b""


@pytest.mark.slow
def test_connection_past_the_limit_is_told_to_try_later_and_the_owner_still_gets_in(own_daemon, many_sockets):
    head = (
        "GET /rpc HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n"
        f"Authorization: Bearer {own_daemon.token}\r\n\r\n"
    )
    for _ in range(limits.CONNECTIONS):
        (held := tcp(own_daemon, many_sockets)).sendall(head.encode())
        assert held.recv(12) == b"HTTP/1.1 101"
    with pytest.raises(ConnectionClosed, match="1013"):
        Connection(own_daemon.socket()).receive()
    assert own_daemon.local().call("daemon.info")["counters"]["connections"] == limits.CONNECTIONS + 1
