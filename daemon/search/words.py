"""Prepares text and queries for SQLite's FTS5, so that both are split into the same words."""

import re
from collections.abc import Callable, Iterable

TOKENIZER = "unicode61 remove_diacritics 2"
#: Put around each match in a snippet. Indexed text never has these, nor `_BREAK`.
MATCH_MARK = "\x02"
#: Chinese, Japanese and Thai have no spaces, so each character is made a word, and a query a phrase.
_BREAK = "\x1f"
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff]")
_TERM = re.compile('["“]([^"”]*)["”]|(\\S+)')
#: A shorter prefix would match much of the index.
_SHORTEST_PREFIX = 3


def for_index(text: str) -> str:
    for reserved in ("\0", MATCH_MARK, _BREAK):
        text = text.replace(reserved, " ")
    return text if text.isascii() else _UNSPACED.sub(f"{_BREAK}\\g<0>{_BREAK}", text)


def from_index(text: str) -> str:
    return text.replace(_BREAK, "")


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
