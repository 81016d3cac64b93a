"""Answers plain HTTP: the console's files, and signing in."""

import hashlib
from functools import cache
from http import HTTPStatus
from pathlib import Path
from string import Template

import h11
import trio
from attrs import frozen

from ....protocol.errors import Refused
from ....protocol.text import dumps
from ..auth.access import Access, Denied, bearers, header, tcp_user

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "media-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # These two make markdown.js the only code that can turn a string into elements.
    "require-trusted-types-for 'script'",
    "trusted-types rendered",
)
_HEADERS = (
    ("content-security-policy", "; ".join(_POLICY)),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("connection", "close"),
)


@frozen
class HttpReply:
    status: HTTPStatus
    type: str
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()
    caching: str = "no-store"

    @classmethod
    def refusing(cls, denied: Denied) -> "HttpReply":
        challenge = (("www-authenticate", "Bearer"),) if denied.status is HTTPStatus.UNAUTHORIZED else ()
        return cls(denied.status, "text/plain", f"{denied}\n".encode(), challenge)

    def encode(self, *, head_only: bool = False) -> bytes:
        about = ("content-type", f"{self.type}; charset=utf-8"), ("content-length", str(len(self.body)))
        headers = [*about, ("cache-control", self.caching), *self.headers, *_HEADERS]
        response = h11.Response(status_code=self.status, reason=self.status.phrase, headers=headers)
        return h11.Connection(h11.SERVER).send(response) + (b"" if head_only else self.body)


@cache
def _files() -> dict[bytes, HttpReply]:
    """Map each URL path to its reply. Requests only look here, so a client's text never names a file."""
    paths = sorted(path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _TYPES)
    bodies = {path: path.read_bytes() for path in paths}
    # The folder's name is a hash of the files, so they can be cached for ever and versions never mix.
    folder = f"/console/{hashlib.sha256(b''.join(bodies.values())).hexdigest()[:12]}"
    # Preload the modules, or a browser would discover each only after fetching the one that imports it.
    preloads = "".join(
        f'<link rel="modulepreload" href="{folder}/{p.name}">' for p in paths if p.suffix == ".js"
    )
    files = {}
    for path, body in bodies.items():
        if path.name == "index.html":
            page = Template(body.decode()).substitute(folder=folder, preloads=preloads)
            files[b"/"] = HttpReply(HTTPStatus.OK, "text/html", page.encode())
        else:
            reply = HttpReply(HTTPStatus.OK, _TYPES[path.suffix], body, caching="max-age=31536000, immutable")
            files[f"{folder}/{path.name}".encode()] = reply
    return files


def answer(request: h11.Request, access: Access, stream: trio.abc.Stream) -> HttpReply:
    """Return the reply to a plain HTTP request, or raise `Denied`."""
    access.check_host(request)
    path = request.target.partition(b"?")[0]
    if path == b"/console/login":
        return _log_in(request, access, stream) if request.method == b"POST" else _allow_only("POST")
    if path not in _files():
        raise Denied(HTTPStatus.NOT_FOUND, "This is Turnkeeper. Its console is at /, and its API at /rpc.")
    return _files()[path] if request.method in (b"GET", b"HEAD") else _allow_only("GET, HEAD")


def _allow_only(methods: str) -> HttpReply:
    advice = f"This address takes only {methods}.\n"
    return HttpReply(HTTPStatus.METHOD_NOT_ALLOWED, "text/plain", advice.encode(), (("allow", methods),))


def _log_in(request: h11.Request, access: Access, stream: trio.abc.Stream) -> HttpReply:
    """Trade a code for a credential, or check a credential: a page cannot see why its WebSocket failed."""
    access.check_origin(request)
    invited = access.browsers.spend("".join(header(request, b"turnkeeper-code")))
    known = filter(access.browsers.knows, bearers(request))
    credential = next((one for one in known if access.browsers.belongs_to(one, tcp_user(stream))), None)
    if not credential and not invited:
        raise Denied(HTTPStatus.UNAUTHORIZED, "Run `turnkeeper web` for a new link.")
    try:
        user_agent = "".join(header(request, b"user-agent"))
        credential = credential or access.browsers.admit(user_agent, tcp_user(stream))
    except Refused as refusal:
        raise Denied(HTTPStatus.INSUFFICIENT_STORAGE, str(refusal)) from None
    return HttpReply(HTTPStatus.OK, "application/json", dumps({"credential": credential}).encode())
