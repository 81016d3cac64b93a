"""What the methods about a session's files need of the session."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from ...protocol import events
from ...protocol.errors import Busy, Invalid
from ...protocol.methods import Session, Worktree
from ...providers.config.environment import Environment
from .removals import Removals
from .services import Workspaces
from .workspace import Workspace


class Sessions(Protocol):
    """The part of `sessions.api` that this package uses. That module imports this package."""

    workspaces: Workspaces
    removals: Removals

    def get(self, session_id: str) -> Session: ...
    def turns(self, session_id: str) -> list[str]: ...
    def find(self, session_id: str, kind: str, name: str) -> events.Event | None: ...
    def in_same_worktree(self, session_id: str) -> list[str]: ...
    async def summary(self, session_id: str) -> str: ...
    def environment(self, session_id: str) -> Environment: ...


def worktree_of(session: Session) -> Worktree:
    if session.worktree is None:
        raise Invalid(
            f"The session works in {session.cwd}, a checkout that it shares with you, so it has no "
            "checkpoints and nothing to land. Start a session with --worktree NAME for those.",
        )
    return session.worktree


def open_workspace(sessions: Sessions, session: Session) -> AbstractAsyncContextManager[Workspace]:
    """No prompt reaches an agent in the session's worktree during the block."""
    return sessions.workspaces.open(worktree_of(session), session.session_id)


def running_in_worktree(sessions: Sessions, session_id: str) -> str | None:
    """A session that has a turn in this session's worktree."""
    return next((id for id in sessions.in_same_worktree(session_id) if sessions.get(id).turn), None)


def require_no_turn(sessions: Sessions, session_id: str) -> None:
    if id := running_in_worktree(sessions, session_id):
        whose = "A turn" if id == session_id else f"A turn of session {id}"
        raise Busy(f"{whose} is running in the worktree. Wait for it, or cancel it.")


async def how_to_merge(sessions: Sessions, child: str, parent: str) -> str:
    """Nothing outside may change a sandbox during a turn, so its agent is shown the child's branch."""
    for id in (child, parent):
        await sessions.workspaces.get(worktree_of(sessions.get(id)), id)
    branch = worktree_of(sessions.get(child)).branch
    return f"In a sandbox, run `git merge {branch}` yourself. The child must have committed."
