"""The rules by which the Anthropic and OpenAI APIs reject a request. Each check asserts one of them."""

import base64
import hashlib
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
MAGIC = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8", "image/gif": b"GIF8", "image/webp": b"RIFF"}


def sign(model, thinking):
    return hashlib.sha256(f"{model} {thinking}".encode()).hexdigest()[:16]


def _image(media_type, data):
    assert len(data) <= 5 * 1024 * 1024, "image exceeds 5 MB maximum"
    assert base64.b64decode(data).startswith(MAGIC[media_type]), "image does not match its media type"


def _tools(names, schemas):
    assert all(map(NAME.fullmatch, names)), "tool name does not match the pattern"
    assert len(set(names)) == len(names) <= 128, "tool names must be unique"
    assert all(schema["type"] == "object" for schema in schemas), "a tool's schema must be an object"


def _anthropic_block(block, role, model):
    fields = {
        "text": {"text"},
        "image": {"source"},
        "tool_use": {"id", "name", "input"},
        "tool_result": {"tool_use_id", "content", "is_error"},
        "thinking": {"thinking", "signature"},
        "redacted_thinking": {"data"},
    }[block["type"]]
    assert block.keys() <= fields | {"type", "cache_control"}, "Extra inputs are not permitted"
    match block["type"]:
        case "text":
            assert block["text"].strip(), "text content blocks must contain non-whitespace text"
        case "image":
            assert role == "user"
            _image(block["source"]["media_type"], block["source"]["data"])
        case "tool_use":
            assert role == "assistant" and NAME.fullmatch(block["name"]) and isinstance(block["input"], dict)
            assert re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id does not match the pattern"
        case "tool_result":
            assert role == "user" and (block["content"] or not block["is_error"]), "an error needs content"
            for inner in block["content"]:
                _anthropic_block(inner, role, model)
        case "thinking":
            assert "cache_control" not in block
            assert block["signature"] == sign(model, block["thinking"]), (
                "Invalid `signature` in `thinking` block"
            )


def check_anthropic(body):
    messages, unanswered, seen = body["messages"], [], set()
    assert body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0)
    assert messages[0]["role"] == "user" == messages[-1]["role"], "messages must begin and end with the user"
    assert json.dumps(body).count('"cache_control"') <= 4, "at most 4 blocks may have cache_control"
    _tools([t["name"] for t in body.get("tools", [])], [t["input_schema"] for t in body.get("tools", [])])
    for message in messages:
        blocks = message["content"]
        assert blocks, "all messages must have non-empty content"
        assert "thinking" not in blocks[-1]["type"], "the final block of a message cannot be `thinking`"
        for block in blocks:
            _anthropic_block(block, message["role"], body["model"])
        answered = [block.get("tool_use_id", "") for block in blocks[: len(unanswered)]]
        assert sorted(answered) == sorted(unanswered), (
            "`tool_use` ids were found without `tool_result` blocks"
        )
        assert all(b["type"] != "tool_result" for b in blocks[len(unanswered) :]), "unexpected `tool_use_id`"
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for id in unanswered:
            assert id not in seen, "`tool_use` ids must be unique"
            seen.add(id)


def check_openai(body):
    functions = [tool["function"] for tool in body.get("tools", [])]
    assert body.get("tools") != [], "`tools` cannot be empty"
    _tools([f["name"] for f in functions], [f["parameters"] for f in functions])
    unanswered, seen, last_role = set(), set(), None
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        # OpenAI allows these two, but the chat templates of other servers do not.
        assert role != last_role or role != "user", "roles must alternate"
        assert (last_role, role) != ("tool", "user"), "Unexpected role 'user' after role 'tool'"
        last_role = role
        if role == "tool":
            assert message["tool_call_id"] in unanswered, (
                "a 'tool' message must answer preceding 'tool_calls'"
            )
            assert isinstance(content, str)
            unanswered.remove(message["tool_call_id"])
            continue
        assert not unanswered, "'tool_calls' must be followed by a tool message for each 'tool_call_id'"
        assert content or message.get("tool_calls"), "a message needs content or tool_calls"
        assert message.get("tool_calls") != [], "`tool_calls` cannot be empty"
        for part in content if isinstance(content, list) else []:
            if part["type"] == "image_url":
                assert role == "user"
                _image(*part["image_url"]["url"].removeprefix("data:").split(";base64,"))
        for call in message.get("tool_calls", []):
            assert 0 < len(call["id"]) <= 40 and call["id"] not in seen, (
                "a call's id is too long, or a duplicate"
            )
            assert NAME.fullmatch(call["function"]["name"])
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            seen.add(call["id"])
            unanswered.add(call["id"])
    assert not unanswered and last_role != "assistant"


def check_responses(body):
    tools, items = body.get("tools", []), body["input"]
    _tools([tool["name"] for tool in tools], [tool["parameters"] for tool in tools])
    assert body["store"] is False and all(tool["strict"] is False for tool in tools)
    unanswered, seen, has_reasoning = set(), set(), False
    for item, following in zip(items, [*items[1:], {}], strict=True):
        parts = item.get("content") or item.get("output")
        for part in parts if isinstance(parts, list) else []:
            if part["type"] == "input_image":
                _image(*part["image_url"].removeprefix("data:").split(";base64,"))
        if item["type"] == "reasoning":
            has_reasoning = True
            summary = "".join(part["text"] for part in item["summary"])
            assert item["encrypted_content"] == sign(body["model"], summary), "it could not be decrypted"
            assert following.get("role") == "assistant" or following.get("type") in (
                "function_call",
                "reasoning",
            ), "reasoning was provided without its required following item"
        elif item["type"] == "function_call_output":
            assert item["call_id"] in unanswered, "No tool call found for function call output"
            unanswered.remove(item["call_id"])
            has_reasoning = False
        elif item.get("role") == "user":
            assert parts and not unanswered, "No tool output found for function call"
            has_reasoning = False
        else:
            assert has_reasoning or "id" not in item, "it was provided without its required reasoning item"
        if item["type"] == "function_call":
            assert 0 < len(item["call_id"]) <= 64 and item["call_id"] not in seen
            assert NAME.fullmatch(item["name"]) and isinstance(json.loads(item["arguments"]), dict)
            seen.add(item["call_id"])
            unanswered.add(item["call_id"])
    assert not unanswered, "No tool output found for function call"


def check(api, raw):
    """The parsed body of a valid request."""
    body = json.loads(raw.decode())
    json.dumps(body, ensure_ascii=False).encode()  # A lone surrogate is not valid JSON to them.
    {"anthropic": check_anthropic, "openai": check_openai, "responses": check_responses}[api](body)
    return body
