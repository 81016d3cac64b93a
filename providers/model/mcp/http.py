"""An MCP server on streamable HTTP, with or without a session."""

import base64
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import httpx
import trio

from ....protocol import jsonrpc
from ....protocol.acp import dig
from ....protocol.limits import AGENT_LINE_BYTES
from ....protocol.lines import LineTooLong
from ....protocol.text import JsonObject, clip, dumps
from ...shapes import by_name
from ...translation.common import field
from ..endpoint import http_client, read_some
from ..peer import Answer, Hangup, NotSent
from ..sse import SseReader
from .transport import EXIT_SECONDS, UNSUPPORTED_VERSION, VERSION_KEY, OnNotification, cancelled, reply_to

_HEADER_MISMATCH = -32020
_REDIRECTS = 2
_ERROR_BYTES = 64 * 1024
#: Failed connections in a row, after which a request's stream is given up.
_RESUME_ATTEMPTS = 3
_SHORTEST_WAIT, _LONGEST_WAIT = 0.05, 60
_UNREADABLE = (httpx.HTTPError, jsonrpc.Malformed, LineTooLong)

#: For each header's name, the path to the argument that it repeats.
Mirrored: TypeAlias = dict[str, tuple[str, ...]]

_ANNOTATION = "x-mcp-header"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PLAIN_VALUE = re.compile(r"(?!=\?base64\?.*\?=$)([!-~]([ -~]*[!-~])?)?")


def _is_stream(response: httpx.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "").lower()


async def _refusal(response: httpx.Response, request: jsonrpc.Request, *, in_session: bool) -> Answer:
    """Return the error in a response with a bad status, or raise if the request itself was not answered."""
    what = f"HTTP {response.status_code}"
    with suppress(jsonrpc.Malformed):
        if isinstance(failure := jsonrpc.decode(await read_some(response, _ERROR_BYTES)), jsonrpc.Failure):
            # Connecting again cures a lost session, and the two errors of a server that has been replaced.
            outdated = failure.code in (_HEADER_MISMATCH, UNSUPPORTED_VERSION)
            if failure.id == request.id and not in_session and not (outdated and "name" in request.params):
                return failure
            what += f": {clip(failure.message)}"
    raise (Hangup if response.is_server_error else NotSent)(what)


