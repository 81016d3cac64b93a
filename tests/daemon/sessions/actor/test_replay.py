import pytest
import trio

from support.puppets import on_mock_clock, seconds_since, settle
from turnkeeper.daemon.sessions.actor.digest import BUDGET_CHARACTERS
from turnkeeper.protocol.methods import SessionSuspend, TurnCancel

pytestmark = on_mock_clock


async def converse(stage, prompt="first", answer="live"):
    turn = await stage.prompted(prompt)
    stage.agent.say(answer)
    stage.agent.finish()
    await stage.ended(turn)


@pytest.fixture
async def loading(stage):
    """A turn has begun, and the agent has yet to answer `session/load`."""
    await converse(stage)
    await stage.call(SessionSuspend)
    del stage.automatic["session/load"]
    stage.turn = await stage.start("second")
    return stage


def prompts(puppet):
    return [[block["text"] for block in m["params"]["prompt"]] for m in puppet.asked("session/prompt")]


async def test_replay_is_dropped_until_the_reply_and_a_quiet_moment(loading):
    agent = loading.agent
    agent.say("before the reply")
    agent.update("plan", entries=[])
    await trio.sleep(5)
    agent.reply("session/load")
    began = trio.current_time()
    await trio.sleep(0.2)
    agent.tool()
    await trio.sleep(0.2)
    agent.update("available_commands_update", availableCommands=[{"name": "kept"}])
    await trio.sleep(1)
    assert agent.asked("session/prompt")[0]["at"] - began == pytest.approx(0.45)
    assert loading.events.said() == "live"
    assert not loading.events.of("tool") and not loading.events.of("plan")
    assert loading.events.of("commands")[0]["availableCommands"] == [{"name": "kept"}]


async def test_replay_that_never_falls_quiet_is_waited_for_ten_seconds(loading):
    loading.agent.reply("session/load")
    began = trio.current_time()
    while not loading.agent.asked("session/prompt"):
        loading.agent.say("more")
        await trio.sleep(0.125)
        await settle()
    assert seconds_since(began) == 10


async def test_approval_asked_for_during_a_load_is_declined_with_a_notice(loading):
    loading.agent.ask()
    await settle()
    assert loading.agent.answers() == [{"outcome": "cancelled"}]
    assert "resuming" in loading.events.of("notice", code="declined")[0]["title"]
    assert not loading.events.of("approval.requested")


async def test_one_time_out_keeps_the_conversation_and_a_second_in_a_row_rebuilds_it(loading):
    error = (await loading.ended(loading.turn))["error"]
    assert error["reason"] == "start_failed" and "`session/load` within 120 s" in error["message"]
    await loading.prompted("third")
    assert [len(puppet.asked("session/load")) for puppet in loading.puppets] == [0, 1, 1, 0]
    assert loading.events.contexts() == ["new", "rebuilt"]
    ((digest, prompt),) = prompts(loading.agent)
    assert "User: first\nAgent: live" in digest and "second" not in digest and prompt == "third"


async def test_digest_is_owed_until_an_agent_has_acted_on_it(loading):
    await loading.call(TurnCancel)
    loading.agent.refuse("session/load", -32002)
    await settle()
    await loading.call(SessionSuspend)
    turn = await loading.prompted("unheard")
    loading.agent.exit()
    await loading.ended(turn)
    await converse(loading, "heard")
    await converse(loading, "later")
    assert [len(blocks) for blocks in prompts(loading.agent)] == [2, 1]


async def test_digest_of_a_long_session_is_bounded_and_keeps_both_ends(stage):
    for number in range(40):
        await converse(stage, f"request {number}.", "x" * 20_000 + f" answer {number}.")
    await stage.call(SessionSuspend)
    stage.automatic["initialize"] = {"protocolVersion": 1}
    await stage.prompted()
    ((digest, _),) = prompts(stage.agent)
    assert len(digest) <= BUDGET_CHARACTERS
    assert all(text in digest for text in ("request 0.", "left out", "request 39.", "answer 39."))
    assert "request 20." not in digest
