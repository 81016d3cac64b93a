import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeeper.daemon.cli.render import event_lines
from turnkeeper.protocol import events


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(*[st.lists(st.sampled_from("abc"), max_size=12)] * 2)
def test_diff_accounts_for_every_changed_line(old, new):
    edit = {"type": "diff", "path": "f", "oldText": "\n".join(old), "newText": "\n".join(new)}
    lines = [line.text for line in event_lines.diffs(events.Call(content=[edit]))]
    assert (old == new) == (len(lines) == 2)
    for letter in "abc":
        assert old.count(letter) - lines.count(f"-{letter}") + lines.count(f"+{letter}") == new.count(letter)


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
    assert expected in "\n".join(line.text for line in event_lines.call_details(call))
