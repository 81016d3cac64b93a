"""A stand-in for the model APIs, on loopback, and the replies that a test gives it.

`StrictModel` is for the built-in agent, and `CuedModel` for real agents.
"""

import itertools
import json
import re
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import define, field

from support.model_rules import check
from support.model_streams import frame, stream

KEY = "dummy-key-0123456789"
#: By the end of its path.
APIS = {
    "/v1/messages": "anthropic",
    "/v1/chat/completions": "openai",
    "/v1/responses": "responses",
    ":streamGenerateContent": "gemini",
}
_JSON, _EVENT_STREAM = {"content-type": "application/json"}, {"content-type": "text/event-stream"}


def call(name, id="call_0", /, **arguments):
    return "call", id, name, json.dumps(arguments)


def think(text):
    return "thinking", text


@define(init=False)
class Say:
    """A streamed reply. `then` is "end", "drop" (the connection), "hang" or "overload"."""

    parts: list
    stop: str
    then: str
    cut: int | None

    def __init__(self, *parts, stop=None, then="end", cut=None):
        self.parts = [("text", part) if isinstance(part, str) else part for part in parts]
        self.stop = stop or ("tool_use" if any(part[0] == "call" for part in self.parts) else "end_turn")
        self.then, self.cut = then, cut


@define
class Events:
    """A streamed reply, given as the data of each event."""

    events: list


@define
class Error:
    status: int
    message: str = "no"
    headers: dict = field(factory=dict)
    type: str | None = None
    #: The whole body, in place of one made from `message`.
    body: object = None

    def encode(self):
        kind = {"type": self.type} if self.type else {"type": "invalid_request_error", "code": self.status}
        return json.dumps(self.body or {"type": "error", "error": {**kind, "message": self.message}}).encode()


RESET = int(time.time()) + 5 * 3600
_CLAUDE = {"status": "rejected", "reset": str(RESET), "representative-claim": "five_hour"}
_CODEX = {"used-percent": "100", "window-minutes": "300", "reset-at": str(RESET)}
#: A plan's usage limit, as the services of Claude Code and Codex report it.
LIMIT = Error(
    429,
    "Slow down",
    {
        "retry-after": "18000",
        "x-should-retry": "false",
        **{f"anthropic-ratelimit-unified-{name}": value for name, value in _CLAUDE.items()},
        **{f"x-codex-primary-{name}": value for name, value in _CODEX.items()},
    },
    "usage_limit_reached",
)


def messages_of(request):
    return request.get("messages") or request["input"]


class Model:
    #: What a reply that hangs goes on sending.
    keep_alive = b""
    #: A number for each request, from which the ids in its reply are made.
    ids = itertools.repeat(1)

    def __init__(self):
        self.requests = []
        #: Sent with every reply.
        self.headers = {}
        #: By path: the JSON that a GET returns.
        self.pages = {}

    def reply_to(self, api, path, headers, raw):
        raise NotImplementedError

    def respond(self, path, headers, raw):
        """The status, the headers, the body, and what to do after it."""
        api = next((api for end, api in APIS.items() if path.partition("?")[0].endswith(end)), None)
        reply_id = next(self.ids)
        match reply := self.reply_to(api, path, headers, raw):
            case Error():
                return reply.status, _JSON | reply.headers, reply.encode(), "end"
            case Events():
                return 200, _EVENT_STREAM, frame(api, reply.events), "end"
        return 200, _EVENT_STREAM, stream(api, reply, json.loads(raw).get("model"), reply_id), reply.then


