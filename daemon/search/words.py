"""Prepares text and queries for SQLite's FTS5, so that both are split into the same words."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable

TOKENIZER = "unicode61 remove_diacritics 2"
#: Put around each match in a snippet. Indexed text never has these, nor `_BREAK`.
MATCH_MARK = "\x02"
#: Chinese, Japanese and Thai have no spaces, so each character is made a word, and a query a phrase.
_BREAK = "\x1f"
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff]")
_ACCENTS = re.compile("[\u0300-\u036f]+")
_TERM = re.compile('["“]([^"”]*)["”]|(\\S+)')
#: A shorter prefix would match much of the index.
_SHORTEST_PREFIX = 3


def without_marks(text: str) -> str:
    for reserved in ("\0", MATCH_MARK, _BREAK):
        text = text.replace(reserved, " ")
    return text


def _folded(text: str) -> str:
    """One spelling for composed and decomposed letters, for full and half widths, and for any accents."""
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))


def for_index(text: str) -> str:
    text = without_marks(text)
    return text if text.isascii() else _UNSPACED.sub(f"{_BREAK}\\g<0>{_BREAK}", _folded(text))


def from_index(text: str) -> str:
    return text.replace(_BREAK, "")


def as_written(marked: str, original: str, length: int) -> str:
    """Move the match marks from a folded text to its original, for `length` characters past the first."""
    parts: list[str] = []
    ahead = 0
    for folded in marked.split(MATCH_MARK)[:-1]:
        if len(parts) % 2 == 0 and sum(map(len, parts[1:])) > length:
            break
        end = _length_before_folding(original, ahead := ahead + len(folded))
        parts.append(original[:end])
        original, ahead = original[end:], ahead - len(_folded(parts[-1]))
    return MATCH_MARK.join([*parts, original])


def _length_before_folding(text: str, length: int) -> int:
    """The longest beginning of the text that is no longer than `length` once folded."""

    def folded_length(end: int) -> int:
        return len(_folded(text[:end]))

    if folded_length(length) == length < folded_length(length + 1):
        return length
    return bisect_right(range(len(text) + 1), length, key=folded_length) - 1


def _phrase(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def expression(query: str, letters_after: Callable[[str], Iterable[str]] | None = None) -> str:
    """An FTS5 query for all of the words. Each is quoted, so nothing that is typed acts as an operator.

    FTS5 reads every match of a prefix before it gives the first, but reads a whole word's only as needed.
    So given the letters that follow a word in the index, `the*` becomes `the OR them* OR then*`, which
    finds the same passages.
    """
    terms = []
    for quoted, word in dict.fromkeys(_TERM.findall(query)):
        if not (tokens := list(re.finditer(r"[^\W_]+", text := for_index(quoted or word)))):
            continue
        last = tokens[-1]
        if quoted or len(last[0]) < _SHORTEST_PREFIX:
            terms.append(_phrase(text))
        elif letters_after and text.isascii():  # Only SQLite knows how it spells other words in the index.
            longer = (f"{_phrase(text[: last.end()] + letter)}*" for letter in letters_after(last[0].lower()))
            terms.append(f"({' OR '.join([_phrase(text), *longer])})")
        else:
            terms.append(f"{_phrase(text)}*")
    return " AND ".join(terms)
