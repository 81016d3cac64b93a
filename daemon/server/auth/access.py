"""Who may open a WebSocket."""

import hmac
import os
import socket
from http import HTTPStatus
from ipaddress import ip_address

import h11
import trio
from attrs import field, frozen

from ....protocol import platform
from ....protocol.methods import Link
from ...config import Server
from .browsers import Browsers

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


def bearers(request: h11.Request) -> list[str]:
    """The tokens and credentials that a request offers."""
    credentials = (value.partition(" ") for value in header(request, b"authorization"))
    named = (name for name in subprotocols(request) if name.startswith(BEARER_SUBPROTOCOL))
    return [
        *(token.strip() for scheme, _, token in credentials if scheme.lower() == "bearer"),
        *(name.removeprefix(BEARER_SUBPROTOCOL) for name in named),
    ]


@frozen
class Access:
    token: str
    settings: Server
    #: The address that the daemon is really bound to. The host is in its URL form, so IPv6 is in brackets.
    host: str
    port: int
    browsers: Browsers
    #: The ports of other machines' loopback that `web --host` has forwarded here.
    tunnel_ports: set[int] = field(factory=set)

    @property
    def url(self) -> str:
        """The URL at which clients on this machine reach the daemon."""
        host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(self.host, self.host)
        return f"{'wss' if self.settings.tls else 'ws'}://{host}:{self.port}"

    def console_link(self) -> Link:
        # The code is in the fragment, which a browser sends to no server.
        code = self.browsers.invite()
        return {"url": f"http{self.url.removeprefix('ws')}/#code={code}", "code": code}

    def check_host(self, request: h11.Request) -> None:
        """Check the Host's name, which exposes DNS rebinding. Ignore its port, which a tunnel changes."""
        host = "".join(header(request, b"host")).lower()
        name, _, port = host.rpartition(":")
        if (name if port.isdigit() else host) not in self._own_hosts | {"127.0.0.1", "[::1]"}:
            raise Denied(HTTPStatus.FORBIDDEN, "Unknown Host. Add it to `allowed_hosts` in config.toml.")

    def check_origin(self, request: h11.Request) -> None:
        scheme, usual = ("https", 443) if self.settings.tls else ("http", 80)
        own = {f"{scheme}://{host}:{self.port}".removesuffix(f":{usual}") for host in self._own_hosts}
        own |= {f"{scheme}://127.0.0.1:{port}" for port in self.tunnel_ports}
        if any(o.lower() not in own | self.settings.allowed_origins for o in header(request, b"origin")):
            raise Denied(HTTPStatus.FORBIDDEN, "Unknown Origin. Add it to `allowed_origins` in config.toml.")

    @property
    def _own_hosts(self) -> set[str]:
        return {self.url.partition("//")[2].rpartition(":")[0], "localhost", *self.settings.allowed_hosts}

    def check(self, request: h11.Request) -> None:
        """Check the Host, the Origin and the token of a WebSocket request over TCP."""
        self.check_host(request)
        self.check_origin(request)
        if not any(self._is_token(offer) or self.browsers.knows(offer) for offer in bearers(request)):
            advice = "Send the contents of the daemon's `token` file as `Authorization: Bearer <token>`."
            raise Denied(HTTPStatus.UNAUTHORIZED, advice)

    def _is_token(self, offer: str) -> bool:
        return hmac.compare_digest(offer.encode(), self.token.encode())

    def check_user(self, request: h11.Request, stream: trio.abc.Stream) -> None:
        """Refuse the token, or a browser's credential, in the hands of another user of this machine.

        Whoever takes the port while the daemon is down is sent both, by the clients that reconnect.
        """
        for offer in bearers(request):
            if self.browsers.knows(offer) and not self.browsers.belongs_to(offer, tcp_user(stream)):
                raise Denied(HTTPStatus.UNAUTHORIZED, "Run `turnkeeper web` for a new link.")
            if self._is_token(offer) and not self.settings.allow_other_users and _is_stranger(stream):
                advice = (
                    "This daemon belongs to another user, who can set `allow_other_users` in config.toml."
                )
                raise Denied(HTTPStatus.FORBIDDEN, advice)


def _is_stranger(stream: trio.abc.Stream) -> bool:
    """Whether a connection with no TLS comes from loopback, and is not known to be the owner's or root's.

    An unknown user counts as a stranger: a client can hide its uid by closing its socket once it has written.
    """
    if not isinstance(stream, trio.SocketStream):
        return False
    try:
        local = ip_address(stream.socket.getpeername()[0]).is_loopback
    except OSError:
        return True
    return local and tcp_user(stream) not in (os.getuid(), 0)


def tcp_user(stream: trio.abc.Stream) -> int | None:
    """The uid at the other end of a connection, or None if that is on another machine."""
    plain = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
    if isinstance(plain, trio.SocketStream) and plain.socket.family != socket.AF_UNIX:
        return platform.current.tcp_peer_uid(plain.socket)
    return None


def check_owner(stream: trio.SocketStream) -> None:
    # The modes of the socket and its folder already keep others out. This is a second check.
    if platform.current.peer_uid(stream.socket) not in (os.getuid(), 0, None):
        raise Denied(HTTPStatus.FORBIDDEN, "This daemon belongs to another user.")