class StrictModel(Model):
    """Rejects what the real APIs reject. It plays the replies that a test queues, and then says "ok"."""

    keep_alive = b': ping\n\ndata: {"type": "ping"}\n\n'

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        #: The bodies of the valid requests, and what was wrong with each of the others.
        self.requests, self.violations = [], []
        self.script, self.window_bytes = deque(), 32 * 1024 * 1024
        #: Given each valid request; it may return an `Error`.
        self.objection = lambda body: None

    def play(self, *replies):
        self.script += replies

    def reply_to(self, api, path, headers, raw):
        if path not in APIS:
            return Error(404, "Not found")
        if KEY not in (headers.get("x-api-key"), headers.get("authorization", "").removeprefix("Bearer ")):
            return Error(
                401, f"Incorrect API key provided: {headers.get('authorization') or headers.get('x-api-key')}"
            )
        try:
            assert api != "anthropic" or headers.get("anthropic-version"), "anthropic-version is required"
            self.requests.append(body := check(api, raw))
        except Exception as exc:
            self.violations.append(f"{exc!r} in {raw[-2000:]!r}")
            return Error(400, str(exc))
        if body["model"] == "missing":
            return Error(404, "model: missing")
        if len(raw) > self.window_bytes:
            return Error(400, "prompt is too long")
        if error := self.objection(body):
            return error
        if not body.get("tools") and "<transcript>" in raw.decode():
            return Say("THE SUMMARY")
        return self.script.popleft() if self.script else Say("ok")

    @property
    def last(self):
        """The messages of the last valid request, as text."""
        return json.dumps(messages_of(self.requests[-1]), ensure_ascii=False)


class CuedModel(Model):
    """Agents wrap prompts, merge them and make side requests, so replies go by cue and not by order.

    A test puts a cue in its prompt, and each request gets the next reply of the newest cue that it holds.
    `requests` has the text of each one, but for the side requests.
    """

    def __init__(self):
        super().__init__()
        self.ids, self.scripts, self.keys = itertools.count(1), [], set()

    def cue(self, *replies):
        """The word that calls for these replies. The last is repeated for as long as it is asked for."""
        self.scripts.append([Say(reply) if isinstance(reply, str) else reply for reply in replies])
        return f"cue-{len(self.scripts)}-"

    def choose(self, raw):
        self.requests.append(raw)
        if not (cues := re.findall(r"cue-(\d+)-", raw)):
            return Say("No cue.")
        script = self.scripts[max(map(int, cues)) - 1]
        return script.pop(0) if len(script) > 1 else script[0]

    def reply_to(self, api, path, headers, raw):
        body, text = json.loads(raw), raw.decode()
        self.keys.add(headers.get("x-api-key") or headers.get("authorization"))
        # Codex's newer models get their tools as input, and codex-acp offers tools when it asks for a title.
        has_tools = body.get("tools") or '"additional_tools"' in text
        is_side_request = not has_tools or "generate a very short title" in text
        reply = Say("A side request.") if is_side_request else self.choose(text)
        is_streamed = api == "gemini" or (api and body.get("stream"))
        return reply if is_streamed or isinstance(reply, Error) else Error(404, "This model only streams.")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _send(self, status, headers, body, then="end"):
        model = self.server.model
        self.send_response(status)
        for header in (model.headers | headers | {"transfer-encoding": "chunked"}).items():
            self.send_header(*header)
        self.end_headers()
        self._chunk(body)
        while then == "hang" and not self.server.closing.wait(0.05):
            if model.keep_alive:
                self._chunk(model.keep_alive)
        if then in ("drop", "hang"):
            self.close_connection = True
        else:
            self._chunk(b"")

    def do_GET(self):
        if page := self.server.model.pages.get(self.path):
            self._send(200, _JSON, json.dumps(page).encode())
        else:
            self.send_error(501)

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        self._send(*self.server.model.respond(self.path, self.headers, raw))


class ModelServer(ThreadingHTTPServer):
    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.closing = model, threading.Event()
        model.server, model.url = self, f"http://127.0.0.1:{self.server_port}"


@contextmanager
def serving(model):
    """Serve the model at `model.url`."""
    with ModelServer(model) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield model
        finally:
            server.closing.set()
            server.shutdown()
