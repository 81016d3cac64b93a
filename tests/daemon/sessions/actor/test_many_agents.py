"""Many agents stream at once, on a daemon that is short of CPU."""

import pytest
import trio

from support.puppets import on_mock_clock, staged
from turnkeeper.daemon.sessions.core import machine, more_text
from turnkeeper.protocol.methods import TurnCancel

pytestmark = on_mock_clock

AGENTS, STEP_SECONDS = 100, 0.001


@pytest.fixture
async def crowd(tmp_path, monkeypatch):
    """Each step of a session's machine takes a millisecond, and the agents write five times too much."""

    def slow_take(*arguments):
        trio.lowlevel.current_clock().jump(STEP_SECONDS)
        return take(*arguments)

    async def stream():
        for _ in range(stage.rounds):
            for puppet in stage.talking:
                puppet.say("x")
            await trio.sleep(AGENTS * STEP_SECONDS / 5)
        stage.streamed.set()

    take = machine.take
    async with staged(tmp_path) as stage, trio.open_nursery() as nursery:
        stage.ids, stage.rounds, stage.streamed = [], 200, trio.Event()
        for number in range(AGENTS):
            if number:
                await stage.create()
            await stage.prompted()
            stage.ids.append(stage.id)
        stage.talking = list(stage.puppets)
        await trio.sleep(1)
        monkeypatch.setattr(machine, "take", slow_take)
        monkeypatch.setattr(more_text, "event_for", lambda *_: None)  # Every batch takes a step.
        nursery.start_soon(stream)
        yield stage
        nursery.cancel_scope.cancel()


async def test_stop_waits_for_a_few_batches_and_not_for_one_of_every_agents(crowd):
    await trio.sleep(0.5)
    for id in crowd.ids[:5]:
        crowd.id, asked_at = id, trio.current_time() + 0.3
        await trio.sleep_until(asked_at)
        await crowd.post(TurnCancel).wait()
        assert trio.current_time() - asked_at < AGENTS * STEP_SECONDS / 4


@pytest.mark.slow
@pytest.mark.parametrize("after", [1.8, 1.85, 1.9, 1.95])
async def test_late_confirmation_does_not_miss_its_deadline_in_the_read_queue(crowd, after):
    await trio.sleep(0.5)
    turn = crowd.state.turn.id
    await crowd.post(TurnCancel).wait()
    await trio.sleep(after)
    crowd.talking.remove(crowd.agent)
    crowd.agent.finish("cancelled")
    assert (await crowd.sessions.events.ending(crowd.id, turn)).body.forced is False


@pytest.mark.slow
async def test_every_agent_gets_its_turns_and_loses_nothing(crowd):
    await crowd.streamed.wait()
    await trio.sleep(1)
    batches = []
    for id in crowd.ids:
        crowd.id = id
        assert crowd.events.said() == "x" * crowd.rounds
        batches.append(len(crowd.events.of("message")))
    assert max(batches) <= 1.4 * min(batches) and 10 < max(batches) < crowd.rounds / 3


async def test_approval_does_not_queue_behind_the_text_of_every_other_agent(crowd):
    await trio.sleep(0.5)
    for id, puppet in list(zip(crowd.ids, crowd.puppets, strict=True))[::20]:
        puppet.ask()
        crowd.id, asked_at = id, trio.current_time()
        while not crowd.state.approvals:
            await crowd.journal.next_commit(crowd.id).wait()
        assert trio.current_time() - asked_at < AGENTS * STEP_SECONDS
