"""Undo and redo: restores a checkpoint, and tells every agent that works in the worktree."""

from collections.abc import Mapping

import trio

from ...protocol import events
from ...protocol.errors import Reason, Refused
from ...protocol.methods import SessionRedo, SessionUndo
from ...protocol.results import Restored, Unrecorded
from ..git.command import named
from .access import Sessions, open_checkpoints, require_no_turn
from .timeline import Point, Timeline


def left_out(reasons: Mapping[str, str]) -> list[Unrecorded]:
    return [{"path": path, "reason": reason} for path, reason in sorted(reasons.items())]


def _target(timeline: Timeline, request: SessionUndo | SessionRedo) -> Point:
    match request:
        case SessionRedo():
            return timeline.next_redo()
        case SessionUndo(turn=int(turn)):
            return timeline.before(turn)
        case SessionUndo(to=str(name)):
            return timeline.named(name)
    return timeline.next_undo()


def _require_no_other_work(sessions: Sessions, session_id: str, since: float) -> None:
    for id in sessions.in_same_worktree(session_id):
        if id != session_id and (turns := sessions.turns(id)):
            ended = sessions.find(id, "turn.ended", turns[-1])
            if ended and ended.time > since:
                message = f"Session {id} shares the worktree, and its later work would be taken back too."
                raise Refused(Reason.UNSAVED_WORK, f"{message} Doing it by force (--force) can be reversed.")


async def _tell(sessions: Sessions, session_id: str, action: str, target: Point, paths: list[str]) -> None:
    for id in sessions.in_same_worktree(session_id):
        own = id == session_id
        when = target.description if own else f"{target.description} of session {session_id}"
        if target.kind == "saved" and target.snapshot.label["action"] == "undo":
            when = "before an earlier undo"
        title = f"The user put the files and the branch back as they were {when}"
        listed = f"Changed: {named(paths)}." if paths else "No file changed."
        caution = "What you did since that point may be gone. Read a file again before you rely on it."
        if operation := target.snapshot.operation:
            listed += f" The `git {operation}` that was unfinished then cannot be continued. Begin it again."
        notice = events.Notice("info", title, listed, action)
        await sessions.note(id, notice, f"{title} (this was an `{action}`). {listed} {caution}")


async def undo_or_redo(sessions: Sessions, request: SessionUndo | SessionRedo) -> Restored:
    session_id, action = request.session_id, "undo" if isinstance(request, SessionUndo) else "redo"
    async with open_checkpoints(sessions, sessions.get(session_id)) as checkpoints:
        require_no_turn(sessions, session_id)
        timeline = Timeline(sessions.turns(session_id), await checkpoints.load())
        target = _target(timeline, request)
        if not request.force:
            _require_no_other_work(sessions, session_id, target.snapshot.time)
        number, label = timeline.next_save(action, target)
        with trio.CancelScope(shield=True):  # A client that hangs up must not leave this half done.
            done = await checkpoints.restore(target.snapshot, f"saved/{number}", label)
            await _tell(sessions, session_id, action, target, done.paths)
    return {
        "checkpoint": target.describe(),
        "saved": f"saved-{number}",
        "files": done.paths,
        "unrestored": left_out(done.unrestored),
    }
