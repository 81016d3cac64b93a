import http.client
import json
import re
import stat
import time
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from support.daemon import PATIENCE, prompt, refusal
from turnkeeper.daemon.server.auth import browsers
from turnkeeper.protocol import methods
from turnkeeper.protocol.client import Client
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.home import Home


def fetch(daemon, target, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(daemon.url).netloc, timeout=PATIENCE)
    connection.request(method, target, headers={k.replace("_", "-"): v for k, v in headers.items()})
    with connection.getresponse() as response:
        return response.status, response.headers, response.read()


def log_in(daemon, **headers):
    status, _, body = fetch(daemon, "/console/login", "POST", **headers)
    return json.loads(body)["credential"] if status == 200 else status


def new_code(daemon):
    return daemon.connect().call("console.link")["code"]


def browser(daemon, credential):
    return daemon.connect(
        additional_headers={}, subprotocols=["turnkeeper", f"turnkeeper.bearer.{credential}"]
    )


def assert_shut_out(daemon, connection, credential):
    with pytest.raises(ConnectionClosed) as closed:
        connection.receive()
    assert closed.value.rcvd.code == 1008
    assert log_in(daemon, Authorization=f"Bearer {credential}") == 401
    with pytest.raises(InvalidStatus, match="401"):
        browser(daemon, credential)


def test_files_are_public_under_a_strict_policy(daemon):
    status, headers, body = fetch(daemon, "/?anything")
    assert (status, headers.get_content_type(), headers["cache-control"]) == (200, "text/html", "no-store")
    named = re.findall(r'(?:href|src)="(.*?)"', body.decode())
    assert {fetch(daemon, target)[1].get_content_type() for target in named} == {
        "text/javascript",
        "text/css",
        "image/svg+xml",
    }
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and "http" not in policy and "*" not in policy
    assert headers["x-content-type-options"] == "nosniff"
    assert "set-cookie" not in headers and "access-control-allow-origin" not in headers
    assert fetch(daemon, "/", "HEAD")[1]["content-length"] == str(len(body))
    assert fetch(daemon, "/", "PUT")[0] == 405
    assert fetch(daemon, "/", Host="rebound.example")[0] == 403


@pytest.mark.parametrize(
    "target",
    [
        "{folder}/",
        "/console/icon.svg",
        "{folder}/../site.py",
        "{folder}/%2e%2e/site.py",
        "{folder}/../static/icon.svg",
        "{folder}/icon.svg/",
        "{folder}/icon.svg%00",
        "{folder}/{home}/token",
        "/{home}/token",
        "/token",
    ],
)
def test_nothing_else_is_served(daemon, target):
    folder = re.search(r"/console/\w+", fetch(daemon, "/")[2].decode())[0]
    assert fetch(daemon, target.format(home=daemon.home, folder=folder))[0] == 404


def test_link_carries_a_code_that_works_once_and_opens_nothing_itself(daemon):
    link = daemon.connect().call("console.link")
    assert link["url"] == f"{daemon.url.replace('ws', 'http')}/#code={link['code']}"
    with pytest.raises(InvalidStatus, match="401"):
        browser(daemon, link["code"])
    credential = log_in(daemon, Turnkeeper_Code=link["code"])
    assert daemon.token not in (credential, link["code"])
    assert browser(daemon, credential).call("daemon.info")["pid"] == daemon.process.pid
    assert log_in(daemon, Turnkeeper_Code=link["code"]) == 401


def test_login_refuses_strangers_without_spending_the_code(daemon):
    code = new_code(daemon)
    assert log_in(daemon) == log_in(daemon, Turnkeeper_Code="wröng") == 401
    assert log_in(daemon, Authorization=f"Bearer {daemon.token}") == 401
    assert log_in(daemon, Turnkeeper_Code=code, Origin="https://stranger.example") == 403
    assert fetch(daemon, "/console/login", Turnkeeper_Code=code)[0] == 405
    assert isinstance(log_in(daemon, Turnkeeper_Code=code), str)


