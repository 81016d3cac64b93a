"""The journal's tables of what has been spent, and of what is left of each account's plan.

Neither belongs to a session, so deleting one changes neither.
"""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from typing import NamedTuple

from ...protocol import events
from .tables import Statement, Tables

#: Spending is added up three times over: for each local day, each quarter of an hour, and, for the last two
#: days, each second. A report takes whole days where it can, so its cost hardly grows with its length.
_QUARTER, _DAY = 900, 24 * 3600
_EXACT_FOR = 2 * _DAY
COUNTED = (events.Usage, events.TurnEnded)

# This runs before the snapshot is replaced, so the snapshot has the totals that were last counted.
_ADD = """
    INSERT INTO spending
    SELECT ?2, ?3, provider,
        coalesce(json_extract(profile, '$.worktree.repository'), cwd), ?4,
        nullif(?5 - coalesce(json_extract(activity, '$.usage.inputTokens'), 0), 0),
        nullif(?6 - coalesce(json_extract(activity, '$.usage.outputTokens'), 0), 0),
        nullif(?7 - coalesce(json_extract(activity, '$.usage.cost.amount'), 0), 0), ?8
    FROM sessions JOIN snapshots ON session = id
    WHERE id = ?1 AND json_valid(profile) AND json_valid(activity)
    ON CONFLICT DO UPDATE SET
        input = coalesce(input + excluded.input, input, excluded.input),
        output = coalesce(output + excluded.output, output, excluded.output),
        cost = coalesce(cost + excluded.cost, cost, excluded.cost),
        turns = turns + excluded.turns
"""


def _midnight(time: float, days_later: int = 0) -> int:
    day = date.fromtimestamp(time) + timedelta(days_later)
    return int(datetime(day.year, day.month, day.day).timestamp())


def updates(session_id: str, new: Iterable[events.Event]) -> Iterator[Statement]:
    usage, turns, time = events.Usage(), 0, 0.0
    for event in new:
        time = event.time
        if isinstance(event.body, events.Usage):
            usage = event.body
        elif isinstance(event.body, events.TurnEnded):
            turns += event.body.outcome == "completed"
    cost = usage.cost or {}
    currency = cost["currency"] if isinstance(cost.get("currency"), str) else ""
    figures = currency, usage.input_tokens, usage.output_tokens, cost.get("amount"), turns
    if any(figures):
        starts = {1: int(time), _QUARTER: int(time // _QUARTER * _QUARTER), _DAY: _midnight(time)}
        yield _ADD, [(session_id, seconds, start, *figures) for seconds, start in starts.items()]
        yield "DELETE FROM spending WHERE seconds = 1 AND time < ?", [(time - _EXACT_FOR - _QUARTER,)]


class Spent(NamedTuple):
    #: A local date, a provider or a folder.
    group: str
    provider: str
    currency: str
    input_tokens: float | None
    output_tokens: float | None
    cost: float | None
    #: The turns that completed.
    turns: int


class Account(NamedTuple):
    provider: str
    #: A digest that tells apart the logins with which sessions have used the provider.
    login: str


class Reading(NamedTuple):
    window: str
    used: float
    resets_at: float | None
    seen: float


class MetLimit(NamedTuple):
    message: str
    resets_at: float | None
    #: When the provider first and last refused, with no completed turn between.
    first_met: float
    last_met: float


class SpendingTables(Tables):
    def spent(self, since: float, now: float, by: str) -> list[Spent]:
        """A row for each group, provider and currency. A start more than two days ago is rounded down."""
        group = {"day": "date(time, 'unixepoch', 'localtime')", "repository": "folder"}.get(by, "provider")
        since = min(max(since, 0), now + _DAY)
        quarter = (since // _QUARTER + (since > now - _EXACT_FOR)) * _QUARTER
        sql = f"""
            SELECT {group}, provider, currency, sum(1.0 * input), sum(1.0 * output), sum(cost), sum(turns)
            FROM (
                SELECT * FROM spending WHERE seconds = 1 AND time >= ?1 AND time < ?2
                UNION ALL SELECT * FROM spending WHERE seconds = {_QUARTER} AND time >= ?2 AND time < ?3
                UNION ALL SELECT * FROM spending WHERE seconds = {_DAY} AND time >= ?3
            )
            GROUP BY 1, 2, 3
        """
        return list(map(Spent._make, self._read(sql, int(since), quarter, _midnight(since, 1))))

    def accounts(self) -> list[Account]:
        sql = "SELECT provider, login FROM windows UNION SELECT provider, login FROM limits"
        return list(map(Account._make, self._read(sql)))

    def knows(self, provider: str, *, windows: bool) -> bool:
        """Whether any of the provider's accounts has met a limit or, with `windows`, has a reading."""
        sql = (
            "SELECT 1 FROM limits WHERE provider = ?1 UNION SELECT 1 FROM windows WHERE provider = ?1 AND ?2"
        )
        return bool(self._read(sql, provider, windows))

    def readings(self, account: Account, now: float) -> list[Reading]:
        """A reading from before its window's reset says nothing, and is left out."""
        sql = """
            SELECT name, used, resets_at, seen FROM windows
            WHERE provider = ? AND login = ? AND coalesce(resets_at > ?, TRUE) ORDER BY resets_at
        """
        return list(map(Reading._make, self._read(sql, *account, now)))

    def limit(self, account: Account) -> MetLimit | None:
        sql = "SELECT message, resets_at, first_met, last_met FROM limits WHERE provider = ? AND login = ?"
        return next(map(MetLimit._make, self._read(sql, *account)), None)

    async def note_readings(self, account: Account, readings: Iterable[Reading]) -> None:
        rows = [(*account, *reading) for reading in readings]
        await self._write(("INSERT OR REPLACE INTO windows VALUES (?, ?, ?, ?, ?, ?)", rows))

    async def note_limit(self, account: Account, limit: MetLimit | None) -> None:
        if limit:
            await self._write(("REPLACE INTO limits VALUES (?, ?, ?, ?, ?, ?)", [(*account, *limit)]))
        else:
            await self._write(("DELETE FROM limits WHERE provider = ? AND login = ?", [account]))
