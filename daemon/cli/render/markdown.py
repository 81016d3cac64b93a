"""Renders Markdown while it streams. Blocks that are complete are rendered once, and then forgotten."""

import os
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from ..terminal.text import printable

# rich leaves out HTML and link definitions, and `List<T>` is more often code than markup.
_PARSER = MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"]).disable("reference")
_THEME = Theme({"markdown.code": "cyan"})
#: A block is cut at this length, or redrawing it as it grows would take quadratic time.
_LONGEST_BLOCK = 6000


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, 0, 0, 2))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)
        for token in self.parsed:
            for child in token.children or ():
                if child.type == "softbreak":
                    child.type = "hardbreak"  # Keep the agent's line breaks, which are deliberate.


def render(text: str, width: int) -> list[str]:
    console = Console(width=width, height=25, theme=_THEME)
    rows = []
    for segments in console.render_lines(_Markdown(text), pad=False):
        row = ""
        for piece, style, _ in segments:
            # Make the text printable again, because parsing has decoded entities such as `&#13;`.
            piece = printable(piece)
            if style and piece.strip() and not os.environ.get("NO_COLOR"):
                body = piece.rstrip()
                piece = style.render(body, color_system=ColorSystem.STANDARD) + piece[len(body) :]
            row += piece
        rows.append(row.rstrip())
    while rows and not rows[0]:
        del rows[0]
    return rows


def _blocks(text: str) -> list[tuple[Token, int, int]]:
    """The top-level blocks of `text`, each with the range of its lines."""
    return [
        (token, token.map[0], token.map[1]) for token in _PARSER.parse(text) if token.map and not token.level
    ]


def _opening(text: str) -> str:
    """The opening lines of a fence or table that `text` leaves open, to be repeated before the rest."""
    lines = text.removesuffix("\n").split("\n")
    for token, start, stop in _blocks(text)[-1:]:
        if token.type == "fence" and len(token.content.splitlines()) == stop - start - 1:
            return f"{lines[start]}\n"
        if token.type == "table_open" and stop == len(lines):
            return f"{lines[start]}\n{lines[start + 1]}\n"
    return ""


class Stream:
    def __init__(self) -> None:
        self._pending = ""
        self._preview: tuple[tuple[str, int], list[str]] = ("", 0), []

    def add(self, text: str) -> None:
        self._pending += text

    @property
    def overlong(self) -> bool:
        return len(self._pending) > _LONGEST_BLOCK

    def settle(self, width: int, *, ended: bool = False) -> list[str]:
        """Render and remove the text that can no longer change, and return its rows."""
        rows = []
        while self.overlong:
            rows += self._take_blocks(width) or self._cut_block(width)
        if not ended:
            return rows + self._take_blocks(width)
        text, self._pending = self._pending, ""
        return rows + render(text, width) if text.strip() else rows

    def _take_blocks(self, width: int) -> list[str]:
        # An unfinished line can still turn out to belong to the block before it.
        lines = self._pending[:_LONGEST_BLOCK].split("\n")[:-1]
        starts = [start for _, start, _ in _blocks("\n".join(lines))]
        if len(starts) < 2:
            return []
        complete = "\n".join(lines[: starts[-1]]) + "\n"
        self._pending = self._pending[len(complete) :]
        return [*render(complete, width), ""]

    def _cut_block(self, width: int) -> list[str]:
        breaks = (self._pending.rfind(mark, _LONGEST_BLOCK // 2, _LONGEST_BLOCK) + 1 for mark in "\n ")
        end = next(filter(None, breaks), _LONGEST_BLOCK)
        head, rest = self._pending[:end], self._pending[end:]
        opening = _opening(head)
        self._pending = (opening if len(opening) < _LONGEST_BLOCK // 4 else "") + rest
        return render(head, width)

    def preview(self, width: int) -> list[str]:
        """Render the text that `settle` has not taken, as it looks so far."""
        if self._preview[0] != (self._pending, width):
            self._preview = (self._pending, width), render(self._pending, width) if self._pending else []
        return self._preview[1]
