"""Serves the sockets that a sandbox's launcher has bound: its only ways to the outside.

The proxy opens no TLS. It connects to the very address that it has checked, so a name cannot change between.
"""

import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import h11
import psutil
import trio

from ...protocol import hosts
from ...protocol.home import socket_address
from ..confinement import Network
from .logins import SharedLogin
from .places import BRIDGE_CALLER, BRIDGE_PATH

#: For each of a sandbox's sockets. A further connection waits until one has closed.
CONNECTIONS, BRIDGE_CONNECTIONS = 128, 16
HEAD_BYTES, HEAD_SECONDS = 16 * 1024, 10
#: How many refused hosts are reported for one process.
REPORTED_HOSTS = 100

_CONNECT_SECONDS = 10
_READ_BYTES = 256 * 1024
_FOR_THE_PROXY = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")

Handler = Callable[[trio.SocketStream], Awaitable[None]]


class _Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        body = f"Turnkeeper's sandbox: {text}\n"
        # Many clients show only the status line of a reply to CONNECT.
        phrase = "Blocked by Turnkeeper's sandbox" if status == 403 else HTTPStatus(status).phrase
        fields = f"Content-Type: text/plain\r\nContent-Length: {len(body.encode())}\r\nConnection: close"
        self.reply = f"HTTP/1.1 {status} {phrase}\r\n{fields}\r\n\r\n{body}".encode()


async def serve(listener: socket.socket, handler: Handler, limit: int = CONNECTIONS) -> None:
    room, accepting = trio.Semaphore(limit), trio.socket.from_stdlib_socket(listener)

    async def attend(connection: trio.socket.SocketType) -> None:
        with connection, suppress(OSError, trio.BrokenResourceError):
            client = trio.SocketStream(connection)
            try:
                await handler(client)
            except _Refusal as refusal:
                with trio.move_on_after(1):
                    await client.send_all(refusal.reply)
                    await client.send_eof()
                    async for _ in client:  # Closing with input unread would lose the reply.
                        pass
        room.release()

    with accepting:
        async with trio.open_nursery() as nursery:
            while True:
                await room.acquire()
                try:
                    nursery.start_soon(attend, (await accepting.accept())[0])
                except OSError:
                    room.release()
                    await trio.sleep(0.1)  # This process is out of descriptors for now.


async def relay(client: trio.SocketStream, server: trio.SocketStream, first: bytes = b"") -> None:
    async def copy(source: trio.SocketStream, sink: trio.SocketStream, data: bytes) -> None:
        try:
            while data := data or await source.receive_some(_READ_BYTES):
                await sink.send_all(data)
                data = b""
            await sink.send_eof()
        except trio.BrokenResourceError:
            nursery.cancel_scope.relative_deadline = 1  # The other way may still hold an error's text.

    async with trio.open_nursery() as nursery:
        nursery.start_soon(copy, client, server, first)
        nursery.start_soon(copy, server, client, b"")


async def _read_head(client: trio.SocketStream) -> tuple[h11.Request, bytes]:
    """Returns the request, and the bytes that came after its head."""
    data = b""
    with trio.move_on_after(HEAD_SECONDS):
        while b"\r\n\r\n" not in data and len(data) < HEAD_BYTES:
            if not (more := await client.receive_some(HEAD_BYTES - len(data))):
                raise trio.BrokenResourceError
            data += more
    if b"\r\n\r\n" not in data:
        limits = f"a request's head must be at most {HEAD_BYTES} bytes, and come within {HEAD_SECONDS} s."
        raise _Refusal(431 if len(data) >= HEAD_BYTES else 408, limits)
    (parser := h11.Connection(h11.SERVER)).receive_data(data)
    with suppress(h11.RemoteProtocolError):
        if isinstance(request := parser.next_event(), h11.Request):
            return request, parser.trailing_data[0]
    raise _Refusal(400, "that is not an HTTP request.")


