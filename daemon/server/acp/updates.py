"""Turns one session's events into ACP's updates and requests, for one editor. No I/O."""

from collections.abc import Callable

from attrs import Factory, define, evolve

from ....protocol import acp, events, outcomes
from ....protocol.events import Event
from ....protocol.job_text import as_notice
from ....protocol.text import JsonObject
from ....protocol.transcript import patched
from ....providers.shapes import text_content
from . import shapes
from .requests import ClientCapabilities

_CHUNKS = {"agent": "agent_message_chunk", "thought": "agent_thought_chunk", "user": "user_message_chunk"}
_TAIL_ONLY = "(The latest output. All of it follows when the call ends.)"
INTERRUPTED = f"{outcomes.INTERRUPTED.message} Send a prompt to carry on."


def _update(kind: str, /, **fields: object) -> JsonObject:
    return {"sessionUpdate": kind, **fields}


def _chunks(role: str, message_id: str, contents: list[JsonObject]) -> list[JsonObject]:
    kind = _CHUNKS.get(role, _CHUNKS["agent"])
    return [_update(kind, content=block, messageId=message_id) for block in shapes.blocks(contents)]


def settings(options: list[JsonObject], capabilities: ClientCapabilities) -> JsonObject:
    """The modes and config options, as the reply that opens a session holds them."""
    offered = {
        "modes": shapes.modes(options),
        "configOptions": shapes.config_options(options, booleans=capabilities.boolean_options),
    }
    return {name: value for name, value in offered.items() if value}


