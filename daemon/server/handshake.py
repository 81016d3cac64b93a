"""Takes a fresh connection as far as an open WebSocket, or answers it in plain HTTP."""

import secrets
import socket
from collections.abc import Collection
from http import HTTPStatus

import h11
import trio
import trio_websocket
from attrs import frozen

from ...protocol.limits import CLIENT_MESSAGE_BYTES
from ...protocol.version import VERSION, VERSION_HEADER
from .auth.access import BEARER_SUBPROTOCOL, SUBPROTOCOL, Denied, check_owner, header, subprotocols
from .control import DaemonControl
from .outgoing import Outgoing
from .web import site

_HEAD_BYTES = 16 * 1024
_READ_BYTES = 64 * 1024


class ClientStream(trio.abc.ReceiveStream):
    """What a client sends, starting again with the HTTP head that has been read already."""

    def __init__(self, stream: trio.abc.ReceiveStream, read: bytes) -> None:
        self._stream = stream
        self._read = read
        self.last_received = trio.current_time()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if not self._read:
            received = await self._stream.receive_some(max_bytes)
            self.last_received = trio.current_time()
            return received
        await trio.lowlevel.checkpoint()
        size = max_bytes or len(self._read)
        data, self._read = self._read[:size], self._read[size:]
        return data

    async def aclose(self) -> None:
        await self._stream.aclose()


@frozen
class AcceptedClient:
    """A client that has been let in."""

    websocket: trio_websocket.WebSocketConnection
    incoming: ClientStream
    outgoing: Outgoing
    request: h11.Request
    #: Whether the client came through the Unix socket, and so is the owner.
    local: bool

    @property
    def path(self) -> bytes:
        return self.request.target.partition(b"?")[0]


async def _read_head(stream: trio.abc.ReceiveStream) -> tuple[h11.Request, bytes]:
    # trio-websocket could read the head, but it hides the Host header and cannot answer plain HTTP.
    parser, read = h11.Connection(h11.SERVER, _HEAD_BYTES), b""
    try:
        while (event := parser.next_event()) is h11.NEED_DATA:
            data = bytes(await stream.receive_some(_HEAD_BYTES))
            parser.receive_data(data)
            read += data
    except h11.RemoteProtocolError as exc:
        raise Denied(HTTPStatus(exc.error_status_hint), "That is not a valid HTTP request.") from None
    if not isinstance(event, h11.Request):
        raise trio.BrokenResourceError
    return event, read


def _check_encoding(request: h11.Request) -> None:
    # wsproto decodes these headers, and does not handle a failure.
    try:
        for name, value in request.headers:
            if name in (b"host", b"connection") or name.startswith(b"sec-websocket-"):
                value.decode("idna" if name == b"host" else "ascii")
    except UnicodeError:
        raise Denied(HTTPStatus.BAD_REQUEST, "A WebSocket's headers must be in ASCII.") from None


async def accept_websocket(
    stream: trio.abc.Stream, control: DaemonControl, paths: Collection[bytes], nursery: trio.Nursery
) -> AcceptedClient | None:
    """Returns None if the client was answered in plain HTTP. The WebSocket's tasks run in `nursery`."""
    local = isinstance(stream, trio.SocketStream) and stream.socket.family == socket.AF_UNIX
    head_only = False
    try:
        request, read = await _read_head(stream)
        head_only = request.method == b"HEAD"
        if (path := request.target.partition(b"?")[0]) not in paths:
            reply = site.answer(request, control.access, stream)
            await stream.send_all(reply.encode(head_only=head_only))
            return None
        if local:
            assert isinstance(stream, trio.SocketStream)
            check_owner(stream)
        else:
            control.access.check(request)
            control.access.check_user(request, stream)
        if not header(request, b"sec-websocket-key"):
            raise Denied(HTTPStatus.UPGRADE_REQUIRED, "This endpoint speaks WebSocket only.")
        _check_encoding(request)
    except Denied as denied:
        await stream.send_all(site.HttpReply.refusing(denied).encode(head_only=head_only))
        return None
    incoming, outgoing = ClientStream(stream, read), Outgoing(stream)
    nursery.start_soon(outgoing.keep_writing)
    proposal = await trio_websocket.wrap_server_stream(
        nursery,
        trio.StapledStream(outgoing, incoming),
        max_message_size=CLIENT_MESSAGE_BYTES,
        receive_buffer_size=_READ_BYTES,
    )
    # A browser hangs up unless one of its subprotocols is chosen. The plain name sorts first.
    ours = [
        name for name in subprotocols(request) if name == SUBPROTOCOL or name.startswith(BEARER_SUBPROTOCOL)
    ]
    headers = [(VERSION_HEADER, VERSION.encode())]
    if path == b"/acp":  # ACP's transport asks for this header.
        headers.append((b"acp-connection-id", secrets.token_hex(16).encode()))
    websocket = await proposal.accept(subprotocol=min(ours, default=None), extra_headers=headers)
    return AcceptedClient(websocket, incoming, outgoing, request, local)