def _head(line: bytes, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"\r\n".join([line, *map(b": ".join, headers), b"", b""])


async def _connect(addresses: Iterable[str], port: int) -> trio.SocketStream:
    failure = OSError("it did not answer in time")
    for address in addresses:
        with trio.move_on_after(_CONNECT_SECONDS):
            try:
                return await trio.open_tcp_stream(address, port)
            except OSError as exc:
                failure = exc
    raise failure


def _is_elsewhere(address: str) -> bool:
    """A public address may be this machine's own, where servers listen that a firewall shields."""
    own = (one.address for card in psutil.net_if_addrs().values() for one in card)
    return hosts.is_public(address) and address.removeprefix("::ffff:") not in own


class Proxy:
    def __init__(
        self, network: Network, refused: Callable[[str], None], logins: Sequence[SharedLogin] = ()
    ) -> None:
        """`refused` is told once of each host that is refused."""
        self._network = network
        self._refused = refused
        self._logins = logins
        self._reported = set[str]()

    async def __call__(self, client: trio.SocketStream) -> None:
        request, rest = await _read_head(client)
        tunnel = request.method == b"CONNECT"
        authority, _, path = request.target.removeprefix(b"http://").partition(b"/")
        try:
            host, port = hosts.split(authority.decode())
        except ValueError:
            raise _Refusal(400, "this is a proxy. Send CONNECT HOST:PORT, or a whole http:// URL.") from None
        port = port or (443 if tunnel else 80)
        try:
            addresses = await self._addresses(host, port)
            if not all([await login.may_connect(host) for login in self._logins]):
                raise _Refusal(503, "another agent has just refreshed this login. Read its file again.")
            server = await _connect(addresses, port)
        except OSError as exc:
            raise _Refusal(502, f"{host} is allowed, but could not be reached: {exc}.") from None
        async with server:
            if tunnel:
                await client.send_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                # The client would send its next request here too, though that may be for another host.
                kept = (
                    field for field in request.headers.raw_items() if field[0].lower() not in _FOR_THE_PROXY
                )
                line = b"%s /%s HTTP/%s" % (request.method, path, request.http_version)
                rest = _head(line, [(b"Host", authority), *kept, (b"Connection", b"close")]) + rest
            await relay(client, server, rest)

    async def _addresses(self, host: str, port: int) -> list[str]:
        """A name that is not listed is never looked up, since a look-up can carry data out."""
        patterns = list(self._network.hosts)
        if self._network.more_hosts and hosts.listing(patterns, host, port) != "exact":
            with suppress(FileNotFoundError):
                patterns += Path(self._network.more_hosts).read_text().split()
        if not (listing := hosts.listing(patterns, host, port)):
            raise self._refusal(host, "is not an allowed host")
        found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if listing != "exact" and not all(map(_is_elsewhere, addresses)):
            raise self._refusal(host, "has a private address, and is not listed by its exact name")
        return addresses

    def _refusal(self, host: str, why: str) -> _Refusal:
        if (host := hosts.joined(host)) not in self._reported and len(self._reported) < REPORTED_HOSTS:
            self._reported.add(host)
            self._refused(host)
        return _Refusal(403, f"{host} {why}. Only the user can allow it, with `--allow-host {host}`.")


async def forward_port(port: int, client: trio.SocketStream) -> None:
    async with await _connect(["127.0.0.1", "::1"], port) as server:
        await relay(client, server)


async def forward_bridge(daemon: str, session_id: str, client: trio.SocketStream) -> None:
    """The request is written here, so that nothing inside can choose the endpoint or the caller."""
    request, rest = await _read_head(client)
    headers = [
        *((b"host", b"localhost"), (b"connection", b"upgrade"), (b"upgrade", b"websocket")),
        *(field for field in request.headers if field[0] in (b"sec-websocket-key", b"sec-websocket-version")),
        (BRIDGE_CALLER, session_id.encode()),
    ]
    with trio.socket.socket(socket.AF_UNIX) as connection:
        with socket_address(Path(daemon)) as address:
            await connection.connect(address)
        first = _head(b"GET %s HTTP/1.1" % BRIDGE_PATH, headers) + rest
        await relay(client, trio.SocketStream(connection), first)
