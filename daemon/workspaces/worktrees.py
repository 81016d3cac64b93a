"""Git worktrees for sessions: making one, showing its work, and removing it only when that loses nothing."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve, frozen

from ...protocol.errors import Reason, Refused
from ...protocol.limits import DIFF_BYTES
from ...protocol.methods import NewWorktree, Worktree
from ...protocol.text import clip
from ...providers.config.command import inherited_environment, read_command
from ...providers.config.table import Table
from ...providers.interface import Command
from ...providers.process.manager import TreeManager
from ..system import run_program

_NAME = re.compile(r"\w[\w./-]{0,99}")
_GIT_SECONDS = 600
_SETUP_SECONDS = 600
_OUTPUT_BYTES = 65536
# A checkout's own files can be its hooks, and those must not run merely because a session was made.
_GIT = ("git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false")
_MISLEADING = re.compile("GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE)")


@frozen
class WorktreeSettings:
    folder: Path | None = None
    setup: Command | None = None
    setup_timeout: float = _SETUP_SECONDS

    @classmethod
    def read(cls, table: Table, config_folder: Path) -> "WorktreeSettings":
        folder, timeout = table.path("folder", config_folder), table.seconds("setup_timeout", _SETUP_SECONDS)
        setup = read_command(table, config_folder, "setup") if "setup" in table else None
        table.finish()
        return cls(folder, setup, timeout)


def _invalid(message: str) -> Refused:
    return Refused(Reason.INVALID_PARAMS, message)


class Worktrees:
    def __init__(self, trees: TreeManager) -> None:
        self._trees = trees
        #: Hold it from `plan` to `add`. Git's own bookkeeping of worktrees is not safe against itself.
        self.lock = trio.Lock()

    async def _try(
        self, cwd: str, *arguments: str, keep: int = _OUTPUT_BYTES, **variables: str
    ) -> run_program.Outcome:
        env = {
            name: value for name, value in inherited_environment().items() if not _MISLEADING.fullmatch(name)
        }
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **variables}
        return await run_program.run(
            self._trees, Command((*_GIT, *arguments), env), cwd, _GIT_SECONDS, keep=keep
        )

    async def _git(self, cwd: str, *arguments: str, fault: str = "", **variables: str) -> str:
        outcome = await self._try(cwd, *arguments, keep=_OUTPUT_BYTES, **variables)
        if outcome.status != 0:
            lead = fault if fault and outcome.status else f"`git {arguments[0]}` failed in {cwd}."
            raise _invalid(f"{lead} ({clip(outcome.complaint, 500)})")
        return os.fsdecode(outcome.stdout).removesuffix("\n")

    async def _root(self, cwd: str) -> str:
        return await self._git(cwd, "rev-parse", "--show-toplevel", fault=f"{cwd} is not in a git checkout.")

    async def _main_checkout(self, root: str) -> str:
        """`root` may itself be a worktree, and go before the one that is made from it."""
        common = os.path.realpath(os.path.join(root, await self._git(root, "rev-parse", "--git-common-dir")))
        return os.path.dirname(common) if os.path.basename(common) == ".git" else root

    async def _commit(self, cwd: str, name: str) -> str | None:
        found = await self._try(
            cwd, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"
        )
        return found.stdout.decode().strip() if found.status == 0 else None

    async def plan(
        self, wanted: NewWorktree, cwd: str, folder: Path, session_id: str
    ) -> tuple[Worktree, str]:
        """The worktree that `add` would make, and the place in it that matches `cwd`. Changes nothing."""
        name, root = wanted.name, await self._root(cwd)
        if (
            not _NAME.fullmatch(name)
            or (await self._try(root, "check-ref-format", "--branch", name)).status != 0
        ):
            raise _invalid(f"`{clip(name)}` cannot name a worktree. Use a branch name such as `fix-login`.")
        if await self._commit(root, f"refs/heads/{name}"):
            raise _invalid(f"The branch `{name}` exists already. Choose another name for the worktree.")
        if "\0" in (start := wanted.base or "HEAD") or not (base := await self._commit(cwd, start)):
            raise _invalid(f"`{clip(start)}` names no commit in {root}. Make one, or give another base.")
        repository = await self._main_checkout(root)
        label = re.sub(r"[^\w.-]+", "-", f"{os.path.basename(repository)[:24]}-{name[:32]}")
        path = os.path.realpath(folder / f"{label}-{session_id}")
        below = os.path.relpath(os.path.realpath(cwd), root)
        present = below != "." and (await self._try(root, "cat-file", "-t", f"{base}:{below}", keep=8)).stdout
        return Worktree(name, path, name, base, repository), os.path.join(
            path, below
        ) if present == b"tree\n" else path

    async def add(self, worktree: Worktree) -> None:
        arguments = ("--quiet", "--no-track", "-b", worktree.branch, worktree.path, worktree.base)
        await self._git(worktree.repository, "worktree", "add", *arguments)

    async def set_up(self, worktree: Worktree, settings: WorktreeSettings) -> None:
        if settings.setup:
            about = {"TURNKEEPER_REPOSITORY": worktree.repository, "TURNKEEPER_BRANCH": worktree.branch}
            command = evolve(settings.setup, env={**settings.setup.env, **about})
            outcome = await run_program.run(self._trees, command, worktree.path, settings.setup_timeout)
            if outcome.status != 0:
                message = (
                    "The worktree's set-up command failed. Check `setup` under [worktrees] in config.toml."
                )
                raise Refused(Reason.START_FAILED, message, outcome.complaint)

    async def work_at_risk(self, worktree: Worktree) -> str | None:
        """What removing it would destroy, in words."""
        present = os.path.isdir(worktree.path)
        if not present and not os.path.isdir(worktree.repository):
            return None
        try:
            status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
            if present and await self._git(worktree.path, *status):
                return "changes that are not committed"
            # With a detached HEAD, the worktree is all that holds its commits.
            tips = [await self._commit(worktree.repository, f"refs/heads/{worktree.branch}")]
            tips += [await self._commit(worktree.path, "HEAD")] if present else []
            # A branch that was only pushed is not merged, but a remote may be where the base came from.
            own, pushed = f"--exclude={worktree.branch}", f"--exclude=*/{worktree.branch}"
            others = ("--not", own, "--branches", "--tags", pushed, "--remotes", "--")
            if await self._git(worktree.repository, "rev-list", "-1", *filter(None, tips), *others):
                return "commits that no other branch has"
        except Refused as refusal:
            return f"contents that git cannot vouch for: {refusal}"
        return None

    async def remove(self, worktree: Worktree, *, force: bool) -> None:
        """With its branch. Unless forced, both are kept if they hold any work."""
        async with self.lock:
            if (force or not await self.work_at_risk(worktree)) and await self._remove_folder(
                worktree, force
            ):
                await self._try(worktree.repository, "branch", "-D", worktree.branch)

    async def discard(self, worktree: Worktree) -> None:
        """Undo as much of `add` and `set_up` as was done. A branch that has moved since is left."""
        async with self.lock:
            await self._remove_folder(worktree, force=True)
            if await self._commit(worktree.repository, f"refs/heads/{worktree.branch}") == worktree.base:
                await self._try(worktree.repository, "branch", "-D", worktree.branch)

    async def _remove_folder(self, worktree: Worktree, force: bool) -> bool:
        # Twice, for the lock that an interrupted `add` leaves.
        flags = ("--force", "--force") if force else ()
        await self._try(worktree.repository, "worktree", "remove", *flags, worktree.path)
        if force:
            await trio.to_thread.run_sync(shutil.rmtree, worktree.path, True)
        return not os.path.lexists(worktree.path)

    async def diff(self, cwd: str, base: str | None) -> tuple[str, bool]:
        """From `base`, or else HEAD, to the files as they are, new ones too; and whether it is cut short."""
        root = await self._root(cwd)
        index = os.path.join(root, await self._git(root, "rev-parse", "--git-path", "index"))
        base = (
            base
            or await self._commit(root, "HEAD")
            or await self._git(root, "hash-object", "-t", "tree", "--stdin")
        )
        # On a copy of the index, since the real one is the agent's to use.
        with tempfile.TemporaryDirectory() as scratch:
            copy = os.path.join(scratch, "index")
            with suppress(FileNotFoundError):
                await trio.to_thread.run_sync(shutil.copy2, index, copy)
            await self._try(
                root, "add", "--intent-to-add", "--ignore-errors", ".", keep=0, GIT_INDEX_FILE=copy
            )
            plain = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
            outcome = await self._try(root, "diff", *plain, base, "--", keep=DIFF_BYTES, GIT_INDEX_FILE=copy)
        if outcome.status != 0:
            raise _invalid(f"`git diff` failed in {root}. ({clip(outcome.complaint, 500)})")
        return outcome.stdout.decode(errors="replace"), outcome.truncated