@define(eq=False)
class UpdateBuilder:
    """If `cwd`, `queued` or `recall` fails, `updates` may be given the same event again."""

    _capabilities: ClientCapabilities
    _cwd: Callable[[], str]
    #: Finds a turn's `turn.queued`.
    _queued: Callable[[str], Event | None]
    #: Finds a tool call as it stood before a seq.
    _recall: Callable[[str, int], events.Tool | None]
    #: The author of this editor's prompts.
    _editor: events.Author
    #: Events up to this seq are a replay.
    _history: int = 0
    #: The reply that opened the session had the settings as of this seq.
    _settled: int = 0
    _mode: str | None = None
    #: The id of the running turn, until the agent has sent some text in it.
    _unanswered: str | None = None
    #: The open tool calls, each with all of its patches applied.
    _calls: dict[str, events.Tool] = Factory(dict)

    def pick_up(self, earlier: list[Event]) -> None:
        """Learn from the events just before the cursor whether the running turn has any text yet."""
        for event in earlier:
            if isinstance(event.body, events.TurnStarted):
                self._unanswered = event.turn_id
            elif isinstance(event.body, events.Message):
                self._unanswered = None

    def updates(self, event: Event) -> list[JsonObject]:
        match body := event.body:
            case events.Message(role, message_id, content):
                self._unanswered = None
                return _chunks(role, message_id, [content])
            case events.Tool():
                return [self._tool(event, body)]
            case events.TurnStarted() if event.turn_id:
                # The prompt is shown now. When it was queued, the previous answer was still streaming.
                self._unanswered = event.turn_id
                return _chunks("user", event.turn_id, self._unseen_prompt(event.turn_id) or [])
            case events.TurnSteered(prompt, _, author) if not self._is_own(event.seq, author):
                return _chunks("user", f"steer-{event.seq}", prompt)
            case events.TurnEnded() if event.turn_id:
                return self._ending(event, event.turn_id, body)
            case events.Config(options) if event.seq > self._settled:
                return self._settings(options)
            case events.Commands(commands) if event.seq > self._history:
                return [self.commands(commands)]
            case events.Plan():
                return self._plan(event.seq, body)
            case events.Usage() if usage := shapes.usage(body):
                return [_update("usage_update", **usage)]
            case events.Info(title):
                return [_update("session_info_update", title=title)]
            case events.Notice(severity, title, description):
                return self._notice(event.seq, severity, title, description)
            case events.QuestionAsked(message=message) if not self._capabilities.forms:
                advice = "This editor cannot show the question's form. Answer it with `turnkeeper attach`."
                return self._notice(event.seq, "warning", f"The agent asks: {message}", advice)
            case events.Compaction() if self._capabilities.compaction:
                return _compaction(body)
            case _ if job := as_notice(body):
                # Where notices cannot be sent, only warnings become text. A job's progress must show too.
                as_text = event.seq <= self._history or not self._capabilities.notices
                return self._notice(
                    event.seq, "warning" if as_text else job.severity, job.title, job.description
                )
        return []

    def commands(self, available: list[JsonObject]) -> JsonObject:
        return _update("available_commands_update", availableCommands=shapes.commands(available))

    def request(self, asked: events.Body) -> tuple[str, JsonObject] | None:
        """The method and parameters that put an approval or a question to the editor, if it can take it."""
        match asked:
            case events.ApprovalRequested():
                call = {"toolCallId": asked.tool_id, **shapes.call(asked, self._cwd())}
                options = shapes.permission_options(asked.options)
                return "session/request_permission", {"toolCall": call, "options": options}
            case events.QuestionAsked(_, message, schema) if self._capabilities.forms:
                form = shapes.form(schema)
                return "elicitation/create", {"mode": "form", "message": message, "requestedSchema": form}
        return None

    def notice(
        self, id: str, severity: str, title: str, description: str | None, *, live: bool
    ) -> list[JsonObject]:
        # ACP's notices are optional and never replayed. Without them, warnings and errors are sent as text.
        if live and self._capabilities.notices:
            return [_update("notice", severity=severity, title=title, **acp.given(description=description))]
        if severity not in ("warning", "error"):
            return []
        text = f"{title.rstrip('.')}. {description}" if description else title
        return _chunks("agent", id, [acp.text_block(f"\n\n[Turnkeeper] {text}\n\n")])

    def _notice(self, seq: int, severity: str, title: str, description: str | None) -> list[JsonObject]:
        return self.notice(f"notice-{seq}", severity, title, description, live=seq > self._history)

    def _unseen_prompt(self, turn_id: str) -> list[JsonObject] | None:
        """The turn's prompt, or None if this editor sent it, and so shows it already."""
        match self._queued(turn_id):
            case Event(seq=seq, body=events.TurnQueued(prompt, author=author)):
                return None if self._is_own(seq, author) else prompt
        return []

    def _is_own(self, seq: int, author: events.Author | None) -> bool:
        return seq > self._history and author == self._editor

    def _awaits_reply(self, turn_id: str) -> bool:
        """Whether the editor learns of the turn's end from a reply. A steering text has had its reply."""
        match self._queued(turn_id):
            case Event(seq=seq, body=events.TurnQueued(author=author, was_steering=None)):
                return self._is_own(seq, author)
        return False

    def _ending(self, event: Event, turn_id: str, ended: events.TurnEnded) -> list[JsonObject]:
        if (ended.outcome == "completed" and not ended.error) or self._awaits_reply(turn_id):
            return []
        if ended.error:
            return self._notice(event.seq, "error", "The turn failed", ended.error.message)
        if ended.outcome == "interrupted":
            return self._notice(event.seq, "error", INTERRUPTED, None)
        if turn_id == self._unanswered:
            # With no text between them, an editor would show this prompt and the next as one message.
            return self._notice(event.seq, "warning", "The turn was stopped.", None)
        return []

    def _call_fields(self, tool: events.Tool) -> JsonObject:
        fields = shapes.call(tool, self._cwd())
        if tool.preview:
            fields["content"] = [text_content(_TAIL_ONLY), *fields.get("content", [])]
        return fields

    def _tool(self, event: Event, tool: events.Tool) -> JsonObject:
        id = tool.tool_id
        if event.opens_call:
            self._calls[id] = tool = evolve(tool, title=tool.title or tool.name or "Tool")
        elif id in self._calls:
            self._calls[id] = patched(self._calls[id], tool)
        elif tool.note and (earlier := self._recall(id, event.seq)):
            # The call began on an earlier connection, as does every call that a crash leaves open.
            self._calls[id] = patched(earlier, tool)
        fields = self._call_fields(tool)
        if tool.status:
            fields["status"] = "failed" if tool.status == "cancelled" else tool.status
        if tool.synthetic:
            fields["_meta"] = {acp.SYNTHETIC: tool.execution}
        if tool.note and id in self._calls:
            # New content replaces the old, so the note is sent with the call's output. An editor that
            # forgot the call when Stop was pressed needs its title and kind too.
            whole = self._call_fields(self._calls[id])
            fields |= acp.given(title=whole.get("title"), kind=whole.get("kind"))
            fields["content"] = [*whole.get("content", []), text_content(tool.note)]
        if fields.get("status") in ("completed", "failed"):
            self._calls.pop(id, None)
        return _update("tool_call" if event.opens_call else "tool_call_update", toolCallId=id, **fields)

    def _settings(self, options: list[JsonObject]) -> list[JsonObject]:
        offered = settings(options, self._capabilities)
        updates = [_update("config_option_update", configOptions=offered.get("configOptions", []))]
        if "modes" in offered and (mode := offered["modes"]["currentModeId"]) != self._mode:
            self._mode = mode
            updates.append(_update("current_mode_update", currentModeId=mode))
        return updates

    def _plan(self, seq: int, plan: events.Plan) -> list[JsonObject]:
        entries = shapes.plan_entries(plan.entries)
        if plan.plan_id is None or not self._capabilities.named_plans:
            if plan.content is not None:  # This editor can take a plan in Markdown only as a message.
                return _chunks("agent", f"plan-{seq}", [acp.text_block(f"\n\n{plan.content}\n\n")])
            return [_update("plan", entries=entries)]
        if plan.removed:
            return [_update("plan_removed", planId=plan.plan_id)]
        if plan.content is None:
            return [
                _update("plan_update", plan={"type": "items", "planId": plan.plan_id, "entries": entries})
            ]
        markdown = {"type": "markdown", "planId": plan.plan_id, "content": plan.content}
        return [_update("plan_update", plan=markdown)]


def _compaction(step: events.Compaction) -> list[JsonObject]:
    id = step.compaction_id
    if step.status is None:
        chunks = shapes.blocks([step.content])
        return [_update("compaction_summary_chunk", compactionId=id, content=chunk) for chunk in chunks]
    more = acp.given(summary=step.summary and shapes.blocks(step.summary), error=step.error)
    return [_update("compaction_update", compactionId=id, status=step.status, **more)]
