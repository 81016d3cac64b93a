"""Reasoning, images, instructions and size: what goes into a request."""

import base64
import json

import pytest

from support.built_in import Rig
from support.model_server import Error, Say, call, messages_of, think
from support.puppets import on_mock_clock
from turnkeeper.providers.model.errors import Fault

pytestmark = on_mock_clock


def png(size=10, label="image/png"):
    return {
        "type": "image",
        "mimeType": label,
        "data": base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(size)).decode(),
    }


async def test_reasoning_is_shown_and_goes_back_whole_but_only_to_its_own_model(rig):
    await rig.prompt(Say(think("private steps"), call("nothing")))
    assert "".join(update["content"]["text"] for update in rig.of("agent_thought_chunk")) == "private steps"
    rig.reopen()
    await rig.prompt()
    assert "private steps" in rig.model.last
    rig.session.model = "n"
    await rig.prompt()
    assert "private steps" not in rig.model.last


async def test_empty_reasoning_with_a_signature_is_kept(tmp_path):
    with Rig(tmp_path, "anthropic", thinking_budget=2000) as rig:
        await rig.prompt(Say(think(""), call("nothing")))
        assert rig.model.requests[-1]["messages"][1]["content"][0]["thinking"] == ""
        assert rig.model.requests[-1]["thinking"] == {"type": "enabled", "budget_tokens": 2000}


@pytest.mark.parametrize("poison", ["private steps", png()["data"]])
async def test_what_the_server_stops_accepting_is_dropped_for_good_after_one_retry(rig, poison):
    await rig.prompt(Say(think("private steps"), call("nothing")), blocks=[png()])
    rig.model.objection = lambda body: poison in json.dumps(body) and Error(400, "unacceptable")
    assert await rig.prompt() == "end_turn" and "Dropped" in rig.of("notice")[0]["title"]
    rig.reopen()
    before = len(rig.model.requests)
    await rig.prompt()
    assert len(rig.model.requests) == before + 1


async def test_rejection_for_another_reason_costs_no_history(rig):
    await rig.prompt(Say(think("private steps"), call("nothing")), blocks=[png()])
    with pytest.raises(Fault, match="unknown model"):
        await rig.prompt(*[Error(400, "unknown model")] * 3)
    await rig.prompt()
    assert "private steps" in rig.model.last and png()["data"] in rig.model.last


async def test_images_are_checked_before_they_enter_history(rig):
    (rig.cwd / "shot.png").write_bytes(base64.b64decode(png(7)["data"]))
    bad = [png(4_000_000), {**png(), "data": "not an image"}]
    await rig.prompt(Say(call("read", path="shot.png")), blocks=[png(label="image/jpeg"), *bad])
    assert rig.model.last.count("left out") == 2
    assert png()["data"] in rig.model.last and png(7)["data"] in rig.model.last


async def test_each_request_extends_the_last_so_that_it_can_be_cached(rig):
    await rig.prompt(Say(call("nothing")), Say(call("nothing")))
    _, earlier, later = (json.dumps(messages_of(r)) for r in rig.model.requests)
    mark = ', "cache_control": {"type": "ephemeral"}'
    assert later.replace(mark, "").startswith(earlier.replace(mark, "")[:-1])
    assert later.count(mark) == (2 if rig.api == "anthropic" else 0)


async def test_instructions_come_from_the_project_and_nowhere_else(tmp_path, rig):
    (tmp_path / "AGENTS.md").write_text("From above")
    (rig.cwd / "agents.MD").write_bytes("\ufeffUse\r\ntabs".encode())
    await rig.prompt()
    assert "\\n\\nUse\\ntabs" in (sent := json.dumps(rig.model.requests[-1])) and "From above" not in sent
    (rig.cwd / "AGENTS.md").symlink_to(tmp_path / "AGENTS.md")
    (tmp_path / ".git").mkdir()
    await rig.prompt()
    assert "From above" not in json.dumps(rig.model.requests[-1])
    (tmp_path / ".git" / "HEAD").touch()
    await rig.prompt()
    assert "From above" in json.dumps(rig.model.requests[-1])


