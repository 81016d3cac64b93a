"""Claude Code's to-do list, as a plan. `TodoWrite` replaces the list; the newer `Task` tools edit it."""

from typing import Any

from ...protocol import events
from ...protocol.acp import objects
from ...protocol.text import JsonObject
from ..shapes import plan_entry
from ..translation.common import field

TOOLS = ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet")


class Todos:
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
