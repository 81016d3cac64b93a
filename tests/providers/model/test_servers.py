"""The ways in which real servers differ: what they send, what they want back, and how they complain."""

import json

import pytest

from support.built_in import Rig
from support.model_server import Error, Events, Say, call, think
from support.puppets import on_mock_clock
from turnkeeper.providers.model.errors import Fault

pytestmark = on_mock_clock
SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}


@pytest.fixture
def chat(tmp_path):
    with Rig(tmp_path, "openai") as made:
        yield made


def chunks(*deltas, finish="stop"):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    return Events([*({"choices": [choice]} for choice in choices), "[DONE]"])


def calling(name="nothing", arguments="{}", **fields):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": 0, "id": "call_0", "function": function, **fields}]}


def sent(rig, role="assistant"):
    return [message for message in rig.model.requests[-1]["messages"] if message["role"] == role]


def thought(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def detail(**fields):
    return {"reasoning_details": [{"type": "reasoning.text", "index": 0, "format": "f", **fields}]}


SEALED = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        pytest.param(
            [{"reasoning_content": "ha"}, {"reasoning_content": "ha"}, {"reasoning_content": None}],
            {"reasoning_content": "haha"},
            id="DeepSeek",
        ),
        pytest.param([{"reasoning_content": ""}], {"reasoning_content": ""}, id="DeepSeek, not thinking"),
        pytest.param([{"extra_content": SIGNATURE}], {"extra_content": SIGNATURE}, id="Gemini"),
        pytest.param(
            [detail(text="a"), detail(text="b"), detail(signature="s"), {"reasoning_details": SEALED}],
            {"reasoning_details": detail(text="ab", signature="s")["reasoning_details"] + SEALED},
            id="OpenRouter",
        ),
        pytest.param(
            [{"content": [thought("Six ")]}, {"content": [thought("sevens.")]}],
            {"content": [thought("Six sevens."), {"type": "text", "text": "42"}]},
            id="Mistral",
        ),
        pytest.param(
            [{"novel": "a", "kind": "k", "empty": []}, {"novel": "b", "kind": "k", "absent": None}],
            {"novel": "ab", "kind": "k"},
            id="unknown",
        ),
    ],
)
async def test_what_a_model_sent_goes_back_after_a_restart_and_only_to_it(chat, deltas, expected):
    await chat.prompt(chunks(*deltas, {"content": "42"}))
    chat.reopen()
    await chat.prompt()
    assert sent(chat)[0] == {"role": "assistant", "content": "42", **expected}
    chat.session.model = "another"
    await chat.prompt()
    assert sent(chat)[0] == {"role": "assistant", "content": "42"}


async def test_content_in_parts_is_shown_as_reasoning_and_answer(chat):
    await chat.prompt(chunks({"content": [thought("hm"), {"type": "text", "text": "4"}]}, {"content": "2"}))
    shown = [(update["sessionUpdate"], update["content"]["text"]) for update in chat.updates]
    assert shown == [
        ("agent_thought_chunk", "hm"),
        ("agent_message_chunk", "4"),
        ("agent_message_chunk", "2"),
    ]


async def test_calls_keep_their_fields_and_the_form_of_their_ids(chat):
    for _ in range(2):
        await chat.prompt(chunks(calling(id="functions.nothing:0", extra_content=SIGNATURE)))
        chat.reopen()
    calls = [call for message in sent(chat) for call in message.get("tool_calls", [])]
    ids = ["functions.nothing:0", "functions.nothing:1"]
    assert [(call["id"], call["extra_content"]) for call in calls] == [(id, SIGNATURE) for id in ids]
    assert [message["tool_call_id"] for message in sent(chat, "tool")] == ids
    chat.session.model = "another"
    await chat.prompt()
    assert "functions." not in chat.model.last and "extra_content" not in chat.model.last


@pytest.mark.parametrize("index", [{}, {"index": 0}])
async def test_whole_calls_with_no_index_or_id_of_their_own_are_told_apart(chat, index):
    deltas = [{"tool_calls": [{**index, "id": "", "function": {"name": n, "arguments": "{}"}}]} for n in "ab"]
    await chat.prompt(chunks(*deltas))
    assert [call["function"]["name"] for call in sent(chat)[0]["tool_calls"]] == ["a", "b"]