class Http:
    def __init__(self, server: JsonObject, on_notification: OnNotification) -> None:
        self._url = server["url"]
        self._on_notification = on_notification
        self._client = http_client(self._url)
        self._headers = {**by_name(server.get("headers")), "accept": "application/json, text/event-stream"}
        self._calls = jsonrpc.Calls[bool]()
        self._mirrored: dict[str, Mirrored] = {}
        self._shook_hands = False

    async def initialized(self, version: str) -> None:
        """Finish the handshake."""
        self._shook_hands = True
        self._headers["mcp-protocol-version"] = version
        await self._tell(jsonrpc.Notification("notifications/initialized"))

    def usable(self, tools: list[JsonObject]) -> list[JsonObject]:
        """Take note of the server's tools, and return those that this transport can call."""
        if self._shook_hands:
            return tools
        found = {tool["name"]: mirrored(tool.get("inputSchema")) for tool in tools}
        self._mirrored = {name: paths for name, paths in found.items() if paths is not None}
        return [tool for tool in tools if tool["name"] in self._mirrored]

    async def aclose(self) -> None:
        if "mcp-session-id" in self._headers:
            with trio.move_on_after(EXIT_SECONDS), suppress(httpx.HTTPError):
                await self._client.delete(self._url, headers=self._headers)
        await self._client.aclose()

    async def call(self, method: str, params: JsonObject) -> Answer:
        """Raises `NotSent` if the server certainly did not act on the request, and otherwise `Hangup`."""
        request, reader = self._calls.make(method, params, True), SseReader()
        try:
            return await self._post(request, reader) or await self._resume(reader)
        except _UNREADABLE as exc:
            raise Hangup(type(exc).__name__) from None
        except trio.Cancelled:
            # With no handshake, closing the stream is what cancels a request.
            if self._shook_hands:
                with trio.move_on_after(0.2, shield=True):
                    await self._tell(cancelled(request.id))
            raise

    async def listen(self) -> None:
        """After a handshake, take the messages that belong to no request, for as long as any can come."""
        await self._follow(SseReader(), math.inf)

    async def _tell(self, message: jsonrpc.Message) -> None:
        with suppress(httpx.HTTPError):
            await self._client.post(self._url, headers=self._headers, content=jsonrpc.encode(message))

    async def _post(
        self, request: jsonrpc.Request, reader: SseReader, redirects: int = _REDIRECTS
    ) -> Answer | None:
        """Send a request. Returns None if its response ended with no answer."""
        version = field(request.params.get("_meta"), VERSION_KEY, str)
        sent = self._headers | (_headers_of(request, version, self._mirrored) if version else {})
        body = jsonrpc.encode(request)
        try:
            async with self._client.stream("POST", self._url, headers=sent, content=body) as response:
                # Follow a redirect only to the same server, since the headers may hold a key.
                target = response.next_request.url if response.next_request else None
                origin = response.url.scheme, response.url.netloc
                same_server = target and (target.scheme, target.netloc) == origin
                if response.status_code in (307, 308) and same_server and redirects:
                    self._url = str(target)
                    return await self._post(request, reader, redirects - 1)
                if not response.is_success:
                    return await _refusal(response, request, in_session=self._shook_hands)
                if request.method == "initialize" and (session := response.headers.get("mcp-session-id")):
                    self._headers["mcp-session-id"] = session
                if _is_stream(response):
                    return await self._read(response, reader)
                return await self._take(await read_some(response, AGENT_LINE_BYTES))
        except httpx.ConnectError:
            raise NotSent("it cannot be reached") from None

    async def _resume(self, reader: SseReader) -> Answer:
        """Wait for the answer on new connections. The request is never sent again: it may have run."""
        if reader.last_id:
            await trio.sleep(max(_SHORTEST_WAIT, reader.retry))
            if answer := await self._follow(reader, _RESUME_ATTEMPTS):
                return answer
        raise Hangup("it sent no answer")

    async def _follow(self, reader: SseReader, attempts: float) -> Answer | None:
        """Read streams opened with GET, each from after the last event seen, until one brings an answer."""
        failures = 0
        while failures < attempts:
            failures += 1
            reader.reconnect()
            sent = httpx.Headers(self._headers)
            if reader.last_id:
                sent.update({b"last-event-id": reader.last_id})
            with suppress(*_UNREADABLE):
                async with self._client.stream("GET", self._url, headers=sent) as response:
                    if _is_stream(response):
                        failures = 0
                        if answer := await self._read(response, reader):
                            return answer
                    elif not response.is_server_error:
                        break  # The server offers no such stream, or has ended the session.
            await trio.sleep(max(_SHORTEST_WAIT, reader.retry, min(2**failures - 1, _LONGEST_WAIT)))
        return None

    async def _read(self, response: httpx.Response, reader: SseReader) -> Answer | None:
        """Take a stream's messages until it brings an answer, ends or breaks."""
        with suppress(httpx.TransportError):
            async for data in response.aiter_bytes():
                for event in filter(None, reader.feed(data)):
                    if answer := await self._take(event):
                        return answer
        return None

    async def _take(self, text: str) -> Answer | None:
        message = jsonrpc.decode(text)
        if isinstance(message, jsonrpc.Request):
            await self._tell(reply_to(message))
        elif isinstance(message, jsonrpc.Notification):
            self._on_notification(message)
        elif self._calls.settle(message):
            return message
        return None


def _annotated(schema: object, path: tuple[str, ...]) -> Iterator[tuple[Any, tuple[str, ...]]]:
    for name, inner in (field(schema, "properties", dict) or {}).items():
        if isinstance(inner, dict) and _ANNOTATION in inner:
            yield inner, (*path, name)
        yield from _annotated(inner, (*path, name))


def _annotations(value: object) -> int:
    if isinstance(value, dict):
        return isinstance(value.get(_ANNOTATION), str) + sum(map(_annotations, value.values()))
    return sum(map(_annotations, value)) if isinstance(value, list) else 0


def mirrored(schema: object) -> Mirrored | None:
    """The arguments that a tool wants in headers, or None if its annotations break the rules."""
    found: Mirrored = {}
    for inner, path in _annotated(schema, ()):
        name = field(inner, _ANNOTATION, str) or ""
        if not _HEADER_NAME.fullmatch(name) or inner.get("type") in ("number", "object", "array"):
            return None
        found[f"mcp-param-{name.lower()}"] = path
    # The counts differ if a name is used twice, or on anything but a property.
    return found if len(found) == _annotations(schema) else None


def _header_value(value: object) -> str:
    text = value if isinstance(value, str) else dumps(value)
    return text if _PLAIN_VALUE.fullmatch(text) else f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _headers_of(request: jsonrpc.Request, version: str, tools: dict[str, Mirrored]) -> dict[str, str]:
    """The headers that repeat parts of a request, which MCP requires from revision 2026-07-28."""
    headers = {"mcp-protocol-version": version, "mcp-method": request.method}
    if request.method == "tools/call":
        headers["mcp-name"] = _header_value(name := request.params["name"])
        for header, path in tools.get(name, {}).items():
            if (value := dig(request.params["arguments"], *path)) is not None:
                headers[header] = _header_value(value)
    return headers
