import pytest

from turnkeeper.daemon.cli.render import markdown
from turnkeeper.providers.demo.showcase import ANSWER


def streamed(text, size):
    stream, rows = markdown.Stream(), []
    for start in range(0, len(text), size):
        stream.add(text[start : start + size])
        rows += stream.settle(80)
    return [row for row in rows + stream.settle(80, ended=True) if row]


@pytest.mark.parametrize("size", [1, 7, 100])
def test_markdown_in_pieces_looks_as_it_does_whole(size):
    assert streamed(ANSWER, size) == [row for row in markdown.render(ANSWER, 80) if row]


@pytest.mark.parametrize("opening", ["```\n", "| a |\n|---|\n", "", "- "])
def test_block_that_is_too_long_to_redraw_loses_nothing(opening, monkeypatch):
    monkeypatch.setattr(markdown, "_LONGEST_BLOCK", 200)
    shown = "".join(streamed(opening + "".join(f"| *w{number}* |\n" for number in range(100)), 90))
    assert all(f"w{number}" in shown for number in range(100))
    assert shown.count("*") == (200 if opening == "```\n" else 0)
