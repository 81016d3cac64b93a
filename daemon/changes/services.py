"""The parts of this package that last as long as the daemon, in one place."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from ...protocol.errors import Invalid, Refused
from ...protocol.events import LandingEnded
from ...protocol.home import Home
from ...protocol.methods import Worktree
from ...providers.process.manager import TreeManager
from ..git.checkout_files import remove_tree
from ..git.command import Git
from ..git.private_repository import PrivateRepository
from ..sandbox.box import Box
from ..store.journal import Journal
from ..store.queries import NO_LIMIT
from ..system.sandboxed_trees import tree_around
from . import migration
from .by_products import ByProducts
from .checkpoints import Checkpoints
from .host import Host
from .landings import Landings
from .ledger import Ledger
from .scratch import ScratchTrees
from .settings import WorktreeSettings
from .transitions import Transitions
from .workspace import Workspace
from .worktrees import Worktrees


class Workspaces:
    def __init__(
        self,
        host: Host,
        trees: TreeManager,
        journal: Journal,
        home: Home,
        settings: Callable[[], WorktreeSettings],
    ) -> None:
        self.host = host
        self.journal = journal
        self.home = home
        self.settings = settings
        self.git = Git(trees, home.temporary)
        self.worktrees = Worktrees()
        self.transitions = Transitions(host, journal, home.sessions)
        self.scratch = ScratchTrees(home, self.worktrees, settings)
        self.landings = Landings(host, journal, home.sessions)
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    def lock(self, name: str) -> trio.Lock:
        return self._locks.setdefault(name, trio.Lock())

    async def git_at(self, folder: str, variables: dict[str, str], sandbox: Box | None = None) -> Git:
        """Git with a caller's environment, and with the daemon's PATH after the caller's."""
        path = os.pathsep.join(filter(None, (variables.get("PATH"), self.git.env.get("PATH", os.defpath))))
        git = Git(self.git.trees, self.git.temporary, env=variables | {"PATH": path}, sandbox=sandbox)
        return (await git.at(tree_around(folder) or folder).without_hooks()).at(folder)

    async def git_for(self, session_id: str, folder: str) -> Git:
        variables, sandbox = dict(self.git.env), self.host.sandbox_of(session_id)
        with suppress(Refused):  # The session may have been deleted, or its environment be damaged.
            variables = self.host.callers_environment(session_id).variables()
        return await self.git_at(folder, variables, sandbox)

    def ledger_folder(self, worktree: Worktree) -> Path:
        return self.home.ledgers / worktree.creator_id

    async def get(self, worktree: Worktree, session_id: str) -> Workspace:
        """For reading. To record or change the files, use `open`."""
        if not os.path.isdir(worktree.repository):
            cause = f"The repository {worktree.repository} has been moved or deleted"
            raise Invalid(f"{cause}. Put it back there.")
        repository = await self.git_for(session_id, worktree.repository)
        git, folder = repository.at(worktree.path), self.ledger_folder(worktree)
        own = PrivateRepository(repository, self.home.checkpoints(session_id))
        workspace = Workspace(
            session_id,
            worktree,
            git,
            Checkpoints(git, own, worktree.branch, self.settings().checkpoint_limits),
            Ledger(repository, folder, worktree.base),
            ByProducts(git, folder / "by-products.json"),
        )
        async with self.lock(f"set up {worktree.path}"):
            if self.journal.holds(session_id) and not migration.is_done(self.home, session_id):
                landings = self.journal.job_history.marked(session_id, LandingEnded.type, 0, NO_LIMIT)
                await migration.move_refs(workspace, len(landings))
        if git.sandbox:
            with suppress(Refused):  # Whatever would run in the sandbox fails too, and says why.
                await git.sandbox.synchronise(git)
        return workspace

    @asynccontextmanager
    async def open(self, worktree: Worktree, session_id: str) -> AsyncIterator[Workspace]:
        """One task at a time records or restores a worktree's files, in the order in which they ask."""
        async with self.lock(worktree.path):
            self.journal.require(session_id)
            yield await self.get(worktree, session_id)

    async def repair(self) -> None:
        """Put right the checkouts that a crash left half changed. This comes before any turn."""
        with suppress(OSError):
            remove_tree(self.home.temporary)
        if self.journal.was_migrated:
            migration.start_again(self.home)
        await self.transitions.repair(self.git)
        await migration.finish_landings(self.git, self.home.sessions, self.worktrees)

    async def resume(self) -> None:
        """Tell the sessions how those changes ended, and clean up after them."""
        await self.transitions.resume()
        await self.landings.resume()
        await self.scratch.resume()
