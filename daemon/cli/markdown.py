"""Renders Markdown while it streams. Blocks that are complete are rendered once, and then forgotten."""

import os
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from .terminal import printable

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
                    child.type = "hardbreak"  # An agent that begins a line means it.


def render(text: str, width: int) -> list[str]:
    console = Console(width=width, height=25, theme=_THEME)
    rows = []
    for segments in console.render_lines(_Markdown(text), pad=False):
        row = ""
        for piece, style, _ in segments:
            # Again, since `&#13;` and its like have been decoded since the text was made printable.
            piece = printable(piece)
            if style and piece.strip() and not os.environ.get("NO_COLOR"):
                body = piece.rstrip()
                piece = style.render(body, color_system=ColorSystem.STANDARD) + piece[len(body) :]
            row += piece
        rows.append(row.rstrip())
    while rows and not rows[0]:
        del rows[0]
    return rows


class Stream:
    def __init__(self) -> None:
        self._pending = ""
        self._preview: tuple[tuple[str, int], list[str]] = ("", 0), []

    def add(self, text: str) -> None:
        self._pending += text

    def settle(self, width: int, *, ended: bool = False) -> list[str]:
        """The rows that can no longer change."""
        rows = []
        while len(self._pending) > _LONGEST_BLOCK:
            rows += self._take_blocks(width) or self._cut_block(width)
        if not ended:
            return rows + self._take_blocks(width)
        text, self._pending = self._pending, ""
        return rows + render(text, width) if text.strip() else rows

    def _take_blocks(self, width: int) -> list[str]:
        # An unfinished line can still turn out to belong to the block before it.
        lines = self._pending[:_LONGEST_BLOCK].split("\n")[:-1]
        starts = [token.map[0] for token in _PARSER.parse("\n".join(lines)) if token.map and not token.level]
        if len(starts) < 2:
            return []
        complete = "\n".join(lines[: starts[-1]]) + "\n"
        self._pending = self._pending[len(complete) :]
        return [*render(complete, width), ""]

    def _cut_block(self, width: int) -> list[str]:
        head = self._pending[:_LONGEST_BLOCK]
        end = max(head.rfind("\n", _LONGEST_BLOCK // 2) + 1 or head.rfind(" ", _LONGEST_BLOCK // 2) + 1, 0)
        head, rest = self._pending[: end or _LONGEST_BLOCK], self._pending[end or _LONGEST_BLOCK :]
        # What opens a fence or a table is repeated, so that the rest is still read as one.
        opening = ""
        if (blocks := [token for token in _PARSER.parse(head) if token.map and not token.level]) and blocks[
            -1
        ].map:
            (start, stop), lines = blocks[-1].map, head.splitlines(keepends=True)
            if blocks[-1].type == "fence" and len(blocks[-1].content.splitlines()) == stop - start - 1:
                opening = lines[start]
            elif blocks[-1].type == "table_open" and stop == len(lines):
                opening = "".join(lines[start : start + 2])
        self._pending = (opening if len(opening) < _LONGEST_BLOCK // 4 else "") + rest
        return render(head, width)

    def preview(self, width: int) -> list[str]:
        """The rest, as it looks so far."""
        if self._preview[0] != (self._pending, width):
            self._preview = (self._pending, width), render(self._pending, width) if self._pending else []
        return self._preview[1]
