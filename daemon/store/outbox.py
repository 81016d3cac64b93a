"""The messages that hooks must deliver at least once, and have yet to."""

from typing import NamedTuple

from .tables import Tables

ADD = "INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?)"
ERASE = "DELETE FROM outbox WHERE session = ?"


class Letter(NamedTuple):
    #: The event that it is about.
    session_id: str
    seq: int
    #: The hook's key, and the message as JSON text.
    hook: str
    message: str


class Outbox(Tables):
    def letters(self) -> list[Letter]:
        return [Letter(*row) for row in self._read("SELECT * FROM outbox ORDER BY rowid")]

    async def remove(self, letter: Letter) -> None:
        await self._write(("DELETE FROM outbox WHERE session = ? AND seq = ? AND hook = ?", [letter[:3]]))
