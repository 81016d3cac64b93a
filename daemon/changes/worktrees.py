"""Git worktrees for sessions: making one, and removing it only when that loses nothing."""

import os
import re
import shutil
from pathlib import Path

import trio

from ...protocol.methods import NewWorktree, Worktree
from ...protocol.text import clip
from ..git.command import Git, invalid
from .bases import landing_ref
from .unsaved import work_at_risk

_NAME = re.compile(r"\w[\w./-]{0,99}")


async def _find_repository(git: Git) -> tuple[str, str | None, bool]:
    """The repository's folder, the root of the checkout that `git` is in, and whether the first is bare."""
    in_bare = await git.answer("rev-parse", "--is-bare-repository") == "true"
    root, common = None if in_bare else await git.root(), await git.common_dir()
    if root is None or await git.at(common).answer("rev-parse", "--is-bare-repository") == "true":
        return common, root, True
    # `root` may itself be a worktree, and be removed before the new one.
    return os.path.dirname(common) if os.path.basename(common) == ".git" else root, root, False


async def _starting_point(git: Git, wanted: NewWorktree) -> tuple[str, str | None]:
    """The commit that the worktree begins at, and the ref that its work is measured against."""
    start = wanted.base or "HEAD"
    if not (commit := await git.find_commit(start)):
        raise invalid(f"`{clip(start)}` names no commit in {git.cwd}. Make one, or give another base.")
    ref = await git.answer("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", start)
    ref = ref if ref and ref.startswith(("refs/heads/", "refs/remotes/")) else None
    if wanted.branch is None:
        if await git.branch_tip(wanted.name):
            advice = "Choose another name for the worktree (--branch works on an existing branch)"
            raise invalid(f"The branch `{wanted.name}` exists already. {advice}.")
        return commit, ref
    if not (tip := await git.branch_tip(wanted.branch)):
        advice = "To begin at a remote branch, give it as the base of a new worktree"
        raise invalid(f"There is no local branch `{clip(wanted.branch)}`. {advice}.")
    if checkout := await git.checkout_of(wanted.branch):
        raise invalid(f"The branch `{wanted.branch}` is checked out in {checkout}. Leave it there first.")
    return tip, ref


class Worktrees:
    def __init__(self, git: Git) -> None:
        self.git = git
        #: Hold this lock from `plan` through `add`. Concurrent `git worktree` commands are not safe.
        self.lock = trio.Lock()

    async def plan(
        self, wanted: NewWorktree, cwd: str, folder: Path, session_id: str
    ) -> tuple[Worktree, str]:
        """The worktree that `add` would make, and the place in it that matches `cwd`. Changes nothing."""
        name, git = wanted.name, self.git.at(cwd)
        repository, root, bare = await _find_repository(git)
        if not _NAME.fullmatch(name) or await git.answer("check-ref-format", "--branch", name) is None:
            raise invalid(f"`{clip(name)}` cannot name a worktree. Use a branch name such as `fix-login`.")
        base, base_ref = await _starting_point(git, wanted)
        label = re.sub(r"[^\w.-]+", "-", f"{os.path.basename(repository)[:24]}-{name[:32]}").lstrip(".")
        path = os.path.realpath(folder / f"{label}-{session_id}")
        below = os.path.relpath(os.path.realpath(cwd), root) if root else "."
        present = below != "." and await git.answer("cat-file", "-t", f"{base}:{below}") == "tree"
        worktree = Worktree(
            name,
            path,
            wanted.branch or name,
            base,
            repository,
            base_ref,
            existing_branch=wanted.branch is not None or None,
            checkout=root if bare else None,
        )
        return worktree, os.path.join(path, below) if present else path

    async def add(self, worktree: Worktree) -> None:
        if worktree.existing_branch:
            arguments = ["--", worktree.path, worktree.branch]
        else:
            arguments = ["--no-track", "-b", worktree.branch, worktree.path, worktree.base]
        await self.git.at(worktree.repository).output("worktree", "add", "--quiet", *arguments)

    async def work_at_risk(self, worktree: Worktree) -> str | None:
        return await work_at_risk(self.git, worktree)

    async def remove(self, worktree: Worktree, *, force: bool) -> None:
        """Remove the worktree and the branch made for it. Unless forced, both are kept if they hold work."""
        git = self.git.at(worktree.repository)
        async with self.lock:
            removable = force or not await self.work_at_risk(worktree)
            if removable and await self.remove_folder(worktree.repository, worktree.path, force=force):
                await git.run("update-ref", "-d", landing_ref(worktree))
                if not worktree.existing_branch:
                    await git.run("branch", "-D", worktree.branch)

    async def discard(self, worktree: Worktree) -> None:
        """Undo as much of the worktree's creation as was done. A branch with commits of its own is left."""
        git = self.git.at(worktree.repository)
        async with self.lock:
            await self.remove_folder(worktree.repository, worktree.path, force=True)
            # A fork's branch begins with commits that may be only in its original's checkpoints.
            others = (worktree.base, f"--exclude={worktree.branch}", "--branches", "--glob=refs/turnkeeper")
            own = await git.answer("rev-list", "-1", f"refs/heads/{worktree.branch}", "--not", *others, "--")
            if own == "" and not worktree.existing_branch:
                await git.run("branch", "-D", worktree.branch)

    async def remove_folder(self, repository: str, path: str, *, force: bool) -> bool:
        """Return whether the folder is gone. Hold the lock."""
        # Without one --force, git keeps any worktree that has submodules, or changes that have landed.
        # The second overrides a lock, such as the one that an interrupted `add` leaves.
        flags = ("--force", "--force") if force else ("--force",)
        await self.git.at(repository).run("worktree", "remove", *flags, path)
        if force:
            await trio.to_thread.run_sync(shutil.rmtree, path, True)
        return not os.path.lexists(path)
