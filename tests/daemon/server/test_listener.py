"""TLS, rotation, dead clients, other users, and the daemon's own controls."""

import os
import socket
import ssl
from types import SimpleNamespace

import pytest
import trio
import trustme
from websockets.exceptions import ConnectionClosed, InvalidMessage, InvalidStatus

from support.daemon import Daemon, refusal, until
from support.puppets import on_mock_clock, seconds_since
from support.simulation import daemon_in_memory
from turnkeeper.daemon import config
from turnkeeper.daemon.server.auth.access import Denied, check_owner
from turnkeeper.daemon.system.config_file import BadConfig
from turnkeeper.protocol import methods
from turnkeeper.protocol.client import Client, Unreachable
from turnkeeper.protocol.home import Home


def test_tls(tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    pair = authority.issue_cert("127.0.0.1")
    pair.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    pair.private_key_pem.write_to_path(tmp_path / "key.pem")
    with Daemon(tmp_path, server='tls_certificate = "~/cert.pem"\ntls_key = "../key.pem"') as daemon:
        assert daemon.url.startswith("wss://")
        with Client.remote(daemon.url, daemon.token, trusting) as client:
            id = client.call(methods.SessionCreate("scripted", str(daemon.project().path)))["sessionId"]
            client.subscribe(id)
            assert client.next_event(id).seq == 1
            while client.next_event(id, 0):
                pass
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            Client.remote(daemon.url, daemon.token)
        assert daemon.connect(ssl=trusting, origin=daemon.url.replace("wss", "https")).call("daemon.info")
        daemon.url = daemon.url.replace("wss", "ws")
        with pytest.raises((InvalidMessage, ConnectionError)):
            daemon.connect()


@pytest.mark.parametrize(("text", "cause"), [(None, "No such file"), ("junk", "matching pair in PEM")])
def test_certificate_that_cannot_be_used_is_explained(tmp_path, text, cause):
    if text:
        (tmp_path / "cert.pem").write_text(text)
    result = Daemon(tmp_path, server='tls_certificate = "~/cert.pem"').cli("serve")
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ('listen = "192.0.2.1:1"', "in the clear"),
        ('listen = "192.0.2.1:1"\nallow_insecure = true', None),
        ('listen = "192.0.2.1:1"\ntls_certificate = "c"', None),
        ('listen = "0.0.0.0:1"\ntls_certificate = "c"', "allowed_hosts"),
        ('listen = "[::]:1"\ntls_certificate = "c"\nallowed_hosts = ["Build.example", "2001:db8::1"]', None),
        ('allowed_hosts = ["build.example:7433"]', "no port"),
        ('tls_key = "k"', "tls_certificate"),
    ],
)
def test_listening_beyond_loopback_needs_tls_or_an_opt_out(tmp_path, settings, complaint):
    (tmp_path / "config.toml").write_text(f"[server]\n{settings}")
    if complaint:
        with pytest.raises(BadConfig, match=complaint):
            config.load(Home.at(tmp_path))
    else:
        assert config.load(Home.at(tmp_path)).server.port == 1


def test_rotation_dismisses_the_old_tokens_connections_and_no_work(own_daemon):
    session, owner = own_daemon.session(), own_daemon.local()
    turn = session.begin()
    assert "control.sock" in refusal(session.connection.call, "daemon.rotateToken")[1]
    new = owner.call("daemon.rotateToken")["token"]
    with pytest.raises(ConnectionClosed, match="1008"):
        session.wait("turn.ended")
    with pytest.raises(InvalidStatus, match="401"):
        own_daemon.connect()
    own_daemon.token = (own_daemon.home / "token").read_text().strip()
    assert own_daemon.token == new and own_daemon.attach(session).get()["turn"] == {"turnId": turn}