async def test_reasoning_is_in_every_message_after_a_break_a_cancel_or_compaction(tmp_path):
    def deepseek(body):
        lacking = any(m["role"] == "assistant" and "reasoning_content" not in m for m in body["messages"])
        return lacking and Error(400, "The `reasoning_content` in the thinking mode must be passed back")

    with Rig(tmp_path, "openai", context_window=4000, max_steps=1) as rig:
        rig.model.objection = deepseek
        await rig.prompt(Say(think("cut"), call("nothing"), then="drop"), Say(think("hm"), call("nothing")))
        for _ in range(3):
            assert await rig.prompt(Say(think("long " * 3000), call("nothing"))) == "max_turn_requests"
        assert "Compacted" in str(rig.of("notice")) and "Dropped" not in str(rig.of("notice"))


async def test_signature_of_a_call_outlasts_compaction(tmp_path):
    with Rig(tmp_path, "openai", context_window=4000) as rig:
        (rig.cwd / "long").write_text("some words\n" * 300)
        await rig.prompt(*[chunks(calling("read", '{"path": "long"}', extra_content=SIGNATURE))] * 4)
        assert (
            "THE SUMMARY" in rig.model.last and sent(rig)[-1]["tool_calls"][0]["extra_content"] == SIGNATURE
        )


@pytest.mark.parametrize(
    ("api", "other"), [("openai", "responses"), ("responses", "anthropic"), ("anthropic", "openai")]
)
async def test_conversation_goes_on_with_the_same_model_on_another_api(tmp_path, api, other):
    with Rig(tmp_path, api) as rig:
        await rig.prompt(Say(think("private"), "Said.", call("nothing")))
    with Rig(tmp_path, other) as rig:
        await rig.prompt()
        assert "Said." in rig.model.last and "private" not in rig.model.last and "fc_" not in rig.model.last


async def test_reasoning_that_version_0_1_0_stored_still_goes_back(chat):
    parts = [
        {"is": "Thinking", "model": "m", "block": {"reasoning_content": "old"}},
        {"is": "Text", "text": "a"},
    ]
    with chat.path.open("a") as log:
        print(json.dumps({"is": "Assistant", "parts": parts}), file=log)
    chat.reopen()
    await chat.prompt()
    assert sent(chat)[0]["reasoning_content"] == "old"


async def test_field_that_a_server_sends_but_refuses_is_left_out_from_then_on(chat):
    chat.model.objection = lambda body: (
        "channel" in str(body) and Error(400, "property 'channel' is unsupported")
    )
    await chat.prompt(*[chunks({"channel": "analysis", "reasoning": "kept"}, calling())] * 3)
    assert len(chat.model.requests) == 5 and chat.model.last.count("kept") == 3 and not chat.of("notice")


@pytest.mark.parametrize(
    ("api", "field", "param"),
    [
        ("openai", "stream_options", "stream_options"),
        ("responses", "reasoning", "reasoning.summary"),
        ("responses", "reasoning", "reasoning"),
        ("responses", "include", "include"),
    ],
)
async def test_optional_field_that_a_server_refuses_is_left_out(rig, field, param):
    rig.model.objection = lambda body: field in body and Error(400, body={"error": {"param": param}})
    assert await rig.prompt(Say(call("nothing"))) == "end_turn"
    assert [field in request for request in rig.model.requests] == [True, False, False]


async def test_field_that_an_error_only_mentions_is_still_sent(chat):
    await chat.prompt(chunks({"novel": "kept"}, calling()))
    chat.model.objection = lambda body: Error(400, "a novel error")
    with pytest.raises(Fault, match="novel"):
        await chat.prompt()
    chat.model.objection = lambda body: None
    await chat.prompt()
    assert "kept" in chat.model.last


@pytest.mark.parametrize(
    ("second", "ending", "runs"),
    [("{}", ["[DONE]"], True), ('{"a', ["[DONE]"], False), ("", ["[DONE]"], False), ("{}", [], False)],
)
async def test_with_no_finish_reason_calls_run_only_if_all_are_whole_and_the_end_is_marked(
    chat, second, ending, runs
):
    deltas = calling("write", '{"path": "a", "content": ""}'), calling("nothing", second, index=1, id="b")
    await chat.prompt(Events([*({"choices": [{"delta": delta}]} for delta in deltas), *ending]))
    assert (chat.cwd / "a").exists() == runs


async def test_text_with_no_finish_reason_is_a_whole_answer(chat):
    assert await chat.prompt(chunks({"content": "Yes."}, finish=None)) == "end_turn"
    assert not chat.of("notice")


