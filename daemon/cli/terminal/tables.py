"""Tables, and the short forms of the figures that go in them."""

import sys
from collections.abc import Collection, Sequence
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


def megabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 999.5e6 else f"{size / 1e6:.0f} MB"


def count(number: int) -> str:
    if number >= 999_950:
        return f"{round(number / 1e6, 1):g}M"
    return f"{round(number / 1e3, 1):g}k" if number >= 1000 else str(number)


def table(
    headings: Sequence[str],
    rows: Sequence[Sequence[Line | str]],
    *,
    elastic: Collection[str] = (),
    optional: Sequence[str] = (),
) -> list[str]:
    """On a terminal that is too narrow, the elastic columns are cut, and then the optional ones left out.

    With no elastic column, the last one wraps.
    """
    grid = [[Line(heading, "bold") for heading in headings]]
    grid += (
        [Line(one_line(c)) if isinstance(c, str) else Line(one_line(c.text), c.style) for c in r]
        for r in rows
    )
    widths = {name: max(cells(row[index].text) for row in grid) for index, name in enumerate(headings)}
    if sys.stdout.isatty():
        widths = _squeezed(widths, terminal_size()[0] + _GAP, elastic, optional)

    def cell(line: Line, width: int) -> str:
        text = fitted(line.text, width)
        return painted(text, line.style, sys.stdout) + " " * (width - cells(text) + _GAP)

    def joined(row: list[Line]) -> str:
        pairs = [(line, widths[name]) for name, line in zip(headings, row, strict=True) if name in widths]
        if not elastic:
            column = sum(width + _GAP for _, width in pairs[:-1])
            last = f"\n{' ' * column}".join(wrapped(row[-1].text, column))
            return "".join(starmap(cell, pairs[:-1])) + painted(last, row[-1].style, sys.stdout)
        return "".join(starmap(cell, pairs))

    return [joined(row).rstrip() for row in grid]


def _squeezed(
    wanted: dict[str, int], room: int, elastic: Collection[str], optional: Sequence[str]
) -> dict[str, int]:
    for limit in range(room, _NARROWEST - 1, -1):
        widths = {name: min(width, limit) if name in elastic else width for name, width in wanted.items()}
        if sum(widths.values()) + _GAP * len(widths) <= room:
            return widths
    if optional:
        return _squeezed({n: w for n, w in wanted.items() if n != optional[0]}, room, elastic, optional[1:])
    spare = room - sum(_GAP + width * (name not in elastic) for name, width in wanted.items())
    limit = max(2, spare // max(1, len(elastic)))
    return {name: min(width, limit) if name in elastic else width for name, width in wanted.items()}


def show_facts(facts: Sequence[tuple[str, str | None]]) -> None:
    """Print each label with its value, skipping those whose value is None."""
    width = max(len(label) for label, _ in facts) + _GAP
    for label, value in facts:
        if value is not None:
            show_rows([painted(label.ljust(width), "dim", sys.stdout) + indented(value, " " * width)])
