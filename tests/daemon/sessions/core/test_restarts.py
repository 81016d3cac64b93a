"""Guarantee 11, one race at a time: the daemon dies at a chosen point, and the next one carries on."""

from unittest import mock

import pytest
import trio

from support.puppets import on_mock_clock, seconds_since, settle, staged
from turnkeeper.daemon.config import Safeguards
from turnkeeper.protocol.methods import ApprovalAnswer, QuestionAnswer, SessionSuspend, TurnCancel, TurnStart
from turnkeeper.providers.holder import held_agent, messages
from turnkeeper.providers.holder.client import LINGER_SECONDS
from turnkeeper.providers.holder.wire import Wire

pytestmark = on_mock_clock
LEASE = 120


def lose(kind):
    """Within this block, the daemon's messages of that kind never leave it."""
    send = Wire.send
    return mock.patch.object(Wire, "send", lambda wire, one: isinstance(one, kind) or send(wire, one))


async def restart(stage, after=0):
    await stage.kill_daemon()
    await trio.sleep(after)
    await stage.start_daemon()


async def completes(stage, turn):
    stage.agent.finish()
    return (await stage.ended(turn))["outcome"] == "completed" and len(stage.puppets) == 1


async def test_reports_that_were_committed_but_not_acknowledged_are_recorded_once(stage):
    turn, numbers = await stage.prompted(), range(held_agent.WINDOW_BATCHES + 4)
    with lose(messages.Acknowledge):
        for number in numbers:
            stage.agent.say(f"{number},")
            await trio.sleep(1)
        await stage.kill_daemon()
    await stage.start_daemon()
    assert await completes(stage, turn)
    assert stage.events.said() == "".join(f"{number}," for number in numbers)
    assert len({event["messageId"] for event in stage.events.of("message")}) == 1


@pytest.mark.parametrize("arrived", [False, True])
async def test_prompt_answer_and_cancel_reach_the_agent_once(stage, arrived):
    async def then_die(method, *arguments):
        with lose(() if arrived else messages.Forward):
            result = await stage.call(method, *arguments)
            await stage.kill_daemon()
        await stage.start_daemon()
        await restart(stage)
        return result

    turn = await then_die(TurnStart, [{"type": "text", "text": "go"}])
    stage.agent.ask()
    await settle()
    await then_die(ApprovalAnswer, *stage.state.approvals, "allow")
    await then_die(TurnCancel)
    assert [len(stage.agent.asked(method)) for method in ("session/prompt", "session/cancel")] == [1, 1]
    assert stage.agent.answers() == [{"outcome": "selected", "optionId": "allow"}]
    stage.agent.finish("cancelled")
    assert not (await stage.ended(turn))["forced"]


async def test_agent_that_exits_meanwhile_fails_its_turn_after_its_last_words(stage):
    turn = await stage.prompted()
    await stage.kill_daemon()
    stage.agent.say("last words")
    stage.agent.exit()
    await trio.sleep(10)
    await stage.start_daemon()
    assert (await stage.ended(turn))["error"]["reason"] == "agent_exited"
    assert stage.events.said() == "last words"


async def test_approval_asked_meanwhile_is_shown_once_and_can_be_answered(stage):
    turn = await stage.prompted()
    await stage.kill_daemon()
    stage.agent.ask()
    await stage.start_daemon()
    await restart(stage)
    (request,) = stage.events.of("approval.requested")
    await stage.call(ApprovalAnswer, request["approvalId"], "allow")
    assert len(stage.agent.answers()) == 1 and await completes(stage, turn)


async def test_open_question_can_still_be_answered(stage):
    await stage.prompted()
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    params = {"sessionId": "s", "mode": "form", "message": "Who?", "requestedSchema": schema}
    stage.agent.send(id=7, method="elicitation/create", params=params)
    await settle()
    await restart(stage)
    await stage.call(QuestionAnswer, *stage.state.questions, action="accept", content={"name": "Ada"})
    assert [one["result"]["content"] for one in stage.agent.heard if "result" in one] == [{"name": "Ada"}]


async def test_open_call_keeps_its_id_and_its_held_back_output(stage):
    turn = await stage.prompted()
    stage.agent.tool()
    for size in range(1, 20):
        content = [{"type": "content", "content": {"type": "text", "text": "x" * 20_000 * size}}]
        stage.agent.update("tool_call_update", toolCallId="t", content=content)
        await settle()
    assert any(tool.held for tool in stage.state.tools.values())
    await restart(stage)
    stage.agent.update("tool_call_update", toolCallId="t", status="completed")
    assert await completes(stage, turn)
    (tool,) = stage.events.tools()
    assert (tool["status"], tool["title"], tool["content"]) == ("completed", "Run", content)


@pytest.mark.parametrize(("away", "ends"), [(1, 2), (30, 30)])
async def test_stop_that_was_under_way_keeps_its_deadline(stage, away, ends):
    turn = await stage.prompted()
    await stage.call(TurnCancel)
    began = trio.current_time()
    await restart(stage, away)
    assert (await stage.ended(turn))["forced"] and seconds_since(began) == ends


