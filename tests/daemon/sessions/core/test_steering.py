"""Steering's deadlines, and the texts that an agent has taken but not read."""

import pytest
import trio

from support.daemon import prompt
from support.puppets import on_mock_clock, seconds_since, settle
from turnkeeper.protocol.methods import TurnCancel, TurnStart

pytestmark = on_mock_clock


async def restart_agent_as(stage, **about):
    stage.automatic["initialize"] |= about
    await stage.call(TurnCancel, force=True)
    return await stage.prompted()


def steer(stage, text):
    return stage.sessions.start_turn(TurnStart(stage.id, prompt(text), if_busy="steer"))


def last_prompt(stage):
    return [block["text"] for block in stage.agent.asked("session/prompt")[-1]["params"]["prompt"]]


@pytest.mark.parametrize("outcome", ["injected", "promptRequired"])
async def test_slow_answer_keeps_no_client_waiting_and_a_late_refusal_loses_nothing(stage, outcome):
    turn = await restart_agent_as(stage, _meta={"steering": {"supported": True}})
    began = trio.current_time()
    assert await steer(stage, "Use tabs") == (turn, True) and seconds_since(began) == 5
    stage.agent.reply("_session/steering", outcome=outcome)
    stage.agent.finish()
    await settle()
    await stage.start("next")
    assert "\n".join(last_prompt(stage)).count("Use tabs") == (outcome == "promptRequired")


async def test_turn_that_finishes_with_a_text_unanswered_ends_with_a_warning(stage):
    turn = await restart_agent_as(stage, _meta={"steering": {"supported": True}})
    await steer(stage, "Use tabs")
    stage.agent.finish()
    await trio.sleep(6)
    assert stage.events.of("notice", code="steer_unconfirmed", turnId=turn)
    assert stage.events.of("turn.ended", outcome="completed", turnId=turn)


@pytest.mark.parametrize("stopped", [False, True])
async def test_texts_that_the_agent_never_asked_for_prolong_the_turn_or_go_with_the_next(stage, stopped):
    turn = await restart_agent_as(stage, agentInfo={"name": "qwen-code"})
    for number in range(12):
        assert await steer(stage, str(number)) == (turn, True)
    stage.agent.send(id=0, method="craft/drainMidTurnQueue", params={})
    await settle()
    assert [item["content"] for item in stage.agent.heard[-1]["result"]["items"]] == [
        prompt(str(number)) for number in range(10)
    ]
    if stopped:
        await stage.call(TurnCancel)
    stage.agent.finish()
    await trio.sleep(1)
    if stopped:
        await stage.start("next")
        assert last_prompt(stage)[-2].endswith("before you read it:\n10\n11\n")
    else:
        assert last_prompt(stage) == ["10", "11"] and stage.state.turn.id == turn
    assert len(stage.events.of("notice", code="steer_unread")) == stopped


async def test_conditional_prompt_awaits_a_correction_that_became_a_prompt(stage):
    await stage.prompted()
    deploy = await stage.start("deploy", if_completed=True)
    correction, _ = await steer(stage, "fix")
    stage.agent.finish()
    await stage.hears(correction)
    stage.agent.refuse("session/prompt")
    assert (await stage.ended(deploy))["outcome"] == "cancelled"
