"""Tables, and the short forms of the figures that go in them."""

import math
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import starmap

from .text import Line, cells, fitted, indented, one_line, painted, show_rows, terminal_size, wrapped

_GAP = 2
_NARROWEST = 14


def span(seconds: float) -> str:
    """Format a duration in its largest whole unit, such as `3h`."""
    for unit, size in [("d", 86400), ("h", 3600), ("m", 60)]:
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(0, int(seconds))}s"


def elapsed(seconds: float) -> str:
    minutes, seconds = divmod(max(0, int(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def megabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 999.5e6 else f"{size / 1e6:.0f} MB"


def disk_size(size: int) -> str:
    if size < 999_500:
        return f"{math.ceil(size / 1e3)} kB"
    return f"{size / 1e6:.1f} MB" if size < 9.95e6 else megabytes(size)


def count(number: int) -> str:
    if number >= 999_950:
        return f"{round(number / 1e6, 1):g}M"
    return f"{round(number / 1e3, 1):g}k" if number >= 1000 else str(number)


class Table:
    """A table whose rows may come in several parts. A column grows when a later part needs that.

    On a terminal that is too narrow, the elastic columns are cut, each down to its given width, and then the
    optional ones are left out. With no elastic column, the last one wraps.
    """

    def __init__(
        self, headings: Sequence[str], *, elastic: Mapping[str, int], optional: Sequence[str]
    ) -> None:
        self.headings = headings
        self._elastic, self._optional = elastic, optional
        self._wanted = {heading: cells(heading) for heading in headings}
        self._shown: list[str] = []

    def lines(self, rows: Sequence[Sequence[Line | str]]) -> list[str]:
        """The headings come first, and again whenever a column has had to go."""
        grid = [
            [Line(one_line(c)) if isinstance(c, str) else Line(one_line(c.text), c.style) for c in r]
            for r in rows
        ]
        for index, name in enumerate(self.headings):
            self._wanted[name] = max([self._wanted[name], *(cells(row[index].text) for row in grid)])
        widths = self._wanted
        if sys.stdout.isatty():
            widths = _squeezed(widths, terminal_size()[0] + _GAP, self._elastic, self._optional)
        if self._shown != list(widths):
            self._shown = list(widths)
            grid.insert(0, [Line(heading, "bold") for heading in self.headings])
        return [self._joined(row, widths).rstrip() for row in grid]

    def _joined(self, row: list[Line], widths: dict[str, int]) -> str:
        pairs = [
            (line, widths[name]) for name, line in zip(self.headings, row, strict=True) if name in widths
        ]
        if not self._elastic:
            column = sum(width + _GAP for _, width in pairs[:-1])
            last = f"\n{' ' * column}".join(wrapped(row[-1].text, column))
            return "".join(starmap(_cell, pairs[:-1])) + painted(last, row[-1].style, sys.stdout)
        return "".join(starmap(_cell, pairs))


def show_table(
    headings: Sequence[str], rows: Sequence[Sequence[Line | str]], *, elastic: Collection[str] = ()
) -> None:
    show_rows(Table(headings, elastic=dict.fromkeys(elastic, _NARROWEST), optional=()).lines(rows))


def _cell(line: Line, width: int) -> str:
    text = fitted(line.text, width)
    return painted(text, line.style, sys.stdout) + " " * (width - cells(text) + _GAP)


def _squeezed(
    wanted: dict[str, int], room: int, elastic: Mapping[str, int], optional: Sequence[str]
) -> dict[str, int]:
    for limit in range(room, 0, -1):
        widths = {n: min(w, max(limit, elastic[n])) if n in elastic else w for n, w in wanted.items()}
        if sum(widths.values()) + _GAP * len(widths) <= room:
            return widths
    if optional:
        return _squeezed({n: w for n, w in wanted.items() if n != optional[0]}, room, elastic, optional[1:])
    spare = room - sum(_GAP + width * (name not in elastic) for name, width in wanted.items())
    shares = {name: max(2, spare * least // sum(elastic.values())) for name, least in elastic.items()}
    return {name: min(width, shares.get(name, width)) for name, width in wanted.items()}


def show_facts(facts: Sequence[tuple[str, str | None]]) -> None:
    """Print each label with its value, skipping those whose value is None."""
    width = max(len(label) for label, _ in facts) + _GAP
    for label, value in facts:
        if value is not None:
            show_rows([painted(label.ljust(width), "dim", sys.stdout) + indented(value, " " * width)])
