"""What every use of a session's checkpoints begins with."""

from contextlib import AbstractAsyncContextManager

from ...protocol.errors import Reason, Refused
from ...protocol.methods import Session
from ..sessions.api import Sessions
from ..workspaces.checkpoints import Checkpoints


def open_checkpoints(sessions: Sessions, session: Session) -> AbstractAsyncContextManager[Checkpoints]:
    """No prompt reaches an agent in the session's worktree during the block."""
    if session.worktree is None:
        raise Refused(
            Reason.INVALID_PARAMS,
            f"The session works in {session.cwd}, a checkout that it shares with you, so it has no "
            "checkpoints and nothing to land. Start a session with --worktree NAME for those.",
        )
    return sessions.workspaces.checkpoints.open(session.worktree, session.session_id)


def require_no_turn(sessions: Sessions, session_id: str) -> None:
    for id in sessions.in_same_worktree(session_id):
        if sessions.get(id).turn:
            whose = "A turn" if id == session_id else f"A turn of session {id}"
            raise Refused(Reason.BUSY, f"{whose} is running in the worktree. Wait for it, or cancel it.")