def test_browser_that_is_signed_in_keeps_its_credential_and_spends_the_code(daemon):
    credential, code = log_in(daemon, Turnkeeper_Code=new_code(daemon)), new_code(daemon)
    assert log_in(daemon, Turnkeeper_Code=code, Authorization=f"Bearer {credential}") == credential
    assert log_in(daemon, Turnkeeper_Code=code) == 401


def test_credential_survives_a_restart_until_it_is_revoked(own_daemon):
    first, second = (log_in(own_daemon, Turnkeeper_Code=new_code(own_daemon), User_Agent=n) for n in "ab")
    saved = own_daemon.home / "browsers.json"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert first not in saved.read_text() and own_daemon.token not in saved.read_text()
    own_daemon.kill()
    own_daemon.start()
    owner, one, other = own_daemon.connect(), browser(own_daemon, first), browser(own_daemon, second)
    ids = {entry["userAgent"]: entry["browserId"] for entry in owner.call("console.list")["browsers"]}

    assert refusal(owner.call, "console.revoke")[0] == "invalid_params"
    assert refusal(owner.call, "console.revoke", browserId="nobody")[0] == "not_found"
    assert owner.call("console.revoke", browserId=ids["a"]) == {"browserIds": [ids["a"]]}
    assert_shut_out(own_daemon, one, first)

    unused = other.call("console.link")["code"]
    assert owner.call("console.revoke", all=True) == {"browserIds": [ids["b"]]}
    assert_shut_out(own_daemon, other, second)
    assert log_in(own_daemon, Turnkeeper_Code=unused) == 401


def test_rotating_the_token_revokes_credentials_and_codes_for_good(own_daemon):
    credential, unused = log_in(own_daemon, Turnkeeper_Code=new_code(own_daemon)), new_code(own_daemon)
    connection = browser(own_daemon, credential)
    with Client.local(Home.at(own_daemon.home)) as owner:
        owner.call(methods.DaemonRotateToken())
    assert_shut_out(own_daemon, connection, credential)
    assert log_in(own_daemon, Turnkeeper_Code=unused) == 401
    own_daemon.stop()
    assert log_in(own_daemon.start(), Authorization=f"Bearer {credential}") == 401


def test_code_expires(tmp_path, monkeypatch):
    known, now = browsers.Browsers(Home.at(tmp_path), "token"), time.time()
    early, late = known.invite(), known.invite()
    monkeypatch.setattr(time, "time", lambda: now + 290)
    assert known.spend(early)
    monkeypatch.setattr(time, "time", lambda: now + 360)
    assert not known.spend(late)


@pytest.mark.parametrize("damage", [b"", b"\xff", b"[]", b"null", b'{"token": 1}', b'{"browsers": [1]}'])
def test_damaged_file_only_signs_browsers_out(tmp_path, damage):
    (tmp_path / "browsers.json").write_bytes(damage)
    credential = browsers.Browsers(Home.at(tmp_path), "token").admit("a", None)
    assert browsers.Browsers(Home.at(tmp_path), "token").knows(credential)


def test_revocation_that_cannot_be_saved_is_refused(tmp_path):
    known = browsers.Browsers(Home.at(tmp_path), "token")
    credential = known.admit("a", None)
    (tmp_path / ".browsers.json.new").mkdir()
    with pytest.raises(Refused, match="Cannot write"):
        known.revoke(None)
    assert known.knows(credential)


def test_prompt_is_found_by_its_turn(daemon):
    session = daemon.session()
    assert session.call("turn.prompt", turnId=session.start("hello")) == {"prompt": prompt("hello")}
    assert session.call("turn.prompt", turnId=session.start("hello", key="mine")) == {
        "prompt": prompt("hello"),
        "key": "mine",
        "author": {"kind": "client"},
    }
    assert refusal(session.call, "turn.prompt", turnId="other")[0] == "not_found"
