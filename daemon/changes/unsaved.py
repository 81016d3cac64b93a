"""Finds the work that removing a worktree would destroy."""

import os
from collections.abc import Iterator
from pathlib import Path

import trio
from attrs import field, frozen

from ...protocol.methods import Worktree
from ..git.command import Git, common_dir, git_dir, named
from ..git.status import Status, read_status, unlike
from .checkpoints import LATEST
from .ledger import Standing
from .workspace import Workspace
from .worktrees import own_git_dir

#: How many commits are tried as the one that squashed a branch.
_SQUASH_CANDIDATES = 20


@frozen
class Found:
    #: Each describes some work that removing the worktree and its branch would destroy.
    work: list[str]
    #: With the ignored paths. None if git has not looked at the worktree.
    status: Status | None = None
    #: The folders of the checkouts inside the worktree.
    nested: list[str] = field(factory=list)
    #: HEAD, and the commits of its landings. None if the work depends on more than where the refs have those.
    commits: list[str] | None = None

    @property
    def summary(self) -> str | None:
        return ", and ".join(self.work) or None


async def _uncommitted(git: Git, status: Status, landed: str | None = None) -> set[str]:
    """The paths whose content is in neither HEAD nor the snapshot `landed`."""
    changed = status.changed | await unlike(git, status.hidden)
    only_staged = status.staged.keys() & status.files.keys()
    if landed and changed and status.head:
        # What was staged at the landing has been superseded by the files that landed.
        staged = await git.differences(status.head, f"{landed}^") if only_staged else {}
        superseded = {path for path in only_staged & staged.keys() if staged[path].new == status.staged[path]}
        since = await git.differences(status.head, landed)
        there = {path: staged[path].old for path in superseded}
        there |= {path: since[path].new for path in changed & since.keys()}
        changed -= there.keys() - await unlike(git, there)
        only_staged -= superseded
    return changed | only_staged | set(status.repositories)


async def _is_squashed_into(git: Git, tip: str, target: str) -> bool:
    """Whether one commit of `target` changed the branch's files just as merging the branch would have."""
    base = await git.answer("merge-base", tip, target)
    if not (net := await git.differences(base or tip, tip)):
        return False
    touched = net.keys() | await git.touched([f"{base}..{tip}"])
    commits = await git.text("rev-list", "--reverse", f"{tip}..{target}", "--", f":(literal){min(net)}")
    for commit in commits.split()[:_SQUASH_CANDIDATES]:
        tree, conflicts = await git.merge(f"{commit}^", tip)
        if not conflicts and touched.isdisjoint(await git.differences(tree, commit)):
            return True
    return False


async def _is_merged(workspace: Workspace, tip: str, holders: list[str], standing: Standing) -> bool:
    git, landed = workspace.repository, standing.snapshots
    if standing.reverted:  # The branch still has the commits, but not what they did.
        return await git.is_reachable(tip, *standing.reverted.earlier, *landed)
    if await git.is_reachable(tip, *holders, *landed):
        return True
    for target in await workspace.base_refs():
        # After a rebase or cherry-picks, the target has an equal patch for each commit.
        unpicked = await git.text("rev-list", "-1", "--cherry-pick", "--right-only", f"{target}...{tip}")
        if not unpicked or await _is_squashed_into(git, tip, target):
            return True
    return False


def nested_checkouts(root: str) -> list[str]:
    found = []
    for folder, folders, files in os.walk(root):
        if folder != root and (".git" in folders or ".git" in files):
            found.append(folder)
        folders[:] = [name for name in folders if name != ".git"]
    return found


def _submodule_repositories(folder: Path) -> Iterator[Path]:
    """The repositories in a `modules` folder. A submodule's name may have slashes, and submodules nest."""
    if (folder / "HEAD").is_file():
        yield folder
        yield from _submodule_repositories(folder / "modules")
    elif folder.is_dir():
        for child in folder.iterdir():
            yield from _submodule_repositories(child)


def _in_repository(git: Git, folder: Path) -> Git:
    # A submodule's repository names its checkout, and git refuses to run if that is gone.
    return git.at(folder).with_variables(GIT_DIR=str(folder), GIT_WORK_TREE=str(folder))


async def _keeps(git: Git, commit: str) -> bool:
    """Whether a ref leads to the commit. A local clone has its source's other objects too, as garbage."""
    # A tag does not stop the removal of another worktree's submodule, so there it keeps nothing.
    removable = any(folder.match("worktrees/*/modules") for folder in Path(git.cwd).parents)
    tags = ["--exclude=refs/tags/*"] if removable else []
    return await git.is_reachable(commit, *tags, "--all")


async def _has_own_commits(git: Git, copies: list[Git]) -> bool:
    """Whether the repository has commits that were not pushed, and that none of `copies` keeps."""
    tips = (await git.text("rev-list", "--no-walk", "--exclude=refs/tags/*", "--all")).split()
    unpushed = set((await git.text("rev-list", *tips, "--not", "--remotes")).split() if tips else ())
    for tip in unpushed.intersection(tips):
        if not any([await _keeps(copy, tip) for copy in copies]):
            return True
    return False


def _own_submodules(worktree: Worktree) -> Path | None:
    """Each worktree has its own copy of a submodule's repository, which is removed with it."""
    own = own_git_dir(worktree.repository, worktree.path)
    return own / "modules" if own and (own / "modules").exists() else None


