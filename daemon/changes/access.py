"""What every use of a session's checkpoints begins with."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from ...protocol import events
from ...protocol.errors import Reason, Refused
from ...protocol.methods import Session
from ...providers.config.environment import Environment
from .checkpoints import Checkpoints
from .services import Workspaces


class Sessions(Protocol):
    """What this package needs of `sessions.api`, which imports it."""

    workspaces: Workspaces

    def get(self, session_id: str) -> Session: ...
    def turns(self, session_id: str) -> list[str]: ...
    def find(self, session_id: str, kind: str, name: str) -> events.Event | None: ...
    def in_same_worktree(self, session_id: str) -> list[str]: ...
    def environment(self, session_id: str) -> Environment: ...
    async def note(self, session_id: str, notice: events.Notice, for_agent: str | None = None) -> None: ...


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
