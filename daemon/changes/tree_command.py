"""Fits a command to a worktree or a scratch tree, so that it uses that tree's code and dependencies.

Everything that runs a session's files goes through `in_tree`: the agent, set-up, checks and `exec`.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import trio
from attrs import evolve

from ...protocol.errors import StartFailed
from ...protocol.methods import Worktree
from ...providers.interface import Command
from ..git.command import Git
from .installs import with_own_packages, with_own_programs
from .moved_paths import PathMover
from .python_layer import Layer, Parent, activated, is_layer, is_own_environment
from .settings import Setup

#: These name the user's own places, even if a checkout holds them.
_NEVER_MOVED = ("HOME=", "XDG_", "TURNKEEPER_")
_USUAL_PLACE = Path(".venv")


def path_mover(git: Git, worktree: Worktree) -> PathMover:
    """For the tree that `git` is at. Call this, and use the result, in one of Trio's worker threads."""

    def is_ignored(checkout: str, path: str) -> bool:
        # Git gives no answer for a path that is beyond a link or in a submodule. Such a path stays too.
        return trio.from_thread.run(git.at(checkout).run, "check-ignore", "-q", "--", f"./{path}").status != 1

    return PathMover(git.cwd, worktree, is_ignored)


def _place_in_checkout(parent: Parent | None, mover: PathMover) -> Path | None:
    checkout = parent and mover.checkout_around(str(parent.prefix.parent))
    return parent.prefix.relative_to(checkout) if parent and checkout else None


def _layer(parent: Parent, place: Path | None, mover: PathMover) -> Path:
    """Make a layer, at `place` if nothing else is there, and return its folder."""
    folder = place and mover.tree / place
    if folder and is_own_environment(folder):
        return folder  # A tool such as uv has replaced the layer.
    if not folder or folder.resolve() != folder or (Parent.at(folder) and not is_layer(folder)):
        place = None
    (layer := Layer(parent, place or Path(parent.layer_name), mover)).make()
    return layer.prefix


def _with_own_python(
    env: Mapping[str, str], origin: str, setup: Setup, mover: PathMover
) -> Mapping[str, str]:
    parent = Parent.active_in(env)
    if parent and parent.prefix.is_relative_to(mover.tree):
        return env  # The caller works in this tree.
    place = _place_in_checkout(parent, mover)
    if setup.command:
        for made in filter(None, (place, _USUAL_PLACE)):
            if is_own_environment(mover.tree / made):
                return activated(env, mover.tree / made, parent)
        place = None  # The command may want that place for an environment of its own.
    elif place != _USUAL_PLACE and (usual := Parent.at(origin / _USUAL_PLACE)):
        # Makefiles and Poetry use a checkout's `.venv`, though it is not active.
        _layer(usual, _USUAL_PLACE, mover)
    return activated(env, _layer(parent, place, mover), parent) if parent else env


def _failed(git: Git, exc: OSError) -> StartFailed:
    return StartFailed(f"A Python environment could not be made in {git.cwd} ({exc}).")


async def variables_for_hooks(git: Git, worktree: Worktree, setup: Setup) -> Mapping[str, str]:
    """A landing's hooks get the tree's Python environment. Their other programs stay the user's own."""
    try:
        return await trio.to_thread.run_sync(
            lambda: _with_own_python(git.env, worktree.origin, setup, path_mover(git, worktree))
        )
    except OSError as exc:
        raise _failed(git, exc) from exc


async def in_tree(git: Git, worktree: Worktree, setup: Setup, command: Command) -> Command:
    """The command as it must run in the tree that `git` is at, whose Python environment this prepares."""

    def variables() -> dict[str, str]:
        mover = path_mover(git, worktree)
        env = _with_own_python(command.env, worktree.origin, setup, mover)
        if not ((active := Parent.active_in(env)) and active.is_isolated):
            env = with_own_packages(env, mover)
        env = with_own_programs(env, mover)
        return {
            name: value if f"{name}=".startswith(_NEVER_MOVED) else mover.move(value)
            for name, value in env.items()
        }

    if not os.path.isdir(git.cwd):
        return await git.confined(command)  # It will fail to start, and say why.
    try:
        return await git.confined(evolve(command, env=await trio.to_thread.run_sync(variables)))
    except OSError as exc:
        raise _failed(git, exc) from exc
