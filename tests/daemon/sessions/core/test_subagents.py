from turnkeeper.daemon.sessions.core import inputs, machine
from turnkeeper.daemon.sessions.core.state import Ready, Running, State
from turnkeeper.daemon.sessions.core.step import Rules
from turnkeeper.protocol import events
from turnkeeper.protocol.transcript import fold
from turnkeeper.providers.interface import Finished, SubagentSaid, ToolUpdate


def test_messages_gather_under_their_call_and_get_a_new_one_after_the_turn():
    first, second, third = (SubagentSaid("a", "Help", text) for text in ("One", "Two", "Three"))
    begun, closed = (
        ToolUpdate("a", True, "in_progress", {"title": "Help"}),
        ToolUpdate("a", False, "completed", {}),
    )
    heard = inputs.AgentReports(0, [begun, first, closed, second, Finished("t"), third])
    step = machine.take(State(turn=Running("t"), process=Ready(1)), heard, Rules(2), 0, 0)
    assert [
        (event.turn_id, call.title, call.status, [item["content"]["text"] for item in call.content])
        for event in fold(step.events)
        if isinstance(call := event.body, events.Tool)
    ] == [("t", "Help", "completed", ["One", "Two"]), (None, "Help", "completed", ["Three"])]
