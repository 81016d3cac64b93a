"""Git worktrees for sessions: making one, showing its work, and removing it only when that loses nothing."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve, frozen

from ...protocol.errors import Reason, Refused
from ...protocol.limits import DIFF_BYTES
from ...protocol.methods import NewWorktree, Worktree
from ...protocol.text import clip
from ...providers.config.command import inherited_environment, read_session_command
from ...providers.config.environment import Environment
from ...providers.config.table import Table
from ...providers.interface import Command
from ...providers.process.manager import TreeManager
from ..system import run_program

_NAME = re.compile(r"\w[\w./-]{0,99}")
_GIT_SECONDS = 600
_SETUP_SECONDS = 600
_OUTPUT_BYTES = 65536
# Git hooks are turned off: they can be files of the checkout, and creating a session must not run those.
_GIT = ("git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false")


@frozen
class WorktreeSettings:
    folder: Path | None = None
    setup: Callable[[Environment], Command] | None = None
    setup_timeout: float = _SETUP_SECONDS

    @classmethod
    def read(cls, table: Table, config_folder: Path) -> "WorktreeSettings":
        folder, timeout = table.path("folder", config_folder), table.seconds("setup_timeout", _SETUP_SECONDS)
        setup = read_session_command(table, config_folder, "setup") if "setup" in table else None
        table.finish()
        return cls(folder, setup, timeout)


def _invalid(message: str) -> Refused:
    return Refused(Reason.INVALID_PARAMS, message)


class Worktrees:
    def __init__(self, trees: TreeManager) -> None:
        self._trees = trees
        #: Hold this lock from `plan` through `add`. Concurrent `git worktree` commands are not safe.
        self.lock = trio.Lock()

    async def _run(
        self, cwd: str, *arguments: str, keep: int = _OUTPUT_BYTES, **variables: str
    ) -> run_program.Outcome:
        env = inherited_environment()
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **variables}
        command = Command((*_GIT, *arguments), env)
        return await run_program.run(self._trees, command, cwd, _GIT_SECONDS, keep=keep)

    async def _git(self, cwd: str, *arguments: str, fault: str = "", **variables: str) -> str:
        outcome = await self._run(cwd, *arguments, keep=_OUTPUT_BYTES, **variables)
        if outcome.status != 0:
            lead = fault if fault and outcome.status else f"`git {arguments[0]}` failed in {cwd}."
            raise _invalid(f"{lead} ({clip(outcome.complaint, 500)})")
        return os.fsdecode(outcome.stdout).removesuffix("\n")

    async def _root(self, cwd: str) -> str:
        return await self._git(cwd, "rev-parse", "--show-toplevel", fault=f"{cwd} is not in a git checkout.")

    async def _main_checkout(self, root: str) -> str:
        """Find the main checkout. `root` may itself be a worktree, and be removed before the new one."""
        common = os.path.realpath(os.path.join(root, await self._git(root, "rev-parse", "--git-common-dir")))
        return os.path.dirname(common) if os.path.basename(common) == ".git" else root

    async def _find_commit(self, cwd: str, name: str) -> str | None:
        revision = f"{name}^{{commit}}"
        found = await self._run(cwd, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)
        return found.stdout.decode().strip() if found.status == 0 else None

    async def _branch_tip(self, repository: str, branch: str) -> str | None:
        return await self._find_commit(repository, f"refs/heads/{branch}")

    async def plan(
        self, wanted: NewWorktree, cwd: str, folder: Path, session_id: str
    ) -> tuple[Worktree, str]:
        """The worktree that `add` would make, and the place in it that matches `cwd`. Changes nothing."""
        name, root = wanted.name, await self._root(cwd)
        if (
            not _NAME.fullmatch(name)
            or (await self._run(root, "check-ref-format", "--branch", name)).status != 0
        ):
            raise _invalid(f"`{clip(name)}` cannot name a worktree. Use a branch name such as `fix-login`.")
        if await self._branch_tip(root, name):
            raise _invalid(f"The branch `{name}` exists already. Choose another name for the worktree.")
        if "\0" in (start := wanted.base or "HEAD") or not (base := await self._find_commit(cwd, start)):
            raise _invalid(f"`{clip(start)}` names no commit in {root}. Make one, or give another base.")
        repository = await self._main_checkout(root)
        label = re.sub(r"[^\w.-]+", "-", f"{os.path.basename(repository)[:24]}-{name[:32]}")
        path = os.path.realpath(folder / f"{label}-{session_id}")
        below = os.path.relpath(os.path.realpath(cwd), root)
        present = below != "." and (await self._run(root, "cat-file", "-t", f"{base}:{below}", keep=8)).stdout
        new_cwd = os.path.join(path, below) if present == b"tree\n" else path
        return Worktree(name, path, name, base, repository), new_cwd

    async def add(self, worktree: Worktree) -> None:
        arguments = ("--quiet", "--no-track", "-b", worktree.branch, worktree.path, worktree.base)
        await self._git(worktree.repository, "worktree", "add", *arguments)

    async def set_up(self, worktree: Worktree, settings: WorktreeSettings, environment: Environment) -> None:
        if settings.setup:
            variables = {"TURNKEEPER_REPOSITORY": worktree.repository, "TURNKEEPER_BRANCH": worktree.branch}
            setup = settings.setup(environment)
            command = evolve(setup, env={**setup.env, **variables})
            outcome = await run_program.run(self._trees, command, worktree.path, settings.setup_timeout)
            if outcome.status != 0:
                message = (
                    "The worktree's set-up command failed. Check `setup` under [worktrees] in config.toml."
                )
                raise Refused(Reason.START_FAILED, message, outcome.complaint)

    async def work_at_risk(self, worktree: Worktree) -> str | None:
        """Describe the work that removing the worktree would destroy. Return None if there is none."""
        present = os.path.isdir(worktree.path)
        if not present and not os.path.isdir(worktree.repository):
            return None
        try:
            status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
            if present and await self._git(worktree.path, *status):
                return "changes that are not committed"
            # With a detached HEAD, only the worktree refers to its commits.
            tips = [await self._branch_tip(worktree.repository, worktree.branch)]
            tips += [await self._find_commit(worktree.path, "HEAD")] if present else []
            # A pushed copy of this branch does not count as merged. Other remote branches may hold the base.
            own, pushed = f"--exclude={worktree.branch}", f"--exclude=*/{worktree.branch}"
            others = ("--not", own, "--branches", "--tags", pushed, "--remotes", "--")
            if await self._git(worktree.repository, "rev-list", "-1", *filter(None, tips), *others):
                return "commits that no other branch has"
        except Refused as refusal:
            return f"contents that git cannot vouch for: {refusal}"
        return None

    async def remove(self, worktree: Worktree, *, force: bool) -> None:
        """Remove the worktree and its branch. Unless forced, both are kept if they hold any work."""
        async with self.lock:
            removable = force or not await self.work_at_risk(worktree)
            if removable and await self._remove_folder(worktree, force):
                await self._run(worktree.repository, "branch", "-D", worktree.branch)

    async def discard(self, worktree: Worktree) -> None:
        """Undo as much of `add` and `set_up` as was done. A branch that has moved since is left."""
        async with self.lock:
            await self._remove_folder(worktree, force=True)
            if await self._branch_tip(worktree.repository, worktree.branch) == worktree.base:
                await self._run(worktree.repository, "branch", "-D", worktree.branch)

    async def _remove_folder(self, worktree: Worktree, force: bool) -> bool:
        # The second --force overrides the lock that an interrupted `add` leaves.
        flags = ("--force", "--force") if force else ()
        await self._run(worktree.repository, "worktree", "remove", *flags, worktree.path)
        if force:
            await trio.to_thread.run_sync(shutil.rmtree, worktree.path, True)
        return not os.path.lexists(worktree.path)

    async def diff(self, cwd: str, base: str | None) -> tuple[str, bool]:
        """Diff the files, untracked too, against `base` or else HEAD. Return the patch and if it was cut."""
        root = await self._root(cwd)
        index = os.path.join(root, await self._git(root, "rev-parse", "--git-path", "index"))
        base = (
            base
            or await self._find_commit(root, "HEAD")
            or await self._git(root, "hash-object", "-t", "tree", "--stdin")
        )
        # Work on a copy of the index, since the agent uses the real index.
        with tempfile.TemporaryDirectory() as scratch:
            copy = os.path.join(scratch, "index")
            with suppress(FileNotFoundError):
                await trio.to_thread.run_sync(shutil.copy2, index, copy)
            await self._run(
                root, "add", "--intent-to-add", "--ignore-errors", ".", keep=0, GIT_INDEX_FILE=copy
            )
            plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
            outcome = await self._run(root, "diff", *plain, base, "--", keep=DIFF_BYTES, GIT_INDEX_FILE=copy)
        if outcome.status != 0:
            raise _invalid(f"`git diff` failed in {root}. ({clip(outcome.complaint, 500)})")
        return outcome.stdout.decode(errors="replace"), outcome.truncated
