"""How a reply can end, and that the next request is valid whichever way it did."""

import email.utils
import json
import time

import pytest
import trio

from support.built_in import Rig
from support.model_server import KEY, Error, Events, Say, call, think
from support.model_streams import stream
from support.puppets import on_mock_clock
from turnkeeper.providers.model import errors
from turnkeeper.providers.model.apis import openai
from turnkeeper.providers.model.apis.reply import Reply
from turnkeeper.providers.model.errors import Fault
from turnkeeper.providers.model.history import Assistant, Call, Result
from turnkeeper.providers.model.sse import SseReader

WRITES = call("write", "a", path="a", content="é"), call("write", "b", path="b", content="2")


def stored(rig, cls):
    return [item for item in rig.log.history if isinstance(item, cls)]


@on_mock_clock
async def test_stream_cut_at_every_byte_runs_nothing_and_poisons_nothing(rig):
    parts = think("hm"), "é", *WRITES
    whole = stream(rig.api, Say(*parts))
    events = SseReader().feed(whole)
    for cut in range(len(whole)):
        assert SseReader().feed(whole[:cut]) == events[: whole.count(b"\n\n", 0, cut)]
    # So the agent sees only whole events, and it is enough to run it on the cuts around each event's end.
    for cut in (cut for cut in range(len(whole)) if cut < 2 or b"\n\n" in whole[cut - 3 : cut + 3]):
        rig.path.unlink()
        rig.reopen()
        # A reset connection, and one closed in good order. Chat Completions is whole at its finish_reason.
        orderly = cut % 2 and (rig.api != "openai" or cut <= whole.rindex(b"finish_reason"))
        rig.model.play(Say(*parts, cut=cut))
        respond = rig.model.respond
        rig.model.respond = lambda *request, r=respond, o=orderly: (*r(*request)[:3], "end" if o else "drop")
        try:
            await rig.prompt()
        except Fault:
            assert not stored(rig, Result), "only a reply with no call in it is an ordinary failure"
        del rig.model.respond
        rig.reopen()
        assert await rig.prompt() == "end_turn"
        assert not rig.asked and not rig.model.violations, cut
    assert not list(rig.cwd.iterdir())
    assert [result.synthetic for result in stored(rig, Result)] == ["never_ran"] * 2


@on_mock_clock
@pytest.mark.parametrize(
    "ending",
    [{"stop": "max_tokens"}, {"stop": "pause_turn"}, {"stop": "novel"}]
    + [{"then": then} for then in ("overload", "drop", "hang")],
)
async def test_calls_of_a_reply_that_broke_off_are_closed_unrun_and_can_be_issued_again(rig, ending):
    broken = Say(WRITES[0], ("call", "b", "write", '{"path": "b", "cont'), **ending)
    assert await rig.prompt(broken, Say(WRITES[1])) == "end_turn"
    assert [(call.id, call.arguments) for call in stored(rig, Assistant)[0].calls] == [
        ("a", {"path": "a", "content": "é"}),
        ("b", {}),
    ]
    assert [result.synthetic for result in stored(rig, Result)] == ["never_ran", "never_ran", None]
    assert all("[synthetic result]" in text and "never ran" in text for text in rig.results[:2])
    assert [path.name for path in rig.cwd.iterdir()] == ["b"] and len(rig.log.started) == 1


@on_mock_clock
@pytest.mark.parametrize("when", ["streaming", "asking"])
async def test_cancel_closes_every_call(rig, when):
    rig.choice = None
    with trio.move_on_after(5):
        await rig.prompt(Say(*WRITES, then="hang" if when == "streaming" else "end"))
    assert [result.synthetic for result in stored(rig, Result)] == ["never_ran"] * 2
    assert await rig.prompt() == "end_turn" and not list(rig.cwd.iterdir())


