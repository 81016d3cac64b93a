"""Bugs and failed commits stay inside one session."""

import json
import sqlite3
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from support.daemon import prompt
from support.puppets import on_mock_clock, seconds_since, settle, staged
from turnkeeper.daemon.server.rpc.subscriptions import Subscriptions
from turnkeeper.daemon.sessions.core import tool_calls
from turnkeeper.daemon.sessions.create import Creator
from turnkeeper.daemon.store.queries import StorageFailed
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.methods import (
    ApprovalAnswer,
    SessionSubscribe,
    SessionSuspend,
    TurnCancel,
    TurnStart,
)

pytestmark = on_mock_clock


async def test_bug_fails_one_turn_and_the_session_goes_on_from_the_journal(stage, monkeypatch, caplog):
    bystander = stage.agent
    await stage.create()
    turn, queued = await stage.prompted(), await stage.start()
    monkeypatch.setattr(tool_calls, "update_tool", lambda *_: 1 / 0)
    stage.agent.tool()
    assert (await stage.ended(turn))["error"]["reason"] == "internal"
    await trio.sleep(1)
    stage.agent.finish()
    assert (await stage.ended(queued))["outcome"] == "completed"
    assert stage.events.contexts() == ["new", "resumed"]
    assert bystander.alive and "ZeroDivisionError" in caplog.text


async def test_prompt_or_answer_that_cannot_be_recorded_is_refused_and_changes_nothing(stage):
    await stage.prompted()
    stage.agent.ask()
    await settle()
    before, (approval,) = stage.events, stage.state.approvals
    stage.disk.full = True
    for attempt in (stage.start(if_busy="interrupt"), stage.call(ApprovalAnswer, approval, "allow")):
        with pytest.raises(Refused, match="disk is full") as refused:
            await attempt
        assert refused.value.reason == "storage_failed"
    assert (stage.events, stage.agent.answers(), stage.agent.alive) == (before, [], True)
    stage.disk.full = False
    assert await stage.call(ApprovalAnswer, approval, "allow") is False


async def test_stop_kills_the_tree_even_if_it_cannot_be_recorded(stage):
    turn = await stage.prompted()
    stage.disk.full = True
    with pytest.raises(Refused, match="disk is full"):
        await stage.call(TurnCancel)
    assert not stage.agent.alive
    await trio.sleep(600)
    stage.disk.full = False
    assert (await stage.ended(turn))["error"]["reason"] == "storage_failed"
    await stage.prompted()


async def test_failure_that_coincides_with_the_daemons_end_is_contained(tmp_path):
    async with staged(tmp_path) as stage:
        await stage.prompted()
        stage.disk.full, stage.kill_seconds = True, 10
        stage.agent.say("this cannot be stored")
        await trio.sleep(1)
        await stage.kill_daemon()
        await trio.sleep(10)
        assert not stage.agent.alive


async def test_agent_hears_an_answer_only_once_it_is_synced(stage):
    await stage.prompted()
    stage.agent.ask()
    await settle()
    stage.disk.seconds, stage.disk.synced = 1, []
    stage.post(ApprovalAnswer, *stage.state.approvals, "allow")
    await trio.sleep(0.9)
    assert stage.agent.answers() == []
    await trio.sleep(0.2)
    assert (len(stage.agent.answers()), stage.disk.synced) == (1, [True])


async def test_admission_and_start_share_one_synced_commit(stage):
    stage.disk.synced.clear()
    await stage.prompted()
    assert stage.disk.synced == [True]


async def test_confirmation_that_waited_behind_a_slow_commit_is_still_in_time(stage):
    turn = await stage.prompted()
    await stage.call(TurnCancel)
    stage.disk.seconds = 3
    stage.agent.ask()  # This takes three seconds to sync.
    await trio.sleep(1.9)
    stage.agent.finish("cancelled")
    assert (await stage.ended(turn))["forced"] is False


@pytest.mark.parametrize("sessions", [1, 10])
@pytest.mark.parametrize("streamed", [0, 300])
async def test_stop_waits_for_one_sync_and_not_for_all_that_are_queued(stage, sessions, streamed):
    """Whether they are of one session or of many, and whether or not the log is due to be folded."""
    await stage.prompted()
    stopped, agent, others = stage.id, stage.agent, []
    for _ in range(sessions):
        await stage.create()
        others.append(stage.id)
    stage.disk.seconds = 1
    for id in others * (10 // sessions):
        stage.id = id
        stage.post(TurnStart, prompt("go"))
    await trio.sleep(0.25)
    agent.say("this is committed ahead of the Stop")
    await trio.sleep(0.25)
    stage.id, began = stopped, trio.current_time()
    async with trio.open_nursery() as nursery:
        for _ in range(streamed):
            nursery.start_soon(partial(stage.journal._write, sync=False))
        await stage.post(TurnCancel).wait()
    assert seconds_since(began) == 0.5


async def test_abandoned_session_is_kept_if_a_prompt_is_on_its_way_to_the_disk(stage):
    await stage.create(key="k")
    stage.disk.seconds = 1
    admitted = stage.post(TurnStart, prompt("go"))
    await trio.sleep(0.5)
    await Creator(stage.supervisor).abandon("k")
    assert await admitted.wait() == stage.state.turn.id


async def test_subscriber_outlasts_an_unreadable_journal_and_misses_nothing(stage, monkeypatch, caplog):
    def unreadable(*_):
        raise StorageFailed(sqlite3.OperationalError("disk I/O error"))

    async def send(frame):
        sent.extend(json.loads(frame)["params"]["events"])

    channel = SimpleNamespace(send=send, try_send=lambda _: False)
    sent, subscriptions = [], Subscriptions(stage.sessions, channel)
    await stage.nursery.start(subscriptions.run)
    with monkeypatch.context() as broken:
        broken.setattr(stage.journal, "page", unreadable)
        subscriptions.subscribe(SessionSubscribe(stage.id))
        await stage.prompted()
        await trio.sleep(10)
    await subscriptions.flush()
    subscriptions.unsubscribe(stage.id)
    assert sent == stage.events and caplog.text.count("disk I/O error") == 1


async def test_dormant_session_has_no_actor(stage):
    assert stage.supervisor.awake == 1
    await stage.call(SessionSuspend)
    assert stage.supervisor.awake == 0
