"""The proxy, between a client and a server of the test's own on loopback."""

import socket
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
import trio.testing

from turnkeeper.providers.confinement import Network
from turnkeeper.providers.sandbox import proxy

pytestmark = pytest.mark.trio


async def echo(stream):
    async for data in stream:
        await stream.send_all(data)


@asynccontextmanager
async def serving(handler, limit=proxy.CONNECTIONS):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(proxy.serve, listener, handler, limit)
            yield listener.getsockname()[1]
            nursery.cancel_scope.cancel()


async def exchange(port, data):
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(data.encode())
        await stream.send_eof()
        return b"".join([part async for part in stream]).decode()


async def through(network, request):
    refused = []
    async with serving(echo) as server, serving(proxy.Proxy(network, refused.append)) as port:
        replies = [await exchange(port, request.replace("PORT", str(server))) for _ in range(2)]
    return replies[1].replace(str(server), "PORT"), refused


async def test_tunnel_carries_what_came_with_its_head():
    reply = await through(Network(["localhost"]), "CONNECT localhost:PORT HTTP/1.0\r\n\r\nhello")
    assert reply == ("HTTP/1.1 200 Connection established\r\n\r\nhello", [])


async def test_plain_request_goes_to_the_host_of_its_url_whatever_its_header_says():
    request = "POST http://localhost:PORT/a?b HTTP/1.1\r\nHost: other\r\nContent-Length: 2\r\n\r\nhi"
    reply, _ = await through(Network(["localhost"]), request)
    assert (
        reply
        == "POST /a?b HTTP/1.1\r\nHost: localhost:PORT\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi"
    )


@pytest.mark.parametrize(
    ("allowed", "host", "why"),
    [
        ([], "localhost", "is not an allowed host"),
        (["*"], "localhost", "has a private address"),
        (["*"], "127.0.0.1", "has a private address"),
        (["*"], "2130706433", "has a private address"),
        (["*"], "[::ffff:7f00:1]", "has a private address"),
    ],
)
async def test_refusal_says_why_and_is_reported_once(allowed, host, why):
    reply, refused = await through(Network(allowed), f"CONNECT {host}:PORT HTTP/1.0\r\n\r\n")
    assert reply.startswith("HTTP/1.1 403 Blocked by Turnkeeper's sandbox") and why in reply
    assert len(refused) == 1 and f"--allow-host {refused[0]}" in reply


async def test_host_that_is_allowed_later_needs_no_restart(tmp_path):
    (file := tmp_path / "hosts").write_text("localhost\n")
    reply, _ = await through(Network(more_hosts=str(file)), "CONNECT localhost:PORT HTTP/1.0\r\n\r\n")
    assert " 200 " in reply


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("GET / HTTP/1.0\r\n\r\n", 400),
        ("\x16\x03\x01\r\n\r\n", 400),
        ("GET http://a@localhost:PORT/ HTTP/1.0\r\n\r\n", 400),
        ("CONNECT localhost:PORT HTTP/1.0\r\nA: " + "a" * proxy.HEAD_BYTES + "\r\n\r\n", 431),
    ],
    ids=["no host", "not HTTP", "a login", "too long"],
)
async def test_bad_request_is_answered(head, status):
    assert (await through(Network(["localhost"]), head))[0].startswith(f"HTTP/1.1 {status} ")


async def test_connection_past_the_limit_waits_for_one_to_close():
    served = []

    async def count(stream):
        served.append(stream)
        await echo(stream)

    async with serving(count, 1) as port:
        with socket.create_connection(("127.0.0.1", port)):
            second = await trio.open_tcp_stream("127.0.0.1", port)
            await second.send_all(b"x")
            await trio.testing.wait_all_tasks_blocked(0.05)
            assert len(served) == 1
        async with second:
            assert await second.receive_some() == b"x"


async def test_bridge_cannot_choose_its_endpoint_or_its_caller(tmp_path):
    request = "GET /rpc HTTP/1.1\r\nHost: a\r\nTurnkeeper-Session: other\r\nSec-WebSocket-Key: k\r\n\r\n"
    with socket.create_server(path := str(tmp_path / "s"), family=socket.AF_UNIX) as daemon:
        async with (
            trio.open_nursery() as nursery,
            serving(partial(proxy.forward_bridge, path, "mine")) as port,
        ):
            nursery.start_soon(proxy.serve, daemon, echo)
            heard = await exchange(port, request)
            nursery.cancel_scope.cancel()
    assert (
        heard.startswith("GET /mcp/sandbox ") and "turnkeeper-session: mine" in heard and "other" not in heard
    )
