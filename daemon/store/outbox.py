"""The messages that hooks must deliver at least once, and have yet to."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from .writer import Statement

ADD = "INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?)"
ERASE = "DELETE FROM outbox WHERE session = ?"


class Letter(NamedTuple):
    #: The event that it is about.
    session_id: str
    seq: int
    #: The hook's key, and the message as JSON text.
    hook: str
    message: str


class Outbox:
    def __init__(
        self, rows: Callable[..., list[Any]], write: Callable[[list[Statement]], Awaitable[None]]
    ) -> None:
        self._rows = rows
        self._write = write

    def letters(self) -> list[Letter]:
        return [Letter(*row) for row in self._rows("SELECT * FROM outbox ORDER BY rowid")]

    async def remove(self, letter: Letter) -> None:
        await self._write([("DELETE FROM outbox WHERE session = ? AND seq = ? AND hook = ?", [letter[:3]])])
