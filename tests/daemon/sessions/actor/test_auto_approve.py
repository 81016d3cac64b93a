"""Answers that the daemon gives for a person."""

import pytest
import trio

from support.agent import OPTIONS
from support.puppets import on_mock_clock, staged
from turnkeeper.daemon.config import Safeguards
from turnkeeper.daemon.sessions.core import machine, tool_calls
from turnkeeper.daemon.sessions.core.inputs import AgentReports
from turnkeeper.daemon.sessions.core.state import Profile, Ready, Running, State
from turnkeeper.daemon.sessions.core.step import Rules
from turnkeeper.protocol import events
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.methods import ApprovalAnswer
from turnkeeper.providers.interface import Asked, ToolUpdate


def test_session_never_shows_as_waiting_and_a_late_click_is_refused(daemon):
    session = daemon.session(approve="all")
    session.connection.call("session.watch")
    session.run(["ask"], ["ask"])
    assert [event["by"] for event in session.events.of("approval.resolved")] == ["approve:all"] * 2
    assert "waiting" not in [c["state"] for c in session.connection.changes if c["sessionId"] == session.id]
    assert session.answer(session.wait("approval.requested"), "allow") == {"duplicate": True}
    assert len(session.project.trace("effects")) == 2


@pytest.mark.parametrize(
    ("kinds", "allow", "expected"),
    [
        (["allow_always", "allow_once", "reject_once"], True, ["1"]),
        (["allow_always", "reject_once"], True, []),
        (["allow_once", "allow_once", "reject_once"], True, []),
        (["allow_once", "reject_always", "reject_once"], False, ["2"]),
        (["allow_once", "reject_always"], False, [None]),
    ],
)
def test_only_a_once_option_is_picked_and_never_from_several_ways_to_say_yes(kinds, allow, expected):
    options = [{"optionId": str(number), "kind": kind} for number, kind in enumerate(kinds)]
    state = State(Profile("s", "p", "/", 0), turn=Running("t"), process=Ready(1))
    asked = Asked("r", ToolUpdate("t", True, None, {}), options)
    step = machine.take(state, AgentReports(0, [asked]), Rules(2), 0, 0)
    tool_calls.decide(step, *step.state.approvals, allow=allow, by="rule:1")
    assert [e.body.option_id for e in step.events if isinstance(e.body, events.ApprovalResolved)] == expected


@on_mock_clock
async def test_time_out_denies(tmp_path):
    async with staged(tmp_path, safeguards=Safeguards(approval_timeout=600)) as stage:
        await stage.prompted()
        stage.agent.ask()
        await trio.sleep(599)
        (approval,) = stage.state.approvals
        await trio.sleep(2)
        assert stage.agent.answers() == [{"outcome": "selected", "optionId": OPTIONS[1]["optionId"]}]
        assert stage.events.of("approval.resolved", by="timeout")
        with pytest.raises(Refused, match="was answered with `deny`"):
            await stage.call(ApprovalAnswer, approval, "allow")
