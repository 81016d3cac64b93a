import pytest

from turnkeeper.daemon.cli.terminal.line_editor import LineEditor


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
