"""OpenAI's Chat Completions API, and the variations of compatible servers."""

from ....protocol.acp import objects, text_block
from ....protocol.text import JsonObject, dumps, loads
from ...translation.common import field
from ..history import REASONING_FIELDS, Assistant, Content, Image, Result, Text, Thinking, text_of
from ..settings import Settings
from .echo import allowed, history_for
from .reply import Block, HttpRequest, Question, Reply, Stop, StreamError, bearer

_STOPS: dict[str, Stop] = {
    "stop": "finished",
    "eos": "finished",
    "tool_calls": "finished",
    "length": "max_tokens",
    "model_length": "max_tokens",
    "content_filter": "refusal",
}
#: The fields that OpenAI defines for a message and for a call. Any other is the server's own, and goes back.
_OF_MESSAGE = {"role", "content", "refusal", "tool_calls", "function_call", "annotations", "index", "type"}
_OF_CALL = {"index", "id", "type", "function"}


def _user(parts: list[Content]) -> JsonObject:
    # Local servers' chat templates handle a plain string most reliably.
    if all(isinstance(part, Text) for part in parts):
        return {"role": "user", "content": "\n\n".join(part.text for part in parts if isinstance(part, Text))}
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": part.url}}
        for part in parts
    ]
    return {"role": "user", "content": content}


def _add_user(messages: list[JsonObject], parts: list[Content]) -> None:
    if parts and messages[-1]["role"] == "tool":
        # Mistral's models refuse a user message straight after a tool's.
        messages.append({"role": "assistant", "content": "(I have the results.)"})
    if parts:
        messages.append(_user(parts))


def _assistant(item: Assistant, refused: frozenset[str]) -> JsonObject:
    own = next((allowed(part.block, refused) for part in item.parts if isinstance(part, Thinking)), {})
    text = text_of(item)
    message: JsonObject = {**own, "role": "assistant", "content": text or None}
    if "content" in own:
        message["content"] = own["content"] + ([text_block(text)] if text else [])
    if calls := item.calls:
        message["tool_calls"] = [
            {
                **allowed(call.extra, refused),
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": dumps(call.arguments)},
            }
            for call in calls
        ]
    return message


def _messages(question: Question) -> list[JsonObject]:
    messages: list[JsonObject] = [{"role": "system", "content": question.system}]
    # Content for the next user message. Many chat templates need roles to alternate, so user items are
    # joined. A tool message cannot hold an image, so tools' images go here too.
    for_user: list[Content] = []
    for item in history_for(question.history, "openai", question.model):
        if isinstance(item, Assistant):
            _add_user(messages, for_user)
            messages.append(_assistant(item, question.refused))
            for_user = []
        elif isinstance(item, Result):
            messages.append({"role": "tool", "tool_call_id": item.id, "content": item.marked_text})
            for_user += (part for part in item.parts if isinstance(part, Image))
        else:
            for_user += item.parts
    _add_user(messages, for_user)
    # DeepSeek wants this field in every assistant message, including those that it did not write.
    if any("reasoning_content" in message for message in messages):
        for message in messages:
            if message["role"] == "assistant":
                message.setdefault("reasoning_content", "")
    return messages


def request(settings: Settings, key: str, question: Question) -> HttpRequest:
    messages = _messages(question)
    body: JsonObject = {"model": question.model, "stream": True, "messages": messages}
    body |= allowed({"stream_options": {"include_usage": True}}, question.refused)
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
    optional = {"stream_options"}
    for message in messages:
        if message["role"] == "assistant":
            optional |= message.keys() - _OF_MESSAGE
            optional.update(*(call.keys() - _OF_CALL for call in message.get("tool_calls", ())))
    return HttpRequest("/chat/completions", bearer(key), body, optional)


def _starts_a_call(block: Block, delta: JsonObject, name: str | None, arguments: object) -> bool:
    """Whether a delta at the index of `block` is another call. Some servers give every call one index."""
    if id := field(delta, "id", str):
        return bool(name) and id != block.id
    # Gemini may give no id, and no index or always the same one, but then sends each call whole.
    opens = name and str(arguments).startswith("{")
    repeats = "index" in delta and (name, arguments) == (block.name, block.text)
    return bool(opens and not repeats and block.pieces) and block.arguments() is not None


def _add_to_call(reply: Reply, delta: JsonObject) -> None:
    function, index = field(delta, "function", dict) or {}, field(delta, "index", int)
    name, arguments = field(function, "name", str), function.get("arguments")
    if (block := reply.calls_at.get(index)) is None or _starts_a_call(block, delta, name, arguments):
        block = reply.calls_at[index] = reply.blocks[len(reply.blocks)] = Block("call")
        reply.progress += 1
    block.id, block.name = block.id or field(delta, "id", str) or "", block.name or name or ""
    reply.add(block, dumps(arguments) if isinstance(arguments, dict) else arguments)
    if extra := allowed(delta, _OF_CALL):
        block.extras.append(extra)


def _add_to_message(reply: Reply, delta: JsonObject) -> None:
    extra = {
        name: value for name, value in allowed(delta, _OF_MESSAGE).items() if value not in (None, [], {})
    }
    thoughts = [text for name in REASONING_FIELDS if (text := field(delta, name, str))][:1]
    words = [field(delta, "content", str) or field(delta, "refusal", str)]
    # Mistral sends a list of parts, with its reasoning among them.
    for part in objects(delta.get("content")):
        if part.get("type") == "text":
            words.append(part.get("text"))
        elif part.get("type") == "thinking":
            extra.setdefault("content", []).append(part)
            inner = objects(part.get("thinking")) or [{"text": part.get("thinking")}]
            thoughts += (piece.get("text") or "" for piece in inner)
    if extra:
        block = reply.blocks.setdefault("thinking", Block("thinking"))
        block.extras.append(extra)
        for thought in thoughts:
            reply.add(block, thought)
    for word in filter(None, words):
        reply.add(reply.blocks.setdefault("text", Block("text")), word)


def read(reply: Reply, data: str) -> None:
    if data.strip() == "[DONE]":
        reply.close()
        return
    chunk = loads(data)
    if isinstance(chunk, dict) and chunk.get("error"):
        raise StreamError(chunk["error"])
    reply.count(field(chunk, "usage", dict), "prompt_tokens", "completion_tokens")
    for choice in objects(field(chunk, "choices", list))[:1]:
        delta = field(choice, "delta", dict) or {}
        _add_to_message(reply, delta)
        for call in objects(delta.get("tool_calls")):
            _add_to_call(reply, call)
        if reason := field(choice, "finish_reason", str):
            if reason in ("error", "abort"):
                raise StreamError(choice.get("error") or f"its finish_reason is {reason}")
            reply.stop = _STOPS.get(reason, "other")
