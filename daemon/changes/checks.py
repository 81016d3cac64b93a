"""Keeps what a check writes in a session's worktree from counting as work."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from ...protocol.errors import Refused
from .access import Sessions


@asynccontextmanager
async def checking(sessions: Sessions, session_id: str) -> AsyncIterator[None]:
    """The block runs a check in the session's directory."""

    def turns() -> str:
        sharers = map(sessions.get, sessions.in_same_worktree(session_id))
        # A turn that is running has a new name each time, since it may have written anything meanwhile.
        return " ".join(
            os.urandom(8).hex() if one.turn else str(len(sessions.turns(one.session_id))) for one in sharers
        )

    async with AsyncExitStack() as stack:
        if worktree := sessions.get(session_id).worktree:
            with suppress(Refused):  # The check can run even if git cannot.
                workspace = await sessions.workspaces.get(worktree, session_id)
                await stack.enter_async_context(workspace.by_products.watching(turns))
        yield
