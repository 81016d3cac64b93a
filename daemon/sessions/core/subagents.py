"""What the agent's own subagents say. It is added to the content of the tool call that started each."""

from ....protocol import acp
from ....providers.interface import SubagentSaid, ToolUpdate
from ....providers.shapes import text_content
from . import tool_calls
from .step import Step

_MESSAGES_KEPT = 100


def said(step: Step, report: SubagentSaid) -> None:
    state, ref = step.state, report.ref
    tool = state.tools.get(ref) or state.closed_tools.get(ref)
    content = [*(tool.call.get("content", []) if tool else []), text_content(report.text)][-_MESSAGES_KEPT:]
    call = {"content": content, "meta": {acp.SUBAGENT: {"title": report.title, "text": report.text}}}
    if tool and "title" in tool.call:
        update = ToolUpdate(ref, False, None, call)
    else:
        # A subagent can outlast its call by many others, or by a turn. Its message then gets a new call.
        update = ToolUpdate(ref, True, "completed", {"title": report.title, "kind": "other", **call})
    tool_calls.update_tool(step, update)