def test_owner_with_a_host_that_cannot_be_decoded_gets_an_answer(daemon):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(daemon.home / "control.sock"))
        connection.sendall(b"GET /rpc HTTP/1.1\r\nHost: xn--\r\nSec-WebSocket-Key: x\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_another_users_socket_is_turned_away(monkeypatch):
    def peer(uid):
        credentials = b"".join(n.to_bytes(4, "little") for n in (1, uid, uid))
        return SimpleNamespace(socket=SimpleNamespace(getsockopt=lambda *_: credentials))

    with pytest.raises(Denied, match="another user"):
        check_owner(peer(os.getuid() + 1))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        check_owner(SimpleNamespace(socket=ours))


@on_mock_clock
async def test_client_that_stops_answering_pings_is_dropped_and_a_quiet_one_is_not(tmp_path):
    async with daemon_in_memory(tmp_path) as daemon:
        quiet, dead = await daemon.connect(), await daemon.connect()
        dead.cable.cut()
        await trio.sleep(59)
        assert daemon.control.connections.total() == 2
        await trio.sleep(3600)
        assert (await quiet.call("daemon.info"))["counters"]["connections"] == 1


@on_mock_clock
async def test_handshake_that_trickles_is_cut_off(tmp_path):
    async with daemon_in_memory(tmp_path) as daemon:
        cable, began = daemon.plug(), trio.current_time()
        for byte in b"GET":
            await cable.send_all(bytes([byte]))
            await trio.sleep(3)
        assert await cable.receive_some() == b"" and seconds_since(began) == 10


def test_keys_reach_no_log_journal_error_or_agent_unasked(tmp_path):
    key, server_key = "sk-0123456789abcdef", "mcp-fedcba9876543210"
    with Daemon(tmp_path, 'pass_env = ["MY_API_KEY"]', {"MY_API_KEY": key}) as daemon:
        server = {"name": "m", "command": "m", "env": [{"name": "GITHUB_TOKEN", "value": server_key}]}
        project = daemon.project(trouble={"session/load": {"code": -32002, "message": f"bad key {key}"}})
        session = daemon.session(project, mcpServers=[server])
        # In halves, since a prompt is stored as it is.
        halves = [["write", part] for secret in (key, server_key) for part in (secret[:9], secret[9:])]
        error = session.ended(session.start(*halves, ["write", "\n"], ["exit", 1]))["error"]
        assert error["stderr"] == "[stdout] [redacted][redacted]"
        session.run("again")
        assert "[redacted]" in session.wait("notice", code="rebuilt")["description"]
        assert project.heard("session/new")[1]["mcpServers"][0]["env"] == server["env"]
        pid = session.get()["process"]["pid"]
        with open(f"/proc/{pid}/environ") as environment:  # noqa: PTH123
            assert daemon.token not in environment.read()
        with pytest.raises(InvalidStatus):
            daemon.socket(f"/rpc?token={daemon.token}", additional_headers={})
        written = (
            b"".join(path.read_bytes() for path in daemon.home.glob("journal.db*")) + daemon.log.encode()
        )
        assert not [secret for secret in (key, server_key, daemon.token) if secret.encode() in written]


def test_reload_reaches_live_sessions_and_a_bad_one_changes_nothing(own_daemon):
    session, file = own_daemon.session(), own_daemon.home / "config.toml"
    call, good = session.connection.call, file.read_text()
    file.write_text(good + "[supervision")
    assert "old settings stay" in refusal(call, "daemon.reload")[1]
    file.write_text(
        good.replace("[supervision]", "[supervision]\nturn_timeout = 0.1") + "env = {NEW = 'yes'}"
    )
    assert call("daemon.reload") == {"restartNeeded": False}
    assert session.ended(session.start(["hang"]))["error"]["reason"] == "limit"
    file.write_text(good.replace(":0", ":1") + "env = {NEW = 'yes'}")
    assert call("daemon.reload") == {"restartNeeded": True}
    assert session.run(["env", "NEW"]) == '["yes"]'


def test_drain_lets_the_running_turn_finish_and_keeps_the_queue(own_daemon):
    session, idle = own_daemon.session(), own_daemon.session()
    turn, queued = session.start(["ask"]), session.start("later")
    request = session.wait("approval.requested")
    session.connection.call("daemon.stop", drain=True)
    until(lambda: session.connection.call("daemon.info")["draining"])
    assert refusal(idle.start, "new")[0] == refusal(own_daemon.session)[0] == "busy"
    session.answer(request, "allow")
    assert session.ended(turn)["outcome"] == "completed"
    assert own_daemon.process.wait() == 0 and not session.events.of("turn.started", turnId=queued)
    assert own_daemon.start().attach(session).ended(queued)["outcome"] == "completed"
