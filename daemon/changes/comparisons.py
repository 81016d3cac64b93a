"""What a session has changed in its files: in all, or in one turn."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...protocol import methods as m
from ...protocol.errors import Invalid
from ..git import diffs
from ..git.changed_files import changed_files
from ..git.status import read_status
from . import undo
from .access import Sessions, open_workspace
from .bases import find_base
from .timeline import Timeline
from .workspace import Workspace


@asynccontextmanager
async def _work_so_far(workspace: Workspace) -> AsyncIterator[diffs.Comparison]:
    """The work that has yet to land or, if there is none, what landed last."""
    git = workspace.git
    if not os.path.isdir(git.cwd):
        raise Invalid(f"The worktree's folder {git.cwd} is missing. `undo` makes it again.")
    base, last = await find_base(workspace)
    by_products = await workspace.by_products.find(await read_status(git), base.commit)
    async with diffs.since(git, base, by_products) as comparison:
        if last and last.old and not (await comparison.diff("--name-only", keep=1)).stdout:
            before = diffs.Base(
                await last.without_the_work(git), f"{last.branch} before this work landed on it"
            )
            comparison = diffs.Comparison(git, before, last.result)
        yield comparison


async def diff(sessions: Sessions, request: m.SessionDiff) -> m.Diff:
    async with _compare(sessions, request) as (comparison, unrecorded):
        diff = await diffs.patch(comparison, request)
    if unrecorded:
        diff["unrecorded"] = unrecorded
    return diff


async def files(sessions: Sessions, request: m.SessionChanges) -> m.FileChanges:
    async with _compare(sessions, request) as (comparison, unrecorded):
        return {**await changed_files(comparison, request.path), "unrecorded": unrecorded}


@asynccontextmanager
async def _compare(
    sessions: Sessions, request: m.SessionDiff | m.SessionChanges
) -> AsyncIterator[tuple[diffs.Comparison, list[m.Unrecorded]]]:
    """What the request asks to compare, and the paths that a turn's checkpoints left out."""
    session, workspaces = sessions.get(id := request.session_id), sessions.workspaces
    if request.turn is None and session.worktree:
        async with _work_so_far(await workspaces.get(session.worktree, id)) as comparison:
            yield comparison, []
    elif request.turn is None:
        git = await workspaces.git_for(id, session.cwd)
        async with diffs.since(git.at(await git.root()), None) as comparison:
            yield comparison, []
    else:
        async with open_workspace(sessions, session) as workspace:
            timeline = Timeline(sessions.turns(id), await workspace.checkpoints.load())
            before = timeline.before(request.turn).snapshot
            after = timeline.end_of(request.turn) or await workspace.checkpoints.take()
        git = workspace.git if os.path.isdir(workspace.git.cwd) else workspace.repository
        base = diffs.Base(before.commit, f"the files before turn {request.turn}")
        unrecorded = undo.left_out(before.unrecorded | after.unrecorded)
        yield (
            diffs.Comparison(workspace.checkpoints.repository.lent_to(git), base, after.commit),
            unrecorded,
        )


async def checkpoints(sessions: Sessions, request: m.SessionCheckpoints) -> m.Checkpoints:
    async with open_workspace(sessions, sessions.get(request.session_id)) as workspace:
        timeline = Timeline(sessions.turns(request.session_id), await workspace.checkpoints.load())
    return timeline.describe(str(workspace.checkpoints.repository.folder))