@pytest.mark.parametrize("summaries_fail", [False, True])
async def test_history_is_compacted_before_it_fills_the_window(tmp_path, api, summaries_fail):
    with Rig(tmp_path, api, context_window=8000) as rig:
        rig.model.objection = lambda body: summaries_fail and "tools" not in body and Error(500)
        (rig.cwd / "long").write_text("some words\n" * 300)
        reads = [Say(think("hm"), call("read", "a", path="long"), call("read", "b", path="long"))] * 12
        assert await rig.prompt(*reads, text="the goal") == "end_turn"
        assert max(len(json.dumps(request)) for request in rig.model.requests) < 8000 * 4
        assert ("THE SUMMARY" in rig.model.last) != summaries_fail and "the goal" in rig.model.last
        assert len(rig.results) == 24
        before = rig.log.history
        rig.reopen()
        assert rig.log.history == before


@pytest.mark.parametrize("bulk", ["one prompt", "many turns", "images"])
async def test_history_too_big_even_to_summarise_still_shrinks(rig, bulk):
    for _ in range(8 if bulk != "one prompt" else 0):
        await rig.prompt(text="words " * 5000, blocks=[png(100_000)] if bulk == "images" else [])
    rig.model.window_bytes = 12_000
    assert (
        await rig.prompt(text="start " + "x" * (3_000_000 if bulk == "one prompt" else 1) + " end")
        == "end_turn"
    )
    assert "start " in rig.model.last and " end" in rig.model.last
    assert await rig.prompt() == "end_turn"


@pytest.mark.slow
async def test_images_are_budgeted_in_bytes(rig):
    for _ in range(7):
        await rig.prompt(blocks=[png(3_500_000)])
        assert len(rig.model.last) < 21 * 1024 * 1024
        rig.model.requests.clear()
    assert rig.of("notice")


@pytest.mark.parametrize(
    "error",
    [
        Error(404, "No endpoints found that support image input"),
        Error(500, "this model is missing data required for image input"),
        Error(403, "Your input was flagged"),
    ],
)
async def test_each_servers_way_of_refusing_an_image_is_understood(rig, error):
    await rig.prompt()
    rig.model.objection = lambda body: png()["data"] in json.dumps(body) and error
    assert await rig.prompt(blocks=[png()]) == "end_turn"


async def test_text_that_the_server_refuses_costs_one_turn_at_most(rig):
    rig.model.objection = lambda body: "forbidden" in json.dumps(body) and Error(400, "flagged")
    with pytest.raises(Fault, match="flagged"):
        await rig.prompt(text="forbidden")
    (rig.cwd / "a").write_text("forbidden")
    assert await rig.prompt(Say(call("read", path="a")), text="innocent") == "end_turn"
    assert "innocent" in rig.model.last


async def test_request_larger_than_the_rate_limit_is_shrunk_not_retried(rig):
    await rig.prompt(text="words " * 9000)
    rig.model.objection = lambda body: (
        len(json.dumps(body)) > 30_000 and Error(429, "Request too large for m")
    )
    assert await rig.prompt() == "end_turn"


async def test_size_error_that_history_did_not_cause_costs_no_history(rig):
    await rig.prompt(text="words " * 9000)
    before = list(rig.log.history)
    rig.model.objection = lambda body: Error(400, "max_tokens is more than the maximum context length")
    with pytest.raises(Fault, match="max_tokens"):
        await rig.prompt()
    rig.reopen()
    assert rig.log.history[:-1] == before


async def test_prompt_that_fits_is_kept_whole_and_long_instructions_leave_room(tmp_path, api):
    with Rig(tmp_path, api, context_window=32768) as rig:
        (rig.cwd / "AGENTS.md").write_text("rule " * 20_000)
        await rig.prompt(text="early " * 4000)
        busy = [Error(429, headers={"retry-after": "1"})]
        rig.model.objection = lambda body: "tools" not in body and busy and busy.pop()
        await rig.prompt(text="x" * 50_000)
        assert "x" * 50_000 in rig.model.last and "THE SUMMARY" in rig.model.last
        assert len(rig.of("notice")) == 1
