"""Finds passages in the index, and cuts a snippet from each. Blocking."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

from ...protocol.text import dumps
from .index_file import PLACE_BITS
from .words import MATCH_MARK, TOKENIZER, as_written, expression, from_index

#: After skipping this many of one session's matches, it is quicker to begin the query again below it.
_MOST_SKIPPED = 2000
_HIGHEST_NUMBER = 2 ** (62 - PLACE_BITS)
#: How much of a passage is shown before its first match, and in all.
_LEAD, _SNIPPET = 40, 200


class Match(NamedTuple):
    session_id: str
    kind: str
    seq: int
    time: float | None
    #: The snippet, split so that every second part is a match.
    parts: list[str]


def _letters_after(index: sqlite3.Connection, word: str) -> Iterator[str]:
    """Each letter that follows `word` in a longer word of the index."""
    sql, letter = "SELECT term FROM temp.terms WHERE term >= ? LIMIT 1", "\0"
    while True:
        match index.execute(sql, [word + chr(ord(letter) + 1)]).fetchall():
            case [(term,)] if term.startswith(word):
                yield (letter := term[len(word)])
            case _:
                return


def _rows(
    index: sqlite3.Connection, expression: str, allowed: list[int] | None, each: int
) -> Iterator[tuple[int, list[int]]]:
    """Each matching session's number, with the rowids of its latest matches. Newest session first."""
    sql = f"""
        SELECT rowid FROM passages WHERE passages MATCH ?1 AND rowid < ?2 AND rowid >= ?3
        AND (?4 = 'null' OR rowid >> {PLACE_BITS} IN (SELECT value FROM json_each(?4))) ORDER BY rowid DESC
    """
    lowest, highest = (min(allowed), max(allowed)) if allowed else (0, _HIGHEST_NUMBER)
    before: int | None = (highest + 1) << PLACE_BITS
    while before is not None:
        with closing(
            index.execute(sql, (expression, before, lowest << PLACE_BITS, dumps(allowed)))
        ) as cursor:
            before = None
            for number, rows in groupby((row for (row,) in cursor), lambda row: row >> PLACE_BITS):
                found = list(islice(rows, each + _MOST_SKIPPED))
                yield number, found[:each]
                if len(found) == each + _MOST_SKIPPED:
                    before = number << PLACE_BITS
                    break


def _snippet(marked: str, original: str | None) -> list[str]:
    text = from_index(marked).replace(MATCH_MARK * 2, "")
    if original:
        text = as_written(text, original, _SNIPPET)
    first = max(0, text.find(MATCH_MARK))
    start = first - _LEAD if first > _LEAD else 0
    if start:
        start = text.find(" ", start, first) + 1 or start
    end = start + _SNIPPET
    shown = "…" * (start > 0) + text[start:end].strip() + "…" * bool(text[end:].strip(f"{MATCH_MARK}\n "))
    return re.sub(r"\s+", " ", shown).split(MATCH_MARK)


def find(
    index: sqlite3.Connection, query: str, allowed: list[int] | None, limit: int, each: int
) -> list[Match]:
    """Up to `limit` matches in the sessions whose numbers are `allowed`, and up to `each` in any one."""
    if allowed == [] or not (plain := expression(query)):
        return []
    index.execute("PRAGMA temp_store = MEMORY")
    index.execute("CREATE VIRTUAL TABLE temp.terms USING fts5vocab (main, passages, instance)")
    index.execute("BEGIN")
    chosen: list[tuple[str, int]] = []
    for number, rows in _rows(index, expression(query, partial(_letters_after, index)), allowed, each):
        for (id,) in index.execute("SELECT id FROM sessions WHERE number = ?", [number]).fetchall():
            chosen += ((id, row) for row in rows)
        if len(chosen) >= limit:
            break
    # Marking the matches in a small copy spares running the whole query again for each passage.
    with closing(sqlite3.connect(":memory:")) as copy:
        copy.execute(f"CREATE VIRTUAL TABLE passages USING fts5 (text, tokenize = '{TOKENIZER}')")
        matches, originals = [], []
        for id, row in chosen[:limit]:
            sql = "SELECT kind, seq, time, text, original FROM passages WHERE rowid = ?"
            for kind, seq, time, text, original in index.execute(sql, [row]).fetchall():
                copy.execute("INSERT INTO passages VALUES (?)", [text])
                matches.append(Match(id, kind, seq, time, parts=[]))
                originals.append(original)
        sql = "SELECT rowid, highlight(passages, 0, ?1, ?1) FROM passages(?2) ORDER BY rowid"
        marked = copy.execute(sql, (MATCH_MARK, plain))
        return [matches[row - 1]._replace(parts=_snippet(text, originals[row - 1])) for row, text in marked]
