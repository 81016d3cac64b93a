"""Who may open a WebSocket."""

import hmac
import os
import socket
import struct
from http import HTTPStatus

import h11
import trio
from attrs import frozen

SUBPROTOCOL = "turnkeeper"
#: Browsers cannot set headers on a WebSocket, so they offer the token as a subprotocol.
BEARER_SUBPROTOCOL = "turnkeeper.bearer."


class Denied(Exception):
    def __init__(self, status: HTTPStatus, advice: str) -> None:
        super().__init__(advice)
        self.status = status


def header(request: h11.Request, name: bytes) -> list[str]:
    return [value.decode("latin-1") for other, value in request.headers if other == name]


def subprotocols(request: h11.Request) -> list[str]:
    return [name.strip() for line in header(request, b"sec-websocket-protocol") for name in line.split(",")]


@frozen
class Access:
    token: str
    #: Names only, since a tunnel changes the port. It is the name that DNS rebinding cannot hide.
    hosts: frozenset[str]
    origins: frozenset[str]

    @classmethod
    def for_address(cls, host: str, port: int, token: str, allowed_origins: frozenset[str]) -> "Access":
        """`host` is as it stands in a URL."""
        own = {f"http://{name}:{port}" for name in (host, "localhost")}
        return cls(token, frozenset({host, "localhost", "127.0.0.1", "[::1]"}), allowed_origins | own)

    def check(self, request: h11.Request, stream: trio.SocketStream) -> None:
        if stream.socket.family == socket.AF_UNIX:
            _check_owner(stream)
            return
        host = "".join(header(request, b"host")).lower()
        name, _, port = host.rpartition(":")
        if (name if port.isdigit() else host) not in self.hosts:
            raise Denied(HTTPStatus.FORBIDDEN, "Unknown Host. Connect to the daemon's loopback address.")
        if any(origin.lower() not in self.origins for origin in header(request, b"origin")):
            raise Denied(HTTPStatus.FORBIDDEN, "Unknown Origin. Add it to `allowed_origins` in config.toml.")

        credentials = (value.partition(" ") for value in header(request, b"authorization"))
        offered = [token.strip() for scheme, _, token in credentials if scheme.lower() == "bearer"]
        offered += [
            name.removeprefix(BEARER_SUBPROTOCOL)
            for name in subprotocols(request)
            if name.startswith(BEARER_SUBPROTOCOL)
        ]
        if not any(hmac.compare_digest(token.encode(), self.token.encode()) for token in offered):
            advice = "Send the contents of the daemon's `token` file as `Authorization: Bearer <token>`."
            raise Denied(HTTPStatus.UNAUTHORIZED, advice)


def _check_owner(stream: trio.SocketStream) -> None:
    # The modes of the socket and its folder already keep others out. This is a second lock.
    if hasattr(socket, "SO_PEERCRED"):
        layout = struct.Struct("iII")
        _, uid, _ = layout.unpack(
            stream.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size)
        )
        if uid not in (os.getuid(), 0):
            raise Denied(HTTPStatus.FORBIDDEN, "This daemon belongs to another user.")
