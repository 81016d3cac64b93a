"""The journal's tables for delegation: whose child a session is, and the results that are still owed."""

import json
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

from ...protocol.convert import from_json
from ...protocol.events import Body, JobStarted, Usage
from ...protocol.spending import TotalUsage
from .tables import Tables

#: `awaited`: the result wakes the parent. `stopping`: the child has yet to be stopped. `kept`: the result is
#: given only to a `wait`.
TaskState: TypeAlias = Literal["awaited", "stopping", "kept"]

_BELOW = """
    WITH RECURSIVE below (id) AS (
        SELECT child FROM children WHERE {} UNION SELECT child FROM children JOIN below ON caller = id
    )
"""
_DESCENDANTS = _BELOW.format("caller = ?")
_USAGE = "iif(json_valid(activity), json_extract(activity, '$.usage'), NULL)"
#: A deleted child keeps its row, with what it spent, for as long as one of its ancestors exists. A parent
#: that is still waiting learns that its child was deleted, so that task outlives the child too.
ERASE = (
    f"""
        UPDATE children SET spent = coalesce((SELECT {_USAGE} FROM snapshots WHERE session = child), '{{}}')
        WHERE child = ?
    """,
    _BELOW.format("caller != ?1 AND caller IN (SELECT id FROM sessions)")
    + "DELETE FROM children WHERE spent IS NOT NULL AND child NOT IN below",
    "DELETE FROM tasks WHERE child = ? AND state = 'kept'",
)
_FOLLOWERS = """
    SELECT sessions.id FROM {} WHERE instr(profile, ?1) AND json_valid(profile)
    AND ?1 IN (SELECT value FROM json_each(profile, '$.job.after')) AND json_extract(profile, '$.job.{}') = ?2
"""
_WITH_WORK = "SELECT session FROM open_jobs UNION ALL SELECT caller FROM tasks WHERE state != 'kept'"


class Task(NamedTuple):
    """A prompt that a caller has given a child. It is stored until the caller has the result."""

    #: The key of the child's job: the caller, a colon, and the key of the tool call.
    key: str
    #: The parent's id, or the name of an agent that runs elsewhere.
    caller: str
    child: str
    state: TaskState
    #: How many times the parent had been stopped when it gave the task.
    stops: int = 0
    #: Why the task could not be started.
    failure: str | None = None


class DelegationTables(Tables):
    async def add(self, task: Task, *, new_child: bool) -> None:
        """A crash makes a start repeat. A task that was stopped in between must be stopped again."""
        sql = """
            INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (key) DO UPDATE SET state = 'stopping'
            WHERE state = 'kept' AND excluded.state != 'kept'
        """
        await self._write(
            (sql, [task]),
            ("INSERT OR IGNORE INTO children VALUES (?, ?, NULL)", [(task.child, task.caller)] * new_child),
        )

    async def move(self, tasks: Collection[Task], state: TaskState) -> None:
        await self._write(("UPDATE tasks SET state = ? WHERE key = ?", [(state, task.key) for task in tasks]))

    async def fail(self, task: Task, failure: str) -> None:
        await self._write(("UPDATE tasks SET failure = ? WHERE key = ?", [(failure, task.key)]))

    async def close(self, tasks: Collection[Task]) -> None:
        never_made = """
            DELETE FROM children WHERE child = ? AND spent IS NULL AND child NOT IN (SELECT id FROM sessions)
        """
        await self._write(
            ("DELETE FROM tasks WHERE key = ?", [(task.key,) for task in tasks]),
            (never_made, [(task.child,) for task in tasks]),
        )

    def tasks(self, caller: str) -> list[Task]:
        """Oldest first."""
        rows = self._read("SELECT * FROM tasks WHERE caller = ? ORDER BY rowid", caller)
        return list(map(Task._make, rows))

    def with_work(self) -> list[str]:
        """The sessions that have an open job, or a child to hear from or to stop."""
        return [id for (id,) in self._read(_WITH_WORK)]

    def has_work(self, session_id: str) -> bool:
        return bool(self._read(f"SELECT 1 FROM ({_WITH_WORK}) WHERE session = ?", session_id))

    def pending_after(self, session_id: str) -> list[str]:
        """The sessions whose jobs wait for this session's."""
        sql = _FOLLOWERS.format("open_jobs CROSS JOIN sessions ON id = session", "state")
        return [id for (id,) in self._read(sql, session_id, "pending")]

    def failed_after(self, session_id: str) -> list[str]:
        """The sessions whose latest jobs waited for this session's, and never started."""
        sql = _FOLLOWERS.format("summaries CROSS JOIN sessions USING (number)", "reason")
        return [id for (id,) in self._read(f"{sql} AND failed", session_id, "dependency_failed")]

    def open_tasks_with(self, session_id: str) -> list[Task]:
        """As parent or as child. A `kept` task is left out, since no `wait` may ever come for it."""
        sql = "SELECT * FROM tasks WHERE ? IN (caller, child) AND state != 'kept'"
        return list(map(Task._make, self._read(sql, session_id)))

    def ancestors(self, session_id: str) -> list[str]:
        """The session's caller, that one's caller, and so on."""
        for (caller,) in self._read("SELECT caller FROM children WHERE child = ?", session_id):
            return [caller, *self.ancestors(caller)]
        return []

    def is_task(self, session_id: str, job: Body | None) -> bool:
        """Whether the job that has this `job.started` is the task of an ancestor that still exists."""
        caller = isinstance(job, JobStarted) and (job.key or "").partition(":")[0]
        sql = "SELECT 1 FROM sessions WHERE id = ?"
        return caller in self.ancestors(session_id) and bool(self._read(sql, caller))

    def descendants(self, caller: str, state: str | None = None) -> list[str]:
        """Oldest first."""
        sql = f"""
            {_DESCENDANTS} SELECT id FROM below JOIN sessions USING (id) JOIN snapshots ON session = id
            WHERE label = coalesce(?, label) ORDER BY number
        """
        return [id for (id,) in self._read(sql, caller, state)]

    def levels_above(self, session_id: str) -> list[str]:
        """The approval level of each ancestor that exists."""
        sql = "SELECT json_extract(profile, '$.approve') FROM sessions WHERE id = ? AND json_valid(profile)"
        return [level for id in self.ancestors(session_id) for (level,) in self._read(sql, id) if level]

    def usages(self, caller: str) -> list[Usage]:
        """Of each descendant, deleted or not."""
        sql = f"""
            {_DESCENDANTS} SELECT coalesce({_USAGE}, spent) FROM below JOIN children ON child = id
            LEFT JOIN sessions USING (id) LEFT JOIN snapshots ON session = id ORDER BY number
        """
        return [from_json(json.loads(usage), Usage) for (usage,) in self._read(sql, caller) if usage]

    def total_usage(self, session_id: str, own: Usage | None, currency: str | None = None) -> TotalUsage:
        return TotalUsage.of([own, *self.usages(session_id)], currency)

    def turns_since(self, session_id: str, job_seq: int) -> list[str]:
        """The turns that ended after the job that started at this seq, and before any later job started."""
        sql = """
            SELECT name FROM landmarks WHERE session = ?1 AND kind = 'turn.ended' AND seq > ?2 AND seq < (
                SELECT coalesce(min(seq), 1e18) FROM landmarks
                WHERE session = ?1 AND kind = 'job.started' AND seq > ?2
            ) ORDER BY seq
        """
        return [name for (name,) in self._read(sql, session_id, job_seq)]
