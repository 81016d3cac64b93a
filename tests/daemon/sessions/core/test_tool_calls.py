import pytest
import trio

from support.puppets import on_mock_clock, settle
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.methods import ApprovalAnswer, TurnCancel

pytestmark = on_mock_clock

CANCELLED = {"outcome": "cancelled"}


async def asked(stage, **options):
    stage.agent.ask(**options)
    await settle()
    return stage.events.of("approval.requested")[-1]


async def test_approval_shows_what_would_run_though_the_agent_sent_only_an_id(stage):
    await stage.prompted()
    stage.agent.tool(title="Terminal")
    stage.agent.update("tool_call_update", toolCallId="t", title="rm x", rawInput={"command": "rm x"})
    request = await asked(stage)
    assert (request["title"], request["rawInput"]) == ("rm x", {"command": "rm x"})
    assert [request["toolId"]] == [tool["toolId"] for tool in stage.events.tools()]
    assert stage.state.label == "waiting"


@pytest.mark.parametrize(
    ("answer", "execution"),
    [("unasked", "may_have_run"), (None, "never_ran"), ("deny", "never_ran"), ("allow", "may_have_run")],
)
async def test_made_up_result_says_whether_the_tool_may_have_run(stage, answer, execution):
    turn = await stage.prompted()
    stage.agent.tool(status="pending")
    if answer != "unasked":
        request = await asked(stage)
        if answer:
            await stage.call(ApprovalAnswer, request["approvalId"], answer)
    stage.agent.exit()
    ended = await stage.ended(turn)
    (tool,) = stage.events.tools()
    assert (tool["status"], tool["synthetic"], tool["execution"]) == ("failed", True, execution)
    assert tool["seq"] < ended["seq"]


async def test_turn_that_completes_closes_what_it_left_open(stage):
    turn = await stage.prompted()
    await asked(stage)
    stage.agent.finish()
    assert (await stage.ended(turn))["outcome"] == "completed"
    assert [event["type"] for event in stage.events[-3:]] == ["approval.resolved", "tool", "turn.ended"]
    assert stage.agent.answers() == [CANCELLED]


async def test_approval_asked_for_during_a_cancel_is_declined_at_once(stage):
    await stage.prompted()
    await stage.call(TurnCancel)
    request = await asked(stage)
    assert stage.agent.answers() == [CANCELLED]
    with pytest.raises(Refused, match="has lapsed"):
        await stage.call(ApprovalAnswer, request["approvalId"], "allow")


async def test_approval_from_background_work_can_be_answered_after_its_turn(stage):
    turn = await stage.prompted()
    stage.agent.tool()
    stage.agent.finish()
    await stage.ended(turn)
    stage.agent.ask()
    await settle()
    (request,) = stage.events.of("approval.requested")
    await stage.call(ApprovalAnswer, request["approvalId"], "allow")
    await settle()
    assert stage.agent.answers() == [{"outcome": "selected", "optionId": "allow"}] and not request.get(
        "turnId"
    )


async def test_approval_for_a_call_of_a_stopped_turn_is_declined(stage):
    turn = await stage.prompted()
    stage.agent.tool()
    stage.sessions.post(TurnCancel(stage.id))
    await settle()
    stage.agent.finish("cancelled")
    await stage.ended(turn)
    stage.agent.ask()
    await settle()
    assert stage.agent.answers() == [CANCELLED]
    assert not stage.events.of("approval.requested")


@pytest.mark.parametrize("how", ["withdraws", "closes the tool"])
async def test_approval_lapses_when_the_agent_no_longer_wants_it(stage, how):
    await stage.prompted()
    await asked(stage, request="r")
    if how == "withdraws":
        stage.agent.send(method="$/cancel_request", params={"requestId": "r"})
    else:
        stage.agent.update("tool_call_update", toolCallId="t", status="failed")
    await settle()
    assert [(e["optionId"], e["by"]) for e in stage.events.of("approval.resolved")] == [(None, "agent")]
    assert (stage.state.label, stage.agent.answers()) == ("running", [CANCELLED])


async def test_work_between_turns_has_no_turn_and_outlasts_the_turns_around_it(stage):
    stage.agent.say("unprompted")
    request = await asked(stage, id="background")
    turn = await stage.prompted()
    stage.agent.finish()
    await stage.ended(turn)
    await stage.call(TurnCancel, turn)
    await trio.sleep(600)
    assert list(stage.state.approvals) == [request["approvalId"]]

    await stage.call(TurnCancel, force=True)
    assert not stage.agent.alive and not stage.state.approvals
    assert [tool["status"] for tool in stage.events.tools()] == ["cancelled"]
    assert {event["type"] for event in stage.events if "turnId" in event} == {
        "notice",
        "turn.queued",
        "turn.started",
        "turn.ended",
    }


async def test_reused_id_is_a_new_tool_and_a_late_update_reopens_nothing(stage):
    turn = await stage.prompted()
    stage.agent.tool(status="completed")
    stage.agent.update("tool_call_update", toolCallId="t", status="in_progress", rawOutput="late result")
    stage.agent.tool()
    stage.agent.finish()
    await stage.ended(turn)
    await stage.prompted()
    stage.agent.update("tool_call_update", toolCallId="t", status="in_progress")
    await settle()
    first, second = stage.events.tools()
    assert (first["status"], first["rawOutput"], second["status"]) == ("completed", "late result", "failed")
    (kept,) = stage.events.of("raw")
    assert kept["update"]["toolCallId"] == "t" and "turnId" not in kept


async def test_tool_events_hold_only_what_changed(stage):
    await stage.prompted()
    stage.agent.tool(kind="read")
    for status in ("in_progress", "completed"):
        stage.agent.update("tool_call_update", toolCallId="t", title="Run", kind="read", status=status)
    await settle()
    _, closed = stage.events.of("tool")
    assert closed.keys() == {"seq", "time", "type", "turnId", "toolId", "status"}


async def test_message_ids_change_with_the_role_a_tool_call_and_the_turn(stage):
    async def say(text):
        stage.agent.say(text)
        await settle()

    await stage.prompted()
    await say("a")
    await say("a")
    stage.agent.update("agent_thought_chunk", content={"type": "text", "text": "b"})
    await say("c")
    stage.agent.tool(status="completed")
    await say("d")
    stage.agent.finish()
    await stage.prompted()
    await say("e")
    messages = {}
    for event in stage.events.of("message"):
        messages[event["messageId"]] = messages.get(event["messageId"], "") + event["content"]["text"]
    assert list(messages.values()) == ["aa", "b", "c", "d", "e"]


@pytest.mark.parametrize("sign", ["progress", "output", "withdrawal"])
async def test_call_that_goes_ahead_without_its_answer_may_have_run(stage, sign):
    turn = await stage.prompted()
    await asked(stage)
    if sign == "withdrawal":
        stage.agent.send(method="$/cancel_request", params={"requestId": 0})
    else:
        fields = {"status": "in_progress"} if sign == "progress" else {"rawOutput": "deleted 3 files"}
        stage.agent.update("tool_call_update", toolCallId="t", **fields)
    stage.agent.exit()
    await stage.ended(turn)
    assert [tool["execution"] for tool in stage.events.tools()] == ["may_have_run"]


async def test_call_left_open_between_turns_does_not_swallow_a_later_one_with_its_id(stage):
    stage.agent.tool()
    await settle()
    turn = await stage.prompted()
    stage.agent.tool()
    stage.agent.finish()
    await stage.ended(turn)
    assert [(t.get("turnId"), t["status"]) for t in stage.events.tools()] == [
        (None, "failed"),
        (turn, "failed"),
    ]
