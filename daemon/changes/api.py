"""The methods of `/rpc` that are about a session's files. They reach sessions through `sessions.api`."""

from ...protocol import methods as m
from ...protocol import results
from ..sessions.api import Sessions
from ..workspaces import diffs
from ..workspaces.bases import Base, find_base
from . import land, undo, unlanded
from .access import open_checkpoints
from .timeline import Timeline


class Changes:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def diff(self, request: m.SessionDiff) -> results.Diff:
        session = self._sessions.get(request.session_id)
        git = self._sessions.workspaces.git.at(session.cwd)
        if request.turn is None:
            if session.worktree is None:
                return await diffs.since(git, request, None)
            return await diffs.since(
                git.at(session.worktree.path), request, await find_base(git, session.worktree)
            )
        async with open_checkpoints(self._sessions, session) as checkpoints:
            timeline = Timeline(self._sessions.turns(session.session_id), await checkpoints.load())
            before = timeline.before(request.turn).snapshot
            after = timeline.end_of(request.turn) or await checkpoints.record(None)
        base = Base(before.commit, f"the files before turn {request.turn}")
        diff = await diffs.between(checkpoints.git, request, base, after.commit)
        if unrecorded := before.unrecorded | after.unrecorded:
            diff["unrecorded"] = undo.left_out(unrecorded)
        return diff

    async def checkpoints(self, request: m.SessionCheckpoints) -> results.Checkpoints:
        session_id = request.session_id
        async with open_checkpoints(self._sessions, self._sessions.get(session_id)) as checkpoints:
            timeline = Timeline(self._sessions.turns(session_id), await checkpoints.load())
        return {"checkpoints": [point.describe() for point in timeline.points]}

    async def undo(self, request: m.SessionUndo | m.SessionRedo) -> results.Restored:
        return await undo.undo_or_redo(self._sessions, request)

    async def unlanded(self, request: m.SessionUnlanded) -> results.Unlanded:
        return await unlanded.unlanded(self._sessions, request)

    async def land(self, request: m.SessionLand) -> results.Landed:
        return await land.land(self._sessions, request)
