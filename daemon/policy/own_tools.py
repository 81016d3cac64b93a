"""Turnkeeper's own MCP tools, which a session that may delegate needs no approval for."""

from ...protocol import events

#: `land` is left out, since it changes the user's branch. What a child does is judged in the child.
_GRANTED = {
    f"mcp__turnkeeper__{tool}" for tool in ("spawn", "wait", "send", "status", "cancel", "diff", "providers")
}


def as_judged(call: events.Call) -> tuple[events.Call, bool]:
    """The call that the rules are to judge, and whether leave to delegate covers it."""
    if call.name not in _GRANTED or not isinstance(call.raw_input, dict):
        return call, False
    if check := call.raw_input.get("until"):
        # The daemon would run this line, outside any sandbox of the agent's.
        return events.Call(kind="execute", raw_input={"command": check}), False
    return events.Call(title=call.title, name=call.name, kind=call.kind), True
