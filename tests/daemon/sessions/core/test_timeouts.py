"""Stalls, time limits, idleness and crash loops."""

import pytest
import trio

from support.puppets import on_mock_clock, seconds_since, settle, staged
from turnkeeper.protocol.methods import ApprovalAnswer, TurnCancel

pytestmark = on_mock_clock


def notices(stage, code):
    return stage.events.of("notice", code=code)


async def test_silence_is_reported_once_and_the_turn_goes_on(tmp_path):
    async with staged(tmp_path, supervision={"stall_after": 300}) as stage:
        turn = await stage.prompted()
        await trio.sleep(299)
        stage.agent.say("still here")
        await trio.sleep(299)
        assert not notices(stage, "stall")
        await trio.sleep(3000)
        assert [notice["turnId"] for notice in notices(stage, "stall")] == [turn]
        stage.agent.tool()
        await trio.sleep(301)
        assert "tool call is open" in notices(stage, "stall")[1]["description"]
        stage.agent.finish()
        assert (await stage.ended(turn))["outcome"] == "completed"
        assert len(stage.agent.asked("session/prompt")) == 1


async def test_time_spent_waiting_for_a_person_counts_for_nothing(tmp_path):
    async with staged(tmp_path, supervision={"stall_after": 300, "turn_timeout": 1000}) as stage:
        turn = await stage.prompted()
        await trio.sleep(200)
        stage.agent.ask()
        await trio.sleep(3000)
        assert not stage.events.of("notice")
        await stage.call(ApprovalAnswer, *stage.state.approvals, "allow")
        answered = trio.current_time()
        await trio.sleep(299)
        assert not stage.events.of("notice")
        await stage.ended(turn)
        assert seconds_since(answered) == 800 + 2


@pytest.mark.parametrize("obeys", [True, False])
async def test_time_limit_warns_then_goes_through_the_cancel_ladder(tmp_path, obeys):
    async with staged(tmp_path, supervision={"turn_timeout": 100}) as stage:
        turn, queued = await stage.prompted(), await stage.start()
        first = stage.agent
        await trio.sleep(90.1)
        assert notices(stage, "time_warning") and not first.asked("session/cancel")
        await trio.sleep(10)
        assert first.asked("session/cancel")
        if obeys:
            first.finish("cancelled")
        ended = await stage.ended(turn)
        assert (ended["outcome"], ended["forced"], ended["error"]["reason"]) == (
            "cancelled",
            not obeys,
            "limit",
        )
        assert first.alive == obeys
        await trio.sleep(95)
        stage.agent.finish()
        assert "error" not in await stage.ended(queued)


async def test_idle_session_is_suspended_and_resumes(tmp_path):
    async with staged(tmp_path, supervision={"idle_timeout": 600}) as stage:
        await stage.prompted()
        await trio.sleep(1000)
        stage.agent.finish()
        await trio.sleep(599)
        stage.agent.say("work between turns")
        await trio.sleep(599)
        assert stage.agent.alive
        await trio.sleep(2)
        assert stage.events.of("process.exited", reason="idle") and stage.supervisor.awake == 0
        await stage.prompted()
        assert stage.events.contexts() == ["new", "resumed"]


@pytest.mark.parametrize("obstacle", ["tool", "approval", "no resume"])
async def test_idle_session_is_kept_if_something_would_be_lost(tmp_path, obstacle):
    automatic = {"initialize": {"protocolVersion": 1}} if obstacle == "no resume" else {}
    async with staged(tmp_path, automatic, supervision={"idle_timeout": 600}) as stage:
        await stage.prompted()
        stage.agent.finish()
        if obstacle != "no resume":
            (stage.agent.tool if obstacle == "tool" else stage.agent.ask)()
        await trio.sleep(50_000)
        assert stage.agent.alive


async def crash(stage):
    """Returns how long the prompt waited for its process."""
    asked = trio.current_time()
    turn = await stage.prompted()
    waited = trio.current_time() - asked
    stage.agent.exit()
    assert (await stage.ended(turn))["outcome"] == "failed"
    return waited


async def test_crash_loop_backs_off_until_a_turn_completes(stage, monkeypatch):
    monkeypatch.setattr("time.time", trio.current_time)
    # Each but the first includes the quiet period after a load.
    waits = [round(await crash(stage) - 0.25, 2) for _ in range(10)]
    assert waits == [-0.25, 0, 0.5, 1, 2, 4, 8, 16, 30, 30]
    assert len(notices(stage, "backoff")) == 8
    await stage.prompted()
    stage.agent.finish()
    assert [round(await crash(stage), 2) for _ in range(2)] == [0, 0.25]


async def test_turn_that_waits_out_a_backoff_can_be_stopped_and_time_served_counts(stage, monkeypatch):
    monkeypatch.setattr("time.time", trio.current_time)
    for _ in range(8):
        await crash(stage)
    turn, started = await stage.start(), len(stage.puppets)
    assert await stage.call(TurnCancel) == [turn]
    await trio.sleep(60)
    assert len(stage.puppets) == started and stage.supervisor.awake == 0
    assert round(await crash(stage), 2) == 0.25


async def test_each_phase_of_start_up_has_its_own_deadline(stage):
    await crash(stage)
    stage.automatic |= {"initialize": None, "session/load": None}
    turn, began = await stage.start(), trio.current_time()
    await trio.sleep(100)
    stage.agent.stderr.put_data(b"waiting for an MCP server")
    stage.agent.reply("initialize", protocolVersion=1, agentCapabilities={"loadSession": True})
    error = (await stage.ended(turn))["error"]
    assert seconds_since(began) == 100 + 120
    assert "`session/load`" in error["message"] and error["stderr"] == "waiting for an MCP server"


async def test_empty_turn_is_flagged_with_only_its_own_stderr(stage):
    stage.agent.stderr.put_data(b"old news\n")
    await settle()
    turn = await stage.prompted()
    stage.agent.stderr.put_data(b"HTTP 401\n")
    await settle()
    stage.agent.finish()
    await stage.ended(turn)
    await stage.prompted()
    stage.agent.say("an answer")
    stage.agent.finish()
    await settle()
    assert [(n["turnId"], n["description"]) for n in notices(stage, "empty")] == [(turn, "HTTP 401")]
