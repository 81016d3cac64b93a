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