OVERFLOWS = {
    "OpenAI": [
        "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000",
        "Your input exceeds the context window of this model.",
        "Input tokens exceed the configured limit of 272000 tokens.",
    ],
    "Anthropic": [
        "prompt is too long: 213462 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 190000 + 16000 > 200000",
    ],
    "Gemini": ["The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."],
    "Mistral": ["Prompt contains 40000 tokens, too large for model with 32768 maximum context length"],
    "vLLM": [
        "This model's maximum context length is 4096 tokens. However, your prompt contains 90000 characters",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "max_tokens must be at least 1, got -186.",
    ],
    "llama.cpp": [
        "request (3000 tokens) exceeds the available context size (2048 tokens), try increasing it",
        "input (3000 tokens) is larger than the max context size (2048 tokens). skipping",
        "Context size has been exceeded.",
    ],
    "Ollama": [
        "the prompt is longer than the context length currently available to the model; shorten the prompt",
        "input length (9000 tokens) exceeds the model's maximum context length (8192 tokens)",
        "prompt too long; exceeded max context length by 4021 tokens",
    ],
    "Kimi": ["Your request exceeded model token limit: 131072"],
}


@pytest.mark.parametrize("server", OVERFLOWS)
async def test_overflow_in_each_servers_words_compacts(chat, server):
    for wording in OVERFLOWS[server]:
        error = {"error": {"message": wording}}
        for refusal in Error(400, body=[error]), Error(500, body=error), Events([error]):
            chat.updates.clear()
            assert await chat.prompt(refusal, text="words " * 3000) == "end_turn"
            assert [notice["title"] for notice in chat.of("notice")] == ["Compacted the history"], wording


async def test_rate_limit_that_speaks_of_tokens_is_not_an_overflow(chat):
    error = {"error": {"code": 429, "message": "Too many tokens, please wait before trying again."}}
    await chat.prompt(Error(429, body=error), Events([error]), text="words " * 3000)
    assert [notice["title"].split()[0] for notice in chat.of("notice")] == ["Retrying"] * 2


async def test_model_that_needs_the_responses_api_says_how_to_set_it(chat):
    with pytest.raises(Fault, match='api = "responses"'):
        await chat.prompt(
            Error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
        )


@pytest.mark.parametrize("api", ["responses"])
class TestResponses:
    async def test_items_go_back_as_they_came(self, rig):
        await rig.prompt(Say(think("hm"), "Looking.", call("nothing")))
        _, reasoning, message, function, _ = rig.model.requests[-1]["input"]
        assert [item["id"] for item in (reasoning, message, function)] == ["rs_1_0", "msg_1_1", "fc_1_2"]
        assert message["phase"] == "commentary" and reasoning["encrypted_content"]

    async def test_reasoning_that_is_only_a_reference_is_not_sent_back(self, rig):
        output = [
            {"type": "reasoning", "id": "rs_0", "summary": [], "encrypted_content": None},
            {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hi."}]},
        ]
        await rig.prompt(Events([{"type": "response.completed", "response": {"output": output}}]))
        await rig.prompt()
        assert rig.model.requests[-1]["input"][1] == {
            "type": "message",
            "role": "assistant",
            "content": "Hi.",
        }

    async def test_events_with_no_index_are_matched_by_id(self, rig):
        item = {"type": "function_call", "call_id": "fc_a", "name": "write", "arguments": ""}
        arguments = '{"path": "a", "content": "1"}'
        events = [
            {"type": "response.output_item.added", "item": item},
            {"type": "response.function_call_arguments.delta", "item_id": "fc_a", "delta": arguments},
            {"type": "response.output_item.done", "item": item | {"arguments": arguments}},
            {"type": "response.completed", "response": {}},
        ]
        await rig.prompt(Events(events))
        assert len(rig.results) == 1 and (rig.cwd / "a").read_text() == "1"

    async def test_overflow_in_the_stream_compacts(self, rig):
        await rig.prompt(text="words " * 3000)
        failed = {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}
        assert await rig.prompt(Events([{"type": "response.created"}, failed])) == "end_turn"
        assert "Compacted" in rig.of("notice")[0]["title"]

    @pytest.mark.parametrize(
        ("code", "limit", "requests"),
        [
            ("invalid_prompt", None, 1),
            ("insufficient_quota", "no_credit", 1),
            ("rate_limit_exceeded", "usage_limit", 6),
        ],
    )
    async def test_error_in_the_stream_is_classified_by_its_code(self, rig, code, limit, requests):
        with pytest.raises(Fault, match="the cause") as raised:
            await rig.prompt(*[Events([{"type": "error", "code": code, "message": "the cause"}])] * 6)
        assert (raised.value.limit, len(rig.model.requests)) == (limit, requests)
