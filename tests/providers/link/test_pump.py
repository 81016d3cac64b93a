"""When the pump reads, for one agent and for many."""

import pytest
import trio

from support.puppets import on_mock_clock, settle, staged
from turnkeeper.providers.holder import held_agent
from turnkeeper.providers.holder.wire import Wire

pytestmark = on_mock_clock


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path) as playing:
        playing.turns = {playing.id: await playing.prompted()}
        yield playing


async def add_sessions(stage, count):
    for _ in range(count):
        await stage.create()
        stage.turns[stage.id] = await stage.prompted()


async def test_lone_agent_at_a_models_speed_is_read_at_once(stage):
    for number in range(1, 100):
        stage.agent.say("x")
        await settle()
        assert len(stage.events.of("message")) == number
        await trio.sleep(0.005 * (number % 3))


async def test_many_agents_are_read_in_ticks_with_one_write_and_one_commit_each(stage, monkeypatch):
    await add_sessions(stage, 19)
    for puppet in stage.puppets:
        puppet.say("x")  # A message's first chunk takes a step of its session's own.
    await trio.sleep(0.1)
    writes, write = [], Wire._write
    monkeypatch.setattr(Wire, "_write", lambda wire: writes.append(write(wire)))
    stage.disk.synced.clear()
    for _ in range(50):
        for puppet in stage.puppets:
            puppet.say("x")
            await trio.sleep(0.001)
    await trio.sleep(0.03)
    assert 30 < len(writes) < 60 and len(stage.disk.synced) <= len(writes)
    for id in stage.turns:
        stage.id = id
        assert stage.events.said() == "x" * 51


async def test_agent_that_fills_its_pipe_does_not_wait_for_a_tick(stage):
    await add_sessions(stage, 19)
    for puppet in stage.puppets:
        puppet.say("x")
    began = trio.current_time()
    stage.agent.say("y" * 3_000_000)
    stage.agent.finish()
    await stage.ended(stage.turns[stage.id])
    assert trio.current_time() - began < 0.1


async def test_batch_that_is_too_large_for_a_frame_fails_only_its_own_agent(stage, monkeypatch):
    monkeypatch.setattr(held_agent, "BATCH_BYTES", 100_000)
    await add_sessions(stage, 1)
    stage.agent.tool(rawOutput="x" * 100_000)
    assert (await stage.ended(stage.turns.pop(stage.id)))["error"]["reason"] == "limit"
    ((stage.id, turn),) = stage.turns.items()
    stage.puppets[0].finish()
    assert (await stage.ended(turn))["outcome"] == "completed"
