"""The parts of the display that need no terminal."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeeper.daemon.cli.render import asking, event_lines, markdown
from turnkeeper.daemon.cli.terminal.line_editor import LineEditor
from turnkeeper.daemon.cli.terminal.text import cells, folded
from turnkeeper.protocol import events
from turnkeeper.providers.demo.showcase import ANSWER

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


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


@quick
@given(st.text("ab 界\u0301"), st.integers(4, 20), st.booleans())
def test_folding_keeps_every_character_within_the_width(text, width, at_spaces):
    rows = list(folded(text, width, at_spaces=at_spaces))
    assert "".join(rows) == text and max(map(cells, rows)) <= width


@quick
@given(*[st.lists(st.sampled_from("abc"), max_size=12)] * 2)
def test_diff_accounts_for_every_changed_line(old, new):
    edit = {"type": "diff", "path": "f", "oldText": "\n".join(old), "newText": "\n".join(new)}
    lines = [line.text for line in event_lines.diffs(events.Call(content=[edit]))]
    assert (old == new) == (len(lines) == 2)
    for letter in "abc":
        assert old.count(letter) - lines.count(f"-{letter}") + lines.count(f"+{letter}") == new.count(letter)


@pytest.mark.parametrize(
    ("keys", "lines"),
    [
        ("bc\x01a\x05d\x1b[D\x1b[D\x1b[3~\r", ["abd"]),
        ("one two\x17\x7f\r\x1b[A!\r\x04", ["one", "one!", None]),
        ("a\x1b\rb\x1b[200~\r\x04\x1b[201~\x1b[15~\r", ["a\nb\n\x04"]),
    ],
)
def test_editor_takes_keys_however_they_are_split(keys, lines):
    for pieces in ([keys], keys):
        editor = LineEditor()
        assert [line for piece in pieces for line in editor.feed(piece)] == lines


@pytest.mark.parametrize(
    ("arguments", "edit", "expected"),
    [
        ({"command": "rm a\u200bb\xa0# é\r\n"}, None, "rm a<U+200B>b<U+00A0># é␍"),
        (
            {"path": "gone.py"},
            {"path": "gone.py", "oldText": "a\n"},
            "--- gone.py\n+++ gone.py\n@@ line 1 @@\n-a",
        ),
        ({}, {"path": "f", "oldText": "a\n", "newText": "a"}, "final newline is removed"),
    ],
)
def test_approval_shows_what_is_easily_missed(arguments, edit, expected):
    call = events.Call(kind="edit", raw_input=arguments, content=edit and [{"type": "diff", **edit}])
    assert expected in "\n".join(line.text for line in event_lines.particulars(call))


@pytest.mark.parametrize("odd", [{"a": 1}, ["a"]])
def test_choice_that_is_no_plain_value_does_not_spoil_the_others(odd):
    field = {"type": "array", "items": {"enum": [odd, "b", "c"]}}
    assert asking.field_value(field, "b, 3") == ["b", "c"]
    assert asking.field_value(field, "1") == [odd]
