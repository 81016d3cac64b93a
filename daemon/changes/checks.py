"""Keeps what a check writes in a session's worktree from counting as work."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from ...protocol.errors import Refused
from .access import Sessions


def name_turns(sessions: Sessions, session_id: str) -> str:
    """A text that stays the same only for as long as no turn runs in the session's worktree."""
    sharers = map(sessions.get, sessions.in_same_worktree(session_id))
    # A turn that is running has a new name each time, since it may have written anything meanwhile.
    return " ".join(
        os.urandom(8).hex() if one.turn else str(len(sessions.turns(one.session_id))) for one in sharers
    )


@asynccontextmanager
async def checking(sessions: Sessions, session_id: str) -> AsyncIterator[None]:
    """The block runs a check in the session's directory."""
    turns = partial(name_turns, sessions, session_id)
    async with AsyncExitStack() as stack:
        if worktree := sessions.get(session_id).worktree:
            with suppress(Refused):  # The check can run even if git cannot.
                workspace = await sessions.workspaces.get(worktree, session_id)
                await stack.enter_async_context(workspace.by_products.watching(turns))
        yield
