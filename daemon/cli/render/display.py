"""Shows a session's events as plain text: the answer on stdout, and all else on stderr."""

import sys
from collections.abc import Iterable
from contextlib import suppress

import click

from ....protocol import acp, events
from ....protocol.text import JsonObject
from ....protocol.transcript import patched, text_of
from ..terminal.keyboard import in_foreground
from ..terminal.line_editor import LineEditor
from ..terminal.tables import elapsed
from ..terminal.text import Line, is_terminal, printable, remark, show, show_json, write
from . import asking, event_lines


class Display:
    """With `transcript`, prompts are shown too, and everything goes to stdout."""

    #: Whether the display redraws a footer on the terminal, and so needs each key as it is pressed.
    live = False

    def __init__(self, *, transcript: bool) -> None:
        self._transcript = transcript
        #: The calls that are open, each with the time at which it began.
        self._tools: dict[str, tuple[events.Tool, float]] = {}
        self._approvals: dict[str, events.ApprovalRequested] = {}
        #: For each tool call, the content that was already shown with its approval.
        self._shown: dict[str, object] = {}
        self._prompts: dict[str | None, str] = {}
        self._plan = events.Plan([])
        self._message_id: str | None = None
        self._line_open = False
        self._held_back = ""
        self._label: str | None = None
        #: For a live display: whether a person is being asked something, and which keys do what.
        self.asking = False
        self.hint = ""

    def show(self, event: events.Event) -> None:
        match body := event.body:
            case events.Message("agent", message_id, content):
                if message_id != self._message_id:
                    self.end_message()
                    self._message_id = message_id
                # A CRLF can arrive in two halves.
                text = self._held_back + text_of(content)
                self._held_back = "\r" if text.endswith("\r") else ""
                self._say(printable(text.removesuffix("\r")))
            case events.Message("user", _, content) if self._transcript:
                self._quote(text_of(content))
            case events.TurnQueued(prompt) if self._transcript:
                self._prompts[event.turn_id] = "\n".join(map(text_of, prompt))
            case events.TurnSteered(prompt):
                text = "\n".join(map(text_of, prompt)).strip("\n")
                self.tell([Line(text, "bold" if self._transcript else "dim", ">> ")])
            case events.TurnStarted() | events.TurnEnded():
                self.end_message()
                if event.turn_id in self._prompts:
                    self._quote(self._prompts.pop(event.turn_id))
            case events.TurnCancelling(deadline):
                self._cancelling(deadline - event.time)
            case events.Tool() if said := acp.dig(body.meta, acp.SUBAGENT):
                self.tell(event_lines.subagent_message(said))
                if body.tool_id in self._tools:
                    self._patch_tool(body, event.time)
            case events.Tool():
                self._patch_tool(body, event.time)
            case events.Plan():
                self.tell(event_lines.plan_changes(self._plan, body))
                self._plan = body
            case events.ApprovalRequested():
                self._approvals[body.approval_id] = body
            case events.ApprovalResolved(approval_id) if approval_id in self._approvals:
                self._resolved(self._approvals.pop(approval_id), body)
        self.tell(event_lines.lines_for(body))

    def present(self, request: events.Asked, *, whole_form: bool) -> None:
        if isinstance(request, events.ApprovalRequested):
            self._shown[request.tool_id] = request.content
        self.tell(asking.request_lines(request, whole_form=whole_form))

    def _quote(self, prompt: str) -> None:
        self.tell([Line(""), Line(prompt.strip("\n"), "bold", "> "), Line("")])

    def _patch_tool(self, patch: events.Tool, time: float) -> None:
        before, began = self._tools.get(patch.tool_id, (events.Tool(tool_id=patch.tool_id), time))
        if patch.status is None and patch.tool_id not in self._tools:
            return  # The call has closed already, or began before the first event that was shown.
        tool = patched(before, patch)
        if event_lines.is_closed(tool):
            self._tools.pop(tool.tool_id, None)
            self._tool_closed(tool, time - began)
        else:
            self._tools[tool.tool_id] = tool, began
            if tool.status == "in_progress" != before.status:
                self._tool_runs(tool)

    def _tool_runs(self, tool: events.Tool) -> None:
        self.tell([Line(f"• {event_lines.tool_title(tool)}", "dim")])

    def _tool_closed(self, tool: events.Tool, seconds: float) -> None:
        self.tell(event_lines.closed_tool(tool, elapsed(seconds) if seconds >= 1 else ""))
        if self._shown.pop(tool.tool_id, None) != tool.content and tool.status == "completed":
            self.tell(event_lines.diffs(tool))

    def _resolved(self, request: events.ApprovalRequested, resolved: events.ApprovalResolved) -> None:
        self.tell([event_lines.verdict(request, resolved)])

    def _cancelling(self, grace: float) -> None:
        self.tell([Line(f"Stopping. The agent is killed if it has not stopped in {grace:.3g} s.", "yellow")])

    def _say(self, text: str) -> None:
        if text:
            self._line_open = not text.endswith("\n")
            write(text)

    def end_message(self) -> None:
        text, self._held_back = self._held_back, ""
        self._say(printable(text))
        if self._line_open:
            self._say("\n")

    def tell(self, lines: Iterable[Line]) -> None:
        """Show lines that are not the agent's answer."""
        if lines := list(lines):
            if self._transcript or sys.stdout.isatty():
                self.end_message()
            if self._label:
                self._label = None
                remark("")
            (show if self._transcript else remark)(*lines)

    def entered(self) -> None:
        """Note that the user pressed Enter, which ended the label's line."""
        self._label = None

    def refresh(self, label: str | None = None, editor: LineEditor | None = None) -> float | None:
        """Prompt for input with `label`, if given. Returns the seconds until the next refresh, or None."""
        if label and label != self._label:
            self._label = label
            with suppress(OSError):
                click.echo(label, nl=False, err=True)
        return None

    def clear_footer(self) -> None:
        """Erase what `refresh` would redraw, since another program is about to have the terminal."""

    def close(self) -> None:
        """Leave the cursor at the start of a clean line."""
        self.end_message()
        if self._label:
            self._label = None
            remark("")


class JsonDisplay(Display):
    """Shows each event as a line of JSON."""

    def __init__(self, session_id: str) -> None:
        super().__init__(transcript=False)
        self._session_id = session_id

    def show(self, event: events.Event) -> None:
        fields: JsonObject = event.to_json()
        if isinstance(body := event.body, events.Raw) and body.update.get("seq") == event.seq:
            fields = body.update  # The event's type is known only to a newer daemon.
        show_json({"sessionId": self._session_id, **fields}, indent=None)


def display_for(session_id: str, *, as_json: bool, transcript: bool) -> Display:
    if as_json:
        return JsonDisplay(session_id)
    if is_terminal(sys.stdout) and is_terminal(sys.stderr) and in_foreground(sys.stdout.fileno()):
        from .screen import Screen

        return Screen(transcript=transcript)
    return Display(transcript=transcript)
