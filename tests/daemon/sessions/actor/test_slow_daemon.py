"""On a busy machine, the daemon's own slowness must not pass for an agent's silence."""

import pytest
import trio

from support.puppets import on_mock_clock, seconds_since, settle, staged
from turnkeeper.protocol.methods import SessionSuspend, TurnCancel

pytestmark = on_mock_clock


def pause(seconds):
    """No task runs meanwhile, so what the agent has just written stays in its pipe."""
    trio.lowlevel.current_clock().jump(seconds)


def leave_in_the_pipe(stage, seconds):
    """The holder's next read comes this late, so that a timer that is due comes first."""
    stage.holder.server._pump._next_tick = trio.current_time() + seconds


@pytest.mark.parametrize("seconds", [0.3, 3])
async def test_replay_that_waited_in_the_pipe_is_still_dropped(stage, seconds):
    turn = await stage.prompted()
    stage.agent.finish()
    await stage.ended(turn)
    await stage.call(SessionSuspend)
    await stage.start()
    stage.agent.say("older")
    await settle()
    leave_in_the_pipe(stage, seconds + 0.01)
    stage.agent.say("old")
    pause(seconds)
    await trio.sleep(5)
    assert stage.events.said() == "" and stage.events.contexts() == ["new", "resumed"]


async def test_last_words_that_waited_in_the_pipe_are_heard_after_the_exit(stage):
    turn, agent = await stage.prompted(), stage.agent
    agent._exited.set()  # A child holds its pipes open.
    await settle()
    agent.say("first ")
    await settle()
    leave_in_the_pipe(stage, 1.01)
    agent.say("last")
    agent.finish()
    pause(1)
    assert (await stage.ended(turn))["outcome"] == "completed"
    assert stage.events.said() == "first last"


@pytest.mark.parametrize("seconds", [2.01, 3, 60])
@pytest.mark.parametrize("noise", [0, 100_000])
async def test_stop_that_was_confirmed_during_a_pause_is_not_forced(stage, seconds, noise):
    turn = await stage.prompted()
    await stage.call(TurnCancel)
    leave_in_the_pipe(stage, seconds + 0.01)
    stage.agent.stdout.put_data(b"x\n" * noise)
    stage.agent.finish("cancelled")
    pause(seconds)
    assert (await stage.ended(turn))["forced"] is False and stage.agent.alive


@pytest.mark.parametrize("seconds", [1.9, 3])
async def test_last_words_after_a_confirmation_do_not_look_late_after_a_pause(stage, seconds):
    turn = await stage.prompted()
    await stage.call(TurnCancel)
    stage.agent.finish("cancelled")
    await settle()
    stage.agent.say("Stopped.")
    pause(seconds)
    assert (await stage.ended(turn))["forced"] is False and stage.events.said() == "Stopped."


@pytest.mark.parametrize("confirms", [False, True])
@pytest.mark.parametrize(("seconds", "latest"), [(0, 2.1), (3, 4)])
async def test_agent_cannot_put_off_its_deadline_by_flooding(stage, confirms, seconds, latest):
    turn = await stage.prompted()
    await stage.call(TurnCancel)
    asked = trio.current_time()
    stage.agent.has_unread_output = lambda: True
    if confirms:
        stage.agent.finish("cancelled")
        await settle()
    pause(seconds)
    assert (await stage.ended(turn))["forced"] is True and 2 <= seconds_since(asked) <= latest


async def test_pause_is_not_taken_for_a_stall_or_a_turn_past_its_limit(tmp_path):
    async with staged(tmp_path, supervision={"stall_after": 1, "turn_timeout": 2}) as stage:
        turn = await stage.prompted()
        stage.agent.say("done")
        stage.agent.finish()
        pause(3)
        assert (await stage.ended(turn))["outcome"] == "completed" and not stage.events.of("notice")


async def test_agent_that_writes_only_noise_is_still_reported_as_silent(tmp_path):
    async with staged(tmp_path, supervision={"stall_after": 1}) as stage:
        await stage.prompted()
        stage.agent.has_unread_output = lambda: True
        await trio.sleep(1.1)
        assert len(stage.events.of("notice", code="stall")) == 1
