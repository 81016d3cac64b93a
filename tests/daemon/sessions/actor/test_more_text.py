"""Text that goes straight to the journal, and what may happen while it is on its way."""

import gc

import pytest
import trio

from support.puppets import on_mock_clock, settle
from turnkeeper.daemon.sessions.core import machine, more_text
from turnkeeper.protocol.methods import SessionRename, TurnCancel

pytestmark = on_mock_clock


@pytest.fixture
async def writing(stage):
    stage.turn = await stage.prompted()
    stage.agent.say("one")
    await settle()
    return stage


async def say_behind_a_sync(stage, text):
    """Another session's sync keeps the writer busy for the next second."""
    id, agent = stage.id, stage.agent
    await stage.create()
    stage.disk.seconds = 1
    stage.post(SessionRename, "other")
    await trio.sleep(0.1)
    stage.id, stage.disk.seconds = id, 0
    agent.say(text)
    await trio.sleep(0.1)
    assert stage.events.said() == "one"
    return agent


async def test_more_text_takes_no_step(writing, monkeypatch):
    monkeypatch.setattr(machine, "take", None)
    writing.agent.say(" two")
    await settle()
    assert writing.events.said() == "one two"
    assert len({event["messageId"] for event in writing.events.of("message")}) == 1


async def test_more_text_wakes_nobody_who_waits_for_the_turn(writing):
    committed = writing.journal.next_commit(writing.id)
    writing.agent.say(" two")
    await settle()
    assert writing.events.said() == "one two" and not committed.is_set()
    writing.agent.finish()
    await committed.wait()


async def test_more_text_leaves_no_garbage_to_collect(writing):
    gc.collect()
    gc.disable()
    try:
        for _ in range(100):
            writing.agent.say("x")
            await trio.sleep(0.01)
        assert gc.collect() < 100
    finally:
        gc.enable()


async def test_command_waits_for_the_text_that_is_on_its_way(writing):
    await say_behind_a_sync(writing, " two")
    assert await writing.post(TurnCancel).wait() == [writing.turn]
    assert [event["type"] for event in writing.events[-2:]] == ["message", "turn.cancelling"]
    assert writing.events.said() == "one two"


async def test_text_whose_commit_fails_is_tried_again_by_its_session(writing, monkeypatch):
    def fail_once(*arguments):
        monkeypatch.undo()
        raise MemoryError

    monkeypatch.setattr(writing.journal._writer, "_transact", fail_once)
    for text in (" two", " three"):
        writing.agent.say(text)
        await trio.sleep(0.1)
    assert writing.events.said() == "one two three" and writing.agent.alive


async def test_text_on_its_way_as_the_daemon_ends_is_recorded_once(writing):
    agent = await say_behind_a_sync(writing, " two")
    await writing.kill_daemon()
    await writing.start_daemon()
    agent.finish()
    assert (await writing.ended(writing.turn))["outcome"] == "completed"
    assert writing.events.said() == "one two"


@pytest.mark.parametrize("function", ["event_for", "note_committed"])
async def test_bug_fails_only_its_own_turn(writing, monkeypatch, function):
    id, agent = writing.id, writing.agent
    await writing.create()
    bystander, writing.id = writing.agent, id
    monkeypatch.setattr(more_text, function, lambda *_: 1 / 0)
    agent.say(" two")
    assert (await writing.ended(writing.turn))["error"]["reason"] == "internal" and bystander.alive
