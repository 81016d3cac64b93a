"""On a busy machine, the daemon's own slowness must not pass for an agent's silence."""

import pytest
import trio

from support.puppets import on_mock_clock, settle
from turnkeeper.protocol.methods import SessionSuspend

pytestmark = on_mock_clock


def stall_before_the_next_read(agent, seconds, meanwhile):
    """A read from a real pipe yields before it looks, and that pass of the event loop may be a long one."""

    async def receive_some(size):
        agent.stdout.receive_some = real
        trio.lowlevel.current_clock().jump(seconds)
        meanwhile()
        await trio.lowlevel.checkpoint()
        return await real(size)

    real, agent.stdout.receive_some = agent.stdout.receive_some, receive_some


@pytest.mark.parametrize("seconds", [0.3, 3])
async def test_replay_that_waited_in_the_pipe_is_still_dropped(stage, seconds):
    turn = await stage.prompted()
    stage.agent.finish()
    await stage.ended(turn)
    await stage.call(SessionSuspend)
    await stage.start()
    stall_before_the_next_read(stage.agent, seconds, lambda: stage.agent.say("old"))
    stage.agent.say("older")
    await trio.sleep(5)
    assert stage.events.said() == "" and stage.events.contexts() == ["new", "resumed"]


async def test_last_words_that_waited_in_the_pipe_are_heard_after_the_exit(stage):
    turn, agent = await stage.prompted(), stage.agent
    agent._exited.set()  # A child holds its pipes open.
    await settle()
    stall_before_the_next_read(agent, 1, lambda: (agent.say("last"), agent.finish()))
    agent.say("first ")
    assert (await stage.ended(turn))["outcome"] == "completed"
    assert stage.events.said() == "first last"
