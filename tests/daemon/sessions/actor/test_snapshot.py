"""Sessions that have much open at once: tool calls, approvals, questions and queued prompts."""

import pytest
import trio

from support.puppets import on_mock_clock, settle
from turnkeeper.protocol.limits import OPEN_APPROVALS_AND_QUESTIONS, OPEN_TOOL_CALLS
from turnkeeper.protocol.methods import SessionDelete, TurnCancel

pytestmark = on_mock_clock


def question(agent, number):
    params = {"mode": "form", "message": "Which?", "requestedSchema": {"type": "object", "properties": {}}}
    agent.send(id=f"q{number}", method="elicitation/create", params=params)


async def open_one(stage, kind, number):
    match kind:
        case "tools":
            stage.agent.tool(f"t{number}")
        case "approvals":
            stage.agent.ask(f"t{number}", number)
        case "questions":
            question(stage.agent, number)
        case "queue":
            await stage.start()
    await trio.sleep(0.01)  # Long enough that the link does not merge this report with the next.


@pytest.mark.parametrize("kind", ["tools", "approvals", "questions", "queue"])
async def test_bytes_written_are_linear_in_what_stays_open(stage, monkeypatch, kind):
    async def commit(request):
        written.append(len(repr(request.statements)))
        await real(request)

    await stage.prompted()
    written, real = [], stage.journal._writer.commit
    monkeypatch.setattr(stage.journal._writer, "commit", commit)
    for number in range(100):
        await open_one(stage, kind, number)
    held = stage.state.queue.turns if kind == "queue" else getattr(stage.state, kind)
    assert len(held) == len(written) == 100
    assert written[-1] < 1.1 * written[1]


async def test_more_text_stores_its_event_and_its_batch_and_no_other_state(stage, monkeypatch):
    await stage.prompted()
    stage.agent.say("one")
    await settle()
    batch, written, real = stage.state.batch, [], stage.journal._writer._transact
    monkeypatch.setattr(stage.journal._writer, "_transact", lambda *all: (written.append(all[0]), real(*all)))
    stage.agent.say(" two")
    await settle()
    assert (stage.events.said(), stage.state.batch) == ("one two", batch + 1)
    assert len(written) == 1 and "activity" not in repr(written)


async def test_stored_queue_keeps_its_order(stage):
    await stage.prompted()
    first, dropped, second = [await stage.start() for _ in range(3)]
    urgent, most_urgent = [await stage.start(if_busy="interrupt") for _ in range(2)]
    last = await stage.start()
    await stage.call(TurnCancel, dropped)
    assert stage.state.queue.turns == [most_urgent, urgent, first, second, last]


async def test_oldest_call_is_closed_to_make_room(stage):
    turn = await stage.prompted()
    for number in range(OPEN_TOOL_CALLS + 2):
        stage.agent.tool(f"t{number}")
    stage.agent.update("tool_call_update", toolCallId="t2", status="completed")
    stage.agent.say("opened")
    while not stage.events.said():
        await stage.journal.next_commit(stage.id).wait()
    assert list(stage.state.tools) == [f"t{number}" for number in range(3, OPEN_TOOL_CALLS + 2)]
    outcomes = [tool.get("execution", tool["status"]) for tool in stage.events.tools()[:4]]
    assert outcomes == ["may_have_run", "may_have_run", "completed", "in_progress"]
    stage.agent.finish()
    assert (await stage.ended(turn))["outcome"] == "completed" and not stage.state.tools


async def test_request_past_the_limit_lapses_with_a_notice(stage):
    await stage.prompted()
    for number in range(OPEN_APPROVALS_AND_QUESTIONS + 1):
        stage.agent.ask(f"t{number}", number)
    question(stage.agent, 0)
    while not stage.events.of("question.resolved"):
        await stage.journal.next_commit(stage.id).wait()
    assert len(stage.state.approvals) == OPEN_APPROVALS_AND_QUESTIONS and not stage.state.questions
    assert [event["by"] for event in stage.events.of("approval.resolved")] == ["daemon"]
    assert len(stage.events.of("notice", code="declined")) == 2


async def test_deleting_a_damaged_session_leaves_none_of_its_items(stage):
    await stage.prompted()
    await open_one(stage, "approvals", 0)
    stage.journal._writer._connection.execute("UPDATE snapshots SET activity = 'damaged'")
    await stage.sessions.delete(SessionDelete(stage.id))
    assert not stage.journal._rows("SELECT * FROM items")
