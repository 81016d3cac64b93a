"""What the methods about a session's files need of the session, and of the turns in its worktree."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Protocol

from ...protocol import events
from ...protocol.errors import Busy, Invalid, Refused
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
    def worktree(self, session_id: str) -> Worktree | None: ...
    def turns(self, session_id: str) -> list[str]: ...
    def find(self, session_id: str, kind: str, name: str) -> events.Event | None: ...
    def in_same_worktree(self, session_id: str) -> list[str]: ...
    async def summary(self, session_id: str) -> str: ...
    def environment(self, session_id: str) -> Environment: ...


def worktree_of(session: Session) -> Worktree:
    if session.worktree is None:
        raise Invalid(
            f"The session works in {session.cwd}, a checkout that it shares with you, so it has no "
            "checkpoints and nothing to land. Start a session with --worktree NAME for those."
        )
    return session.worktree


async def workspace_of(sessions: Sessions, session_id: str) -> Workspace:
    return await sessions.workspaces.get(worktree_of(sessions.get(session_id)), session_id)


def open_workspace(sessions: Sessions, session_id: str) -> AbstractAsyncContextManager[Workspace]:
    """No prompt reaches an agent in the session's worktree during the block."""
    return sessions.workspaces.open(worktree_of(sessions.get(session_id)), session_id)


def running_in_worktree(sessions: Sessions, session_id: str) -> str | None:
    """A session that has a turn in this session's worktree."""
    return next((id for id in sessions.in_same_worktree(session_id) if sessions.get(id).turn), None)


def require_no_turn(sessions: Sessions, session_id: str) -> None:
    if id := running_in_worktree(sessions, session_id):
        whose = "A turn" if id == session_id else f"A turn of session {id}"
        raise Busy(f"{whose} is running in the worktree. Wait for it, or cancel it.")


def name_turns(sessions: Sessions, session_id: str) -> str:
    """A text that stays the same only for as long as no turn runs in the session's worktree."""
    if running_in_worktree(sessions, session_id):
        return os.urandom(8).hex()  # The turn may write anything before the next call.
    return " ".join(str(len(sessions.turns(id))) for id in sessions.in_same_worktree(session_id))


@asynccontextmanager
async def checking(sessions: Sessions, session_id: str) -> AsyncIterator[None]:
    """The block runs a check. What that writes in the session's worktree does not count as work."""
    turns = partial(name_turns, sessions, session_id)
    async with AsyncExitStack() as stack:
        with suppress(Refused):  # The check can run with no worktree, and even if git cannot.
            workspace = await workspace_of(sessions, session_id)
            await stack.enter_async_context(workspace.by_products.watching(turns))
        yield


async def how_to_merge(sessions: Sessions, child: str, parent: str) -> str:
    """Nothing outside may change a sandbox during a turn, so its agent is shown the child's branch."""
    branch = (await workspace_of(sessions, child)).worktree.branch  # This brings out the child's commits,
    await workspace_of(sessions, parent)  # and this carries its branch in to the parent.
    return f"In a sandbox, run `git merge {branch}` yourself. The child must have committed."