async def test_stop_that_was_confirmed_meanwhile_spares_the_agent(stage):
    turn = await stage.prompted()
    await stage.call(TurnCancel)
    await stage.kill_daemon()
    stage.agent.finish("cancelled")
    await trio.sleep(30)
    await stage.start_daemon()
    assert not (await stage.ended(turn))["forced"] and stage.agent.alive


async def test_stop_of_an_adopted_agent_has_the_usual_window(stage):
    turn = await stage.prompted()
    await restart(stage, 30)
    began = trio.current_time()
    await stage.call(TurnCancel)
    assert (await stage.ended(turn))["forced"] and seconds_since(began) == 2 and not stage.agent.alive


async def test_kill_that_was_under_way_is_finished_before_the_next_process_starts(stage):
    await stage.prompted()
    stage.kill_seconds = 5
    stage.post(TurnCancel, force=True)
    queued = await stage.start("next")
    await restart(stage)
    await stage.hears(queued)
    assert [puppet.alive for puppet in stage.puppets] == [False, True]


@pytest.mark.parametrize("method", ["initialize", "session/load"])
async def test_start_up_and_replay_carry_on_and_the_prompt_is_delivered(stage, method):
    await completes(stage, await stage.prompted())
    await stage.call(SessionSuspend)
    result = stage.automatic.pop(method)
    turn = await stage.start("waits")
    await trio.sleep(1)
    for _ in range(2):
        if method == "session/load":
            stage.agent.say("replayed")
        await restart(stage, 1)
    stage.agent.reply(method, **result)
    await stage.hears(turn)
    assert len(stage.puppets) == 2 and len(stage.agent.asked("session/prompt")) == 1
    assert stage.events.said() == "" and stage.events.contexts() == ["new", "resumed"]


async def test_prompt_is_delivered_though_its_process_was_never_started(stage):
    await stage.call(SessionSuspend)
    with lose(messages.Start):
        first, _ = await stage.start("first"), await stage.start("second")
        await stage.kill_daemon()
    await stage.start_daemon()
    await stage.hears(first)
    assert [asked["params"]["prompt"][0]["text"] for asked in stage.agent.asked("session/prompt")] == [
        "first"
    ]


async def test_time_without_a_daemon_is_neither_silence_nor_time_to_answer(tmp_path):
    async with staged(tmp_path, None, {"stall_after": 50}, Safeguards(approval_timeout=50)) as stage:
        await stage.prompted()
        await restart(stage, 100)
        await trio.sleep(49)
        assert not stage.events.of("notice")
        stage.agent.ask()
        await trio.sleep(20)
        await restart(stage, 100)
        await trio.sleep(29)
        assert stage.state.approvals
        await trio.sleep(2)
        assert not stage.state.approvals


@pytest.mark.parametrize("away", [LEASE - 0.001, LEASE, LEASE + 0.001])
@pytest.mark.parametrize("kill_seconds", [0, 1])
async def test_lease_runs_out_as_a_daemon_connects(stage, away, kill_seconds):
    turn, stage.kill_seconds = await stage.prompted(), kill_seconds
    await restart(stage, away)
    if away < LEASE or stage.agent.alive:
        await trio.sleep(2 * LEASE)
        assert away <= LEASE and await completes(stage, turn)
    else:
        assert (await stage.ended(turn))["outcome"] == "interrupted"


async def test_with_no_daemon_the_agent_is_gone_when_the_lease_ends(stage):
    await stage.prompted()
    await stage.kill_daemon()
    await trio.sleep(LEASE - 1)
    assert stage.agent.alive
    await trio.sleep(2)
    assert not stage.agent.alive and not stage.launcher.holders


async def test_holder_ends_with_its_last_agent(stage):
    await stage.call(SessionSuspend)
    await trio.sleep(LINGER_SECONDS + 0.1)
    assert not stage.launcher.holders


async def test_holder_stops_reading_at_its_limit_and_drops_nothing(stage, monkeypatch):
    monkeypatch.setattr(held_agent, "KEPT_BYTES", 100_000)
    turn, words = await stage.prompted(), [f"{number:<10000}" for number in range(100)]
    await stage.kill_daemon()
    for word in words:
        stage.agent.say(word)
        await trio.sleep(0.1)
    (held,) = stage.holder.server._agents.values()
    assert 100_000 <= held._waiting_bytes < 120_000
    await stage.start_daemon()
    assert await completes(stage, turn) and stage.events.said() == "".join(words)


async def test_holder_of_an_unknown_format_is_swept_with_a_notice(stage, monkeypatch):
    turn, greeting = await stage.prompted(), messages.Greeting
    await stage.kill_daemon()
    with monkeypatch.context() as patch:
        patch.setattr(messages, "Greeting", lambda _, __, *rest: greeting(99, "9.9.9", *rest))
        await stage.start_daemon()
    assert (await stage.ended(turn))["outcome"] == "interrupted" and not stage.agent.alive
    assert "9.9.9" in stage.events.of("notice", code="incompatible")[0]["description"]
    await stage.prompted()
    assert stage.events.contexts() == ["new", "resumed"]
