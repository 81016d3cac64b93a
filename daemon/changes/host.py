"""What this package needs of `sessions`, which imports it."""

from typing import Protocol, TypeAlias

import trio

from ...protocol import events
from ...providers.config.environment import Environment
from ..sandbox.box import Box

Noted: TypeAlias = events.Notice | events.LandingStarted | events.LandingEnded


class Host(Protocol):
    """The supervisor."""

    nursery: trio.Nursery

    def callers_environment(self, session_id: str) -> Environment: ...
    def sandbox_of(self, session_id: str) -> Box | None: ...
    async def suspend_all_in(self, worktree: str) -> None: ...
    async def note(self, session_id: str, event: Noted, for_agent: str | None = None) -> bool: ...
