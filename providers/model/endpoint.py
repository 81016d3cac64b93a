"""One streaming request to the model, over HTTP."""

import re
from contextlib import suppress

import httpx
import trio
from attrs import evolve

from ...protocol.errors import first_cause
from ...protocol.hosts import leads_to_this_machine
from ...protocol.lines import LineTooLong
from ...protocol.text import dumps
from ...protocol.version import VERSION
from . import errors
from .apis import anthropic, openai, responses
from .apis.reply import Api, Question, Reply, StreamError
from .errors import Fault
from .history import Assistant
from .settings import Settings
from .sse import SseReader

_CONNECT_SECONDS = 30
#: While a model reasons without showing it, keep-alives are progress, for this many seconds.
_LONGEST_HIDDEN_THINKING = 3600
_ERROR_BYTES = 64 * 1024
#: Several times the longest real reply, framing included. A server that sends more is looping.
_REPLY_BYTES = 256 * 1024 * 1024
_APIS: dict[str, Api] = {"anthropic": anthropic, "openai": openai, "responses": responses}


def http_client(url: str) -> httpx.AsyncClient:
    """Make a client that follows no redirects, which could leak a key. The caller sets the deadlines."""
    try:
        return httpx.AsyncClient(
            headers={"user-agent": f"turnkeeper/{VERSION}", "content-type": "application/json"},
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            trust_env=not leads_to_this_machine(url),
        )
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as exc:
        advice = "check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE in the session's environment"
        raise Fault("final", f"Cannot set up a connection to {url} ({_cause(exc)}); {advice}.") from None


async def read_some(response: httpx.Response, limit: int) -> str:
    body = bytearray()
    with suppress(httpx.HTTPError):
        async for data in response.aiter_bytes():
            body += data
            if len(body) > limit:
                break
    return body.decode(errors="replace")


class Endpoint:
    def __init__(self, settings: Settings, key: str, client: httpx.AsyncClient) -> None:
        self._settings = settings
        self._key = key
        self._client = client
        self._api = _APIS[settings.api]
        self._has_answered = self._key_works = False
        #: For each model, the optional fields that its server does not take.
        self._refused: dict[str, frozenset[str]] = {}

    async def ask(self, question: Question, reply: Reply) -> None:
        """Stream into `reply` until it is closed, or raise `Fault`. `reply` always keeps what arrived."""
        refused = self._refused.get(question.model, frozenset())
        while named := await self._stream(evolve(question, refused=refused), reply):
            refused |= named
        # Remember the fields only now: an error can name a field that is not its cause.
        self._refused[question.model] = refused

    async def _stream(self, question: Question, reply: Reply) -> set[str]:
        """Make one request. If the server rejects it for fields that it can do without, return those."""
        settings = self._settings
        if not re.fullmatch(r"[!-~]*", self._key):
            message = f"The key in {settings.api_key_env} has a space or other stray character in it."
            raise Fault("key", message)
        request = self._api.request(settings, self._key, question)
        url, body = settings.base_url + request.path, dumps(request.body).encode()
        try:
            with trio.move_on_after(settings.stall_timeout) as stall:
                async with self._client.stream(
                    "POST", url, headers=request.headers, content=body
                ) as response:
                    self._has_answered = True
                    if response.status_code != httpx.codes.OK:
                        text = await read_some(response, _ERROR_BYTES)
                        status, headers = response.status_code, response.headers
                        fault = errors.of_response(
                            status, text, headers, settings, question.model, bool(self._key), self._key_works
                        )
                        named = errors.fields_named(text, request.optional) - question.refused
                        if named and fault.kind == "rejected":
                            return named
                        raise fault
                    self._key_works = True
                    await self._read(response, reply, stall)
        except StreamError as exc:
            raise errors.of_stream(exc.args[0], settings) from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL) as exc:
            # An address that has never worked is more likely wrong than busy.
            message = f"Cannot connect to {settings.base_url} ({_cause(exc)}); start it, or fix `base_url`."
            has_worked = self._has_answered or any(isinstance(item, Assistant) for item in question.history)
            raise Fault("passing" if has_worked else "final", message) from None
        except (httpx.HTTPError, OSError) as exc:
            raise Fault("passing", f"The connection to {settings.base_url} broke ({_cause(exc)}).") from None
        if stall.cancelled_caught and not reply.closed:
            message = f"{settings.base_url} stalled: it sent nothing for {settings.stall_timeout:g} s."
            raise Fault("passing", message)
        return set()

    async def _read(self, response: httpx.Response, reply: Reply, stall: trio.CancelScope) -> None:
        settings, reader, events = self._settings, SseReader(), 0
        last_content = trio.current_time()
        try:
            async for data in response.aiter_bytes():
                progress = reply.progress
                for event in reader.feed(data):
                    events += 1
                    if event and not reply.closed:
                        self._api.read(reply, event)
                if reply.closed:
                    # Wait briefly for the end of the response, so that the connection can be reused.
                    stall.deadline = min(stall.deadline, trio.current_time() + 0.1)
                elif reply.progress != progress:
                    last_content = trio.current_time()
                    stall.deadline = last_content + settings.stall_timeout
                elif reply.thinking and trio.current_time() < last_content + _LONGEST_HIDDEN_THINKING:
                    stall.deadline = trio.current_time() + settings.stall_timeout
                if response.num_bytes_downloaded > _REPLY_BYTES:
                    raise Fault("final", f"{settings.base_url} sent a reply without end.")
        except httpx.HTTPError:
            if not reply.closed:
                raise
        except (ValueError, LineTooLong) as exc:
            raise Fault("final", f"{settings.base_url} sent an event that cannot be read ({exc}).") from None
        if settings.api == "openai" and reply.stop:
            reply.closed = True  # A finish reason ends the reply, since not every server sends `[DONE]`.
        kind = response.headers.get("content-type", "nothing").partition(";")[0]
        if not events and kind != "text/event-stream":
            raise errors.wrong_address(settings, f"it sent {kind}, not a stream")
        if not reply.closed:
            raise Fault("passing", f"{settings.base_url} closed the stream before the reply was complete.")


def _cause(exc: BaseException) -> str:
    """Find the operating system's error, which httpx wraps in several vaguer exceptions."""
    while not getattr((exc := first_cause(exc)), "errno", None) and (
        inner := exc.__cause__ or exc.__context__
    ):
        exc = inner
    text = getattr(exc, "strerror", None) or str(exc) or type(exc).__name__
    return text.rpartition("): ")[2].rstrip(".")
