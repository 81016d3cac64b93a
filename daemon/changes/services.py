"""The parts of this package that last as long as the daemon, in one place."""

from collections.abc import Callable
from pathlib import Path

from ...providers.process.manager import TreeManager
from ..git.command import Git
from ..store.journal import Journal
from .checkpoints import CheckpointStore
from .cleanup import Removals
from .landing import Landings
from .settings import WorktreeSettings
from .worktrees import Worktrees


class Workspaces:
    def __init__(
        self, trees: TreeManager, journal: Journal, notes: Path, settings: Callable[[], WorktreeSettings]
    ) -> None:
        """`notes` is the folder in which unfinished removals and landings are noted."""
        self.git = Git(trees)
        self.worktrees = Worktrees(self.git)
        self.checkpoints = CheckpointStore(self.git, settings)
        self.removals = Removals(notes, journal, self.worktrees, self.checkpoints)
        self.landings = Landings(notes, self.worktrees, settings)

    async def resume(self) -> None:
        await self.landings.resume()
        await self.removals.resume()
