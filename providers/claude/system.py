"""Translates Claude Code's system messages: retries, limits, compaction and commands."""

from typing import Any

from ...protocol import acp, events
from ...protocol.text import JsonObject, clip
from ..interface import Chunk, Output
from ..shapes import slash_command
from ..translation.common import field, retrying

#: Kinds that are not recorded: they repeat other messages, or serve only Claude's terminal interface.
_UNRECORDED = frozenset(
    {
        *("keep_alive", "tool_progress", "tool_use_summary", "prompt_suggestion", "rate_limit_event"),
        *("init", "status", "session_state_changed", "thinking_tokens", "permission_denied"),
        *("hook_started", "hook_progress", "hook_response", "control_request_progress"),
        *("task_started", "task_progress", "task_updated", "task_notification", "background_tasks_changed"),
    }
)


def commands(listed: Any) -> events.Commands:
    return events.Commands(
        [
            slash_command(name, field(entry, "description", str) or "", field(entry, "argumentHint", str))
            for entry in acp.objects(listed)
            if (name := field(entry, "name", str))
        ]
    )


def translate(line: JsonObject) -> list[Output]:
    kind = str(line.get("subtype") if line["type"] == "system" else line["type"])
    match kind, line:
        case "api_retry", _:
            status = f"HTTP {line['error_status']}" if line.get("error_status") else "No response"
            attempt, attempts = field(line, "attempt", int), field(line, "max_retries", int)
            return [retrying(f"{status}: {line.get('error')}", attempt, attempts)]
        case "rate_limit_event", {
            "rate_limit_info": {"status": "allowed_warning" | "rejected" as status} as info
        }:
            title = f"A usage limit is {'reached' if status == 'rejected' else 'near'}"
            return [events.Notice("warning", title, field(info, "rateLimitType", str), "usage_limit")]
        case ("informational", {"content": str(text)}) | ("notification", {"text": str(text)}):
            return [events.Notice("warning" if line.get("level") == "warning" else "info", clip(text, 2000))]
        case "model_fallback" | "model_refusal_fallback", {"content": str(text)}:
            return [events.Notice("warning", clip(text, 2000))]
        case "local_command_output", {"content": str(text)} if text:
            return [Chunk("agent", field(line, "uuid", str), acp.text_block(text))]
        case "commands_changed", {"commands": listed}:
            return [commands(listed)]
        case "compact_boundary", _:
            return [events.Compaction(str(line.get("uuid")), "completed")]
        case "status", {"compact_result": "failed"}:
            error = field(line, "compact_error", str)
            return [events.Compaction(str(line.get("uuid")), "failed", error=error)]
        case "conversation_reset", _:
            return [events.Notice("info", "The agent has cleared its context", code="cleared")]
    return [] if kind in _UNRECORDED else [events.Raw(line)]
