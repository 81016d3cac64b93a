"""Turns events into lines for a person to read. No I/O."""

import difflib
import json
import operator
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import takewhile

from ....protocol import events
from ....protocol.job_text import as_notice, local_time
from ....protocol.outcomes import failure_of
from ....protocol.text import JsonObject
from ....protocol.transcript import text_of
from ..exit_status import error_lines
from ..terminal.text import Line, one_line

GUTTER = "  │ "
#: Comparing takes quadratic time, so past this many changed lines a diff removes them all, then adds.
_MOST_COMPARED = 2000
_MARKS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "cancelled": ("✗", "yellow")}
#: Unicode's categories for characters with no width, and for spaces.
_UNSEEN = ("Cf", "Zs")
_STEPS = {"completed": "☑", "in_progress": "▸"}


def coloured(diff: Iterable[str], margin: str = "") -> Iterator[Line]:
    for text in diff:
        heading = text.startswith(("+++ ", "--- ", "diff --git "))
        yield Line(
            text, "bold" if heading else {"+": "green", "-": "red", "@": "cyan"}.get(text[:1], ""), margin
        )


def _common_start(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, old, new)))


def _diff(path: str, old_text: str, new_text: str) -> Iterator[str]:
    # Not `splitlines`, which would hide a lone carriage return or form feed.
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in (old_text, new_text))
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    yield from (f"--- {path if old_text else '/dev/null'}", f"+++ {path}")
    if old_text and new_text and old_text.endswith("\n") != new_text.endswith("\n"):
        yield "\\ The final newline is " + ("added" if new_text.endswith("\n") else "removed")
    skipped = max(0, head - 3)
    if max(len(old), len(new)) - head - tail > _MOST_COMPARED:
        yield f"@@ line {head + 1} @@"
        yield from (f"-{line}" for line in old[head : len(old) - tail])
        yield from (f"+{line}" for line in new[head : len(new) - tail])
        return
    old, new = (lines[skipped : len(lines) - max(0, tail - 3)] for lines in (old, new))
    for hunk in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes():
        yield f"@@ line {skipped + hunk[0][3] + 1} @@"
        for kind, start, end, new_start, new_end in hunk:
            yield from (f"{' ' if kind == 'equal' else '-'}{line}" for line in old[start:end])
            yield from (f"+{line}" for line in new[new_start:new_end] if kind != "equal")


def diffs(call: events.Call) -> Iterator[Line]:
    for item in call.content or []:
        if item.get("type") == "diff":
            texts = (str(item.get(name) or "") for name in ("path", "oldText", "newText"))
            yield from coloured(_diff(*texts), GUTTER)


def output(call: events.Call) -> str:
    blocks = (item.get("content") for item in call.content or [])
    return "\n".join(text_of(block) for block in blocks if isinstance(block, dict)).rstrip()


def exact(text: str) -> str:
    """Spells out the characters that a shell would read and a person would not see."""
    text = text.replace("\r", "␍")
    if text.isascii():
        return text
    return "".join(
        f"<U+{ord(c):04X}>" if unicodedata.category(c) in _UNSEEN and c != " " else c for c in text
    )


def call_details(call: events.Call) -> Iterator[Line]:
    """Yield all that the agent has said about what the call would run, with nothing cut."""
    return (line._replace(text=exact(line.text)) for line in _call_details(call))


def _call_details(call: events.Call) -> Iterator[Line]:
    # An edit's arguments repeat its diff.
    edits = [item for item in call.content or [] if item.get("type") == "diff" and call.kind == "edit"]
    shown = [item.get(name) for item in edits for name in ("path", "oldText", "newText") if item.get(name)]
    arguments = call.raw_input if isinstance(call.raw_input, dict) else {"input": call.raw_input}
    for name, value in arguments.items():
        if value is not None and value not in shown:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield Line(
                f"{name}: " + text.replace("\n", "\n" + " " * (min(len(name), 20) + 2)), "bold", GUTTER
            )
    yield from diffs(call)
    if text := output(call):
        yield Line(text, "", GUTTER)
    for location in call.locations or []:
        if (path := location.get("path")) not in [*shown, *arguments.values()]:
            yield Line(f"path: {path}", "", GUTTER)


def is_closed(tool: events.Tool) -> bool:
    return tool.status in _MARKS


def tool_title(tool: events.Call) -> str:
    return one_line(tool.title or tool.name or "A tool call")


