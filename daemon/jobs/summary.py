"""Adds to a job's ending what it has spent, changed and left running, so that a report need not ask git."""

from contextlib import suppress

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.errors import Refused
from ...protocol.text import listed
from ..changes.comparisons import diff
from ..sessions.api import Sessions
from .values import Record

_DIFF_SECONDS = 10


async def _diff_size(sessions: Sessions, session_id: str) -> events.DiffSize | None:
    with suppress(Refused), trio.move_on_after(_DIFF_SECONDS):
        files = (await diff(sessions, m.SessionDiff(session_id, stat=True)))["files"]
        added, removed = sum(one["added"] or 0 for one in files), sum(one["removed"] or 0 for one in files)
        return events.DiffSize(len(files), added, removed)
    return None


async def summed_up(sessions: Sessions, session_id: str, record: Record) -> Record:
    """`record` ends the job."""
    left = await sessions.describe.left_running(session_id)
    (*before, ended), session = record.events, sessions.get(session_id)
    assert record.job and session.job and isinstance(ended, events.JobEnded)
    # A Stop does not wait for git.
    wanted = session.worktree and ended.outcome != "cancelled" and session.job.began
    diff = await _diff_size(sessions, session_id) if wanted else None
    ended = evolve(ended, tokens=session.job.tokens, cost=session.job.cost, diff=diff)
    if left:
        names = listed([f"{process.name} (pid {process.pid})" for process in left])
        ended = evolve(ended, message=f"{ended.message}\nLeft running: {names}.", left_running=[*left])
    return evolve(record, job=evolve(record.job, message=ended.message), events=[*before, ended])