@on_mock_clock
@pytest.mark.parametrize("arguments", ['{"path": ', "[]", '{"path": 1}', "{}", "[" * 100_000])
async def test_bad_arguments_in_a_finished_reply_cost_only_that_call(rig, arguments):
    await rig.prompt(Say(("call", "x", "write", arguments), call("no such tool", "y"), WRITES[0]))
    assert [result.synthetic for result in stored(rig, Result)] == ["never_ran", "never_ran", None]


@on_mock_clock
@pytest.mark.parametrize("parts", [[], [" \n"], [think("")], [think("only this")]])
async def test_empty_reply_is_announced_and_not_stored(rig, parts):
    assert await rig.prompt(Say(*parts)) == "end_turn"
    assert not stored(rig, Assistant) and "empty" in rig.of("notice")[0]["title"]
    assert await rig.prompt() == "end_turn"


@on_mock_clock
@pytest.mark.parametrize(
    ("then", "cause"), [("overload", "Overloaded"), ("drop", "broke"), ("hang", "stalled")]
)
async def test_break_after_text_alone_is_an_ordinary_failure(rig, then, cause):
    with pytest.raises(Fault, match=cause):
        await rig.prompt(Say("Half an answer", then=then))
    assert len(rig.model.requests) == 1
    assert await rig.prompt() == "end_turn" and "Half an answer" in rig.model.last


@on_mock_clock
async def test_ids_that_repeat_neither_block_a_call_nor_share_its_approval(rig):
    for name in "abc":
        await rig.prompt(Say(call("write", "call_0", path=name, content="")))
        rig.reopen()
    assert len({asked["toolCallId"] for asked in rig.asked}) == len(list(rig.cwd.iterdir())) == 3


@on_mock_clock
async def test_lone_surrogates_and_binary_output_poison_nothing(rig):
    (rig.cwd / "bad").write_bytes(b"\xed\xa0\xbd\xff")
    await rig.prompt(Say("\ud83d", call("read", path="bad", extra="\udc00")), text="cut \ud83d")
    rig.reopen()
    assert await rig.prompt() == "end_turn" and "cut \ufffd" in rig.model.last


@on_mock_clock
async def test_retries_honour_retry_after_and_are_visible(rig):
    trouble = Error(429, headers={"retry-after": "7"}), Error(529, headers={"retry-after-ms": "1500"})
    assert (
        await rig.prompt(*trouble, Say(then="overload"), Error(503, f"bad gateway for {KEY}")) == "end_turn"
    )
    assert rig.times[:3] == [0, 7, 8.5]
    assert [notice["title"][-8:] for notice in rig.of("notice")] == [f"({n} of 5)" for n in range(1, 5)]
    assert KEY not in str(rig.updates)


def test_retry_after_can_be_a_date_or_nonsense():
    assert errors.retry_after({"retry-after": email.utils.formatdate(time.time() + 9000)}) > 8000
    assert [errors.retry_after({"retry-after": value}) for value in ("soon", "nan", "-1")] == [None, None, 0]


@on_mock_clock
@pytest.mark.parametrize(
    ("reply", "requests", "cause"),
    [
        (Error(500, "boom"), 6, "HTTP 500: boom"),
        (Say(then="hang"), 6, "nothing for 300 s"),
        (Say(WRITES[0], then="drop"), 6, "broke"),
        (Error(429, "insufficient_quota"), 1, "insufficient_quota"),
        (Error(429, headers={"retry-after": "7200"}), 1, "120 minutes"),
        (Error(400, "no good"), 1, "no good"),
        (Error(500, "boom", {"x-should-retry": "false"}), 1, "boom"),
        (Error(400, "for now", {"x-should-retry": "true"}), 6, "for now"),
        (Say(WRITES[0], stop="pause_turn"), 3, "3 times in a row"),
    ],
)
async def test_retries_are_bounded(rig, reply, requests, cause):
    with pytest.raises(Fault, match=cause):
        await rig.prompt(*[reply] * 20)
    assert len(rig.model.requests) == requests


