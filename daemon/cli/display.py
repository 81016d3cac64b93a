"""Shows a turn's events: the answer on stdout, and all else on stderr."""

import difflib
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

import click

from ...protocol import events
from .terminal import indented, printable

_SHORTHANDS = {"y": "allow_once", "yes": "allow_once", "n": "reject_once", "no": "reject_once"}


def choose(request: events.ApprovalRequested, typed: str) -> str | None:
    """The option that a person means by a number, an id, or yes or no. It never guesses."""
    typed = typed.strip().lower()
    numbered = {str(number): option for number, option in enumerate(request.options, 1)}
    of_kind = [option for option in request.options if option.get("kind") == _SHORTHANDS.get(typed, "")]
    named = [option for option in request.options if option["optionId"].lower() == typed]
    # Several options of one kind are a question with several answers, and "yes" is none of them.
    matches = [numbered[typed]] if typed in numbered else of_kind if typed in _SHORTHANDS else named
    return matches[0]["optionId"] if len(matches) == 1 else None


def _details(call: events.Call) -> Iterator[str]:
    """All that the agent has said about what would run, uncut."""
    if call.raw_input:
        yield json.dumps(call.raw_input, ensure_ascii=False, indent=2)
    for item in call.content or []:
        match item:
            case {"type": "diff", "path": str(path), "newText": str(new)}:
                old = str(item.get("oldText") or "")
                yield "\n".join(
                    difflib.unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm="")
                )
            case {"content": {"text": str(text)}}:
                yield text
    for location in call.locations or []:
        yield str(location.get("path"))


class Display:
    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        self._color = False if os.environ.get("NO_COLOR") else None
        self._titles: dict[str, str] = {}
        self._message_id: str | None = None
        self._answer_open = False
        self._question_open = False

    def _end_answer_line(self) -> None:
        if self._answer_open:
            self._answer_open = False
            click.echo()

    def remark(self, text: str, *, dim: bool = False, fg: str | None = None, nl: bool = True) -> None:
        if sys.stdout.isatty():
            self._end_answer_line()
        self.answered(echoed=False)
        with suppress(OSError):  # The terminal may have gone, and the turn must still be stopped.
            click.secho(indented(text), err=True, dim=dim, fg=fg, nl=nl, color=self._color)

    def error(self, message: str, stderr: str | None = None) -> None:
        self.remark(f"Error: {message}", fg="red")
        if stderr:
            self.remark(f"The agent's stderr ends:\n{stderr}", dim=True)

    def show(self, body: events.Body) -> None:
        match body:
            case events.Message("agent", message_id, content):
                if message_id != self._message_id:
                    self._end_answer_line()
                    self._message_id = message_id
                text = printable(content["text"] if content["type"] == "text" else f"[{content['type']}]")
                self._answer_open = not text.endswith("\n")
                click.echo(text, nl=False)
            case events.Tool(tool_id=tool_id, status=status):
                title = self._titles[tool_id] = body.title or self._titles.get(tool_id, "A tool")
                if status:
                    self.remark(f"• {title}: {status.replace('_', ' ')}", dim=True)
                if body.note:
                    self.remark(f"  {body.note}", dim=True)
            case events.Notice(_, title, description):
                self.remark(f"Notice: {title}" + (f"\n{description}" if description else ""), fg="yellow")
            case events.TurnCancelling():
                self.remark("Stopping. Press Ctrl-C again to kill the agent at once.", fg="yellow")
            case events.TurnEnded():
                self._end_answer_line()
                self._show_ending(body)

    def _show_ending(self, ended: events.TurnEnded) -> None:
        if ended.error:
            self.error(ended.error.message, ended.error.stderr)
        elif ended.outcome == "interrupted":
            self.error("The turn was interrupted, because the daemon stopped.")
        elif ended.outcome == "cancelled":
            self.remark("Stopped by killing the agent." if ended.forced else "Stopped.", fg="yellow")
        elif ended.stop_reason not in ("end_turn", None):
            self.remark(f"The agent stopped early: {ended.stop_reason}.", fg="yellow")

    def ask(self, request: events.ApprovalRequested) -> None:
        self.remark(f"The agent asks for approval: {request.title or 'a tool call'}", fg="cyan")
        for detail in _details(request):
            self.remark("  | " + detail.replace("\n", "\n| "))
        for number, option in enumerate(request.options, 1):
            self.remark(f"  {number}. {' '.join(str(option.get('name') or option['optionId']).split())}")
        self.ask_again(request)

    def ask_again(self, request: events.ApprovalRequested) -> None:
        shorthands = "".join(f", {key}" for key in "yn" if choose(request, key))
        self.remark(f"Your answer [1-{len(request.options)}{shorthands}]: ", nl=False)
        self._question_open = True

    def answered(self, *, echoed: bool) -> None:
        """End the question's line, unless the terminal has by echoing Enter."""
        if self._question_open and not echoed:
            with suppress(OSError):
                click.echo(err=True)
        self._question_open = False
