"""Finds which sessions' worktrees hold work that has yet to land. Git is asked only where need be."""

import math
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import partial

import trio
from attrs import frozen

from ...protocol import methods as m
from ...protocol.errors import Refused
from . import findings
from .access import Sessions, workspace_of
from .findings import Refs
from .ledger import has_landed
from .workspace import Workspace

_AT_ONCE = 4


@frozen
class Glance:
    work: str | None
    rests_on_trunk: bool


async def glance(
    sessions: Sessions, worktrees: dict[str, m.Worktree], seconds: float = math.inf
) -> dict[str, Glance]:
    """By session, as far as there is time. This may miss a repository cloned into an ignored folder."""
    workspaces, found, refs = sessions.workspaces, dict[str, Glance](), dict[str, Refs | None]()

    def recall(ids: Iterable[str]) -> None:
        for id in ids:
            trio.from_thread.check_cancelled()
            now = refs[worktrees[id].repository]
            if now and (known := findings.recall(workspaces.home.checkpoints(id), now)):
                found[id] = Glance(known.work, known.rests_on_trunk(now))

    async def examine(ids: Iterator[str]) -> None:
        for id in ids:
            examined = await sessions.removals.examine(worktree := worktrees[id], id)
            found[id] = Glance(examined.summary, rests_on_trunk=False)
            if now := refs[worktree.repository]:
                remember = partial(findings.remember, workspaces, id, worktree, examined, now)
                new = await trio.to_thread.run_sync(remember)
                found[id] = Glance(new.work, new.rests_on_trunk(now))

    with trio.move_on_after(seconds):
        for repository, id in {one.repository: id for id, one in worktrees.items()}.items():
            refs[repository] = None
            with suppress(Refused, OSError):  # Examining the worktree will say what is wrong.
                refs[repository] = await Refs.read(await workspaces.git_for(id, repository))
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
            if worktree := sessions.worktree(id):
                found[id] = worktree
    return found


async def _is_on_base_branch(workspace: Workspace) -> bool:
    """Whether the branch that the worktree came from has each file that the work changes, just as it is."""
    git, base, tree = workspace.git, await workspace.base(), (await workspace.take_work()).snapshot.tree
    own = await git.differences(base.commit, tree)
    return bool(base.refs) and own.keys().isdisjoint(await git.differences(base.refs[0], tree))


async def with_nothing_to_land(
    sessions: Sessions, ids: Iterable[str], followed: Container[str], seconds: float
) -> list[str]:
    """As far as there is time. Another session may have landed what the `followed` have not committed."""
    deadline = trio.current_time() + seconds
    found = await glance(sessions, await worktrees_of(sessions, ids), seconds)
    settled = [id for id, one in found.items() if one.rests_on_trunk and not one.work]
    with trio.move_on_at(deadline):
        # Commits that some branch has are safe, but that branch may be a follower's that has yet to land.
        for id in (id for id in found if id not in settled and (id in followed or not found[id].work)):
            with suppress(Refused):
                if await _is_on_base_branch(await workspace_of(sessions, id)):
                    settled.append(id)
    return settled


async def unlanded(sessions: Sessions, request: m.SessionUnlanded) -> m.Unlanded:
    worktrees, listed = await worktrees_of(sessions, request.session_ids), list[m.UnlandedWork]()
    found = await glance(sessions, worktrees, request.timeout or math.inf)
    for id in (id for id in request.session_ids if id in found):
        with suppress(Refused):
            landed = has_landed(sessions.workspaces.ledger_folder(worktrees[id]))
            listed.append({"sessionId": id, "work": found[id].work, "landed": landed})
    return {"worktrees": listed}
