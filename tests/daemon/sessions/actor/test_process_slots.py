"""The cap on live processes."""

import pytest
import trio

from support.puppets import on_mock_clock, settle, staged
from turnkeeper.protocol.methods import SessionDelete, SessionSuspend, TurnCancel

pytestmark = on_mock_clock


@pytest.fixture
async def stage(tmp_path):
    """Three sessions for two places, of which the first is suspended and is the current one."""
    async with staged(tmp_path, supervision={"max_processes": 2}) as playing:
        playing.kill_seconds, playing.ids = 1, [playing.id]
        for _ in range(2):
            await trio.sleep(10)
            await playing.create()
            playing.ids.append(playing.id)
        playing.id = playing.ids[0]
        yield playing


def living(stage):
    return [stage.ids.index(puppet.session) for puppet in stage.puppets if puppet.alive]


async def occupy(stage):
    for id in stage.ids[1:]:
        stage.id = id
        await stage.prompted()
    stage.id = stage.ids[0]


async def test_longest_idle_gives_way_and_is_gone_before_the_next_starts(stage):
    assert living(stage) == [1, 2] and stage.events.of("process.exited", reason="evicted")
    await stage.start()
    await trio.sleep(0.9)
    assert living(stage) == [1, 2]
    await trio.sleep(0.2)
    assert living(stage) == [2, 0]


async def test_turn_waits_visibly_while_all_are_busy(stage):
    await occupy(stage)
    turn = await stage.start()
    await trio.sleep(10_000)
    assert living(stage) == [1, 2] and stage.state.label == "starting"
    assert stage.events.of("notice", code="crowded", turnId=turn)
    stage.agent.finish()
    await trio.sleep(2)
    assert living(stage) == [1, 0] and stage.state.label == "running"


@pytest.mark.parametrize("method", [TurnCancel, SessionDelete])
async def test_turn_that_waits_can_be_stopped_and_then_takes_nobodys_place(stage, method):
    await occupy(stage)
    await stage.start()
    await stage.call(method)
    stage.agent.finish()
    await trio.sleep(100)
    assert living(stage) == [1, 2]


async def test_process_that_will_not_die_keeps_its_place(stage):
    stage.puppets[1].killable = False
    await stage.start()
    await trio.sleep(10)
    assert living(stage) == [1, 0]


async def test_raising_the_cap_lets_the_waiting_in(stage):
    await occupy(stage)
    await stage.start()
    stage.supervisor.resources.process_slots.resize(3)
    await settle()
    assert living(stage) == [1, 2, 0]
    await stage.call(TurnCancel, force=True)
    await stage.call(SessionSuspend)
    assert living(stage) == [1, 2]
