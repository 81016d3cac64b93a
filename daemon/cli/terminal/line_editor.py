"""The line that a person is typing: keys in, finished lines out. No I/O."""

import re
from collections.abc import Iterator

from .text import cells, folded, printable

_KEY = re.compile(r"\x1b(?:\[[0-9;]*[@-~]|O[A-Z]|[^\[O])|\r\n|[^\x1b\x00-\x1f\x7f]+|[^\x1b]")
_UNFINISHED = re.compile(r"\x1b(\[[0-9;]*|O)?")
_PASTE_BEGINS, _PASTE_ENDS = "\x1b[200~", "\x1b[201~"


class LineEditor:
    def __init__(self) -> None:
        self.text = ""
        self._cursor = 0
        self._unread = ""
        self._pasting = False
        self._history: list[str] = []
        self._recalled = 0

    def replace(self, text: str) -> None:
        self.text, self._cursor = text, len(text)

    def feed(self, typed: str) -> Iterator[str | None]:
        """Yields each line that is entered, and None for Ctrl-D on an empty line."""
        typed, self._unread, position = self._unread + typed, "", 0
        while position < len(typed):
            if not (match := _KEY.match(typed, position)):
                if _UNFINISHED.fullmatch(typed, position):
                    self._unread = typed[position:]
                    return
                position += 1
                continue
            key, position = match[0], match.end()
            newline = key in ("\n", "\r", "\r\n")
            if key in (_PASTE_BEGINS, _PASTE_ENDS):
                self._pasting = key == _PASTE_BEGINS
            elif self._pasting:
                self._splice(self._cursor, self._cursor, "\n" if newline else key)
            elif newline:
                line = self.text
                self._history += [line] if line.strip() else []
                self._recalled = len(self._history)
                self.replace("")
                yield line
            elif key == "\x04" and not self.text:
                yield None
            else:
                self._press(key)

    def _splice(self, start: int, end: int, text: str = "") -> None:
        self.text, self._cursor = self.text[:start] + text + self.text[end:], start + len(text)

    def _press(self, key: str) -> None:
        cursor, end = self._cursor, len(self.text)
        match key.replace("\x1bO", "\x1b["):
            case "\x7f" | "\x08":
                self._splice(max(0, cursor - 1), cursor)
            case "\x04" | "\x1b[3~":
                self._splice(cursor, cursor + 1)
            case "\x15":
                self._splice(0, cursor)
            case "\x0b":
                self._splice(cursor, end)
            case "\x17":
                self._splice(self.text[:cursor].rstrip().rfind(" ") + 1, cursor)
            case "\x01" | "\x1b[H" | "\x1b[1~":
                self._cursor = 0
            case "\x05" | "\x1b[F" | "\x1b[4~":
                self._cursor = end
            case "\x02" | "\x1b[D":
                self._cursor = max(0, cursor - 1)
            case "\x06" | "\x1b[C":
                self._cursor = min(end, cursor + 1)
            case "\x1b[A" | "\x1b[B" as arrow:
                step = -1 if arrow.endswith("A") else 1
                if 0 <= self._recalled + step <= len(self._history):
                    self._recalled += step
                    self.replace([*self._history, ""][self._recalled])
            case "\x1b\r" | "\x1b\n":
                self._splice(cursor, cursor, "\n")
            case _ if key >= " " or key == "\t":
                self._splice(cursor, cursor, key)

    def view(self, width: int) -> tuple[str, int]:
        """The part of the line around the cursor that fits, and the cursor's column in it."""
        before, after = (
            printable(part).replace("\n", "↵").replace("\t", " ")
            for part in (self.text[: self._cursor][-width:], self.text[self._cursor :][:width])
        )
        before = next(folded(before[::-1], width - 1))[::-1]
        return next(folded(before + after, width)), cells(before)
