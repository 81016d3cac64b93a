import pytest

from support.daemon import PATIENCE, prompt
from turnkeeper.protocol import events, methods
from turnkeeper.protocol.client import Client, Unreachable
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.home import Home
from turnkeeper.protocol.websocket import WebSocket


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_whole_turn(daemon, transport):
    with (
        Client.remote(daemon.url, daemon.token)
        if transport == "tcp"
        else Client.local(Home.at(daemon.home)) as client
    ):
        id = client.call(methods.SessionCreate("scripted", str(daemon.project().path)))["sessionId"]
        client.call(methods.SessionWatch())
        client.subscribe(id)
        client.call(methods.TurnStart(id, prompt(["ask"], ["say", "é", 300_000])))
        said = ""
        for event in client.events(id):
            match event.body:
                case events.ApprovalRequested(approval_id=approval_id):
                    client.call(methods.ApprovalAnswer(id, approval_id, "allow"))
                case events.Message(content=content):
                    said += content["text"]
                case events.TurnEnded():
                    break
        assert (said, event.body.outcome) == ("é" * 300_000, "completed")
        assert client.next_event(id, timeout=0) is None
        assert "sessionId" in client.next_change(PATIENCE)
        with pytest.raises(Refused, match="no session `x`") as refused:
            client.call(methods.SessionGet("x"))
        assert refused.value.reason == "not_found"


def test_closing_waits_for_nothing_when_no_ping_was_sent(daemon, monkeypatch):
    with Client.local(Home.at(daemon.home)) as client:
        client.call(methods.DaemonInfo())
        monkeypatch.setattr(WebSocket, "read", lambda *_: pytest.fail("it waited for the daemon"))


def test_wrong_token_is_explained(daemon):
    with pytest.raises(Unreachable, match=r"HTTP 401.*token"):
        Client.remote(daemon.url, "wrong")


def test_daemon_that_goes_away_is_an_error_not_a_hang(own_daemon):
    with Client.local(Home.at(own_daemon.home)) as client:
        own_daemon.kill()
        with pytest.raises(Unreachable):
            client.call(methods.DaemonInfo())
