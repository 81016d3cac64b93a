import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeeper.daemon.cli.terminal.text import cells, fitted, folded


@pytest.mark.parametrize(("text", "width"), [("ab", 2), ("界", 2), ("e\u0301", 1), ("❤\ufe0f", 2)])
def test_text_is_measured_and_cut_in_columns(text, width):
    assert cells(text) == width
    assert cells(fitted(text * 20, 9)) == 9


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text("ab 界❤\u0301\u200d\ufe0f"), st.integers(4, 20), st.booleans())
def test_folding_keeps_every_character_within_the_width(text, width, at_spaces):
    rows = list(folded(text, width, at_spaces=at_spaces))
    assert "".join(rows) == text and max(map(cells, rows)) <= width
