"""A file's bytes, as text for the model."""

import re

from ....protocol.encoding import decode_text

#: The rest of a word, up to the length of the longest API keys.
_PART_WORD = re.compile(r"[\w-]{0,256}", re.ASCII)


def decode(data: bytes) -> str:
    """The text with LF for each line ending. A lone CR is one only in a file that has no LF."""
    text = decode_text(data, "replace")
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def excerpt(line: str, start: int, length: int) -> str:
    """Part of a long line. It is cut between words, since redaction would miss half of a key."""
    if len(line) <= length:
        return line

    def word_end(index: int) -> int:
        match = _PART_WORD.match(line, index)
        return match.end() if match else index

    begin, end = word_end(start) if start else 0, word_end(start + length)
    return "[…] " * bool(begin) + line[begin:end] + " […]" * (end < len(line))
