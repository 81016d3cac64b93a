"""The listening sockets."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...protocol.home import Home


class CannotListen(Exception):
    pass


@contextmanager
def listen_on_tcp(host: str, port: int) -> Iterator[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as exc:
        cause = (exc.strerror or str(exc)).partition(" (")[0]
        raise CannotListen(
            f"Cannot listen on {host}:{port}: {cause}. Choose another `listen` under [server] in config.toml."
        ) from None
    with listener:
        yield listener


@contextmanager
def listen_on_unix(home: Home) -> Iterator[socket.socket]:
    """The caller holds the home's lock, so a socket that is already there is a dead daemon's."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            home.socket.unlink(missing_ok=True)
            with home.socket_address() as address:
                listener.bind(address)
            home.socket.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
        except OSError as exc:
            raise CannotListen(f"Cannot listen on {home.socket}: {exc.strerror or exc}.") from None
        try:
            yield listener
        finally:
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
