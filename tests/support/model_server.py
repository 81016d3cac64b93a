"""A strict stand-in for the three model APIs. It plays the replies that a test queues, and then says "ok"."""

import json
import threading
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import define, field

from support.daemon import PATIENCE
from support.model_rules import check, sign

KEY = "dummy-key-0123456789"
PATHS = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai", "/v1/responses": "responses"}
FINISH = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


def call(name, id="call_0", /, **arguments):
    return "call", id, name, json.dumps(arguments)


def think(text):
    return "thinking", text


@define(init=False)
class Say:
    """A streamed reply. `then` is "end", "drop" (the connection), "hang" (with pings) or "overload"."""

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
    type: str = "api_error"
    #: The whole body, in place of one made from `message`.
    body: object = None


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _anthropic(say, model):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    message = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "usage": usage,
    }
    yield {"type": "message_start", "message": message}
    for index, (kind, *rest) in enumerate(say.parts):
        if kind == "call":
            start = {"type": "tool_use", "id": rest[0], "name": rest[1], "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(rest[2])]
        else:
            start = {"type": kind, kind: "", **({"signature": ""} if kind == "thinking" else {})}
            deltas = [{"type": f"{kind}_delta", kind: half} for half in _halves(rest[0])]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": sign(model, rest[0])})
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if say.then == "end":
        yield {"type": "message_delta", "delta": {"stop_reason": say.stop}, "usage": {"output_tokens": 5}}
        yield {"type": "message_stop"}


def _openai(say, model):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": model}
    deltas, calls = [{"role": "assistant"}], 0
    for kind, *rest in say.parts:
        if kind == "call":
            start = {"id": rest[0], "type": "function", "function": {"name": rest[1], "arguments": ""}}
            pieces = [start, *({"function": {"arguments": half}} for half in _halves(rest[2]))]
            deltas += ({"tool_calls": [{"index": calls, **piece}]} for piece in pieces)
            calls += 1
        else:
            deltas += ({"content" if kind == "text" else "reasoning_content": h} for h in _halves(rest[0]))
    yield from ({**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    if say.then == "end":
        yield {
            **head,
            "choices": [{"index": 0, "delta": {}, "finish_reason": FINISH.get(say.stop, say.stop)}],
        }
        yield {
            **head,
            "choices": [],
            "usage": {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105},
        }
        yield "[DONE]"


def _output_item(index, part, model):
    """An item of the Responses API as it starts, the events that fill it, and the item when it is done."""
    kind, *rest = part
    if kind == "call":
        start = {"type": "function_call", "id": f"fc_{index}", "call_id": rest[0], "name": rest[1]}
        deltas = [{"type": "response.function_call_arguments.delta", "delta": h} for h in _halves(rest[2])]
        return start | {"arguments": ""}, deltas, start | {"arguments": rest[2], "status": "completed"}
    if kind == "thinking":
        start = {"type": "reasoning", "id": f"rs_{index}", "summary": []}
        delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        whole = {
            "summary": [{"type": "summary_text", "text": rest[0]}],
            "encrypted_content": sign(model, rest[0]),
        }
        return start, [delta | {"delta": half} for half in _halves(rest[0])], start | whole
    start = {"type": "message", "id": f"msg_{index}", "role": "assistant", "phase": "commentary"}
    empty = {"type": "output_text", "text": "", "annotations": []}
    delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
    deltas = [{"type": "response.content_part.added", "content_index": 0, "part": empty}]
    deltas += (delta | {"delta": half} for half in _halves(rest[0]))
    whole = {"content": [empty | {"text": rest[0]}], "status": "completed"}
    return start | {"content": [], "status": "in_progress"}, deltas, start | whole


def _responses(say, model):
    response = {"id": "r", "model": model, "output": []}
    yield {"type": "response.created", "response": response}
    output = []
    for index, part in enumerate(say.parts):
        start, deltas, whole = _output_item(index, part, model)
        yield {"type": "response.output_item.added", "output_index": index, "item": start}
        yield from ({**delta, "output_index": index, "item_id": start["id"]} for delta in deltas)
        yield {"type": "response.output_item.done", "output_index": index, "item": whole}
        output.append(whole)
    if say.then == "end":
        ended = response | {"output": output, "usage": {"input_tokens": 100, "output_tokens": 5}}
        if say.stop in ("end_turn", "tool_use"):
            yield {"type": "response.completed", "response": ended | {"status": "completed"}}
        else:
            details = {
                "status": "incomplete",
                "incomplete_details": {"reason": INCOMPLETE.get(say.stop, say.stop)},
            }
            yield {"type": "response.incomplete", "response": ended | details}


def stream(api, say, model="m"):
    events = list({"anthropic": _anthropic, "openai": _openai, "responses": _responses}[api](say, model))
    if say.then == "overload" and api == "responses":
        error = {"code": "server_error", "message": "Overloaded"}
        events.append({"type": "response.failed", "response": {"error": error}})
    elif say.then == "overload":
        events.append({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    return _frame(api, events)[: say.cut]


def _frame(api, events):
    names = [f"event: {event['type']}\n" if api != "openai" else "" for event in events]
    data = [event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events]
    text = "".join(f"{name}data: {line}\n\n" for name, line in zip(names, data, strict=True))
    return text.encode(errors="backslashreplace")


def messages_of(request):
    return request.get("messages") or request["input"]


class Model:
    def __init__(self):
        self.script, self.requests, self.violations = deque(), [], []
        self.window_bytes = 32 * 1024 * 1024
        #: Given each valid request; it may return an `Error`.
        self.objection = lambda body: None

    def play(self, *replies):
        self.script += replies

    def _choose(self, path, headers, raw):
        if path not in PATHS:
            return Error(404, "Not found")
        if KEY not in (headers.get("x-api-key"), headers.get("authorization", "").removeprefix("Bearer ")):
            return Error(
                401, f"Incorrect API key provided: {headers.get('authorization') or headers.get('x-api-key')}"
            )
        try:
            assert PATHS[path] != "anthropic" or headers.get("anthropic-version"), (
                "anthropic-version is required"
            )
            self.requests.append(body := check(PATHS[path], raw))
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

    def respond(self, path, headers, raw):
        """The status, the headers, the body, and what to do after it."""
        reply = self._choose(path, headers, raw)
        if isinstance(reply, Error):
            error = {"type": "error", "error": {"type": reply.type, "message": reply.message}}
            return (
                reply.status,
                {"content-type": "application/json", **reply.headers},
                json.dumps(reply.body or error).encode(),
                "end",
            )
        if isinstance(reply, Events):
            return 200, {"content-type": "text/event-stream"}, _frame(PATHS[path], reply.events), "end"
        body = stream(PATHS[path], reply, self.requests[-1]["model"])
        return 200, {"content-type": "text/event-stream"}, body, reply.then

    @property
    def last(self):
        """The messages of the last valid request, as text."""
        return json.dumps(messages_of(self.requests[-1]), ensure_ascii=False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        status, headers, body, then = self.server.model.respond(self.path, self.headers, raw)
        self.send_response(status)
        for header in {**headers, "transfer-encoding": "chunked"}.items():
            self.send_header(*header)
        self.end_headers()
        self._chunk(body)
        for _ in range(PATIENCE * 20 if then == "hang" else 0):
            self._chunk(b': ping\n\ndata: {"type": "ping"}\n\n')
            threading.Event().wait(0.05)
        self.close_connection = then in ("drop", "hang")
        if not self.close_connection:
            self._chunk(b"")


@contextmanager
def model_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.model, server.url = Model(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
