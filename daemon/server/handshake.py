"""Takes a fresh connection as far as an open WebSocket, or turns it away with a reason."""

from http import HTTPStatus

import h11
import trio
import trio_websocket

from ...protocol.limits import CLIENT_MESSAGE_BYTES
from .access import BEARER_SUBPROTOCOL, SUBPROTOCOL, Access, Denied, header, subprotocols

_HEAD_BYTES = 16 * 1024
_READ_BYTES = 64 * 1024


class _Rewound(trio.abc.ReceiveStream):
    """A stream with the bytes that were read from it put back."""

    def __init__(self, stream: trio.abc.ReceiveStream, read: bytes) -> None:
        self._stream = stream
        self._read = read

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if not self._read:
            return await self._stream.receive_some(max_bytes)
        await trio.lowlevel.checkpoint()
        size = max_bytes or len(self._read)
        data, self._read = self._read[:size], self._read[size:]
        return data

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _read_head(stream: trio.SocketStream) -> tuple[h11.Request, bytes]:
    # We read the head ourselves because trio-websocket hides Host, and has no answer for plain HTTP.
    parser, read = h11.Connection(h11.SERVER, _HEAD_BYTES), b""
    try:
        while (event := parser.next_event()) is h11.NEED_DATA:
            data = await stream.receive_some(_HEAD_BYTES)
            parser.receive_data(data)
            read += data
    except h11.RemoteProtocolError as exc:
        raise Denied(HTTPStatus(exc.error_status_hint), "That is not a valid HTTP request.") from None
    if not isinstance(event, h11.Request):
        raise trio.BrokenResourceError
    return event, read


async def _turn_away(stream: trio.SocketStream, denied: Denied) -> None:
    body = f"{denied}\n".encode()
    headers = [("content-type", "text/plain"), ("content-length", str(len(body))), ("connection", "close")]
    if denied.status is HTTPStatus.UNAUTHORIZED:
        headers.append(("www-authenticate", "Bearer"))
    writer = h11.Connection(h11.SERVER)
    response = h11.Response(status_code=denied.status, reason=denied.status.phrase, headers=headers)
    await stream.send_all(writer.send(response) + writer.send(h11.Data(body)))


async def shake_hands(
    stream: trio.SocketStream, access: Access, nursery: trio.Nursery
) -> trio_websocket.WebSocketConnection | None:
    """The WebSocket, whose reader runs in `nursery`; or None if the client was turned away."""
    try:
        request, read = await _read_head(stream)
        if request.target.partition(b"?")[0] != b"/rpc":
            raise Denied(HTTPStatus.NOT_FOUND, "This is Turnkeeper. Its WebSocket endpoint is /rpc.")
        access.check(request, stream)
        if not header(request, b"sec-websocket-key"):
            raise Denied(HTTPStatus.UPGRADE_REQUIRED, "/rpc speaks WebSocket only.")
    except Denied as denied:
        await _turn_away(stream, denied)
        return None
    proposal = await trio_websocket.wrap_server_stream(
        nursery,
        trio.StapledStream(stream, _Rewound(stream, read)),
        max_message_size=CLIENT_MESSAGE_BYTES,
        receive_buffer_size=_READ_BYTES,
    )
    # A browser hangs up unless one of its offers is chosen. The one without the token sorts first.
    ours = [
        name for name in subprotocols(request) if name == SUBPROTOCOL or name.startswith(BEARER_SUBPROTOCOL)
    ]
    return await proposal.accept(subprotocol=min(ours, default=None))
