"""How each of four model APIs writes a reply. `reply_id` keeps the ids of one reply apart from another's."""

import json

from support.model_rules import sign

FINISH = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _anthropic(say, model, reply_id):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    message = {
        "id": f"reply_{reply_id}",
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


def _openai(say, model, reply_id):
    head = {"id": f"reply_{reply_id}", "object": "chat.completion.chunk", "created": 1, "model": model}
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


def _output_item(id, part, model, phase):
    """An item of the Responses API as it starts, the events that fill it, and the item when it is done."""
    kind, *rest = part
    if kind == "call":
        namespace, _, name = rest[1].rpartition("/")
        start = {"type": "function_call", "id": f"fc_{id}", "call_id": rest[0], "name": name}
        start |= {"namespace": namespace} if namespace else {}
        deltas = [{"type": "response.function_call_arguments.delta", "delta": h} for h in _halves(rest[2])]
        return start | {"arguments": ""}, deltas, start | {"arguments": rest[2], "status": "completed"}
    if kind == "thinking":
        start = {"type": "reasoning", "id": f"rs_{id}", "summary": []}
        delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        whole = {
            "summary": [{"type": "summary_text", "text": rest[0]}],
            "encrypted_content": sign(model, rest[0]),
        }
        return start, [delta | {"delta": half} for half in _halves(rest[0])], start | whole
    start = {"type": "message", "id": f"msg_{id}", "role": "assistant", "phase": phase}
    empty = {"type": "output_text", "text": "", "annotations": []}
    delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
    deltas = [{"type": "response.content_part.added", "content_index": 0, "part": empty}]
    deltas += (delta | {"delta": half} for half in _halves(rest[0]))
    whole = {"content": [empty | {"text": rest[0]}], "status": "completed"}
    return start | {"content": [], "status": "in_progress"}, deltas, start | whole


def _responses(say, model, reply_id):
    response = {"id": f"reply_{reply_id}", "model": model, "output": []}
    yield {"type": "response.created", "response": response}
    output, phase = [], "commentary" if say.stop == "tool_use" else "final_answer"
    for index, part in enumerate(say.parts):
        start, deltas, whole = _output_item(f"{reply_id}_{index}", part, model, phase)
        yield {"type": "response.output_item.added", "output_index": index, "item": start}
        yield from ({**delta, "output_index": index, "item_id": start["id"]} for delta in deltas)
        if say.then != "end" and part is say.parts[-1] and part[0] == "text":
            return  # The reply breaks off inside its last message.
        yield {"type": "response.output_item.done", "output_index": index, "item": whole}
        output.append(whole)
    if say.then == "end":
        usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}
        ended = response | {"output": output, "usage": usage}
        if say.stop in ("end_turn", "tool_use"):
            yield {"type": "response.completed", "response": ended | {"status": "completed"}}
        else:
            details = {
                "status": "incomplete",
                "incomplete_details": {"reason": INCOMPLETE.get(say.stop, say.stop)},
            }
            yield {"type": "response.incomplete", "response": ended | details}


def _gemini(say, model, reply_id):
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


_WRITERS = {"anthropic": _anthropic, "openai": _openai, "responses": _responses, "gemini": _gemini}


def stream(api, say, model="m", reply_id=1):
    events = list(_WRITERS[api](say, model, reply_id))
    if say.then == "overload" and api == "responses":
        error = {"code": "server_error", "message": "Overloaded"}
        events.append({"type": "response.failed", "response": {"error": error}})
    elif say.then == "overload":
        events.append({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    return frame(api, events)[: say.cut]


def frame(api, events):
    names = [f"event: {event['type']}\n" if api in ("anthropic", "responses") else "" for event in events]
    data = [event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events]
    text = "".join(f"{name}data: {line}\n\n" for name, line in zip(names, data, strict=True))
    return text.encode(errors="backslashreplace")
