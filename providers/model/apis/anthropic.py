"""Anthropic's Messages API."""

from ....protocol.text import JsonObject, loads
from ...translation.common import field
from ..history import Assistant, Call, Content, Image, Part, Result, Text, Thinking
from ..settings import Settings
from .echo import history_for
from .reply import Block, HttpRequest, Question, Reply, Stop, StreamError

#: The default for `max_tokens`, which the API requires.
_MAX_TOKENS = 16_000
_CACHE = {"cache_control": {"type": "ephemeral"}}
_STOPS: dict[str, Stop] = {
    "end_turn": "finished",
    "tool_use": "finished",
    "stop_sequence": "finished",
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}
_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")


def _block(part: Part | Content) -> JsonObject:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Image():
            source = {"type": "base64", "media_type": part.media_type, "data": part.data}
            return {"type": "image", "source": source}
        case Call():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        case Thinking():
            return part.block


def request(settings: Settings, key: str, question: Question) -> HttpRequest:
    messages: list[JsonObject] = []
    for item in history_for(question.history, settings.api, question.model):
        blocks = list(map(_block, item.parts))
        if isinstance(item, Result):
            blocks = [
                {"type": "tool_result", "tool_use_id": item.id, "content": blocks, "is_error": item.is_error}
            ]
        role = "assistant" if isinstance(item, Assistant) else "user"
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    # Set two cache breakpoints. The last caches this request. The earlier one finds the previous request's
    # cache entry, however many blocks have been added since.
    for message in messages[-1:-4:-2]:
        message["content"][-1] = message["content"][-1] | _CACHE

    body: JsonObject = {
        "model": question.model,
        "max_tokens": settings.max_tokens or _MAX_TOKENS + settings.thinking_budget,
        "stream": True,
        "system": [{"type": "text", "text": question.system, **_CACHE}],
        "messages": messages,
    }
    if question.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in question.tools
        ]
    if settings.thinking_budget:
        body["thinking"] = {"type": "enabled", "budget_tokens": settings.thinking_budget}
    elif settings.thinking:
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
    if settings.reasoning_effort:
        body["output_config"] = {"effort": settings.reasoning_effort}
    headers = {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}
    return HttpRequest("/v1/messages", headers, body)


def _start(reply: Reply, index: object, start: JsonObject) -> None:
    reply.progress += 1
    reply.thinking = start.get("type") == "thinking"
    match start.get("type"):
        case "text":
            reply.add(reply.blocks.setdefault(index, Block("text")), start.get("text"))
        case "thinking":
            block = reply.blocks[index] = Block("thinking", id=field(start, "signature", str) or "")
            reply.add(block, start.get("thinking"))
        case "redacted_thinking":
            reply.blocks[index] = Block("thinking", whole=start)
        case "tool_use":
            id, name = field(start, "id", str) or "", field(start, "name", str) or ""
            reply.blocks[index] = Block("call", id, name, whole=field(start, "input", dict))


def read(reply: Reply, data: str) -> None:
    if data == "[DONE]":  # Some gateways add the ending of Chat Completions.
        return
    event = loads(data)
    index = field(event, "index", int)
    block, delta = reply.blocks.get(index), field(event, "delta", dict) or {}
    match field(event, "type", str):
        case "message_start":
            reply.count(field(event.get("message"), "usage", dict), *_TOKENS)
        case "content_block_start":
            _start(reply, index, field(event, "content_block", dict) or {})
        case "content_block_delta" if block:
            reply.add(block, delta.get({"call": "partial_json"}.get(block.kind, block.kind)))
            if block.kind == "thinking":
                block.id += field(delta, "signature", str) or ""
        case "content_block_stop" if block and block.kind == "thinking" and block.id:
            # The signature is complete only when the block stops. Empty thinking text is valid.
            reply.thinking = False
            block.whole = {"type": "thinking", "thinking": block.text, "signature": block.id}
        case "message_delta":
            reply.count(event.get("usage"), *_TOKENS)
            if reason := field(delta, "stop_reason", str):
                reply.stop = _STOPS.get(reason, "other")
                reply.explanation = field(delta.get("stop_details"), "explanation", str)
        case "message_stop":
            reply.close()
        case "error":
            raise StreamError(event.get("error"))
