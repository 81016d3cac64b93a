"""The journal's tables for delegation: whose child a session is, and the results that are still owed."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any, Literal, NamedTuple, TypeAlias

from ...protocol.jobs import RESULT_KEYS
from .writer import Statement

#: `awaited`: the result wakes the parent. `stopping`: the child has yet to be stopped. `kept`: the result is
#: given only to a `wait`.
TaskState: TypeAlias = Literal["awaited", "stopping", "kept"]

#: A parent that is still waiting learns that its child was deleted, so that task outlives the child.
ERASE = ("DELETE FROM children WHERE child = ?", "DELETE FROM tasks WHERE child = ? AND state = 'kept'")
_DESCENDANTS = """
    WITH RECURSIVE below (id) AS (
        SELECT child FROM children WHERE caller = ?
        UNION SELECT child FROM children JOIN below ON caller = id
    )
    SELECT id FROM below JOIN sessions USING (id) JOIN snapshots ON session = id
    WHERE label = coalesce(?, label) ORDER BY number
"""


class Task(NamedTuple):
    """A prompt that a caller has given a child. It is stored until the caller has the result."""

    #: The key of the tool call, and of the child's job.
    key: str
    #: The parent's id, or the name of an agent that runs elsewhere.
    caller: str
    child: str
    state: TaskState
    #: The parent's last seq when the task was given.
    since: int = 0
    #: Why the task could not be started.
    failure: str | None = None


class DelegationTables:
    def __init__(
        self, read: Callable[..., list[Any]], write: Callable[[list[Statement]], Awaitable[None]]
    ) -> None:
        self._read = read
        self._write = write

    async def add(self, task: Task, *, new_child: bool) -> None:
        statements: list[Statement] = [("INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?, ?, ?)", [task])]
        if new_child:
            statements.append(("INSERT OR IGNORE INTO children VALUES (?, ?)", [(task.child, task.caller)]))
        await self._write(statements)

    async def move(self, tasks: Collection[Task], state: TaskState) -> None:
        await self._write(
            [("UPDATE tasks SET state = ? WHERE key = ?", [(state, task.key) for task in tasks])]
        )

    async def fail(self, task: Task, failure: str) -> None:
        await self._write([("UPDATE tasks SET failure = ? WHERE key = ?", [(failure, task.key)])])

    async def close(self, tasks: Collection[Task]) -> None:
        never_made = "DELETE FROM children WHERE child = ?1 AND ?1 NOT IN (SELECT id FROM sessions)"
        await self._write(
            [
                ("DELETE FROM tasks WHERE key = ?", [(task.key,) for task in tasks]),
                (never_made, [(task.child,) for task in tasks]),
            ]
        )

    def tasks(self, caller: str) -> list[Task]:
        """Oldest first."""
        return list(
            map(Task._make, self._read("SELECT * FROM tasks WHERE caller = ? ORDER BY rowid", caller))
        )

    def parents(self) -> list[str]:
        """The sessions that have a child to hear from, or to stop."""
        return [id for (id,) in self._read("SELECT DISTINCT caller FROM tasks WHERE state != 'kept'")]

    def open_tasks_with(self, session_id: str) -> list[Task]:
        """As parent or as child. A `kept` task is left out, since no `wait` may ever come for it."""
        sql = "SELECT * FROM tasks WHERE ? IN (caller, child) AND state != 'kept'"
        return list(map(Task._make, self._read(sql, session_id)))

    def ancestors(self, session_id: str) -> list[str]:
        """The session's caller, that one's caller, and so on."""
        for (caller,) in self._read("SELECT caller FROM children WHERE child = ?", session_id):
            return [caller, *self.ancestors(caller)]
        return []

    def descendants(self, caller: str, state: str | None = None) -> list[str]:
        """Oldest first."""
        return [id for (id,) in self._read(_DESCENDANTS, caller, state)]

    def turns_since(self, session_id: str, job_seq: int) -> list[str]:
        """The turns that ended after the job that started at this seq, and before any later job started."""
        sql = """
            SELECT name FROM landmarks WHERE session = ?1 AND kind = 'turn.ended' AND seq > ?2 AND seq < (
                SELECT coalesce(min(seq), 1e18) FROM landmarks
                WHERE session = ?1 AND kind = 'job.started' AND seq > ?2
            ) ORDER BY seq
        """
        return [name for (name,) in self._read(sql, session_id, job_seq)]

    def next_result_key(self, session_id: str, turn_id: str) -> str | None:
        """The key of the first prompt with a child's result that was queued after this turn was."""
        sql = """
            SELECT name FROM landmarks WHERE session = ?1 AND kind = 'key' AND name GLOB ?3 AND seq > (
                SELECT seq FROM landmarks WHERE session = ?1 AND kind = 'turn.queued' AND name = ?2
            ) ORDER BY seq LIMIT 1
        """
        return next((key for (key,) in self._read(sql, session_id, turn_id, f"{RESULT_KEYS}*")), None)
