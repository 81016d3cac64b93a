"""Takes here-documents out of a shell line, since the grammar misreads many of their usual forms.

Only the text is looked at, so what is taken may be part of a quoted word. The parser checks each one's place.
"""

import re

from attrs import frozen

_START = re.compile(
    rb"""(?<!<)<<(?P<dash>-?)[ \t]*(?:(?P<bare>[\w.-]+)|\\([\w.-]+)|'([\w .-]+)'|"([\w .-]+)")"""
    rb"(?=[ \t\n;&|<>)])"
)
_MAY_RUN = re.compile(r"\$[(\[]|\$\{(?!\w+\})|`|\\\n")


@frozen
class HereDocument:
    body: str
    #: Whether a shell may substitute something in the body, and whether that may run a command.
    expands: bool
    runs: bool
    #: Inside `$( )`, bash also ends the body at a line such as `EOF)`. Whether the body has one.
    may_end_early: bool
    #: The offset of the line break that the body followed.
    line_break: int


def take_out(source: bytes) -> tuple[bytes, dict[int, HereDocument]]:
    """Returns the line with `</dev/null` for each here-document, and the documents by the offset of that."""
    kept, documents, position = bytearray(), {}, 0
    while (start := _START.search(source, position)) and (line_break := source.find(b"\n", start.end())) > 0:
        delimiter = re.escape(start[start.lastindex or 0])
        last_line = re.compile(rb"^%s%s$\n?" % (rb"\t*" if start["dash"] else b"", delimiter), re.MULTILINE)
        if not (end := last_line.search(source, line_break + 1)):
            break
        kept += source[position : start.start()]
        offset, body = len(kept), source[line_break + 1 : end.start()].decode(errors="replace")
        kept += b"</dev/null " + source[start.end() : line_break + 1]
        expands = bool(start["bare"] and re.search(r"[$`\\]", body))
        runs = expands and bool(_MAY_RUN.search(body))
        early = re.search(rb"(?m)^\t*%s.*\)" % delimiter, source[line_break + 1 : end.start()])
        documents[offset], position = HereDocument(body, expands, runs, bool(early), len(kept) - 1), end.end()
    return bytes(kept + source[position:]), documents
