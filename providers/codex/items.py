"""Codex's items: its messages, its reasoning and its tool calls."""

import re
import shlex
from contextlib import suppress
from typing import Any

from attrs import evolve

from ...protocol import acp, events
from ...protocol.text import JsonObject, clip
from ..interface import Chunk, Output, SubagentSaid, ToolUpdate, given
from ..shapes import diff_content, text_content
from ..tail import Spool
from ..translation.common import field

_SHELL = re.compile(r"(/usr(/local)?)?/bin/(ba|z)?sh")
_STATUSES = {"completed": "completed", "failed": "failed", "declined": "failed", "interrupted": "cancelled"}
_UNRECORDED = ("userMessage", "hookPrompt", "functionCallOutput", "enteredReviewMode", "exitedReviewMode")
_STILL_RUNNING = text_content("[The command is still running in the background.]")


def script(command: str) -> str:
    """The command as the model wrote it, without the shell that Codex wraps it in."""
    if _SHELL.fullmatch(command.partition(" ")[0]):
        with suppress(ValueError):
            match shlex.split(command):
                case [_, "-c" | "-lc", inner]:
                    return inner
    return command


def command_call(command: str, cwd: Any) -> events.Call:
    # Ignore Codex's guess that a command is a "read": a rule that allows reads must not allow a shell.
    text = script(command)
    return events.Call(title=text, name="shell", kind="execute", raw_input={"command": text, "cwd": cwd})


def _diffs(change: JsonObject) -> list[JsonObject]:
    path, patch = str(change.get("path")), field(change, "diff", str) or ""
    match field(change.get("kind"), "type", str):
        case "add":
            return [diff_content(path, None, patch)]
        case "delete":
            return [diff_content(path, patch, "")]
    hunks = [re.findall(r"^[-+ ].*\n?", hunk, re.M) for hunk in re.split(r"^@@.*\n", patch, flags=re.M)[1:]]
    return [
        diff_content(path, *("".join(line[1:] for line in lines if line[0] != other) for other in "+-"))
        for lines in hunks
    ]


def _edit_call(changes: list[JsonObject], cwd: str) -> events.Call:
    moved = (field(change.get("kind"), "move_path", str) for change in changes)
    paths = [*(str(change.get("path")) for change in changes), *filter(None, moved)]
    deletes = any(field(change.get("kind"), "type", str) == "delete" for change in changes)
    names = ", ".join(path.removeprefix(cwd.rstrip("/") + "/") for path in paths)
    return events.Call(
        title=f"{'Delete' if deletes and len(changes) == 1 else 'Edit'} {clip(names, 1000)}",
        name="apply_patch",
        kind="delete" if deletes else "edit",
        content=[diff for change in changes for diff in _diffs(change)],
        locations=[{"path": path} for path in paths],
    )


def _call(item: JsonObject, cwd: str) -> events.Call | None:
    match item:
        case {"type": "commandExecution", "command": str(command)}:
            output, status = field(item, "aggregatedOutput", str), field(item, "exitCode", int)
            return evolve(
                command_call(command, item.get("cwd")),
                content=[text_content(output)] if output else None,
                raw_output=None if status is None else {"exitCode": status},
            )
        case {"type": "fileChange", "changes": list(changes)}:
            return _edit_call(acp.objects(changes), cwd)
        case {"type": "mcpToolCall", "server": str(server), "tool": str(tool)}:
            blocks = acp.objects(field(item.get("result"), "content", list))
            if error := field(item.get("error"), "message", str):
                blocks.append(acp.text_block(error))
            return events.Call(
                title=f"{server}: {tool}",
                name=f"mcp__{server}__{tool}",
                kind="other",
                content=[{"type": "content", "content": block} for block in blocks] or None,
                raw_input=item.get("arguments"),
            )
        case {"type": "webSearch"}:
            return events.Call(title=f"Search the web for {clip(str(item.get('query')))}", kind="fetch")
        case {"type": "sleep", "durationMs": int(milliseconds)}:
            return events.Call(title=f"Wait for up to {milliseconds // 1000} s", name="sleep", kind="other")
        case {"type": "imageView", "path": str(path)}:
            return events.Call(title=f"Look at {path}", kind="read", locations=[{"path": path}])
        case {"type": "collabAgentToolCall", "tool": str(tool)}:
            task = clip((field(item, "prompt", str) or "").strip().partition("\n")[0], 80)
            return events.Call(
                title=f"Subagent: {task or tool}",
                name=tool,
                kind="other",
                raw_input={"prompt": item.get("prompt")},
            )
    return None


