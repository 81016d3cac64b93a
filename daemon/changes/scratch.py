"""Scratch trees: worktrees that last for one landing or check. Each is noted, for a restart to remove."""

import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from attrs import evolve, frozen

from ...protocol.errors import Refused, StartFailed
from ...protocol.methods import Worktree
from ...providers.config.environment import Environment
from ..git.command import Git, git_dir, on_disk
from ..system import run_program
from ..system.records import read_record, write_record
from ..system.sandboxed_trees import PREFIX, tree_around
from .settings import WorktreeSettings
from .setup import set_up
from .tree_command import in_tree
from .worktrees import Worktrees

logger = logging.getLogger(__name__)

_FORMAT = 1
_SPARSE = {"core.sparseCheckout": "true", "core.sparseCheckoutCone": "false", "index.sparse": "false"}


@frozen
class _Note:
    repository: str
    folder: str


@frozen
class ScratchTree:
    #: Git, at the root of the scratch tree.
    git: Git
    #: The session's worktree, which this stands in for.
    _worktree: Worktree
    #: Its only files are the `.gitattributes`, which is enough for git to merge and commit there.
    sparse: bool

    async def set_up(self, tree: str, settings: WorktreeSettings, environment: Environment) -> None:
        """Check out `tree`, and make it ready as a session's worktree is."""
        await self.git.output("read-tree", "--reset", "-u", tree)
        worktree, sources = self._worktree, (self._worktree.path, self._worktree.origin)
        if faults := await set_up(self.git, worktree, settings.setup_for(worktree), environment, *sources):
            raise StartFailed(f"A submodule could not be checked out. {faults[0]}")

    async def check(
        self, line: str, cwd: str, settings: WorktreeSettings, environment: Environment
    ) -> run_program.Outcome:
        """Run a shell line in the folder that matches the session's `cwd`."""
        below = os.path.normpath(os.path.join(self.git.cwd, os.path.relpath(cwd, self._worktree.path)))
        command = run_program.check_command(line, environment.variables())
        command = await in_tree(self.git, self._worktree, settings.setup_for(self._worktree), command)
        folder = below if os.path.isdir(below) else self.git.cwd
        return await run_program.run(self.git.trees, command, folder, settings.check_timeout)


def _made_sparse(git: Git) -> Git:
    with on_disk("The scratch tree could not be made"):
        (info := git_dir(git.cwd) / "info").mkdir(exist_ok=True)
        (info / "sparse-checkout").write_text(".gitattributes\n")
    return git.with_settings(_SPARSE)


class ScratchTrees:
    def __init__(self, notes: Path, worktrees: Worktrees) -> None:
        self._notes = notes
        self._worktrees = worktrees

    @asynccontextmanager
    async def open(
        self, git: Git, worktree: Worktree, commit: str, parent: Path | None = None, *, sparse: bool = False
    ) -> AsyncIterator[ScratchTree]:
        """A tree in `parent`, or else beside the worktree, with `commit` checked out."""
        git, name = git.at(worktree.repository), f"scratch-{secrets.token_hex(6)}"
        prefix = PREFIX if tree_around(worktree.path) else ""
        path, folder = (
            self._notes / f"{name}.json",
            os.path.join(parent or os.path.dirname(worktree.path), prefix + name),
        )
        git = evolve(git, sandbox=git.sandbox and git.sandbox.for_scratch_tree())
        await write_record(path, note := _Note(worktree.repository, folder), _FORMAT)
        try:
            async with self._worktrees.lock:
                await git.output("worktree", "add", "--quiet", "--detach", "--no-checkout", folder, commit)
            inside = _made_sparse(git.at(folder)) if sparse else git.at(folder)
            await inside.output("read-tree", "--reset", "-u", commit)
            yield ScratchTree(inside, worktree, sparse)
        finally:
            with trio.CancelScope(shield=True):
                await self._remove(git, path, note)

    async def _remove(self, git: Git, path: Path, note: _Note) -> None:
        try:
            await self._worktrees.remove_folder(git.at(note.repository), note.folder)
            path.unlink()
        except (Refused, OSError) as exc:
            logger.warning(
                "Cannot remove the scratch tree %s. The next start tries again: %s", note.folder, exc
            )

    async def resume(self, git: Git) -> None:
        for path in self._notes.glob("scratch-*.json"):
            try:
                await self._remove(git, path, read_record(path, _Note, _FORMAT))
            except Refused as refusal:
                logger.warning("%s", refusal)
