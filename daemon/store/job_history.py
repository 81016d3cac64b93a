"""Finds the few events that tell how each job went, without reading the rest of its session's history."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from attrs import evolve

from ...protocol.events import Event, LandingEnded, Notice
from ...protocol.text import loads
from .tables import Tables

_MARKED = """
    SELECT body FROM landmarks CROSS JOIN events USING (session, seq)
    WHERE session = ?1 AND kind = ?2 AND seq BETWEEN ?3 AND ?4 ORDER BY seq
"""
_DENIED = """
    SELECT request.body FROM landmarks AS resolved
    CROSS JOIN events AS answer ON answer.session = ?1 AND answer.seq = resolved.seq
    CROSS JOIN landmarks AS asked
        ON asked.session = ?1 AND asked.kind = 'approval.requested' AND asked.name = resolved.name
    CROSS JOIN events AS request ON request.session = ?1 AND request.seq = asked.seq
    WHERE resolved.session = ?1 AND resolved.kind = 'approval.resolved' AND resolved.seq BETWEEN ?2 AND ?3
    AND CASE WHEN json_valid(request.body) AND json_valid(answer.body) THEN EXISTS (
        SELECT 1 FROM json_each(request.body, '$.options')
        WHERE json_extract(value, '$.optionId') = json_extract(answer.body, '$.optionId')
        AND json_extract(value, '$.kind') LIKE 'reject%'
    ) END
    ORDER BY resolved.seq
"""
_UNSETTLED = """
    SELECT id, failed FROM summaries CROSS JOIN sessions USING (number) CROSS JOIN snapshots ON session = id
    WHERE number IN (
        SELECT number FROM summaries WHERE failed UNION SELECT number FROM sessions WHERE worktree IS NOT NULL
    )
    AND label != 'archived'
    AND NOT EXISTS (SELECT 1 FROM children WHERE child = id AND caller IN (SELECT id FROM sessions))
    AND (
        SELECT CASE WHEN json_valid(body)
            THEN coalesce(json_extract(body, '$.outcome'), json_extract(body, '$.code')) END IS NOT 'landed'
        FROM landmarks CROSS JOIN events USING (session, seq)
        WHERE session = id AND kind IN ('job.started', 'landing.ended') ORDER BY seq DESC LIMIT 1
    )
"""


def _events(rows: list[Any]) -> Iterator[Event]:
    for (body,) in rows:
        with suppress(Exception):  # A damaged event is left out. cattrs raises many kinds of exception.
            event = Event.from_json(loads(body))
            if isinstance(event.body, Notice):  # Only those are marked that tell of a landing by version 0.2.
                event = evolve(event, body=LandingEnded("", "", "landed", event.body.title))
            yield event


class JobHistory(Tables):
    def sessions(self, since: float) -> list[str]:
        """Those that have an open job, or have had one and been active since then. Newest first."""
        sql = """
            SELECT id FROM summaries CROSS JOIN sessions USING (number)
            WHERE (active >= ? OR job_is_open)
            AND EXISTS (SELECT 1 FROM landmarks WHERE session = id AND kind = 'job.started')
            ORDER BY number DESC
        """
        return [id for (id,) in self._read(sql, since)]

    def unsettled(self) -> dict[str, bool]:
        """Those that have failed or have a worktree, and whose last job has not landed. True if failed."""
        return {id: bool(failed) for id, failed in self._read(_UNSETTLED)}

    def marked(self, session_id: str, kind: str, first: int, last: int) -> list[Event]:
        """The events of a type that the journal indexes, between two seqs."""
        return list(_events(self._read(_MARKED, session_id, kind, first, last)))

    def landing(self, session_id: str, first: int, last: int) -> LandingEnded | None:
        """The last landing between two seqs, unless it was taken back."""
        for event in reversed(self.marked(session_id, LandingEnded.type, first, last)):
            if isinstance(ended := event.body, LandingEnded) and ended.outcome in ("landed", "taken_back"):
                return ended if ended.outcome == "landed" else None
        return None

    def followed(self) -> set[str]:
        """The sessions that another's latest job came after."""
        sql = """
            SELECT value FROM sessions, json_each(profile, '$.job.after')
            WHERE worktree IS NOT NULL AND json_valid(profile)
        """
        return {id for (id,) in self._read(sql)}

    def denied(self, session_id: str, first: int, last: int) -> list[Event]:
        """The requests for approval that were denied between two seqs."""
        return list(_events(self._read(_DENIED, session_id, first, last)))
