"""Makes a new worktree ready for work: its submodules, the ignored files to copy, and the set-up command."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import trio
from attrs import evolve

from ...protocol.errors import Refused, StartFailed
from ...protocol.methods import Worktree
from ...providers.config.environment import Environment
from ...providers.sandbox.files import pinned
from ..git.command import Git, is_checkout, on_disk
from ..system import run_program
from .node_modules import copy_node_modules
from .settings import Setup
from .tree_command import in_tree

#: An editable install writes one of these into its package, which cannot be imported without it.
#: Other ignored modules stay behind, since one such as `local_settings.py` may hold secrets.
_VERSION_MODULES = ("_version.py", "version.py", "__version__.py", "_version_generated.py", "_scm_version.py")
_FROM_FILES = {"protocol.file.allow": "always"}


async def _submodules(git: Git) -> dict[str, tuple[str, str]]:
    """The name and the commit of each submodule, by its path."""
    if not os.path.isfile(os.path.join(git.cwd, ".gitmodules")):
        return {}
    listed = await git.config(r"^submodule\..*\.path$", "--file", ".gitmodules")
    names = {path: key.removeprefix("submodule.").removesuffix(".path") for key, path in listed}
    # `.gitmodules` may name any path at all, so only those that the index has as submodules count.
    return {path: (names[path], commit) for path, commit in (await git.submodules()).items() if path in names}


async def _clone_submodule(git: Git, path: str, name: str, source: Git) -> None:
    """Clone from the user's copy, which needs no network and has the commits that were never pushed."""
    clone = git.at(os.path.join(git.cwd, path))
    from_source = git.with_settings(
        _FROM_FILES | {f"submodule.{name}.url": source.cwd, "submodule.active": "."}
    )
    outcome = await from_source.run("submodule", "update", "--checkout", "--", f":(literal){path}")
    if is_checkout(clone.cwd) and (url := await source.answer("remote", "get-url", "origin")):
        branches = "+refs/remotes/origin/*:refs/remotes/origin/*"
        await clone.with_settings(_FROM_FILES).output("fetch", "--quiet", "--prune", "origin", branches)
        await clone.output("remote", "set-url", "origin", "--", url)
    if outcome.status != 0:
        await _fetch_submodule(git, path)  # The user's copy lacks the commit.


async def _fetch_submodule(git: Git, path: str) -> None:
    await git.output("submodule", "update", "--init", "--checkout", "--", f":(literal){path}")


async def fill_submodules(git: Git, sources: Sequence[str]) -> list[str]:
    """Check out the empty submodules, except those that `sources` have left empty. Return what went wrong."""
    faults = []
    for path, (name, commit) in (await _submodules(git)).items():
        originals = [os.path.join(source, path) for source in sources]
        if is_checkout(os.path.join(git.cwd, path)):
            continue
        try:
            if filled := [git.at(one) for one in originals if is_checkout(one)]:
                having = [one for one in filled[:-1] if await one.find_commit(commit)]
                await _clone_submodule(git, path, name, [*having, filled[-1]][0])
            elif any(map(os.path.isdir, originals)):
                continue
            else:
                await _fetch_submodule(git, path)
            faults += await fill_submodules(git.at(os.path.join(git.cwd, path)), originals)
        except Refused as refusal:
            faults.append(f"{path}: {refusal}")
    return faults


async def move_submodule(git: Git, path: str, commit: str, sources: Sequence[str]) -> None:
    """Move a submodule that is checked out, with those in it, or else make an empty one's folder."""
    if git.sandbox or not is_checkout(folder := os.path.join(git.cwd, path)):
        with on_disk(f"The folder {path} could not be made"), pinned(git.cwd, Path(path), make=True):
            return
    own, originals = git.at(folder), [os.path.join(source, path) for source in sources]
    for remote in (*filter(is_checkout, originals), "origin"):
        if not await own.find_commit(commit):
            await own.with_settings(_FROM_FILES).run("fetch", "--no-recurse-submodules", remote, commit)
    await own.output("checkout", "--quiet", "--detach", commit)
    for inner, inner_commit in (await own.submodules()).items():
        await move_submodule(own, inner, inner_commit, originals)
    await fill_submodules(own, originals)


def _copy(source: str, destination: str, paths: Iterable[str]) -> None:
    for path in paths:
        copy = Path(destination, path)
        # A link in the worktree could lead anywhere, so nothing is written through one.
        if not path.endswith("/") and not os.path.lexists(copy) and copy.parent.resolve() == copy.parent:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(Path(source, path), copy, follow_symlinks=False)


async def _copy_ignored_files(git: Git, worktree: Worktree, setup: Setup) -> None:
    if not is_checkout(worktree.origin):
        return
    origin, paths = git.at(worktree.origin), []
    if setup.copy:
        paths = await origin.ignored("--", *(f":(glob){pattern}" for pattern in setup.copy))
    elif setup.copy is None and setup.command is None:
        ignored = list(map(Path, await origin.ignored("--directory")))
        await copy_node_modules(git, worktree, ignored, setup.timeout)
        modules = (path for path in ignored if path.name in _VERSION_MODULES)
        paths = [str(path) for path in modules if os.path.isdir(git.cwd / path.parent)]
    try:
        await trio.to_thread.run_sync(_copy, worktree.origin, git.cwd, paths)
    except OSError as exc:
        message = f"A file could not be copied ({exc}). Check `copy` under [worktrees] in config.toml."
        raise StartFailed(message) from exc


async def _run_setup_command(git: Git, worktree: Worktree, setup: Setup, environment: Environment) -> None:
    if setup.command:
        variables = {"TURNKEEPER_REPOSITORY": worktree.origin, "TURNKEEPER_BRANCH": worktree.branch}
        command = setup.command(environment)
        command = await in_tree(git, worktree, setup, evolve(command, env={**command.env, **variables}))
        outcome = await run_program.run(git.trees, command, git.cwd, setup.timeout)
        if outcome.status != 0:
            message = "The worktree's set-up command failed. Check `setup` under [worktrees] in config.toml."
            raise StartFailed(message, stderr=outcome.output_tail)


async def set_up(
    git: Git, worktree: Worktree, setup: Setup, environment: Environment, *sources: str
) -> list[str]:
    """Set up the checkout that `git` is at. Return why any submodule could not be filled.

    Submodules are cloned from the checkouts in `sources`, or else from the user's own.
    """
    git = evolve(git, env=environment.variables())  # Fetching a submodule may need the caller's SSH agent.
    # A sandboxed agent's `.gitmodules` could have git reach any host, so its sandbox mounts copies instead.
    faults = [] if git.sandbox else await fill_submodules(git, [*sources, worktree.origin])
    await _copy_ignored_files(git, worktree, setup)
    await _run_setup_command(git, worktree, setup, environment)
    return faults
