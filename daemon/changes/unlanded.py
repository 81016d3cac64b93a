"""Finds which sessions' worktrees hold work that has yet to land. Git is asked only where need be."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import trio
from attrs import frozen

from ...protocol import methods as m
from ...protocol.errors import Refused
from .access import Sessions
from .findings import Finding, Findings, Refs
from .ledger import has_landed

_AT_ONCE = 4
_UNREADABLE = Refs({}, None, frozenset(), "", "")


@frozen
class Glance:
    work: str | None
    rests_on_trunk: bool


async def glance(
    sessions: Sessions, worktrees: dict[str, m.Worktree], seconds: float = math.inf
) -> dict[str, Glance]:
    """By session, as far as there is time. This may miss a repository cloned into an ignored folder."""
    workspaces, found, refs = sessions.workspaces, dict[str, Glance](), dict[str, Refs]()

    def findings(id: str) -> Findings:
        places = workspaces.home.checkpoints(id), workspaces.ledger_folder(worktrees[id])
        return Findings(worktrees[id], *places, refs[worktrees[id].repository])

    def note(id: str, finding: Finding) -> None:
        found[id] = Glance(finding.work, finding.rests_on_trunk(refs[worktrees[id].repository]))

    def recall(ids: Iterable[str]) -> None:
        for id in ids:
            trio.from_thread.check_cancelled()
            if refs[worktrees[id].repository] is not _UNREADABLE and (known := findings(id).recall()):
                note(id, known)

    async def examine(ids: Iterator[str]) -> None:
        for id in ids:
            began, examined = time.time(), await sessions.removals.examine(worktrees[id], id)
            note(id, await trio.to_thread.run_sync(findings(id).remember, examined, began))

    with trio.move_on_after(seconds):
        for id, worktree in worktrees.items():
            if worktree.repository not in refs:
                refs[worktree.repository] = _UNREADABLE
                with suppress(Refused, OSError):  # Examining the worktree will say what is wrong.
                    refs[worktree.repository] = await Refs.read(
                        await workspaces.git_for(id, worktree.repository)
                    )
        # One thread is quickest, as several would pass the interpreter's lock around for each file.
        steady = [id for id in worktrees if not workspaces.transitions.unfinished(id)]
        await trio.to_thread.run_sync(recall, steady)
        waiting = iter([id for id in worktrees if id not in found])
        async with trio.open_nursery() as nursery:
            for _ in range(_AT_ONCE):
                nursery.start_soon(examine, waiting)
    return found


async def worktrees_of(sessions: Sessions, ids: Iterable[str]) -> dict[str, m.Worktree]:
    found = {}
    for id in ids:
        await trio.lowlevel.checkpoint()
        with suppress(Refused):  # The session may have been deleted since the client listed it.
            if worktree := sessions.get(id).worktree:
                found[id] = worktree
    return found


async def unlanded(sessions: Sessions, request: m.SessionUnlanded) -> m.Unlanded:
    worktrees, listed = await worktrees_of(sessions, request.session_ids), list[m.UnlandedWork]()
    found = await glance(sessions, worktrees, request.timeout or math.inf)
    for id in (id for id in request.session_ids if id in found):
        with suppress(Refused):
            landed = has_landed(sessions.workspaces.ledger_folder(worktrees[id]))
            listed.append({"sessionId": id, "work": found[id].work, "landed": landed})
    return {"worktrees": listed}
