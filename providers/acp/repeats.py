"""Reads a run of chunks without parsing each: in a stream, a line differs from the last in one string."""

import re
from contextlib import suppress

from ...protocol.acp import text_block
from ...protocol.text import loads
from ..interface import Chunk

_SLOT = re.compile(r'"text": ?"((?:[^"\\]|\\.)*+)"')
_LONGEST_LINE = 1024


class Repeats:
    def __init__(self) -> None:
        self._chunk: Chunk | None = None
        self._before = self._after = ""
        self._proved = False

    def learn(self, line: str, chunk: Chunk) -> None:
        """`chunk` is all that the line gave."""
        if len(line) <= _LONGEST_LINE and len(chunk.content) == 2 and (slot := _SLOT.search(line)):
            self._chunk, self._before, self._after = chunk, line[: slot.start(1)], line[slot.end(1) :]
            self._proved = False

    def read(self, line: str) -> Chunk | None:
        """None, unless it is certain that a full reading would give just this. A None ends the run."""
        if (last := self._chunk) and (text := self._text(line)):
            return Chunk(last.role, last.ref, text_block(text))
        self._chunk = None
        return None

    def _text(self, line: str) -> str | None:
        if len(line) > _LONGEST_LINE or not (line.startswith(self._before) and line.endswith(self._after)):
            return None
        if not (self._proved or self._prove()):
            return None
        text = line[len(self._before) : -len(self._after)]
        if "\\" in text or '"' in text:
            try:
                text = loads(f'"{text}"')
            except ValueError:
                return None
        return text

    def _prove(self) -> bool:
        """That the string which was found is the chunk's text, and not another field called `text`."""
        with suppress(ValueError, LookupError):
            self._proved = all(
                loads(self._before + text + self._after)["params"]["update"]["content"] == text_block(text)
                for text in "ab"
            )
        return self._proved
