"""Prepares text and queries for SQLite's FTS5, so that both are split into the same words."""

import re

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


def expression(query: str) -> str:
    """An FTS5 query for all of the words. Each is quoted, so nothing that is typed acts as an operator."""
    terms = []
    for quoted, word in _TERM.findall(query):
        if tokens := re.findall(r"[^\W_]+", text := for_index(quoted or word)):
            is_prefix = bool(word) and len(tokens[-1]) >= _SHORTEST_PREFIX
            terms.append('"' + text.replace('"', '""') + '"' + "*" * is_prefix)
    return " ".join(dict.fromkeys(terms))
