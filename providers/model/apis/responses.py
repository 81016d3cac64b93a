"""OpenAI's Responses API. The server stores nothing: each request carries the whole history."""

from collections.abc import Iterator

from ....protocol.acp import objects
from ....protocol.text import JsonObject, dumps, loads
from ...translation.common import field
from ..history import Assistant, Call, Content, Result, Text, Thinking
from ..settings import Settings
from .echo import allowed, history_for
from .reply import Block, HttpRequest, Kind, Question, Reply, Stop, StreamError, bearer

_KINDS: dict[str, Kind] = {"message": "text", "reasoning": "thinking", "function_call": "call"}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "call",
}
_STOPS: dict[str, Stop] = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}
#: The fields of a message or call that are rebuilt for a request. Any other, such as `phase`, is an extra.
_REBUILT = {"type", "status", "role", "content", "call_id", "name", "arguments"}
#: A model that does not reason refuses both, and an unverified organisation is refused summaries.
_SUMMARY, _INCLUDE = "reasoning.summary", "include"
_CACHE_KEY = "prompt_cache_key"


def _content(part: Content) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": part.url, "detail": "auto"}


def _assistant(message: Assistant, refused: frozenset[str]) -> Iterator[JsonObject]:
    # An item's id ties it to the reasoning before it, and the API refuses the id without that reasoning.
    left_out = refused | {"id"}
    for part in message.parts:
        if isinstance(part, Thinking):
            left_out = refused
            yield part.block
            continue
        extra = allowed(part.extra, left_out)
        if isinstance(part, Call):
            call = {"call_id": part.id, "name": part.name, "arguments": dumps(part.arguments)}
            yield {**extra, "type": "function_call", **call}
        elif "id" in extra:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            yield {**extra, "type": "message", "role": "assistant", "status": "completed", "content": content}
        else:
            yield {**extra, "type": "message", "role": "assistant", "content": part.text}


def _result(result: Result) -> JsonObject:
    text = result.marked_text
    images = [_content(part) for part in result.parts if not isinstance(part, Text)]
    output = [_content(Text(text)), *images] if images else text
    return {"type": "function_call_output", "call_id": result.id, "output": output}


def request(settings: Settings, key: str, question: Question) -> HttpRequest:
    items: list[JsonObject] = []
    optional = {_SUMMARY, _INCLUDE, _CACHE_KEY, *([] if settings.reasoning_effort else ["reasoning"])}
    for item in history_for(question.history, settings.api, question.model):
        if isinstance(item, Assistant):
            items += _assistant(item, question.refused)
            optional |= item.extra_names
        elif isinstance(item, Result):
            items.append(_result(item))
        elif items and items[-1].get("role") == "user":
            # Local servers' chat templates need roles to alternate.
            items[-1]["content"] += map(_content, item.parts)
        else:
            items.append({"type": "message", "role": "user", "content": list(map(_content, item.parts))})

    body: JsonObject = {
        "model": question.model,
        "stream": True,
        "store": False,
        "instructions": question.system,
        "input": items,
    }
    if question.tools:
        # Strict mode is the default here, and would make every optional argument required.
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "strict": False,
            }
            for tool in question.tools
        ]
    if settings.max_tokens:
        body["max_output_tokens"] = settings.max_tokens
    if question.cache_key and _CACHE_KEY not in question.refused:
        body[_CACHE_KEY] = question.cache_key
    if _INCLUDE not in question.refused:
        body["include"] = ["reasoning.encrypted_content"]
    if question.refused.isdisjoint({_SUMMARY, "reasoning"}):
        body["reasoning"] = {"summary": "auto"}
    if settings.reasoning_effort:
        body.setdefault("reasoning", {})["effort"] = settings.reasoning_effort
    return HttpRequest("/responses", bearer(key), body, optional)


def _block(reply: Reply, kind: Kind, index: int | None, id: str | None) -> Block:
    """Find or start an output item's block. Some servers, such as llama.cpp, send no index."""
    return reply.blocks.setdefault((kind, id if index is None else index), Block(kind))


def _take_item(reply: Reply, index: int | None, item: JsonObject, *, done: bool) -> None:
    if (kind := _KINDS.get(str(item.get("type")))) is None:
        return
    call_id = field(item, "call_id", str)
    block = _block(reply, kind, index, field(item, "id", str) or call_id)
    reply.progress += 1
    reply.thinking = kind == "thinking" and not done
    fields = {name: value for name, value in item.items() if value is not None and name != "status"}
    if kind != "thinking":
        block.extras = [allowed(fields, _REBUILT)]
    if kind == "call":
        block.id, block.name = call_id or block.id, field(item, "name", str) or block.name
        if done and (arguments := field(item, "arguments", str)):
            block.pieces = [arguments]
    elif done:
        if not block.pieces:
            for part in (*objects(item.get("summary")), *objects(item.get("content"))):
                reply.add(block, part.get("text") or part.get("refusal"))
        # Reasoning with neither of these is only a reference to an item that the server did not store.
        if kind == "thinking" and (item.get("encrypted_content") or item.get("content")):
            block.whole = {"summary": [], **fields}


def _finish(reply: Reply, response: JsonObject, *, completed: bool) -> None:
    if not reply.blocks:
        for index, item in enumerate(objects(response.get("output"))):
            _take_item(reply, index, item, done=True)
    reply.count(response.get("usage"), "input_tokens", "output_tokens")
    reason = field(response.get("incomplete_details"), "reason", str)
    whole = completed and response.get("status") != "incomplete"
    reply.stop = "finished" if whole else _STOPS.get(reason or "", "other")
    reply.close()


def _error(error: JsonObject) -> StreamError:
    """This API's errors name their cause only in `code`. Add the `type` by which errors are classified."""
    code = str(error.get("code"))
    if any(word in code for word in ("invalid", "image", "policy")):
        return StreamError({**error, "type": "invalid_request_error"})
    return StreamError({**error, "type": "rate_limit_error"} if code == "rate_limit_exceeded" else error)


def read(reply: Reply, data: str) -> None:
    if data.strip() == "[DONE]":  # Some gateways add the ending of Chat Completions.
        return
    event = loads(data)
    name, index = field(event, "type", str) or "", field(event, "output_index", int)
    response = field(event, "response", dict) or {}
    if kind := _DELTAS.get(name):
        reply.add(_block(reply, kind, index, field(event, "item_id", str)), event.get("delta"))
    elif name in ("response.output_item.added", "response.output_item.done"):
        _take_item(reply, index, field(event, "item", dict) or {}, done=name.endswith("done"))
    elif name == "response.reasoning_summary_part.added" and event.get("summary_index"):
        reply.show("thinking", "\n\n")
    elif name in ("response.completed", "response.incomplete"):
        _finish(reply, response, completed=name == "response.completed")
    elif name == "response.failed":
        raise _error(field(response, "error", dict) or {})
    elif (error := field(event, "error", dict)) or name == "error":
        raise _error(error or event)
