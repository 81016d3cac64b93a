"""Tool calls and their approvals.

An approval exists only in `State.approvals`, and leaves it in the step that records its
resolution. History is never acted on, so no approval can be answered twice.
"""

import math
from typing import Any

from attrs import evolve
from msgspec.structs import replace

from ....protocol import acp, events
from ....protocol.convert import to_json
from ....protocol.errors import Invalid, NotFound, Reason, Refused
from ....protocol.events import Event
from ....protocol.limits import OPEN_TOOL_CALLS
from ....protocol.methods import ApprovalAnswer
from ....protocol.text import JsonObject, clip
from ....protocol.transcript import edited_paths
from ....providers.interface import CLOSED, Answer, Asked, SubagentSaid, ToolUpdate
from ....providers.shapes import text_content
from . import questions, tool_output
from .state import Cancelling, OpenApproval, OpenTool, Ready, Settling, Starting
from .step import Step

_CLOSED_REMEMBERED = 32
_FILES_REMEMBERED = 100
_REJECTIONS = ("reject_once", "reject_always")

_SUBAGENT_MESSAGES_KEPT = 100


def _forget_closed(step: Step, ref: str) -> None:
    """Record the output that was held back for this closed tool call. It accepts no more updates."""
    _, closed = step.tools_to_change()
    if (tool := closed.pop(ref)).held:
        step.record(events.Tool(tool_id=tool.id, **tool_output.held_fields(tool)), tool.turn_id)


def _open(step: Step, update: ToolUpdate) -> OpenTool:
    state = step.state
    if update.ref in state.closed_tools:
        _forget_closed(step, update.ref)
    if len(state.tools) >= OPEN_TOOL_CALLS and update.status not in CLOSED:
        oldest = next(iter(state.tools))
        _close(step, {oldest: state.tools[oldest]}, "failed")
    tool = OpenTool(step.new_id("tool"), state.heard_turn_id, update.status or "pending", call=update.call)
    step.record(events.Tool(tool_id=tool.id, status=tool.status, **tool.call), tool.turn_id)
    state.tool_began_at = step.now
    # Text after a call is a new message, unless the agent's own id says otherwise.
    if state.message and state.message[1] is None:
        state.message = None
    return tool


def _patch(step: Step, tool: OpenTool, update: ToolUpdate, status: str | None) -> OpenTool:
    # `_meta` carries deltas, such as terminal output, so even a repeated value counts as a change.
    changed = {
        name: value for name, value in update.call.items() if name == "meta" or value != tool.call.get(name)
    }
    status = None if status == tool.status else status
    if status in CLOSED:
        to_record = tool_output.held_fields(tool) | changed
        tool = evolve(tool, status=status, call=tool.call | changed, held=frozenset())
    else:
        tool, to_record = tool_output.throttle(step, tool, changed)
        tool = evolve(tool, status=status or tool.status, call=tool.call | changed)
    if to_record or status:
        if update.execution:
            to_record = {"synthetic": True, "execution": update.execution, **to_record}
        step.record(events.Tool(tool_id=tool.id, status=status, **to_record), tool.turn_id)
    if tool.permission == "asked" and (status == "in_progress" or changed.keys() & {"content", "raw_output"}):
        tool = evolve(tool, permission="allowed")  # The agent went ahead without the daemon's approval.
    return tool


def update_tool(step: Step, update: ToolUpdate) -> None:
    state, ref, (tools, closed) = step.state, update.ref, step.tools_to_change()
    if update.begins and ref in tools and tools[ref].turn_id != state.heard_turn_id:
        _close(step, {ref: tools[ref]}, "failed")  # Left open between turns; a new call reuses its ref.
    if ref in tools:
        stopped = update.execution and isinstance(state.turn, Cancelling | Settling)
        status = "cancelled" if stopped else update.status
        tool = _patch(step, tools[ref], update, status)
    elif update.begins:
        tool = _open(step, update)
    else:
        _update_closed_tool(step, update)
        return
    if tool.status not in CLOSED:
        tools[ref] = tool
        return
    for approval_id, approval in state.approvals.items():
        if approval.tool_ref == ref:
            _resolve(step, approval_id, None, "agent")
    if tool.status == "completed":
        _note_files(step, tool.call)
    tools.pop(ref, None)
    closed[ref] = tool
    if len(closed) > _CLOSED_REMEMBERED:
        _forget_closed(step, next(iter(closed)))


def _note_files(step: Step, call: dict[str, Any]) -> None:
    if edited := edited_paths(call.get("kind"), call.get("content", ()), call.get("locations", ())):
        paths = dict.fromkeys(map(clip, edited))
        earlier = (path for path in step.state.profile.files if path not in paths)
        step.amend_profile(files=[*earlier, *paths][-_FILES_REMEMBERED:])


