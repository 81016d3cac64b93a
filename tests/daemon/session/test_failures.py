"""Bugs and failed commits stay inside one session."""

import sqlite3

import pytest
import trio

from support.puppets import inline, on_mock_clock, settle, staged
from turnkeeper.daemon.session import calls
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.methods import ApprovalAnswer, SessionSuspend, TurnCancel

pytestmark = on_mock_clock


@pytest.fixture
async def stage(tmp_path):
    disk = {"full": False, "seconds": 0, "synced": []}

    async def offload(function, statements, sync):
        await trio.sleep(disk["seconds"])
        if disk["full"]:
            raise sqlite3.OperationalError("database or disk is full")
        disk["synced"].append(sync)
        return await inline(function, statements, sync)

    async with staged(tmp_path, offload=offload) as playing:
        playing.disk = disk
        yield playing


async def test_bug_fails_one_turn_and_the_session_goes_on_from_the_journal(stage, monkeypatch, caplog):
    bystander = stage.agent
    await stage.create()
    turn, queued = await stage.prompted(), await stage.start()
    monkeypatch.setattr(calls, "update_tool", lambda *_: 1 / 0)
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
    stage.disk["full"] = True
    for attempt in (stage.start(if_busy="interrupt"), stage.call(ApprovalAnswer, approval, "allow")):
        with pytest.raises(Refused, match="disk is full") as refused:
            await attempt
        assert refused.value.reason == "storage_failed"
    assert (stage.events, stage.agent.answers(), stage.agent.alive) == (before, [], True)
    stage.disk["full"] = False
    assert await stage.call(ApprovalAnswer, approval, "allow") is False


async def test_stop_kills_the_tree_even_if_it_cannot_be_recorded(stage):
    turn = await stage.prompted()
    stage.disk["full"] = True
    with pytest.raises(Refused, match="disk is full"):
        await stage.call(TurnCancel)
    assert not stage.agent.alive
    await trio.sleep(600)
    stage.disk["full"] = False
    assert (await stage.ended(turn))["error"]["reason"] == "storage_failed"
    await stage.prompted()


async def test_failure_that_coincides_with_the_daemons_end_is_contained(tmp_path):
    async def offload(function, *arguments):
        if full:
            raise sqlite3.OperationalError("database or disk is full")
        return await inline(function, *arguments)

    full = False
    async with staged(tmp_path, offload=offload) as stage:
        await stage.prompted()
        full, stage.kill_seconds = True, 10
        stage.agent.say("this cannot be stored")
        await trio.sleep(1)
    assert not stage.agent.alive


async def test_agent_hears_an_answer_only_once_it_is_synced(stage):
    await stage.prompted()
    stage.agent.ask()
    await settle()
    stage.disk |= {"seconds": 1, "synced": []}
    stage.post(ApprovalAnswer, *stage.state.approvals, "allow")
    await trio.sleep(0.9)
    assert stage.agent.answers() == []
    await trio.sleep(0.2)
    assert (len(stage.agent.answers()), stage.disk["synced"]) == (1, [True])


async def test_admission_and_start_share_one_synced_commit(stage):
    stage.disk["synced"].clear()
    await stage.prompted()
    assert stage.disk["synced"] == [True]


async def test_confirmation_that_waited_behind_a_slow_commit_is_still_in_time(stage):
    turn = await stage.prompted()
    await stage.call(TurnCancel)
    stage.disk["seconds"] = 3
    stage.agent.say("this takes three seconds to commit")
    await trio.sleep(1.9)
    stage.agent.finish("cancelled")
    assert (await stage.ended(turn))["forced"] is False


async def test_dormant_session_has_no_actor(stage):
    assert stage.supervisor.awake == 1
    await stage.call(SessionSuspend)
    assert stage.supervisor.awake == 0
