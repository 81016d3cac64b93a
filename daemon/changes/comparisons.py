"""What a session has changed in its files: in all, or in one turn."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...protocol import methods as m
from ..git import diffs
from ..git.changed_files import changed_files
from ..git.command import Git, short_name
from . import undo
from .access import Sessions, open_workspace
from .timeline import Timeline
from .workspace import Base, Workspace


async def _name_of(git: Git, base: Base) -> str:
    if base.landed and base.commit == base.landed.snapshot:
        return f"what has landed on {base.landed.branch}"
    for ref in base.refs:
        if await git.is_ancestor(base.commit, ref):
            return f"the merge base with {short_name(ref)}"
    return "the commit that the worktree began at"


@asynccontextmanager
async def _work_so_far(workspace: Workspace) -> AsyncIterator[diffs.Comparison]:
    """The work that has yet to land or, if there is none, what landed last."""
    git, status, base = workspace.git, await workspace.status(), await workspace.base()
    by_products, last = await workspace.find_by_products(status, base), base.landed
    async with diffs.since(git, base.commit, await _name_of(git, base), by_products) as comparison:
        if last and last.old and not (await comparison.diff("--name-only", keep=1)).stdout:
            name = f"{last.branch} before this work landed on it"
            comparison = diffs.Comparison(git, await last.without_the_work(git), name, last.result)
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
        git = git.at(await git.root())
        head = await git.find_commit("HEAD") or await git.empty_tree()
        async with diffs.since(git, head, "HEAD") as comparison:
            yield comparison, []
    else:
        async with open_workspace(sessions, id) as workspace:
            timeline = Timeline(sessions.turns(id), await workspace.checkpoints.load())
            before = timeline.before(request.turn).snapshot
            after = timeline.end_of(request.turn) or await workspace.checkpoints.take()
        name = f"the files before turn {request.turn}"
        comparison = diffs.Comparison(workspace.with_checkpoints, before.commit, name, after.commit)
        yield comparison, undo.left_out(before.unrecorded | after.unrecorded)


async def checkpoints(sessions: Sessions, request: m.SessionCheckpoints) -> m.Checkpoints:
    async with open_workspace(sessions, request.session_id) as workspace:
        timeline = Timeline(sessions.turns(request.session_id), await workspace.checkpoints.load())
    return timeline.describe(str(workspace.checkpoints.repository.folder))
