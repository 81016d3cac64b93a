import pytest
import trio

from support.puppets import on_mock_clock, seconds_since, settle, staged
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.methods import SessionDelete, SessionSuspend, TurnCancel

pytestmark = on_mock_clock


def ending(ended):
    return ended["outcome"], ended["forced"]


async def stop(stage, turn=None, **options):
    began = trio.current_time()
    await stage.call(TurnCancel, turn, **options)
    return began


async def test_ignored_stop_is_repeated_then_forced_at_the_deadline(stage):
    turn = await stage.prompted()
    began = await stop(stage, turn)
    assert ending(await stage.ended(turn)) == ("cancelled", True)
    assert seconds_since(began) == 2
    assert [cancel["at"] - began for cancel in stage.agent.asked("session/cancel")] == [0, 0.5, 1, 1.5]
    assert not stage.agent.alive
    (cancelling,) = stage.events.of("turn.cancelling")
    assert cancelling["deadline"] == pytest.approx(cancelling["time"] + 2, abs=0.002)


async def test_second_stop_does_not_move_the_deadline(stage):
    turn = await stage.prompted()
    began = await stop(stage, turn)
    await trio.sleep(1.5)
    await stop(stage, turn)
    await stage.ended(turn)
    assert seconds_since(began) == 2
    assert len(stage.events.of("turn.cancelling")) == 1


@pytest.mark.parametrize("stop_reason", ["cancelled", "end_turn", None])
async def test_stop_that_settles_does_not_cost_the_process(stage, stop_reason):
    turn = await stage.prompted()
    began = await stop(stage, turn)
    stage.agent.finish(stop_reason) if stop_reason else stage.agent.refuse("session/prompt")
    ended = await stage.ended(turn)
    assert (*ending(ended), ended.get("stopReason"), seconds_since(began)) == (
        "cancelled",
        False,
        stop_reason,
        0.25,
    )
    await trio.sleep(600)
    await stage.prompted()
    assert len(stage.puppets) == 1 and stage.agent.alive
    assert len(stage.agent.asked("session/cancel")) == 1


async def test_confirmation_at_the_last_moment_still_gets_its_quiet_period(stage):
    turn = await stage.prompted()
    began = await stop(stage, turn)
    await trio.sleep(1.99)
    stage.agent.finish("cancelled")
    assert ending(await stage.ended(turn)) == ("cancelled", False)
    assert seconds_since(began) == 2.24


async def test_words_after_the_confirmation_restart_the_quiet_period_and_stay_in_their_turn(stage):
    turn = await stage.prompted()
    began = await stop(stage, turn)
    stage.agent.finish("cancelled")
    await trio.sleep(0.2)
    stage.agent.say("tail")
    await trio.sleep(0.2)
    stage.agent.update("usage_update", used=1, size=2)
    assert ending(await stage.ended(turn)) == ("cancelled", False)
    assert seconds_since(began) == 0.45
    assert stage.events.said(turnId=turn) == "tail"


async def test_agent_that_confirms_and_keeps_working_is_killed_and_reaches_no_later_turn(stage):
    stage.kill_seconds = 1
    first, liar = await stage.prompted(), stage.agent
    began = trio.current_time()
    second = await stage.start(if_busy="interrupt")
    liar.finish("cancelled")

    async def babble():
        while True:
            liar.say("zombie")
            await trio.sleep(0.1)

    stage.nursery.start_soon(babble)
    assert ending(await stage.ended(first)) == ("cancelled", True)
    assert seconds_since(began) == 2
    await trio.sleep(5)
    stage.agent.say("fresh")
    stage.agent.finish()
    await stage.ended(second)
    assert stage.events.said() == stage.events.said(turnId=first) + "fresh"
    assert not liar.alive


async def test_turn_ends_even_if_the_kill_times_out_and_no_second_process_starts(stage):
    stage.kill_seconds, stage.agent.killable = 5, False
    turn = await stage.prompted()
    waiting = [await stage.start(), await stage.start()]
    began = await stop(stage, turn)
    assert ending(await stage.ended(turn)) == ("cancelled", True)
    assert seconds_since(began) == 2

    assert (await stage.ended(waiting[0]))["error"]["reason"] == "process_stuck"
    await trio.sleep(600)
    assert (stage.state.label, stage.state.queue.turns) == ("stuck", waiting[1:])

    last = await stage.start()
    assert (await stage.ended(waiting[1]))["error"]["reason"] == "process_stuck"
    assert len(stage.puppets) == 1

    stage.agent.killable = True
    await stage.start()
    await trio.sleep(10)
    stage.agent.finish()
    assert (await stage.ended(last))["outcome"] == "completed"
    assert stage.events.contexts() == ["new", "resumed"]


