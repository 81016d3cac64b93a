"""The methods of `/rpc` that are about a session's files. They reach sessions through `sessions.api`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...protocol import methods as m
from ...protocol import results
from ..git import diffs
from ..git.changed_files import changed_files
from . import land, undo, unlanded
from .access import Sessions, open_checkpoints
from .bases import find_base
from .timeline import Timeline


class Changes:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def diff(self, request: m.SessionDiff) -> results.Diff:
        async with self._compare(request) as (comparison, unrecorded):
            diff = await diffs.patch(comparison, request)
        if unrecorded:
            diff["unrecorded"] = unrecorded
        return diff

    async def files(self, request: m.SessionChanges) -> results.FileChanges:
        async with self._compare(request) as (comparison, unrecorded):
            return {**await changed_files(comparison, request.path), "unrecorded": unrecorded}

    @asynccontextmanager
    async def _compare(
        self, request: m.SessionDiff | m.SessionChanges
    ) -> AsyncIterator[tuple[diffs.Comparison, list[results.Unrecorded]]]:
        """What the request asks to compare, and the paths that a turn's checkpoints left out."""
        session = self._sessions.get(request.session_id)
        if request.turn is None:
            worktree = session.worktree
            git = self._sessions.workspaces.git.at(worktree.path if worktree else session.cwd)
            async with diffs.since(git, await find_base(git, worktree) if worktree else None) as comparison:
                yield comparison, []
            return
        async with open_checkpoints(self._sessions, session) as checkpoints:
            timeline = Timeline(self._sessions.turns(session.session_id), await checkpoints.load())
            before = timeline.before(request.turn).snapshot
            after = timeline.end_of(request.turn) or await checkpoints.record(None)
        base = diffs.Base(before.commit, f"the files before turn {request.turn}")
        unrecorded = undo.left_out(before.unrecorded | after.unrecorded)
        yield diffs.Comparison(checkpoints.git, base, after.commit), unrecorded

    async def checkpoints(self, request: m.SessionCheckpoints) -> results.Checkpoints:
        session_id = request.session_id
        async with open_checkpoints(self._sessions, self._sessions.get(session_id)) as checkpoints:
            timeline = Timeline(self._sessions.turns(session_id), await checkpoints.load())
        return timeline.describe()

    async def undo(self, request: m.SessionUndo | m.SessionRedo) -> results.Restored:
        return await undo.undo_or_redo(self._sessions, request)

    async def unlanded(self, request: m.SessionUnlanded) -> results.Unlanded:
        return await unlanded.unlanded(self._sessions, request)

    async def land(self, request: m.SessionLand) -> results.Landed:
        return await land.land(self._sessions, request)
