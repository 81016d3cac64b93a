"""OpenAI's Chat Completions API, and the variations of compatible servers."""

from ....protocol.acp import objects
from ....protocol.text import JsonObject, dumps, loads
from ...translation.common import field
from ..history import Assistant, Content, Image, Result, Text, Thinking, text_of
from ..settings import Settings
from .reply import Block, HttpRequest, Question, Reply, Stop, StreamError

_STOPS: dict[str, Stop] = {
    "stop": "finished",
    "tool_calls": "finished",
    "length": "max_tokens",
    "content_filter": "refusal",
}
#: Other servers' fields for reasoning. Reasoning is sent back in the field that it arrived in.
_REASONING = ("reasoning_content", "reasoning")


def _user(parts: list[Content]) -> JsonObject:
    # Local servers' chat templates handle a plain string most reliably.
    if all(isinstance(part, Text) for part in parts):
        return {"role": "user", "content": "\n\n".join(part.text for part in parts if isinstance(part, Text))}
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": f"data:{part.media_type};base64,{part.data}"}}
        for part in parts
    ]
    return {"role": "user", "content": content}


def _add_user(messages: list[JsonObject], parts: list[Content]) -> None:
    if parts and messages[-1]["role"] == "tool":
        # Mistral's models refuse a user message straight after a tool's.
        messages.append({"role": "assistant", "content": "(I have the results.)"})
    if parts:
        messages.append(_user(parts))


def _assistant(item: Assistant, model: str) -> JsonObject:
    message: JsonObject = {"role": "assistant", "content": text_of(item) or None}
    if calls := item.calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": dumps(call.arguments)},
            }
            for call in calls
        ]
        # Servers need reasoning sent back with tool calls, and some reject it in other messages.
        for part in item.parts:
            if isinstance(part, Thinking) and part.model == model:
                message |= {name: part.block[name] for name in _REASONING if name in part.block}
    return message


def request(settings: Settings, key: str, question: Question) -> HttpRequest:
    messages: list[JsonObject] = [{"role": "system", "content": question.system}]
    # Content for the next user message. Many chat templates need roles to alternate, so user items are
    # joined. A tool message cannot hold an image, so tools' images go here too.
    for_user: list[Content] = []
    for item in question.history:
        if isinstance(item, Assistant):
            _add_user(messages, for_user)
            messages.append(_assistant(item, question.model))
            for_user = []
        elif isinstance(item, Result):
            text = text_of(item) or "(an image)"
            marked = f"Error: {text}" if item.is_error and not item.synthetic else text
            messages.append({"role": "tool", "tool_call_id": item.id, "content": marked})
            for_user += (part for part in item.parts if isinstance(part, Image))
        else:
            for_user += item.parts
    _add_user(messages, for_user)

    body: JsonObject = {
        "model": question.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": messages,
    }
    if question.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.schema},
            }
            for t in question.tools
        ]
    if settings.max_tokens:
        # OpenAI's reasoning models reject the old name, and several other servers ignore the new one.
        openai = settings.base_url.startswith("https://api.openai.com/")
        body["max_completion_tokens" if openai else "max_tokens"] = settings.max_tokens
    if settings.reasoning_effort:
        body["reasoning_effort"] = settings.reasoning_effort
    return HttpRequest("/chat/completions", {"authorization": f"Bearer {key}"} if key else {}, body)


def _add_to_call(reply: Reply, delta: JsonObject) -> None:
    id, function = field(delta, "id", str), field(delta, "function", dict) or {}
    name, index = field(function, "name", str), field(delta, "index", int)
    # Some servers give every call the same index, or none. There, a named call with a new id is a new call.
    if (block := reply.calls_at.get(index)) is None or (id and name and id != block.id):
        block = reply.calls_at[index] = reply.blocks[len(reply.blocks)] = Block("call")
        reply.progress += 1
    block.id, block.name = block.id or id or "", block.name or name or ""
    arguments = function.get("arguments")
    reply.add(block, dumps(arguments) if isinstance(arguments, dict) else arguments)


def read(reply: Reply, data: str) -> None:
    if data.strip() == "[DONE]":
        reply.stop, reply.closed = reply.stop or "other", True
        return
    chunk = loads(data)
    if isinstance(chunk, dict) and chunk.get("error"):
        raise StreamError(chunk["error"])
    usage = field(chunk, "usage", dict)
    reply.tokens |= {
        name: n for name in ("prompt_tokens", "completion_tokens") if (n := field(usage, name, int))
    }
    for choice in objects(field(chunk, "choices", list))[:1]:
        delta = field(choice, "delta", dict) or {}
        if name := next((name for name in _REASONING if field(delta, name, str)), None):
            reply.add(reply.blocks.setdefault("thinking", Block("thinking", name=name)), delta[name])
        if words := field(delta, "content", str) or field(delta, "refusal", str):
            reply.add(reply.blocks.setdefault("text", Block("text")), words)
        for call in objects(delta.get("tool_calls")):
            _add_to_call(reply, call)
        if reason := field(choice, "finish_reason", str):
            if reason in ("error", "abort"):
                raise StreamError(choice.get("error") or f"its finish_reason is {reason}")
            reply.stop = _STOPS.get(reason, "other")
            if reply.stop == "finished" and (block := reply.blocks.get("thinking")):
                block.whole = {block.name: block.text}


def end_of_stream(reply: Reply) -> None:
    """Accept a finish reason as the end of the reply, since not every server sends `[DONE]`."""
    reply.closed = reply.stop is not None