def _update_closed_tool(step: Step, update: ToolUpdate) -> None:
    """Record what the agent adds to a closed tool call, without reopening the call."""
    _, closed = step.tools_to_change()
    if tool := closed.get(update.ref):
        closed[update.ref] = _patch(step, tool, update, None)
    else:
        status = {"status": update.status} if update.status else {}
        fields = {"sessionUpdate": "tool_call_update", "toolCallId": update.ref, **status}
        step.record(events.Raw(fields | to_json(events.Call(**update.call))))


def subagent_said(step: Step, report: SubagentSaid) -> None:
    """Add what one of the agent's own subagents says to the content of the call that started it."""
    state, ref = step.state, report.ref
    tool = state.tools.get(ref) or state.closed_tools.get(ref)
    content = [*(tool.call.get("content", []) if tool else []), text_content(report.text)][
        -_SUBAGENT_MESSAGES_KEPT:
    ]
    call = {"content": content, "meta": {acp.SUBAGENT: {"title": report.title, "text": report.text}}}
    if tool and "title" in tool.call:
        update = ToolUpdate(ref, False, None, call)
    else:
        # A subagent can outlast its call by many others, or by a turn. Its message then gets a new call.
        update = ToolUpdate(ref, True, "completed", {"title": report.title, "kind": "other", **call})
    update_tool(step, update)


def ask(step: Step, asked: Asked) -> str | None:
    """Returns the approval's id, if it stays open."""
    state, ref, (tools, _) = step.state, asked.tool.ref, step.tools_to_change()
    if ref in tools:
        tool = _patch(step, tools[ref], asked.tool, None)
    elif asked.tool.begins or state.heard_turn_id or not state.last_turn_stopped:
        tool = _open(step, replace(asked.tool, status="pending"))
    else:
        step.send(Answer(asked.ref, None))
        title = "Declined an approval for a call of a turn that was stopped"
        step.notice("declined", "warning", title, asked.tool.call.get("title"))
        return None
    if tool.permission != "allowed":
        tool = evolve(tool, permission="asked")
    tools[ref] = tool

    approval_id, turn_id = step.new_id("approval"), state.heard_turn_id
    body = events.ApprovalRequested(
        approval_id=approval_id,
        tool_id=tool.id,
        options=asked.options,
        takes_message=asked.takes_message or None,
        **tool.call,
    )
    step.record(body, turn_id)
    expires_at = step.now + (step.rules.approval_timeout or math.inf)
    approval = OpenApproval(asked.ref, ref, turn_id, asked.options, expires_at, asked.reserved)
    state.approvals = {**state.approvals, approval_id: approval}
    if isinstance(state.turn, Cancelling | Settling):
        _resolve(step, approval_id, None, "cancel")
    elif questions.over_the_limit(step):
        _resolve(step, approval_id, None, "daemon")
    return approval_id if approval_id in state.approvals else None


def pass_routine(step: Step, asked: Asked, hidden_paths: tuple[str, ...]) -> None:
    """Let a routine read go ahead with no event, unless its turn is being stopped."""
    stopping = isinstance(step.state.turn, Cancelling | Settling)
    chosen = None if stopping else next(iter(_of_kind(asked.options, "allow_once")), None)
    step.send(Answer(asked.ref, chosen, hidden_paths=hidden_paths))


def explain(step: Step, approval_id: str, why: str) -> None:
    """Say why a person is asked, if this step has opened the approval."""
    for index, event in enumerate(step.events):
        if isinstance(event.body, events.ApprovalRequested) and event.body.approval_id == approval_id:
            step.events[index] = evolve(event, body=evolve(event.body, why=why))


def hide_paths(step: Step, approval_id: str, hidden_paths: tuple[str, ...]) -> None:
    approval = evolve(step.state.approvals[approval_id], hidden_paths=hidden_paths)
    step.state.approvals = step.state.approvals | {approval_id: approval}


def _of_kind(options: list[JsonObject], kind: str) -> list[str]:
    return [option["optionId"] for option in options if option.get("kind") == kind]


