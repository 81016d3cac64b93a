"""The token, a credential and a forwarded console's port, in the hands of another user of the machine."""

import json
import os
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from support.daemon import PATIENCE
from turnkeeper.daemon.cli.connect.private_port import relay_in_background
from turnkeeper.protocol import platform
from turnkeeper.protocol.platform.portable import Portable

NOBODY = 65534
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="Only root can make a socket as another user")


@contextmanager
def connected(port, user):
    os.seteuid(user)
    try:
        client = socket.socket()
    finally:
        os.seteuid(os.getuid())
    with client:
        client.settimeout(PATIENCE)
        client.connect(("127.0.0.1", port))
        yield client


def ask(daemon, user, request, *headers):
    with connected(urlsplit(daemon.url).port, user) as client:
        client.sendall("\r\n".join([f"{request} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode())
        head, _, body = client.recv(65536).partition(b"\r\n\r\n")
        return int(head.split()[1]), body


def sign_in(daemon, user):
    code = daemon.connect().call("console.link")["code"]
    return json.loads(ask(daemon, user, "POST /console/login", f"Turnkeeper-Code: {code}")[1])["credential"]


def statuses(daemon, user, credential):
    bearer = f"Authorization: Bearer {credential}"
    upgrade = ["Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13"]
    upgrade.append("Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==")
    return [
        ask(daemon, user, "POST /console/login", bearer)[0],
        ask(daemon, user, "GET /rpc", bearer, *upgrade)[0],
    ]


@needs_root
def test_credential_works_only_for_the_user_that_signed_in_also_after_a_restart(own_daemon):
    mine, of_a_proxy = sign_in(own_daemon, 0), sign_in(own_daemon, NOBODY)
    own_daemon.kill()
    own_daemon.start()
    assert statuses(own_daemon, NOBODY, mine) == statuses(own_daemon, NOBODY - 1, of_a_proxy) == [401, 401]
    assert statuses(own_daemon, 0, mine) == statuses(own_daemon, NOBODY, of_a_proxy) == [200, 101]


@needs_root
def test_credential_whose_user_was_not_recorded_is_refused_to_other_users(own_daemon):
    credential = sign_in(own_daemon, 0)
    own_daemon.kill()
    saved = json.loads((path := own_daemon.home / "browsers.json").read_text())
    path.write_text(json.dumps({name: saved[name] for name in ("token", "browsers")}))
    own_daemon.start()
    assert statuses(own_daemon, NOBODY, credential) == [401, 401]
    assert statuses(own_daemon, 0, credential) == [200, 101]


@needs_root
def test_token_works_for_another_user_only_if_the_config_allows_it(own_daemon):
    assert statuses(own_daemon, NOBODY, own_daemon.token) == [401, 403]
    assert statuses(own_daemon, 0, own_daemon.token) == [401, 101]
    config = own_daemon.home / "config.toml"
    config.write_text(config.read_text().replace("[server]", "[server]\nallow_other_users = true"))
    own_daemon.connect().call("daemon.reload")
    assert statuses(own_daemon, NOBODY, own_daemon.token) == [401, 101]


@pytest.mark.parametrize("system", [platform.current, Portable()])
def test_peer_is_known_only_while_it_has_its_socket(system):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with connected(listener.getsockname()[1], os.getuid()):
            accepted, _ = listener.accept()
            assert system.tcp_peer_uid(accepted) == os.getuid()
        with accepted:
            assert system.tcp_peer_uid(accepted) is None


@needs_root
def test_forwarded_port_lets_only_its_owner_through(tmp_path):
    with socket.create_server(str(path := tmp_path / "s"), family=socket.AF_UNIX) as far:
        port = (listener := socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        relay_in_background(listener, path)
        with connected(port, NOBODY) as stranger:
            assert stranger.recv(1) == b""
        with connected(port, 0) as owner, far.accept()[0] as served:
            served.sendall(b"!")
            assert owner.recv(1) == b"!"
