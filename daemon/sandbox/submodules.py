"""Gives a sandbox a read-only copy of each submodule that the user has checked out.

Outside, the worktree's submodules stay empty, so the daemon never meets a repository that an agent has made.

Bubblewrap must not mount on a path that an agent can swap for a link meanwhile. A mount point cannot be
renamed, so every folder on the way is made one, in every sandbox of the tree from the first on.
"""

import os
import secrets
from collections.abc import Collection, Iterator
from pathlib import Path

import trio
from attrs import evolve, field, frozen

from ...providers.confinement import Mount
from ..git.checkout_files import lineage, remove_tree
from ..git.command import Git, git_dir, is_checkout, on_disk
from ..git.sandboxed import safe_path
from ..system.records import read_record, write_record

_FORMAT = 1


@frozen
class _Mounted:
    #: By path: the commit that the tree's index has there, or nothing. No path is ever added.
    commits: dict[str, str] = field(factory=dict)


def _record(tree: str) -> Path:
    return git_dir(tree) / "sandbox/submodules.json"


def has_any(tree: str) -> bool:
    return _record(tree).exists()


def _is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


async def _in_index(git: Git, paths: Collection[str]) -> dict[str, str]:
    """The commit of each of the paths that is a submodule in git's index."""
    found = await git.submodules(*(f":(literal){path}" for path in paths)) if paths else {}
    return {path: commit for path, commit in found.items() if path in paths}


async def _filled(git: Git, checkout: str) -> dict[str, str]:
    """Those submodules of git's index that are checked out in `checkout`, each with its commit."""
    users = await git.at(checkout).submodules() if os.path.isfile(f"{checkout}/.gitmodules") else {}
    return await _in_index(git, [path for path in users if is_checkout(f"{checkout}/{path}")])


async def choose(git: Git, checkout: str) -> None:
    """Call this before anything has run in the tree that `git` is at. `checkout` is the user's."""
    if commits := await _filled(git, checkout):
        await write_record(_record(git.cwd), _Mounted(commits), _FORMAT)


async def _clone(git: Git, source: str, commit: str, copy: Path) -> bool:
    """False if the user's copy lacks the commit. Nothing is fetched."""
    if not is_checkout(source) or not await git.at(source).find_commit(commit):
        return False
    options = ("--quiet", "--no-checkout", "--dissociate", "--template=")
    await git.output("clone", *options, "--", source, str(copy))
    await git.at(copy).output("checkout", "--quiet", "--detach", commit)
    for path, inner in (await _filled(git.at(copy), source)).items():
        await _clone(git, f"{source}/{path}", inner, copy / path)
    return True


async def update(git: Git, checkout: str, store: Path) -> None:
    """See that `store` has a copy at each commit that the tree's index names now."""
    if not has_any(git.cwd):
        return
    old = read_record(_record(git.cwd), _Mounted, _FORMAT).commits
    now = await _in_index(git, old)
    commits = {path: now.get(path, "") for path in old if _is_plain_folder(f"{git.cwd}/{path}")}
    outside = evolve(git, cwd="/", sandbox=None, env={**git.env, "PATH": safe_path(git.env)})
    for path, commit in commits.items():
        if commit and not (store / commit).exists():
            draft = store / f"draft-{secrets.token_hex(6)}"
            with on_disk(f"The submodule {path} could not be copied"):
                store.mkdir(0o700, parents=True, exist_ok=True)
                try:
                    cloned = await _clone(outside, f"{checkout}/{path}", commit, draft)
                    if cloned and not (store / commit).exists():
                        draft.rename(store / commit)
                finally:
                    await trio.to_thread.run_sync(remove_tree, draft)
    if commits != old:
        await write_record(_record(git.cwd), _Mounted(commits), _FORMAT)


def mounts(tree: str, store: Path) -> Iterator[Mount]:
    commits = read_record(_record(tree), _Mounted, _FORMAT).commits if has_any(tree) else {}
    for path, commit in commits.items():
        if _is_plain_folder(place := f"{tree}/{path}"):
            yield from (Mount("write", f"{tree}/{above}", f"{tree}/{above}") for above in lineage(path)[1:])
            copy = store / commit
            yield Mount("read", place, str(copy)) if commit and copy.exists() else Mount("hide", place)
