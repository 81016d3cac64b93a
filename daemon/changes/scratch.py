"""Scratch trees: worktrees that last for one landing or check. Each is noted, for a restart to remove."""

import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import evolve, frozen

from ...protocol.errors import Refused, StartFailed
from ...protocol.home import Home
from ...protocol.methods import Worktree
from ...providers.config.environment import Environment
from ...providers.sandbox.files import pinned
from ..git.command import Git, git_dir, on_disk
from ..system import run_program
from ..system.records import read_record, write_record
from ..system.sandboxed_trees import PREFIX, tree_around
from .settings import WorktreeSettings
from .setup import set_up
from .tree_command import in_tree, variables_for_hooks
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
    _settings: WorktreeSettings
    #: The session's, for the set-up and the check.
    _environment: Environment
    #: Its only files are the `.gitattributes`, which is enough for git to merge and commit there.
    sparse: bool

    async def set_up(self, tree: str) -> None:
        """Check out `tree`, and make it ready as a session's worktree is. A sparse tree needs nothing."""
        if not self.sparse:
            await self.git.output("read-tree", "--reset", "-u", tree)
            worktree, setup = self._worktree, self._settings.setup_for(self._worktree)
            if faults := await set_up(self.git, worktree, setup, self._environment, worktree.path):
                raise StartFailed(f"A submodule could not be checked out. {faults[0]}")

    async def hook_variables(self) -> Mapping[str, str]:
        return await variables_for_hooks(self.git, self._worktree, self._settings.setup_for(self._worktree))

    async def check(self, line: str, cwd: str) -> run_program.Outcome:
        """Run a shell line in the folder that matches the session's `cwd`."""
        below = Path(os.path.relpath(cwd, self._worktree.path))
        folder = str(self.git.cwd / below)
        if not os.path.isdir(folder) and await self._is_empty_to_git(below):
            with suppress(OSError), pinned(self.git.cwd, below, make=True):
                pass
        if not os.path.isdir(folder):
            reason = f"The session's folder, {below}/, is not in the tree to check. Was it moved or deleted?"
            return run_program.Outcome(None, output_tail=reason)
        command = run_program.check_command(line, self._environment.variables())
        command = await in_tree(self.git, self._worktree, self._settings.setup_for(self._worktree), command)
        return await run_program.run(self.git.trees, command, folder, self._settings.check_timeout)

    async def _is_empty_to_git(self, below: Path) -> bool:
        """Whether the worktree has this folder with no file for git to carry, so that no commit has it."""
        git = self.git.at(self._worktree.path)
        if not os.path.isdir(git.cwd / below):
            return False
        options = "-z", "--cached", "--others", "--exclude-standard"
        listed = await git.fields("ls-files", *options, "--", f":(literal){below}")
        return not any(os.path.lexists(Path(git.cwd, path)) for path in listed)


def _made_sparse(git: Git) -> Git:
    with on_disk("The scratch tree could not be made"):
        (info := git_dir(git.cwd) / "info").mkdir(exist_ok=True)
        (info / "sparse-checkout").write_text(".gitattributes\n")
    return git.with_settings(_SPARSE)


@frozen
class ScratchTrees:
    _home: Home
    _worktrees: Worktrees
    _settings: Callable[[], WorktreeSettings]

    @asynccontextmanager
    async def open(
        self, git: Git, worktree: Worktree, commit: str, environment: Environment, *, sparse: bool = False
    ) -> AsyncIterator[ScratchTree]:
        """A tree with `commit` checked out. It is beside the worktree, unless that is the user's checkout."""
        git, name = git.at(worktree.repository), f"scratch-{secrets.token_hex(6)}"
        parent = os.path.dirname(worktree.path) if worktree.name else self._home.worktrees.resolve()
        folder = os.path.join(parent, PREFIX + name if tree_around(worktree.path) else name)
        path = self._home.sessions / f"{name}.json"
        git = evolve(git, sandbox=git.sandbox and git.sandbox.for_scratch_tree())
        await write_record(path, _Note(worktree.repository, folder), _FORMAT)
        try:
            async with self._worktrees.lock:
                await git.output("worktree", "add", "--quiet", "--detach", "--no-checkout", folder, commit)
            inside = _made_sparse(git.at(folder)) if sparse else git.at(folder)
            await inside.output("read-tree", "--reset", "-u", commit)
            yield ScratchTree(inside, worktree, self._settings(), environment, sparse)
        finally:
            with trio.CancelScope(shield=True):
                await self._remove(path)

    async def _remove(self, path: Path) -> None:
        try:
            note = read_record(path, _Note, _FORMAT)
            await self._worktrees.remove_folder(note.repository, note.folder)
            path.unlink()
        except (Refused, OSError) as exc:
            logger.warning("The next start tries again to remove the scratch tree in %s: %s", path, exc)

    async def resume(self) -> None:
        for path in self._home.sessions.glob("scratch-*.json"):
            await self._remove(path)
