"""Describes Claude Code's tool calls and their results, and the plan that its to-do tools keep."""

from typing import Any

from ...protocol import events
from ...protocol.acp import objects
from ...protocol.text import JsonObject, clip
from ..interface import given
from ..shapes import diff_content, plan_entry, text_content
from ..translation.common import field

SUBAGENTS = ("Agent", "Task")
#: For each tool: its kind, the start of its title, and the argument that completes the title.
_TOOLS = {
    "Bash": ("execute", "", "command"),
    "Monitor": ("execute", "Monitor", "command"),
    "Read": ("read", "Read", "file_path"),
    "Edit": ("edit", "Edit", "file_path"),
    "MultiEdit": ("edit", "Edit", "file_path"),
    "Write": ("edit", "Write", "file_path"),
    "NotebookEdit": ("edit", "Edit", "notebook_path"),
    "Glob": ("search", "Find", "pattern"),
    "Grep": ("search", "Search for", "pattern"),
    "WebFetch": ("fetch", "Fetch", "url"),
    "WebSearch": ("fetch", "Search the web for", "query"),
    "Agent": ("other", "Subagent:", "description"),
    "Task": ("other", "Subagent:", "description"),
    "Skill": ("other", "Use the skill", "skill"),
    "AskUserQuestion": ("other", "Ask a question", ""),
    "EnterPlanMode": ("switch_mode", "Enter plan mode", ""),
    "ExitPlanMode": ("switch_mode", "Leave plan mode, and carry out the plan", ""),
}

TODO_TOOLS = ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet")


def _content(name: str, arguments: JsonObject) -> list[JsonObject] | None:
    match name, arguments:
        case "Edit" | "MultiEdit", {"file_path": str(path)}:
            return [
                diff_content(path, field(edit, "old_string", str), field(edit, "new_string", str) or "")
                for edit in objects(arguments.get("edits")) or [arguments]
            ]
        case "Write", {"file_path": str(path), "content": str(text)}:
            return [diff_content(path, None, text)]
        case "ExitPlanMode", {"plan": str(plan)}:
            return [text_content(plan)]
    return None


def describe(name: str, arguments: JsonObject, cwd: str) -> dict[str, Any]:
    plain = name.removeprefix("mcp__").replace("__", ": ", 1)
    kind, verb, argument = _TOOLS.get(name, ("other", plain, ""))
    subject = field(arguments, argument, str) or ""
    searched = field(arguments, "path", str) if kind == "search" else None
    path = subject if argument.endswith("_path") else searched
    if path == subject:
        subject = subject.removeprefix(cwd.rstrip("/") + "/")
    call = events.Call(
        # A command is never clipped: its end may be what a person would refuse.
        title=f"{verb} {subject if kind == 'execute' else clip(subject, 1000)}".strip() or name,
        name=name,
        kind=kind,
        content=_content(name, arguments),
        locations=[{"path": path}] if path else None,
        raw_input=arguments,
    )
    return given(call)


def _result_content(block: JsonObject) -> JsonObject | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return text_content(text)
        case {"type": "image", "source": {"data": str(data), "media_type": str(kind)}}:
            return {"type": "content", "content": {"type": "image", "data": data, "mimeType": kind}}
    return None


def result(block: JsonObject, details: Any) -> dict[str, Any]:
    """Describe a tool's result. `block` is what the model sees; `details` is the tool's structured output."""
    match details:
        case {"filePath": str(path), "originalFile": str(old), "content": str(new)}:
            return {"content": [diff_content(path, old, new)]}
        case {"filePath": str(), "structuredPatch": list()}:
            return {}  # The diff that announced the call says more than "updated" does.
    if text := field(block, "content", str):
        return {"content": [text_content(text)]}
    content = [item for item in map(_result_content, objects(block.get("content"))) if item]
    return {"content": content} if content else {}


class Todos:
    """The to-do list, as a plan. `TodoWrite` replaces the list; the newer `Task` tools edit it."""

    def __init__(self) -> None:
        self._entries: dict[str, JsonObject] = {}

    def apply(self, name: str, given: JsonObject, details: Any) -> list[events.Plan]:
        """Update the plan from a tool call that has succeeded."""
        match name, given, details:
            case "TodoWrite", {"todos": list(todos)}, _:
                self._entries = {
                    str(number): plan_entry(str(todo.get("content")), todo.get("status"))
                    for number, todo in enumerate(objects(todos))
                }
            case "TaskList", _, {"tasks": list(tasks)}:
                self._entries = {
                    str(task.get("id")): plan_entry(str(task.get("subject")), task.get("status"))
                    for task in objects(tasks)
                }
            case "TaskCreate", {"subject": str(subject)}, {"task": {"id": id}}:
                self._entries[str(id)] = plan_entry(subject, "pending")
            case "TaskUpdate", {"taskId": id, "status": "deleted"}, {"success": True}:
                self._entries.pop(str(id), None)
            case "TaskUpdate", {"taskId": id}, {"success": True}:
                # The task may be unknown, if an earlier process created it.
                old = self._entries.get(str(id)) or plan_entry(f"Task {id}", "pending")
                subject = field(given, "subject", str) or old["content"]
                self._entries[str(id)] = plan_entry(subject, given.get("status", old["status"]))
            case _:
                return []
        return [events.Plan(list(self._entries.values()))]
