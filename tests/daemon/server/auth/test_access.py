import socket
from urllib.parse import urlsplit

import pytest

from support.daemon import PATIENCE, Connection


def status(daemon, head):
    with socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port), PATIENCE) as connection:
        connection.sendall(head.encode())
        return int(connection.recv(4096).split()[1])


def handshake(daemon, target="/rpc", **changes):
    address = urlsplit(daemon.url).netloc
    headers = {
        "Host": address,
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
        "Sec-WebSocket-Version": "13",
        "Authorization": "Bearer {token}",
    } | changes
    lines = [
        f"GET {target} HTTP/1.1",
        *(f"{name}: {value}" for name, value in headers.items() if value),
        "",
        "",
    ]
    return status(daemon, "\r\n".join(lines).format(token=daemon.token, address=address))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 101),
        ({"Authorization": "bearer {token}"}, 101),
        ({"Host": "localhost:9"}, 101),
        ({"Origin": "http://{address}"}, 101),
        ({"Origin": "https://friend.example"}, 101),
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": "Bearer wröng"}, 401),
        ({"Authorization": "Basic {token}"}, 401),
        ({"Authorization": None, "target": "/rpc?token={token}"}, 401),
        ({"Authorization": None, "Sec-WebSocket-Protocol": "turnkeeper.bearer.wrong"}, 401),
        ({"Origin": "https://stranger.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"target": "/elsewhere"}, 404),
        ({"Upgrade": None, "Connection": None, "Sec-WebSocket-Key": None}, 426),
        ({"Sec-WebSocket-Version": "8"}, 426),
        ({"Host": None}, 400),
        ({"Cookie": "x" * 100_000}, 431),
    ],
)
def test_handshake(daemon, changes, expected):
    assert handshake(daemon, **changes) == expected


def test_bytes_that_are_not_http_are_refused(daemon):
    assert status(daemon, "\x16\x03\x01 hello\r\n\r\n") == 400


@pytest.mark.parametrize("plain", [["turnkeeper"], []])
def test_browser_gives_the_token_as_a_subprotocol(daemon, plain):
    bearer = f"turnkeeper.bearer.{daemon.token}"
    opened = daemon.socket(additional_headers={}, subprotocols=[bearer, *plain])
    assert opened.subprotocol == [*plain, bearer][0]
    assert Connection(opened).call("daemon.info")["pid"] == daemon.process.pid
