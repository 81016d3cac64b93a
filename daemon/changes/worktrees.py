"""Git worktrees for sessions: making one, making its folder again, and removing it."""

import os
import re
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve

from ...protocol.errors import Invalid
from ...protocol.methods import NewWorktree, Worktree
from ...protocol.text import clip
from ..git.checkout_files import lineage, remove_tree
from ..git.command import Git, common_dir, git_dir, on_disk
from ..git.refs import Move, moving
from ..git.snapshots import Snapshot
from ..system.sandboxed_trees import PREFIX, tree_around

_NAME = re.compile(r"\w[\w./-]{0,99}")


async def _find_repository(git: Git) -> tuple[str, str | None, bool]:
    """The repository's folder, the root of the checkout that `git` is in, and whether the first is bare."""
    questions = "--is-bare-repository", "--path-format=absolute", "--git-common-dir"
    in_bare, _, common = (await git.answer("rev-parse", *questions) or "").partition("\n")
    common = os.path.realpath(common)
    if in_bare == "true":
        return common, None, True
    if git_dir(root := await git.root()).samefile(common):
        return root, root, False
    # `root` is itself a worktree, and may be removed before the new one.
    if await git.at(common).answer("rev-parse", "--is-bare-repository") == "true":
        return common, root, True
    return os.path.dirname(common) if os.path.basename(common) == ".git" else root, root, False


def own_git_dir(repository: str, path: str) -> Path | None:
    """The git folder of the worktree at `path`, which git keeps for a while after that folder has gone.

    The worktree's `.git` file is not asked, since an agent could have made it name any folder.
    """
    records = common_dir(repository) / "worktrees"
    # Git gives it the worktree's name, less whatever a ref may not have. The id at the end always stays.
    exact = records / os.path.basename(path)
    for own in [exact] if exact.exists() else records.glob(f"*{path[-12:]}"):
        with suppress(FileNotFoundError):  # A crash may have left the folder half made, or half removed.
            link = os.fsdecode((own / "gitdir").read_bytes()).rstrip("\r\n")
            if link and os.path.realpath(own / os.path.dirname(link)) != os.path.realpath(path):
                continue  # The user has moved the worktree.
        return own
    return None


async def free_name(git: Git, stem: str) -> str:
    """The first of `stem`, `stem-2` and so on that is neither a branch nor a folder of branches."""
    git = git.at(tree_around(git.cwd) or git.cwd)
    branches = await git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
    taken = {name for branch in branches.split() for name in lineage(branch)}
    names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


async def _starting_point(git: Git, wanted: NewWorktree) -> tuple[str, str | None]:
    """The commit that the worktree begins at, and the ref that its work is measured against."""
    start = wanted.base or "HEAD"
    if not (commit := await git.find_commit(start)):
        raise Invalid(f"`{clip(start)}` names no commit in {git.cwd}. Make one, or give another base.")
    ref = await git.answer("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", start)
    ref = ref if ref and ref.startswith(("refs/heads/", "refs/remotes/")) else None
    if wanted.branch is None:
        if await git.branch_tip(wanted.name):
            advice = "Choose another name for the worktree, or work on that branch"
            raise Invalid(f"The branch `{wanted.name}` exists already. {advice}.", parameter="branch")
        return commit, ref
    if not (tip := await git.branch_tip(wanted.branch)):
        advice = "To begin at a remote branch, give it as the base of a new worktree"
        raise Invalid(f"There is no local branch `{clip(wanted.branch)}`. {advice}.")
    if checkout := await git.checkout_of(wanted.branch):
        raise Invalid(f"The branch `{wanted.branch}` is checked out in {checkout}. Leave it there first.")
    return tip, ref


