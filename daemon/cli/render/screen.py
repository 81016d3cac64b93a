"""Shows a session on a terminal. Finished rows scroll away as ordinary output; the footer is redrawn."""

import sys
import time
from collections.abc import Iterable

from ....protocol import events
from ..terminal.line_editor import LineEditor
from ..terminal.tables import elapsed
from ..terminal.text import Line, fitted, painted, rows_of, spinner, terminal_size, write
from .display import Display
from .event_lines import tool_title
from .markdown import Stream

_FRAME_SECONDS = 0.1
_MOST_TOOLS = 8


class Screen(Display):
    live = True

    def __init__(self, *, transcript: bool) -> None:
        super().__init__(transcript=transcript)
        self._answer = Stream()
        #: Rows that are finished, and not yet written.
        self._finished: list[str] = []
        self._after_blank = True
        self._after_answer = False
        self._footer: list[str] = []
        self._drawn = ""
        #: The running turn: its id, what it is doing, when it began, and when its cancel grace ends.
        self._turn_id: str | None = None
        self._doing = "Working"
        self._began: float | None = None
        self._deadline: float | None = None

    def show(self, event: events.Event) -> None:
        match body := event.body:
            case events.TurnStarted():
                self._began, self._deadline, self._doing = event.time, None, "Working"
                self._turn_id = event.turn_id
            case events.TurnCancelling(deadline):
                self._deadline = time.time() + deadline - event.time  # The daemon's clock may differ.
            case events.TurnEnded() if event.turn_id == self._turn_id:
                self._began = self._deadline = None
            case events.Message() | events.Tool():
                self._doing = "Thinking" if getattr(body, "role", None) == "thought" else "Working"
        super().show(event)

    def _tool_runs(self, tool: events.Tool) -> None:
        pass  # The footer shows running tools.

    def _cancelling(self, grace: float) -> None:
        pass  # The footer shows the countdown.

    def _say(self, text: str) -> None:
        self._answer.add(text)
        if self._answer.overlong:
            self._finish_answer(ended=False)

    def _finish(self, rows: Iterable[str]) -> None:
        for row in (*self._gap(answer=False), *rows):
            if row or not self._after_blank:
                self._finished.append(row)
            self._after_blank, self._after_answer = not row, False

    def _gap(self, *, answer: bool) -> list[str]:
        """An empty row, if one is needed to separate the agent's text from Turnkeeper's lines."""
        return [] if self._after_blank or answer == self._after_answer else [""]

    def _finish_answer(self, *, ended: bool) -> None:
        if rows := self._answer.settle(terminal_size()[0], ended=ended):
            self._finished += [*self._gap(answer=True), *rows]
            self._after_blank, self._after_answer = not rows[-1], True

    def end_message(self) -> None:
        super().end_message()
        self._finish_answer(ended=True)

    def tell(self, lines: Iterable[Line]) -> None:
        if lines := list(lines):
            self.end_message()
            self._finish(row for line in lines for row in rows_of(line, sys.stdout))

    def _status(self) -> Iterable[Line]:
        now, waiting = time.time(), {request.tool_id for request in self._approvals.values()}
        tools = [(tool, began) for tool, began in self._tools.values() if tool.tool_id not in waiting]
        for tool, began in tools[:_MOST_TOOLS]:
            mark = spinner() if tool.status == "in_progress" else "•"
            yield Line(f"{mark} {fitted(tool_title(tool), terminal_size()[0] - 12)} ({elapsed(now - began)})")
        if tools[_MOST_TOOLS:]:
            yield Line(f"  and {len(tools) - _MOST_TOOLS} more", "dim")
        if self._deadline is not None:
            left = max(0, self._deadline - now)
            yield Line(
                f"{spinner()} Stopping. The agent is killed in {left:.1f} s, or now by Ctrl-C.", "yellow"
            )
        elif self._began is not None and not self.asking:
            yield Line(f"{spinner()} {self._doing} {elapsed(now - self._began)}{self.hint}", "dim")

    def refresh(self, label: str | None = None, editor: LineEditor | None = None) -> float | None:
        width, height = terminal_size()
        self._finish_answer(ended=False)
        status = [painted(fitted(line.text, width), line.style, sys.stdout) for line in self._status()]
        preview = self._answer.preview(width)
        footer, cursor = [*(self._gap(answer=True) if preview else ()), *preview], ""
        if (status or label) and not self.asking and (preview or not self._after_blank):
            footer.append("")
        footer += status
        if label and editor:
            text, column = editor.view(max(2, width - len(label)))
            footer.append(painted(label, "bold", sys.stdout) + text)
            cursor = f"\x1b[{len(label) + column + 1}G"
        elif footer:
            footer.append("")
        # A row that has scrolled off the top could not be erased again.
        self._draw(footer[-max(1, height - 1) :], cursor)
        return _FRAME_SECONDS if status else None

    def _draw(self, footer: list[str], cursor: str = "") -> None:
        # With wrapping off, each row of the footer is one row of the terminal, whatever it holds.
        drawn = "\x1b[?7l" + "\n".join(footer) + "\x1b[?7h" + cursor if footer else ""
        if self._finished or drawn != self._drawn:
            up = f"\x1b[{len(self._footer) - 1}A" if self._footer[1:] else ""
            erase = f"\r{up}\x1b[J" if self._footer else ""
            finished, self._finished = "".join(f"{row}\n" for row in self._finished), []
            self._footer, self._drawn = footer, drawn
            write(erase + finished + drawn)

    def clear_footer(self) -> None:
        self._draw([])

    def close(self) -> None:
        self.end_message()
        tools, self._tools = self._tools, {}
        for tool, _ in tools.values():
            if tool.status == "in_progress":
                super()._tool_runs(tool)
        self._draw([])
