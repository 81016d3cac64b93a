"""The mock itself: the official SDKs can read its streams, and it rejects what the real APIs reject."""

import json

import pytest

from support.model_rules import check, sign
from support.model_server import KEY, Say, StrictModel, call, serving, think

REPLY = Say(think("hm"), "Looking é", call("read", "a", path="x"), call("bash", "b", command="ls"))
HELLO = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
ITEMS = {
    "u": {"type": "message", "role": "user", "content": "hi"},
    "c": {"type": "function_call", "call_id": "x", "name": "n", "arguments": "{}"},
    "r": {"type": "function_call_output", "call_id": "x", "output": "r"},
    "e": {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": sign("m", "")},
}


@pytest.fixture
def server():
    with serving(StrictModel()) as model:
        model.play(REPLY)
        yield model


@pytest.mark.slow
def test_anthropic_sdk_reads_the_stream(server):
    import anthropic

    with (
        anthropic.Anthropic(base_url=server.url, api_key=KEY) as client,
        client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream,
    ):
        message = stream.get_final_message()
    thinking, text, *calls = message.content
    assert (thinking.thinking, text.text, message.stop_reason) == ("hm", "Looking é", "tool_use")
    assert [(c.id, c.name, c.input) for c in calls] == [
        ("a", "read", {"path": "x"}),
        ("b", "bash", {"command": "ls"}),
    ]


def test_openai_sdk_reads_the_stream(server):
    import openai

    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client,
        client.chat.completions.stream(model="m", messages=HELLO) as stream,
    ):
        (choice,) = stream.get_final_completion().choices
    assert (choice.message.content, choice.finish_reason) == ("Looking é", "tool_calls")
    assert [json.loads(c.function.arguments) for c in choice.message.tool_calls] == [
        {"path": "x"},
        {"command": "ls"},
    ]


def test_openai_sdk_reads_the_stream_of_the_responses_api(server):
    import openai

    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client,
        client.responses.stream(model="m", store=False, input=[ITEMS["u"]]) as stream,
    ):
        response = stream.get_final_response()
    reasoning, _, *calls = response.output
    assert (reasoning.summary[0].text, response.output_text) == ("hm", "Looking é")
    assert [(c.call_id, json.loads(c.arguments)) for c in calls] == [
        ("a", {"path": "x"}),
        ("b", {"command": "ls"}),
    ]


def wire(api, shape):
    """u: user, c: a call with id x, r: its result, e: an empty assistant message."""
    if api == "responses":
        return json.dumps(
            {"model": "m", "store": False, "input": [ITEMS[letter] for letter in shape]}
        ).encode()
    function = {"id": "x", "type": "function", "function": {"name": "n", "arguments": "{}"}}
    result = {"type": "tool_result", "tool_use_id": "x", "content": HELLO[0]["content"], "is_error": False}
    forms = {
        "u": (HELLO[0], HELLO[0]),
        "c": (
            {"role": "assistant", "content": [{"type": "tool_use", "id": "x", "name": "n", "input": {}}]},
            {"role": "assistant", "content": None, "tool_calls": [function]},
        ),
        "r": ({"role": "user", "content": [result]}, {"role": "tool", "tool_call_id": "x", "content": "r"}),
        "e": ({"role": "assistant", "content": []}, {"role": "assistant", "content": None}),
    }
    messages = [forms[letter][api == "openai"] for letter in shape]
    return json.dumps({"model": "m", "max_tokens": 9, "messages": messages}).encode()


@pytest.mark.parametrize("shape", ["uc", "ucu", "ucur", "ur", "ucrr", "ucrcr", "ueu"])
def test_poisoned_history_is_rejected(api, shape):
    assert check(api, wire(api, "ucr"))
    with pytest.raises(AssertionError):
        check(api, wire(api, shape))