class Worktrees:
    def __init__(self) -> None:
        #: Hold this lock from `plan` through `add`. Concurrent `git worktree` commands are not safe.
        self.lock = trio.Lock()

    async def plan(
        self, git: Git, wanted: NewWorktree, folder: Path, session_id: str, *, sandboxed: bool = False
    ) -> tuple[Worktree, str]:
        """The worktree that `add` would make, and the place in it that matches `git`'s. Changes nothing."""
        name, cwd, git = wanted.name, git.cwd, git.at(tree_around(git.cwd) or git.cwd)
        repository, root, bare = await _find_repository(git)
        if not _NAME.fullmatch(name) or await git.answer("check-ref-format", "--branch", name) is None:
            raise Invalid(f"`{clip(name)}` cannot name a worktree. Use a branch name such as `fix-login`.")
        base, base_ref = await _starting_point(git, wanted)
        label = re.sub(r"[^\w.-]+", "-", f"{os.path.basename(repository)[:24]}-{name[:32]}").lstrip(".")
        label = PREFIX + label if sandboxed else re.sub(f"^{PREFIX}-*", "sandboxed-", label)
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

    async def add(self, git: Git, worktree: Worktree) -> None:
        if worktree.existing_branch:
            arguments = ["--", worktree.path, worktree.branch]
        else:
            arguments = ["--no-track", "-b", worktree.branch, worktree.path, worktree.base]
        await git.at(worktree.repository).output("worktree", "add", "--quiet", *arguments)

    async def make_again(self, git: Git, worktree: Worktree, latest: Snapshot) -> None:
        """Make the missing folder again, with what git still has of it, or else at the snapshot's branch."""
        git = git.at(worktree.repository)
        async with self.lock:
            if own := own_git_dir(worktree.repository, worktree.path):
                with on_disk(f"{worktree.path} could not be made"):
                    os.makedirs(worktree.path)
                    Path(worktree.path, ".git").write_bytes(b"gitdir: %s\n" % os.fsencode(own))
                await git.at(worktree.path).output("checkout-index", "--all", "--index")
            elif await git.branch_tip(worktree.branch):
                await self.add(git, evolve(worktree, existing_branch=True))
            else:
                start = latest.tip or latest.head or worktree.base
                await self.add(git, evolve(worktree, existing_branch=None, base=start))

    async def require_removable(self, git: Git, worktree: Worktree, *, force: bool) -> None:
        """Refuse now what git would refuse half-way."""
        own = own_git_dir(worktree.repository, worktree.path)
        if own and (own / "locked").exists() and not force:
            raise Invalid(f"The worktree {worktree.path} is locked. Unlock it with git, or delete by force.")
        if not worktree.existing_branch:
            deletion = Move(f"refs/heads/{worktree.branch}", None, None)
            async with self.lock, moving(git, [deletion], "turnkeeper", rehearse=True):
                pass

    async def remove(self, git: Git, worktree: Worktree) -> None:
        """Remove the worktree and the branch that was made for it, whatever they hold."""
        git = git.at(worktree.repository)
        await self.remove_folder(worktree.repository, worktree.path)
        if os.path.isdir(git.cwd) and not worktree.existing_branch:
            async with self.lock:
                outcome = await git.run("branch", "-D", branch := worktree.branch)
            # The branch may have been renamed, or a person may have checked it out.
            if outcome.status != 0 and await git.branch_tip(branch) and not await git.checkout_of(branch):
                raise git.failure("branch", outcome)

    async def discard(self, git: Git, worktree: Worktree) -> None:
        """Undo as much of the worktree's creation as was done. A branch with commits of its own is left."""
        git, ref = git.at(worktree.repository), f"refs/heads/{worktree.branch}"
        # A fork's branch was moved by us, to commits that may be only in its original's checkpoints.
        last_move = await git.answer("log", "--walk-reflogs", "-1", "--format=%gs", ref, "--") or ""
        others = (worktree.base, f"--exclude={worktree.branch}", "--branches")
        if last_move.startswith("turnkeeper:") or await git.is_reachable(ref, *others):
            await self.remove(git, worktree)
        else:
            await self.remove_folder(worktree.repository, worktree.path)

    async def remove_folder(self, repository: str, path: str) -> None:
        """Remove a worktree's folder and git's record of it, as `git worktree remove --force` does."""
        with on_disk(f"{path} could not be removed"):
            await trio.to_thread.run_sync(remove_tree, path)
            if own := own_git_dir(repository, path):
                async with self.lock:
                    # Without this file git passes the record by, and so never meets it half removed.
                    (own / "gitdir").unlink(missing_ok=True)
                await trio.to_thread.run_sync(remove_tree, own)
