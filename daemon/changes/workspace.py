"""One session's view of its worktree."""

from attrs import frozen

from ...protocol.methods import Worktree
from ..git.command import Git
from .by_products import ByProducts
from .checkpoints import Checkpoints
from .ledger import Ledger


@frozen
class Workspace:
    session_id: str
    worktree: Worktree
    #: Git, at the root of the worktree. It has the session's environment, where filters are found.
    git: Git
    checkpoints: Checkpoints
    ledger: Ledger
    by_products: ByProducts

    @property
    def repository(self) -> Git:
        return self.git.at(self.worktree.repository)
