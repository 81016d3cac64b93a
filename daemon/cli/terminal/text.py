"""Puts outside text on a terminal as text, never as commands to it."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TextIO

import click

# C0 and C1 controls but for tab and newline, and the marks that reorder what is displayed.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


class Line(NamedTuple):
    text: str
    style: str = ""
    #: Printed before each row of the text, so that no row can pass for one of Turnkeeper's own.
    margin: str = ""


def _visible(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else "\ufffd"


def printable(text: str) -> str:
    return _CONTROLS.sub(_visible, text.replace("\r\n", "\n"))


def indented(text: str, margin: str = "  ") -> str:
    """Make text printable, and indent its later lines so that none can pass for Turnkeeper's own."""
    return printable(text).replace("\n", "\n" + margin)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def not_markdown(text: str) -> str:
    """The text as one line that no reader of Markdown takes for a link, an image, HTML or emphasis."""
    marks = r"[\\`*\[\]<>&|~#]|\b_|_\b|^[=+-]"
    return re.sub(marks, r"\\\g<0>", one_line(text))


def failure(message: str) -> click.ClickException:
    return click.ClickException(indented(message))


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def terminal_size() -> tuple[int, int]:
    """Ask the terminal for its columns and rows. COLUMNS would not follow a resize."""
    for descriptor in (1, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            return columns or 80, rows or 24
    return 80, 24


def painted(text: str, style: str, stream: TextIO) -> str:
    if not (text and style and is_terminal(stream)) or os.environ.get("NO_COLOR"):
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def spinner() -> str:
    return "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"[int(time.monotonic() * 10) % 10]


def cells(text: str) -> int:
    """How many columns the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def folded(text: str, width: int, *, at_spaces: bool = False) -> Iterator[str]:
    """Split one line into rows of at most `width` columns, keeping every character."""
    start = used = 0
    for index, character in enumerate(text):
        # U+FE0F has no width alone, but can make the character before it a wide emoji.
        used += 1 if character == "\ufe0f" else cells(character)
        if used > width and index > start:
            space = text.rfind(" ", start + width // 2, index) if at_spaces else -1
            end = space + 1 if space > 0 else index
            yield text[start:end]
            start, used = end, cells(text[end : index + 1])
    yield text[start:]


def wrapped(text: str, column: int) -> list[str]:
    """Wrap prose that begins at `column` of stdout, if stdout is a terminal."""
    room = terminal_size()[0] - column
    if room < 20 or not sys.stdout.isatty():
        return [text]
    return [row.rstrip() for row in folded(text, room, at_spaces=True)]


def fitted(text: str, width: int) -> str:
    return text if cells(text) <= width else next(folded(text, width - 1)) + "…"


def rows_of(line: Line | str, stream: TextIO) -> Iterator[str]:
    line = Line(line) if isinstance(line, str) else line
    margin, room = line.margin, max(10, terminal_size()[0] - max(2, len(line.margin)))
    for text in printable(line.text).split("\n"):
        for row in folded(text.expandtabs(4), room, at_spaces=True) if margin and stream.isatty() else [text]:
            yield painted(margin, "dim", stream) + painted(row, line.style, stream)
            margin = line.margin or "  "


def write(text: str) -> None:
    """Write to stdout with no escaping."""
    click.echo(text, nl=False, color=True)


def discard_stdout() -> None:
    """Point stdout at /dev/null, or the interpreter would try to flush its buffer again on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def ignore_broken_pipe() -> Iterator[None]:
    """Carry on if stdout's reader leaves, as `head` does, when work or an exit status is still to come."""
    try:
        yield
    except BrokenPipeError:
        discard_stdout()


def show_rows(rows: Iterable[str]) -> None:
    write("".join(f"{row}\n" for row in rows))


def show(*lines: Line | str) -> None:
    for line in lines:
        show_rows(rows_of(line, sys.stdout))


def remark(*lines: Line | str) -> None:
    with suppress(OSError):  # The terminal may have gone, and there may still be a turn to stop.
        for line in lines:
            click.echo("\n".join(rows_of(line, sys.stderr)), err=True, color=True)


def hint(text: str) -> None:
    remark(Line(text, "dim"))


def warn(text: str) -> None:
    remark(Line(text, "yellow"))


def show_json(value: object, *, indent: int | None = 2) -> None:
    # Keep `ensure_ascii`: otherwise C1 controls are written as they are, and some terminals obey them.
    write(json.dumps(value, indent=indent) + "\n")


def show_json_array(parts: Iterable[Sequence[object]]) -> None:
    """Print what `show_json` would for all the parts' items together, holding only one part at a time."""
    opening = "["
    for part in filter(None, parts):
        write(opening + json.dumps(part, indent=2)[1:-2])
        opening = ","
    write("[]\n" if opening == "[" else "\n]\n")


def show_result(as_json: bool, value: object, *lines: Line | str) -> None:
    """Show `value` under --json, and otherwise `lines`."""
    show_json(value) if as_json else show(*lines)
