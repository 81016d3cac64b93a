"""Stands in for four model APIs on loopback, for real agents.

Agents wrap prompts, merge them and make side requests, so replies go by cue and not by order. A test
puts a cue in its prompt, and each request gets the next reply of the newest cue that it holds.
"""

import itertools
import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.model_server import Error, Say, stream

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


def _events(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def _gemini(say):
    parts = [
        {"functionCall": {"name": rest[1], "args": json.loads(rest[2])}}
        if kind == "call"
        else {"text": rest[0]}
        for kind, *rest in say.parts
    ]
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 5, "totalTokenCount": 105}
    for part in parts:
        ending = {"finishReason": "STOP"} if part is parts[-1] and say.then == "end" else {}
        yield {
            "candidates": [{"content": {"role": "model", "parts": [part]}, **ending}],
            "usageMetadata": usage,
        }


def _responses(say, id):
    yield {"type": "response.created", "response": {"id": id}}
    for index, (kind, *rest) in enumerate(say.parts):
        item, deltas = {"id": f"{id}_{index}"}, []
        if kind == "call":
            namespace, _, name = rest[1].rpartition("/")
            item |= {"call_id": rest[0], "name": name, **({"namespace": namespace} if namespace else {})}
            whole = item = item | {"type": "function_call", "arguments": rest[2]}
        elif kind == "text":
            item |= {"type": "message", "role": "assistant", "content": []}
            whole = item | {"content": [{"type": "output_text", "text": rest[0]}]}
            deltas = [
                {"type": "response.output_text.delta", "delta": w} for w in re.findall(r"\s*\S+", rest[0])
            ]
        else:
            item |= {"type": "reasoning", "summary": []}
            whole = item | {"summary": [{"type": "summary_text", "text": rest[0]}]}
            deltas = [{"type": "response.reasoning_summary_text.delta", "delta": rest[0], "summary_index": 0}]
        yield {"type": "response.output_item.added", "item": item}
        yield from deltas
        if say.then == "end":
            yield {"type": "response.output_item.done", "item": whole}
    if say.then == "end":
        usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}
        yield {"type": "response.completed", "response": {"id": id, "usage": usage}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _send(self, status, kind, body, headers=()):
        self.send_response(status)
        for header in (*headers, *self.server.headers.items()):
            self.send_header(*header)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if page := self.server.pages.get(self.path):
            self._send(200, "application/json", json.dumps(page).encode())
        else:
            self.send_error(501)

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"])).decode()
        body, path, id = json.loads(raw), self.path.partition("?")[0], f"reply_{next(self.server.ids)}"
        self.server.keys.add(self.headers.get("x-api-key") or self.headers.get("authorization"))
        has_tools = (
            body.get("tools") or '"additional_tools"' in raw
        )  # Codex's newer models get them as input.
        is_side_request = not has_tools or "generate a very short title" in raw  # That is codex-acp's.
        reply = Say("A side request.") if is_side_request else self.server.choose(raw)
        if not body.get("stream") and not path.endswith(":streamGenerateContent") and isinstance(reply, Say):
            reply = Error(404, "This model only streams.")
        if isinstance(reply, Error):
            plain = {"type": "invalid_request_error", "code": reply.status}
            kind = plain if reply.type == "api_error" else {"type": reply.type}
            error = {"type": "error", "error": {**kind, "message": reply.message}}
            self._send(reply.status, "application/json", json.dumps(error).encode(), reply.headers.items())
            return
        if path.endswith("/messages"):
            data = stream("anthropic", reply, body["model"]).replace(b'"id": "m"', f'"id": "{id}"'.encode())
        elif path.endswith("/completions"):
            data = stream("openai", reply, body["model"])
        else:
            data = _events(_responses(reply, id) if path.endswith("/responses") else _gemini(reply))
        self._send(200, "text/event-stream", data)
        if reply.then == "hang":
            self.server.closing.wait()


class CuedModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ids, self.closing = itertools.count(1), threading.Event()
        self.scripts, self.requests, self.keys = [], [], set()
        #: Sent with every reply.
        self.headers = {}
        #: By path: the JSON that a GET returns.
        self.pages = {}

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


@contextmanager
def cued_model():
    with CuedModel() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