def said(item: JsonObject) -> tuple[str, str] | None:
    """The role and the whole text of a message."""
    match item:
        case {"type": "agentMessage" | "plan"}:
            return "agent", field(item, "text", str) or ""
        case {"type": "reasoning"}:
            parts = field(item, "summary", list) or field(item, "content", list) or []
            return "thought", "\n\n".join(map(str, parts))
    return None


def history(turns: Any) -> list[Output]:
    chunks: list[Output] = []
    for item in (item for turn in acp.objects(turns) for item in acp.objects(turn.get("items"))):
        role, text = said(item) or ("", "")
        if item.get("type") == "userMessage":
            parts = acp.objects(item.get("content"))
            role, text = "user", "\n".join(str(part["text"]) for part in parts if "text" in part)
        if role in ("user", "agent") and text:
            chunks.append(Chunk(role, field(item, "id", str), acp.text_block(text)))
    return chunks


class Items:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        #: The tool calls that have begun and not ended, each with its thread.
        self.open: dict[str, tuple[str, JsonObject]] = {}
        self._spools: dict[str, Spool] = {}
        #: The commands that were still running when their turn ended.
        self._in_background: set[str] = set()
        self._streamed: set[str | None] = set()
        #: By a subagent's thread: the ref and the title of the call that last gave it a task.
        self._tasks: dict[str, tuple[str, str]] = {}

    def text(self, role: str, params: JsonObject) -> list[Output]:
        if not (delta := field(params, "delta", str)):
            return []
        self._streamed.add(id := field(params, "itemId", str))
        return [Chunk(role, id, {"type": "text", "text": delta})]

    def output(self, id: str, delta: str) -> list[Output]:
        if id not in self.open:
            return []  # The call's turn has ended. A server left running would fill the journal.
        content = self._spools.setdefault(id, Spool()).add(delta)
        return [ToolUpdate(id, False, None, {"content": content})]

    def change(self, thread: str, item: JsonObject, *, ends: bool, own: bool) -> list[Output]:
        """Translate the start or end of an item. A subagent's reasoning is left out."""
        id = str(item.get("id"))
        if message := said(item):
            role, text = message
            if not own and ends and role == "agent" and text.strip():
                return [SubagentSaid(*self._tasks.get(thread, (thread, "Subagent")), text)]
            repeated = id in self._streamed
            self._streamed.discard(id)
            return [Chunk(role, id, acp.text_block(text))] if ends and own and text and not repeated else []
        if call := _call(item, self._cwd):
            if item.get("prompt"):
                threads = map(str, field(item, "receiverThreadIds", list) or [])
                self._tasks |= dict.fromkeys(threads, (id, call.title or ""))
            if not ends:
                self.open[id] = thread, item
                return [ToolUpdate(id, True, "in_progress", given(call))]
            self.open.pop(id, None)
            if (spool := self._spools.pop(id, None)) and not call.content:
                call = evolve(call, content=[text_content(spool.whole())])
            # The first call of a background command was closed with its turn, so its result is a new call.
            begins = id in self._in_background
            self._in_background.discard(id)
            return [ToolUpdate(id, begins, _STATUSES.get(str(item.get("status")), "completed"), given(call))]
        if item.get("type") == "contextCompaction":
            return [events.Compaction(id, "completed" if ends else "in_progress")] if own else []
        return [events.Raw(item)] if ends and item.get("type") not in _UNRECORDED else []

    def close_background_commands(self, thread: str) -> list[Output]:
        """Codex may end a turn while a command runs on, as a server does. That call has not failed."""
        closed: list[Output] = []
        for id, (owner, item) in self.open.items():
            if owner == thread and item["type"] == "commandExecution":
                self._in_background.add(id)
                output = [text_content(self._spools[id].whole())] if id in self._spools else []
                closed.append(ToolUpdate(id, False, "completed", {"content": [*output, _STILL_RUNNING]}))
        return closed

    def end_turn(self, thread: str) -> bool:
        """Forget the thread's open tool calls. Returns whether any of them was a command."""
        left = [self.open.pop(id)[1] for id, (owner, _) in list(self.open.items()) if owner == thread]
        self._spools = {id: spool for id, spool in self._spools.items() if id in self.open}
        return any(item["type"] == "commandExecution" for item in left)
