"""Finds which sessions' worktrees hold work that has yet to land."""

import math
from contextlib import suppress

import trio

from ...protocol import methods as m
from ...protocol.errors import Refused
from .access import Sessions
from .ledger import has_landed

_AT_ONCE = 4


async def unlanded(sessions: Sessions, request: m.SessionUnlanded) -> m.Unlanded:
    found: dict[str, m.UnlandedWork] = {}
    waiting = iter(request.session_ids)

    async def examine() -> None:
        for id in waiting:
            await trio.lowlevel.checkpoint()
            with suppress(Refused):  # The session may have been deleted since the client listed it.
                if worktree := sessions.get(id).worktree:
                    work = await sessions.removals.work_at_risk(worktree, id, at_a_glance=True)
                    landed = has_landed(sessions.workspaces.ledger_folder(worktree))
                    found[id] = {"sessionId": id, "work": work, "landed": landed}

    with trio.move_on_after(request.timeout or math.inf):
        async with trio.open_nursery() as nursery:
            for _ in range(_AT_ONCE):
                nursery.start_soon(examine)
    return {"worktrees": [found[id] for id in request.session_ids if id in found]}
