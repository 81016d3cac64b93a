"""Runs each landing between its two events, in a task that goes on if the client leaves."""

import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import define, field, frozen

from ...protocol import events
from ...protocol.errors import Bug, Busy, Refused, as_refusal
from ...protocol.methods import Landed
from ...protocol.text import listed
from ..store.journal import Journal
from ..system.records import read_record, write_record
from .host import Host
from .ledger import moved_by

logger = logging.getLogger(__name__)

_FORMAT = 1
_STOPPED = "The landing was stopped."

#: Carries out the landing that has this id. Also returns the outcome for its event.
_Perform: TypeAlias = Callable[[str], Awaitable[tuple[Landed, str]]]


@frozen
class _Note:
    """Lasts until `landing.ended` is stored, so that the next daemon can end what this one began."""

    landing_id: str
    session_id: str
    branch: str
    #: The folder of the worktree's ledger.
    ledger: str
    #: The session's last event before the landing.
    seq: int


@define(eq=False)
class _Run:
    note: _Note
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    ended: trio.Event = field(factory=trio.Event)
    result: Landed | Refused = field(factory=lambda: Busy("The daemon stopped during the landing."))


def unmoved(outcome: str, message: str, branch: str) -> Landed:
    return Landed(
        outcome=outcome,
        message=message,
        branch=branch,
        commit=None,
        previous=None,
        files=[],
        added=[],
        leftOut=[],
        output="",
        prompt=None,
    )


class Landings:
    def __init__(self, host: Host, journal: Journal, notes: Path) -> None:
        self._host = host
        self._journal = journal
        self._notes = notes
        self._runs: list[_Run] = []

    def is_under_way(self, session_id: str) -> bool:
        return any(run.note.session_id == session_id for run in self._runs)

    def cancel(self, session_id: str) -> None:
        """Begin to stop the session's landings. One that is moving its branch goes on."""
        for run in self._runs:
            if run.note.session_id == session_id:
                run.scope.cancel()

    async def stop(self, session_id: str) -> Landed | None:
        """Stop the session's landings. Return the result of one that has moved its branch all the same."""
        self.cancel(session_id)
        moved = None
        for run in [run for run in self._runs if run.note.session_id == session_id]:
            await run.ended.wait()
            if not isinstance(run.result, Refused) and run.result["commit"]:
                moved = run.result
        return moved

    async def run(
        self, session_id: str, branch: str, ledger: Path, perform: _Perform, give_up: trio.Event
    ) -> Landed:
        """The landings of one ledger take turns."""
        seq = self._journal.last_seq(session_id)
        note = _Note(secrets.token_hex(6), session_id, branch, str(ledger), seq)
        ahead = [run.ended for run in self._runs if run.note.ledger == note.ledger]
        self._runs.append(run := _Run(note))
        self._host.nursery.start_soon(self._run, run, ahead, perform, give_up)
        await run.ended.wait()
        if isinstance(run.result, Refused):
            raise run.result
        return run.result

    async def _run(self, run: _Run, ahead: list[trio.Event], perform: _Perform, give_up: trio.Event) -> None:
        async def stop_when_given_up() -> None:
            await give_up.wait()
            run.scope.cancel()

        note, result = run.note, unmoved("cancelled", _STOPPED, run.note.branch)
        outcome = result["outcome"]
        try:
            await write_record(self._path(note), note, _FORMAT)
            await self._host.note(note.session_id, events.LandingStarted(note.landing_id, note.branch))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_when_given_up)
                with run.scope:
                    for ended in ahead:
                        await ended.wait()
                    result, outcome = await perform(note.landing_id)
                nursery.cancel_scope.cancel()
            run.result = result
        except* Exception as group:
            if isinstance(cause := as_refusal(group), Bug):
                logger.error("A landing of session %s hit a bug.", note.session_id, exc_info=group)
            run.result, result, outcome = cause, unmoved("failed", str(cause), note.branch), "failed"
        await self._end(note, outcome, result["message"], result["commit"], result["leftOut"])
        self._runs.remove(run)
        run.ended.set()

    def _path(self, note: _Note) -> Path:
        return self._notes / f"landings/{note.landing_id}.json"

    async def _end(
        self, note: _Note, outcome: str, message: str, commit: str | None, left_out: Sequence[str] = ()
    ) -> None:
        if outcome == "landed":
            await self._host.note(note.session_id, events.Notice("info", message, code="landed"))
        ended = events.LandingEnded(
            note.landing_id, note.branch, outcome, message, commit, listed(left_out) or None
        )
        if await self._host.note(note.session_id, ended):
            self._path(note).unlink(missing_ok=True)

    def _is_open(self, note: _Note) -> bool:
        """Whether the journal has the landing's start, and not its end."""
        if not self._journal.holds(note.session_id):
            return False
        pages = self._journal.pages(note.session_id, after=note.seq)
        bodies = (event.body for page in pages for event in page.events())
        return sum(getattr(body, "landing_id", None) == note.landing_id for body in bodies) == 1

    async def resume(self) -> None:
        """End the landings that the last daemon did not live to end."""
        for path in self._notes.glob("landings/*.json"):
            try:
                if not self._is_open(note := read_record(path, _Note, _FORMAT)):
                    path.unlink()
                elif moved := moved_by(Path(note.ledger), note.landing_id):
                    message = f"`{note.branch}` moved to {moved.commit[:12]}, just before the daemon stopped."
                    await self._end(note, moved.outcome, message, moved.commit)
                else:
                    message = "The daemon stopped during the landing. Nothing has changed."
                    await self._end(note, "interrupted", message, None)
            except Refused as refusal:
                logger.warning("Cannot end the landing that %s notes: %s", path, refusal)