async def _work_in_submodule_repositories(git: Git, worktree: Worktree) -> list[str]:
    if not (own := _own_submodules(worktree)):
        return []
    common = common_dir(worktree.repository)
    others = [folder / "modules" for folder in (common, *common.glob("worktrees/*")) if folder != own.parent]
    work = []
    for repository in _submodule_repositories(own):
        name = repository.relative_to(own)
        copies = [_in_repository(git, other / name) for other in others if (other / name).is_dir()]
        if await _has_own_commits(_in_repository(git, repository), copies):
            work.append(f"commits that only its submodule {name} has")
    return work


async def _work_in_nested_checkouts(git: Git, root: str, folders: list[str]) -> list[str]:
    """Submodules, clones and other worktrees count even inside a folder that git ignores."""
    work = []
    for folder in folders:
        nested, name = git.at(folder), os.path.relpath(folder, root)
        if await nested.answer("rev-parse", "--show-toplevel") != folder:
            continue  # Some tools leave an empty `.git` in their caches.
        if paths := await _uncommitted(nested, await read_status(nested)):
            work.append(f"changes that are not committed in {name} ({named(paths)})")
        if common_dir(folder).is_relative_to(root):
            lost = await _has_own_commits(nested, [git])
        else:
            is_worktree = (git_dir(folder) / "commondir").exists()
            elsewhere = ("--not", "--branches", "--tags", "--remotes")
            lost = is_worktree and bool(await nested.answer("rev-list", "-1", "HEAD", *elsewhere))
        if lost:
            work.append(f"commits that only {name} has")
    return work


def _holders(worktree: Worktree, *own_branches: str) -> list[str]:
    """Arguments of `rev-list`, for the refs that can hold the work once the worktree is gone."""
    # A pushed copy of a branch does not count as merged. Other remote branches may hold the base.
    kept = worktree.branch if worktree.existing_branch else None
    local = (f"--exclude={name}" for name in own_branches if name != kept)
    return [*local, "--branches", "--tags", *(f"--exclude=*/{name}" for name in own_branches), "--remotes"]


async def _work_in_files_and_commits(
    workspace: Workspace, status: Status, apart: list[Worktree]
) -> list[str]:
    git, worktree, work = workspace.git, workspace.worktree, []
    # A child's branch has this one's commits as its base, and so would never land them.
    targets = {worktree.base_ref, *workspace.ledger.branches()}
    passing = [
        one.branch for one in apart if not (one.existing_branch or f"refs/heads/{one.branch}" in targets)
    ]
    holders = [*(f"--exclude={name}" for name in passing), *_holders(worktree, worktree.branch)]
    standing = await workspace.ledger.standing(*holders, head=status.head)
    paths = await _uncommitted(git, status, *standing.snapshots)
    if workspace.by_products.ever(paths):
        paths -= (await workspace.find_by_products(status)).keys()
    if paths:
        work.append(f"changes that are not committed ({named(paths)})")
    tips = {status.head: holders}
    if status.branch != worktree.branch:
        # HEAD is detached, or on a branch that the agent has made or renamed.
        elsewhere = _holders(worktree, worktree.branch, *filter(None, [status.branch]))
        own_tip = await workspace.repository.branch_tip(worktree.branch)
        tips = {status.head: [*elsewhere, worktree.base], own_tip: holders}
    if not all([await _is_merged(workspace, tip, held, standing) for tip, held in tips.items() if tip]):
        work.append("commits that no other branch has")
    return work


async def examine(workspace: Workspace, apart: list[Worktree]) -> Found:
    """`apart` has the other sessions' worktrees that came from another branch."""
    git, root = workspace.repository, workspace.worktree.path
    status = await workspace.status() if workspace.has_folder else Status()
    nested = await trio.to_thread.run_sync(nested_checkouts, root)
    work = await _work_in_files_and_commits(workspace, status, apart)
    work += await _work_in_submodule_repositories(git, workspace.worktree)
    work += await _work_in_nested_checkouts(git, root, nested)
    if nested or not status.head or _own_submodules(workspace.worktree):
        return Found(work, status, nested)
    landed = (commit for one in workspace.ledger.landings() for commit in (one.result, one.revert) if commit)
    return Found(work, status, nested, [status.head, *landed])


async def work_in_lost_folder(workspace: Workspace) -> list[str]:
    """If the worktree's folder is missing, describe the work that only the checkpoints still have."""
    latest = None if workspace.has_folder else await workspace.checkpoints.get(LATEST)
    if not (latest and latest.head):
        return []
    git, holders = workspace.with_checkpoints, _holders(workspace.worktree, workspace.worktree.branch)
    standing = await workspace.ledger.standing(*holders, head=latest.head)
    paths = set(await git.differences(latest.head, latest.commit))
    if standing.last:
        paths &= (await git.differences(standing.last.snapshot, latest.commit)).keys()
    paths -= workspace.by_products.ever(paths)
    if not paths and await git.is_reachable(latest.head, "--all", *standing.snapshots):
        return []
    lost = named(paths) or "commits"
    return [f"a missing folder, with work only in its checkpoints ({lost}; `undo` makes the folder again)"]
