"""Tool output that is resent whole with every update."""

import json

import pytest
import trio

from support.puppets import on_mock_clock, settle
from turnkeeper.protocol.methods import TurnCancel

pytestmark = on_mock_clock


def content(text):
    return [{"type": "content", "content": {"type": "text", "text": text}}]


async def resend(stage, lines):
    text = ""
    for number in range(lines):
        text += f"{number:99}\n"
        stage.agent.update("tool_call_update", toolCallId="t", content=content(text), rawOutput=text)
        await trio.sleep(0.01)
    return text


@pytest.mark.parametrize("ending", ["completed", "forced"])
@pytest.mark.slow
async def test_cost_is_linear_and_the_last_event_has_all_of_it(stage, ending):
    await stage.prompted()
    stage.agent.tool()
    text = await resend(stage, 1000)
    if ending == "forced":
        await stage.call(TurnCancel, force=True)
    else:
        stage.agent.update("tool_call_update", toolCallId="t", status="completed")
    await settle()
    (tool,) = stage.events.tools()
    assert (tool["content"], tool["rawOutput"], tool["preview"]) == (content(text), text, False)
    assert len(json.dumps(stage.events)) < 3 * len(text)


async def test_clients_see_the_end_of_the_output_meanwhile(stage):
    await stage.prompted()
    stage.agent.tool()
    text = await resend(stage, 300)
    await trio.sleep(60)
    previews = stage.events.of("tool", preview=True)
    assert len(previews) == 3 and previews[-1]["content"] == content(text[-2048:])


async def test_output_resent_after_the_call_closed_is_rationed_too(stage):
    await stage.prompted()
    stage.agent.tool(status="completed")
    text = await resend(stage, 1000)
    stage.agent.finish()
    await settle()
    assert stage.events.tools()[0]["content"] == content(text)
    assert len(json.dumps(stage.events)) < 3 * len(text)


@pytest.mark.parametrize("field", ["rawInput", "_meta"])
async def test_other_fields_that_are_resent_whole_are_rationed(stage, field):
    await stage.prompted()
    stage.agent.tool()
    for lines in range(2, 500):
        stage.agent.update(
            "tool_call_update", toolCallId="t", **{field: {"text": (text := "x" * 200 * lines)}}
        )
    stage.agent.finish()
    await trio.sleep(1)
    assert stage.events.tools()[0][field] == {"text": text} and len(json.dumps(stage.events)) < 2 * len(text)


async def test_deltas_in_meta_are_all_kept(stage):
    await stage.prompted()
    stage.agent.tool()
    deltas = [{"delta": f"{number // 2:500}"} for number in range(100)]
    for delta in deltas:
        stage.agent.update("tool_call_update", toolCallId="t", _meta=delta)
    await trio.sleep(1)
    assert [event["_meta"] for event in stage.events.of("tool")[1:]] == deltas


async def test_in_a_flood_a_call_that_opens_and_closes_at_once_is_one_event(stage):
    await stage.prompted()
    for number in range(100):
        stage.agent.tool(id=number, title=f"Read {number}")
        stage.agent.update("tool_call_update", toolCallId=number, status="completed", content=content("ok"))
    await trio.sleep(1)
    expected = [(f"Read {number}", "completed", content("ok")) for number in range(100)]
    assert [
        (event["title"], event["status"], event["content"]) for event in stage.events.of("tool")
    ] == expected