def answer(step: Step, request: ApprovalAnswer, precedent: Event | None) -> bool:
    """Answer an approval. Return True if the request only repeats the answer that was already given."""
    state = step.state
    if precedent and isinstance(resolved := precedent.body, events.ApprovalResolved):
        if resolved.option_id == request.option_id:
            return True
        fate = "has lapsed" if resolved.option_id is None else f"was answered with `{resolved.option_id}`"
        raise Refused.of(Reason.ALREADY_RESOLVED, f"That approval {fate}. Wait for the agent to ask again.")
    if (approval := state.approvals.get(request.approval_id)) is None:
        name = clip(request.approval_id)
        raise NotFound(f"This session has no approval `{name}`. `session.get` lists the open ones.")
    kinds = {option["optionId"]: option.get("kind") for option in approval.options}
    if request.option_id not in kinds:
        message = f"`{clip(request.option_id)}` was not offered. Choose one of: {clip(', '.join(kinds))}."
        raise Invalid(message)
    if request.message and kinds[request.option_id] not in _REJECTIONS:
        raise Invalid("A `message` goes only with an option that rejects the call.")
    _apply_answer(
        step, request.approval_id, request.option_id, kinds[request.option_id], "client", request.message
    )
    return False


def decide(step: Step, approval_id: str, *, allow: bool, by: str, why: str | None = None) -> None:
    """Answer on a person's behalf. Only a "once" option is ever chosen, never an "always" option."""
    kind = "allow_once" if allow else "reject_once"
    fitting = _of_kind(step.state.approvals[approval_id].options, kind)
    # A choice between several ways to allow is left to a person. A denial can always be given.
    if len(fitting) == 1 or not allow:
        _apply_answer(step, approval_id, fitting[0] if fitting else None, kind, by, None if allow else why)
    else:
        explain(
            step, approval_id, "The agent offers no single way to allow it once, so a person must choose."
        )


def tick(step: Step, at: float) -> None:
    for approval_id, approval in step.state.approvals.items():
        if approval.expires_at <= at:
            decide(step, approval_id, allow=False, by="timeout", why="Nobody answered in time.")


def _apply_answer(
    step: Step, approval_id: str, option_id: str | None, kind: object, by: str, why: str | None
) -> None:
    # An option of an unknown kind might allow the call.
    if kind not in _REJECTIONS:
        _mark_allowed(step, step.state.approvals[approval_id])
    _resolve(step, approval_id, option_id, by, why or None)


def withdraw(step: Step, ref: str) -> None:
    for approval_id, approval in step.state.approvals.items():
        if approval.ref == ref:
            _mark_allowed(step, approval)  # The agent may have got permission in another way.
            _resolve(step, approval_id, None, "agent")


def _mark_allowed(step: Step, approval: OpenApproval) -> None:
    tools, _ = step.tools_to_change()
    tools[approval.tool_ref] = evolve(tools[approval.tool_ref], permission="allowed")
    step.state.tool_began_at = step.now


def _resolve(step: Step, approval_id: str, option_id: str | None, by: str, why: str | None = None) -> None:
    step.state.approvals = step.state.approvals.copy()
    approval = step.state.approvals.pop(approval_id)
    kind, _, name = by.partition(":")
    rule, level = name if kind == "rule" else None, name if kind == "approve" else None
    step.record(events.ApprovalResolved(approval_id, option_id, by, why, rule, level), approval.turn_id)
    if isinstance(step.state.process, Starting | Ready):
        who = (
            "The user denied this call, and said:"
            if by == "client"
            else "The call was denied, though not by the user."
        )
        step.send(Answer(approval.ref, option_id, why and f"{who} {why}", approval.hidden_paths))


def lapse_approvals(step: Step, turn_id: str | None, by: str) -> None:
    """Cancel the open approvals and questions of one turn or, with None, those asked between turns."""
    questions.lapse(step, turn_id, by)
    for approval_id, approval in step.state.approvals.items():
        if approval.turn_id == turn_id:
            _resolve(step, approval_id, None, by)


def close_tools(step: Step, turn_id: str | None, status: str) -> None:
    """Record a synthetic result for the open calls of one turn or, with None, those begun between turns."""
    _close(step, {ref: tool for ref, tool in step.state.tools.items() if tool.turn_id == turn_id}, status)
    for ref in list(step.state.closed_tools):
        _forget_closed(step, ref)


def _close(step: Step, closing: dict[str, OpenTool], status: str) -> None:
    state = step.state
    for approval_id, approval in state.approvals.items():
        if approval.tool_ref in closing:
            _resolve(step, approval_id, None, "daemon")
    for ref, tool in closing.items():
        del step.tools_to_change()[0][ref]
        if tool.permission == "asked":
            execution, note = "never_ran", "It was not approved, so it never ran."
        else:
            execution, note = "may_have_run", "It may have run, in whole or in part."
            _note_files(step, tool.call)
        note = f"Turnkeeper closed this call because the agent gave no result. {note}"
        body = events.Tool(
            tool_id=tool.id,
            status=status,
            synthetic=True,
            execution=execution,
            note=note,
            **tool_output.held_fields(tool),
        )
        step.record(body, tool.turn_id)
