from turnkeeper.providers.redaction import Redactor
from turnkeeper.providers.tail import TAIL_BYTES, Tail

KEY = "sk-0123456789"


def test_colours_are_dropped_even_across_reads_and_hide_no_key():
    tail = Tail(Redactor([KEY]))
    for data in (b"\x1b[2K\x1b[1;3", b"1mError\x1b[0m: sk-0123\x1b[38:5:9m456789\x1b[m [0m"):
        tail.add(data)
    assert tail.text() == "Error: [redacted] [0m"


def test_key_that_the_cut_has_split_stays_hidden_when_little_follows_but_colours():
    tail = Tail(Redactor([KEY]))
    tail.add(KEY.encode() + b" end" + b"\x1b[0m" * (TAIL_BYTES // 2 - 3))
    assert tail.text() == "end"