@pytest.mark.parametrize("method", [SessionSuspend, SessionDelete])
async def test_process_that_will_not_die_is_never_reported_gone(stage, method):
    stage.agent.killable = False
    with pytest.raises(Refused, match=f"{stage.agent.pid} survived SIGKILL"):
        await stage.call(method)
    assert stage.state.label == "stuck"


async def test_stop_during_start_up_ends_the_turn_at_once_and_lets_the_start_go_on(stage):
    await stage.call(SessionSuspend)
    del stage.automatic["session/new"]
    turn = await stage.start("never sent")
    began = await stop(stage, turn)
    ended = await stage.ended(turn)
    assert (*ending(ended), ended["delivered"], seconds_since(began)) == ("cancelled", False, False, 0)
    stage.agent.reply("session/new", sessionId="s")
    await settle()
    assert stage.state.label == "idle"
    assert not stage.agent.asked("session/prompt") and not stage.agent.asked("session/cancel")


@pytest.mark.parametrize("already_stopping", [False, True])
async def test_force_skips_the_grace_window(stage, already_stopping):
    turn = await stage.prompted()
    if already_stopping:
        await stop(stage, turn)
        stage.agent.finish("cancelled")
    began = await stop(stage, turn, force=True)
    assert (*ending(await stage.ended(turn)), seconds_since(began)) == ("cancelled", True, 0)
    assert not stage.agent.alive


async def test_stale_turn_id_never_touches_a_later_turn(stage):
    old = await stage.prompted()
    stage.agent.finish()
    current, queued = await stage.prompted(), await stage.start()
    before = stage.events
    assert await stage.call(TurnCancel, old, all=True, force=True) == []
    await trio.sleep(600)
    assert (stage.events, stage.state.turn.id, stage.state.queue.turns) == (before, current, [queued])


async def test_cancel_takes_one_prompt_out_of_the_queue_or_all_of_them(stage):
    running = await stage.prompted()
    first, second, third = [await stage.start() for _ in range(3)]
    assert await stage.call(TurnCancel, second) == [second]
    assert (stage.state.label, stage.state.queue.turns) == ("running", [first, third])
    assert await stage.call(TurnCancel, all=True) == [running, first, third]
    await stage.ended(running)
    assert [event["outcome"] for event in stage.events.of("turn.ended")] == ["cancelled"] * 4
    assert len(stage.events.of("turn.started")) == 1


async def test_exit_during_the_grace_window_is_a_cancel_not_a_failure(stage):
    turn = await stage.prompted()
    await stop(stage, turn)
    stage.agent.exit()
    assert ending(await stage.ended(turn)) == ("cancelled", False)


@pytest.mark.parametrize("tool_open", [True, False])
async def test_provider_whose_tools_outlive_a_cancel_is_killed_only_if_one_was_open(tmp_path, tool_open):
    async with staged(tmp_path, cancel_leaves_tools_running=True) as stage:
        turn = await stage.prompted()
        stage.agent.tool(status="in_progress" if tool_open else "completed")
        await stop(stage, turn)
        stage.agent.finish("cancelled")
        assert ending(await stage.ended(turn)) == ("cancelled", tool_open)
        assert stage.agent.alive is not tool_open


async def test_agent_is_not_believed_while_its_output_lies_unread(stage):
    turn = await stage.prompted()
    await stop(stage, turn)
    stage.agent.finish("cancelled")
    # As after a stall of the daemon: the timer comes due before the pipe has been read.
    stage.agent.has_unread_output = lambda: True
    await trio.sleep(0.3)
    assert stage.state.label == "cancelling"
    del stage.agent.has_unread_output
    stage.agent.say("still here")
    assert ending(await stage.ended(turn)) == ("cancelled", False)
    assert stage.events.said(turnId=turn) == "still here"


@pytest.mark.parametrize(("age", "forced"), [(0.05, True), (1.1, False)])
async def test_agent_that_misses_new_tools_is_killed_only_if_one_had_just_begun(tmp_path, age, forced):
    hello = {"protocolVersion": 1, "agentInfo": {"name": "@mistralai/mistral-vibe"}}
    async with staged(tmp_path, {"initialize": hello}) as stage:
        turn = await stage.prompted()
        stage.agent.tool()
        await trio.sleep(age)
        await stop(stage, turn)
        stage.agent.update("tool_call_update", toolCallId="t", status="failed")
        stage.agent.finish("cancelled")
        assert ending(await stage.ended(turn)) == ("cancelled", forced)


async def test_plain_cancel_reaches_work_between_turns_and_no_idle_agent(stage):
    await stage.call(TurnCancel)
    assert not stage.agent.asked("session/cancel")
    stage.agent.ask()
    await settle()
    assert await stage.call(TurnCancel) == []
    assert len(stage.agent.asked("session/cancel")) == 1 and stage.agent.answers() == [
        {"outcome": "cancelled"}
    ]
    await trio.sleep(600)
    assert stage.agent.alive and stage.state.label == "idle"