@on_mock_clock
@pytest.mark.parametrize(
    "error",
    [
        Error(400, "Your credit balance is too low to access the Anthropic API."),
        Error(400, "You have reached your specified workspace API usage limits."),
        Error(429, body={"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}),
        Error(429, body={"error": {"code": "project_spend_limit_exceeded"}}),
    ],
)
async def test_empty_account_or_spending_cap_is_not_retried(rig, error):
    with pytest.raises(Fault) as raised:
        await rig.prompt(error)
    assert (raised.value.limit, len(rig.model.requests)) == ("no_credit", 1)


@on_mock_clock
async def test_refused_prompt_is_left_out_of_later_requests(rig):
    await rig.prompt(Say("Hello."), text="first")
    assert await rig.prompt(Say("I was about to", stop="refusal"), text="forbidden") == "refusal"
    rig.reopen()
    await rig.prompt(text="harmless")
    assert [word in rig.model.last for word in ("first", "forbidden", "harmless")] == [True, False, True]


@on_mock_clock
async def test_anthropic_is_sent_the_effort_and_its_reason_for_a_refusal_is_shown(tmp_path):
    delta = {"stop_reason": "refusal", "stop_details": {"explanation": "It could do harm."}}
    with Rig(tmp_path, "anthropic", reasoning_effort="high") as rig:
        await rig.prompt(Events([{"type": "message_delta", "delta": delta}, {"type": "message_stop"}]))
    assert rig.model.requests[0]["output_config"] == {"effort": "high"}
    assert rig.of("notice")[0]["description"].startswith("It could do harm.")


@on_mock_clock
async def test_requests_of_a_conversation_share_a_cache_key_unless_the_server_refuses_it(tmp_path):
    with Rig(tmp_path, "responses") as rig:
        await rig.prompt()
        rig.reopen()
        await rig.prompt(Error(400, "Unknown parameter: prompt_cache_key"))
    assert [request.get("prompt_cache_key") for request in rig.model.requests] == ["log", "log", None]


@on_mock_clock
@pytest.mark.parametrize(("api", "start"), [("anthropic", b"content_block_start"), ("responses", b".added")])
async def test_keep_alives_are_progress_while_the_model_thinks_but_not_for_ever(tmp_path, api, start):
    whole = stream(api, Say(think("hm")))
    cut = whole.index(b"\n\n", whole.index(start)) + 2
    with Rig(tmp_path, api) as rig:
        assert await rig.prompt(Say(think("hm"), cut=cut, then="hang")) == "end_turn"
    assert 3600 < rig.times[1] - rig.times[0] < 4000


@on_mock_clock
async def test_step_limit_ends_a_runaway_loop(tmp_path, api):
    with Rig(tmp_path, api, max_steps=3) as rig:
        assert await rig.prompt(*[Say(call("nothing"))] * 9) == "max_turn_requests"
        assert len(rig.model.requests) == 3


@on_mock_clock
@pytest.mark.parametrize("stop", ["max_tokens", "refusal"])
async def test_stop_reasons_and_usage_reach_the_client(rig, stop):
    assert await rig.prompt(Say("words", stop=stop)) == stop
    assert [(usage["used"], usage["size"]) for usage in rig.of("usage_update")] == [(105, 128_000)]


def test_calls_that_share_an_index_are_told_apart_by_id():
    reply = Reply("m", print)
    for id in "ab":
        delta = {"tool_calls": [{"id": id, "function": {"name": "n", "arguments": {"k": 1}}}]}
        openai.read(reply, json.dumps({"choices": [{"delta": delta}]}))
    assert reply.message("openai").calls == [Call("a", "n", {"k": 1}), Call("b", "n", {"k": 1})]


@on_mock_clock
async def test_text_that_stops_for_a_bad_or_unknown_reason_does_not_pass_for_whole(tmp_path):
    with Rig(tmp_path, "openai") as rig:
        with pytest.raises(Fault, match="abort"):
            await rig.prompt(Say("half a sen", stop="abort"))
        await rig.prompt(Say("half a sen", stop="novel"))
        assert "incomplete" in rig.of("notice")[0]["title"]