def closed_tool(tool: events.Tool, seconds: str) -> Iterator[Line]:
    mark, style = _MARKS[tool.status or "cancelled"]
    remarks = ", ".join(filter(None, [None if tool.status == "completed" else tool.status, seconds]))
    yield Line(f"{mark} {tool_title(tool)}" + (f" ({remarks})" if remarks else ""), style)
    if tool.note:
        yield Line(tool.note, "dim", GUTTER)
    elif tool.status == "failed" and (text := output(tool)):
        yield Line("\n".join(text[-1000:].split("\n")[-5:]), "dim", GUTTER)


def subagent_message(said: object) -> Iterator[Line]:
    match said:
        case {"title": str(title), "text": str(text)}:
            yield Line(f"↳ {one_line(title)}", "dim")
            yield Line(text.strip("\n"), "dim", GUTTER)


def _ending(ended: events.TurnEnded) -> Iterator[Line]:
    if ended.cut_short:
        yield Line(f"{ended.cut_short} ({ended.stop_reason})", "yellow")
    elif failure := failure_of(ended):
        yield from error_lines(failure.message, ended.error.stderr if ended.error else None)
        if failure.resets_at:
            yield Line(f"The limit resets at {local_time(failure.resets_at)}.", "yellow")
    elif ended.outcome == "cancelled":
        yield Line("Stopped by killing the agent." if ended.forced else "Stopped.", "yellow")
    elif ended.stop_reason not in ("end_turn", None):
        yield Line(f"The agent stopped early: {ended.stop_reason}.", "yellow")


def lines_for(body: events.Body) -> Iterator[Line]:
    """Yield the lines for an event that can be shown without knowing earlier events."""
    match body:
        case events.TurnEnded():
            yield from _ending(body)
        case events.Notice(severity, title, description):
            yield Line(f"Notice: {title}", {"info": "dim", "error": "red"}.get(severity, "yellow"))
            if description:
                yield Line(description, "dim", "  ")
        case events.SandboxRefused(host):
            yield Line(
                f"The sandbox refused {host}. `--allow-host {host}`, on `run` or `set`, allows it.", "yellow"
            )
        case events.ProcessExited(killed=list(killed)):
            names = ", ".join(f"{one_line(process.name)} (pid {process.pid})" for process in killed)
            yield Line(f"Killed with the agent: {names}", "dim")
        case events.Compaction(status="completed"):
            yield Line("The agent compacted its context.", "dim")
        case events.QuestionResolved(action="accept", content=content):
            yield Line(f"Answered: {json.dumps(content, ensure_ascii=False)}", "dim")
        case events.QuestionResolved(action=action):
            yield Line("The question was declined." if action == "decline" else "The question lapsed.", "dim")
        case _ if job := as_notice(body):
            yield Line(job.title, {"info": "bold", "error": "red"}.get(job.severity, "yellow"))
            if job.description:
                yield Line(job.description, "dim", GUTTER)


def steering_outcome(session: JsonObject, steered: bool) -> Line:
    if steered:
        return Line("The running turn has the text.", "dim")
    why = "The turn could not take the text" if session["steerable"] else "This agent cannot be steered"
    return Line(f"{why}, so it is the next prompt.", "dim")


def plan_changes(before: events.Plan, plan: events.Plan) -> Iterator[Line]:
    """Yield the whole plan if its steps have changed, and otherwise only the step that has begun."""
    steps = [entry.get("content") for entry in plan.entries]
    if (steps, plan.content) == ([entry.get("content") for entry in before.entries], before.content):
        for number, (old, entry) in enumerate(zip(before.entries, plan.entries, strict=True), 1):
            if entry.get("status") == "in_progress" != old.get("status"):
                yield Line(f"▸ {entry.get('content')} (step {number} of {len(steps)})", "bold")
    elif steps or plan.content:
        yield Line("Plan", "bold")
        for entry in plan.entries:
            status = str(entry.get("status"))
            yield Line(
                f"{_STEPS.get(status, '☐')} {entry.get('content')}", "dim" * (status == "completed"), "  "
            )
        if plan.content:
            yield Line(plan.content, "", "  ")


def option_name(option: JsonObject) -> str:
    return one_line(str(option.get("name") or option["optionId"]))


def verdict(request: events.ApprovalRequested, resolved: events.ApprovalResolved) -> Line:
    names = [option_name(option) for option in request.options if option["optionId"] == resolved.option_id]
    by = "" if resolved.by == "client" else f" (by {resolved.by})"
    said = f" ({one_line(resolved.message)})" if resolved.message and not by else ""
    return Line(f"{names[0] if names else 'Lapsed'}{by}: {tool_title(request)}{said}", "dim")
