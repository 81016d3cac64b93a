"""Turnkeeper's own MCP tools, which a session that may delegate needs no approval for."""

from ...protocol import events

_PREFIX = "mcp__turnkeeper__"
#: `land` is left out, since it changes the user's branch. What a child does is judged in the child.
_GRANTED = ("spawn", "wait", "send", "status", "cancel", "diff", "providers")


def _tool_and_arguments(call: events.Call) -> tuple[object, object]:
    match call.meta, call.raw_input:
        case {"is_mcp_tool_call": True}, {"server": "turnkeeper", "tool": tool} as request:  # codex-acp
            return tool, request.get("arguments")
        case {"gemini-cli": {"mcp": {"server_name": "turnkeeper", "tool_name": tool}}}, arguments:
            return tool, arguments
        case {"tool_name": str(name)}, arguments if name.startswith("mcp_turnkeeper."):  # Vibe
            return name.partition(".")[2], arguments
    name = str(call.name or (call.meta or {}).get("toolName"))  # Qwen Code gives it in `_meta`.
    return name.startswith(_PREFIX) and name.removeprefix(_PREFIX), call.raw_input


def as_judged(call: events.Call) -> tuple[events.Call, bool]:
    """The call that the rules are to judge, and whether `--delegate` allows it with no approval."""
    match _tool_and_arguments(call):
        case "spawn", {"until": check} if check:
            # The daemon would run this line, outside any sandbox of the agent's.
            return events.Call(kind="execute", raw_input={"command": check}), False
        # A `spawn` whose arguments are not shown, as by Gemini CLI, may have a check.
        case tool, arguments if tool in _GRANTED and (tool != "spawn" or isinstance(arguments, dict)):
            return events.Call(title=call.title, kind="think"), True  # It runs nothing, and opens no file.
    return call, False
