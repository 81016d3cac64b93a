"""The listening sockets: those that systemd passes, and the daemon's own for the rest."""

import ipaddress
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...protocol.home import Home
from ..config import Server
from ..system.home_lock import is_gone

_FIRST_PASSED = 3
_NEARBY_PORTS = 20


class CannotListen(Exception):
    pass


def take_activated() -> list[socket.socket]:
    """The sockets that systemd has passed, as sd_listen_fds(3) describes. No child inherits them."""
    pid, count, _ = (os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS", "FDNAMES"))
    if pid != str(os.getpid()) or not count.isdecimal():
        return []
    passed = []
    for descriptor in range(_FIRST_PASSED, _FIRST_PASSED + int(count)):
        with suppress(OSError):
            listener = socket.socket(fileno=descriptor)
            listener.set_inheritable(False)
            if listener.type == socket.SOCK_STREAM and listener.getsockopt(
                socket.SOL_SOCKET, socket.SO_ACCEPTCONN
            ):
                passed.append(listener)
                continue
        raise CannotListen(
            f"Descriptor {descriptor} is not listening. The socket unit needs ListenStream= and Accept=no."
        )
    return passed


@contextmanager
def listen_on_tcp(passed: list[socket.socket], server: Server) -> Iterator[list[socket.socket]]:
    """Yield the TCP sockets that systemd passed or, if there are none, a newly bound socket."""
    given = [listener for listener in passed if listener.family != socket.AF_UNIX]
    for listener in given:
        # The config's safety check covers only `listen`. Any other non-loopback address may expose the token.
        address = listener.getsockname()[0]
        if address != server.host and not ipaddress.ip_address(address).is_loopback:
            raise CannotListen(
                f"The socket unit listens on {address}, which is not loopback. "
                "Give the same address as `listen` under [server] in config.toml."
            )
    if given:
        yield given
    else:
        with bind_tcp(server) as listener:
            yield [listener]


@contextmanager
def listen_on_unix(passed: list[socket.socket], home: Home) -> Iterator[list[socket.socket]]:
    """Yield the passed Unix sockets, whose files systemd owns. Bind the home's socket if it is not passed."""
    given = [listener for listener in passed if listener.family == socket.AF_UNIX]
    names = [name for listener in given if isinstance(name := listener.getsockname(), str)]
    if home.socket.exists() and home.socket.resolve() in (Path(name).resolve() for name in names):
        yield given
    else:
        with _bind_unix(home) as listener:
            yield [listener, *given]


def bind_tcp(server: Server) -> socket.socket:
    host, port = server.host, server.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if server.any_port:
        # Another user's daemon may have the default port. The next ones are tried in order, so that this
        # daemon comes back at the same address after a restart.
        for nearby in range(port, port + _NEARBY_PORTS):
            with suppress(OSError):
                return socket.create_server((host, nearby), family=family, backlog=socket.SOMAXCONN)
        port = 0
    try:
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as exc:
        cause = (exc.strerror or str(exc)).partition(" (")[0]
        raise CannotListen(
            f"Cannot listen on {host}:{port}: {cause}. Choose another `listen` under [server] in config.toml."
        ) from None


@contextmanager
def _bind_unix(home: Home) -> Iterator[socket.socket]:
    """Bind the home's socket. The caller holds the home's lock, so an existing socket is a dead daemon's."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            home.socket.unlink(missing_ok=True)
            with home.socket_address() as address:
                listener.bind(address)
            home.socket.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
            identity = home.socket.stat()
        except OSError as exc:
            raise CannotListen(f"Cannot listen on {home.socket}: {exc.strerror or exc}.") from None
        try:
            yield listener
        finally:
            if not is_gone(home.socket, identity):
                home.socket.unlink(missing_ok=True)


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With no password given, OpenSSL would wait for one on the terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as exc:
        fault = (
            "they must be a matching pair in PEM, with no password" if isinstance(exc, ssl.SSLError) else None
        )
        raise CannotListen(
            f"Cannot use the certificate {certificate} with the key {key or certificate}: "
            f"{fault or exc.strerror}. Correct `tls_certificate` and `tls_key` in config.toml."
        ) from None
    return context
