"""Finds the work that removing a worktree would destroy."""

import os
from collections.abc import Iterator
from pathlib import Path

import trio

from ...protocol.errors import Refused
from ...protocol.limits import MIB
from ...protocol.methods import Worktree
from ..git.command import Git, git_dir, named
from ..git.snapshots import take_snapshot
from ..git.status import read_status
from .bases import base_refs, last_landing
from .undone import undone_work

#: How many commits are tried as the one that squashed a branch.
_SQUASH_CANDIDATES = 20


async def _uncommitted(git: Git, landed: str | None = None) -> set[str]:
    """The paths whose content is in neither HEAD nor the snapshot `landed`."""
    status = await read_status(git)
    if not (landed or status.hidden):
        return {*status.staged, *status.files, *status.repositories}
    # Without a landing, only the hidden files' content matters, and nothing large needs to be stored.
    snapshot = await take_snapshot(git, status, also=status.hidden, largest=float("inf") if landed else MIB)
    head = status.head or await git.text("hash-object", "-t", "tree", "--stdin")
    changed = set(await git.changes(head, snapshot.commit))
    if landed:
        changed.intersection_update(await git.changes(landed, snapshot.commit))
    only_staged = status.staged.keys() & status.files.keys()
    return changed | only_staged | snapshot.unrecorded.keys()


async def _is_squashed_into(git: Git, tip: str, target: str) -> bool:
    """Whether one commit of `target` changed the branch's files just as merging the branch would have."""
    if not (base := await git.answer("merge-base", tip, target)) or not (net := await git.changes(base, tip)):
        return False
    touched = set(await git.fields("log", "-z", "--format=", "--name-only", "--no-renames", f"{base}..{tip}"))
    commits = await git.text("rev-list", "--reverse", f"{tip}..{target}", "--", f":(literal){min(net)}")
    for commit in commits.split()[:_SQUASH_CANDIDATES]:
        merge = await git.merge(f"{commit}^", tip)
        if not merge.conflicts and (touched | net.keys()).isdisjoint(await git.changes(merge.tree, commit)):
            return True
    return False


async def _is_merged(git: Git, worktree: Worktree, tip: str, others: list[str]) -> bool:
    if not await git.text("rev-list", "-1", tip, *others):
        return True
    for target in await base_refs(git, worktree):
        # After a rebase or cherry-picks, the target has an equal patch for each commit.
        unpicked = await git.text("rev-list", "-1", "--cherry-pick", "--right-only", f"{target}...{tip}")
        if not unpicked or await _is_squashed_into(git, tip, target):
            return True
    return False


def _nested_checkouts(root: str) -> list[str]:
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
    return await git.answer("rev-list", "-1", commit, "--not", *tags, "--all", "--") == ""


async def _has_own_commits(git: Git, copies: list[Git]) -> bool:
    """Whether the repository has commits that were not pushed, and that none of `copies` keeps."""
    tips = (await git.text("rev-list", "--no-walk", "--exclude=refs/tags/*", "--all")).split()
    unpushed = set((await git.text("rev-list", *tips, "--not", "--remotes")).split() if tips else ())
    for tip in unpushed.intersection(tips):
        if not any([await _keeps(copy, tip) for copy in copies]):
            return True
    return False


async def _work_in_submodule_repositories(git: Git, worktree: Worktree) -> list[str]:
    """Each worktree has its own copy of a submodule's repository, which is removed with it."""
    common = Path(await git.common_dir())
    present = os.path.isdir(worktree.path)
    own = git_dir(worktree.path).resolve() if present else common / "worktrees" / Path(worktree.path).name
    others = [folder / "modules" for folder in (common, *common.glob("worktrees/*")) if folder != own]
    work = []
    for repository in _submodule_repositories(own / "modules"):
        name = repository.relative_to(own / "modules")
        copies = [_in_repository(git, other / name) for other in others if (other / name).is_dir()]
        if await _has_own_commits(_in_repository(git, repository), copies):
            work.append(f"commits that only its submodule {name} has")
    return work


async def _work_in_nested_checkouts(git: Git, root: str) -> list[str]:
    """Submodules, clones and other worktrees count even inside a folder that git ignores."""
    work = []
    for folder in await trio.to_thread.run_sync(_nested_checkouts, root):
        nested, name = git.at(folder), os.path.relpath(folder, root)
        if await nested.answer("rev-parse", "--show-toplevel") != folder:
            continue  # Some tools leave an empty `.git` in their caches.
        if paths := await _uncommitted(nested):
            work.append(f"changes that are not committed in {name} ({named(paths)})")
        if Path(await nested.common_dir()).is_relative_to(root):
            lost = await _has_own_commits(nested, [git])
        else:
            is_worktree = (git_dir(folder) / "commondir").exists()
            elsewhere = ("--not", "--branches", "--tags", "--remotes")
            lost = is_worktree and bool(await nested.answer("rev-list", "-1", "HEAD", *elsewhere))
        if lost:
            work.append(f"commits that only {name} has")
    return work


async def _find_work(git: Git, worktree: Worktree) -> list[str]:
    work, present = [], os.path.isdir(worktree.path)
    # A pushed copy of this branch does not count as merged. Other remote branches may hold the base.
    own, pushed = f"--exclude={worktree.branch}", f"--exclude=*/{worktree.branch}"
    others = [
        "--not",
        *([] if worktree.existing_branch else [own]),
        "--branches",
        "--tags",
        pushed,
        "--remotes",
    ]
    landed = await last_landing(git, worktree)
    saved = (
        landed.snapshot if landed and not await git.text("rev-list", "-1", landed.result, *others) else None
    )
    if present and (paths := await _uncommitted(git.at(worktree.path), saved)):
        work.append(f"changes that are not committed ({named(paths)})")
    # With a detached HEAD, only the worktree refers to its commits.
    head = await git.at(worktree.path).find_commit("HEAD") if present else None
    for tip in filter(None, {await git.branch_tip(worktree.branch), head}):
        if not await _is_merged(git, worktree, tip, [*others, *filter(None, [saved])]):
            work.append("commits that no other branch has")
            break
    if undone := await undone_work(git, worktree, worktree.creator_id):
        work.append(undone)
    work += await _work_in_submodule_repositories(git, worktree)
    return work + (await _work_in_nested_checkouts(git, worktree.path) if present else [])


async def work_at_risk(git: Git, worktree: Worktree) -> str | None:
    """Describe the work that removing the worktree would destroy. Return None if there is none."""
    if not os.path.isdir(worktree.path) and not os.path.isdir(worktree.repository):
        return None
    try:
        return ", and ".join(await _find_work(git.at(worktree.repository), worktree)) or None
    except (Refused, OSError) as exc:
        return f"contents that git cannot vouch for: {exc}"
