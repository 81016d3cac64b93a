"""Refuses a sandbox, before anything is made, wherever it could not hold."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import trio
from attrs import evolve

from ...protocol.errors import Invalid
from ...protocol.home import Home
from ...protocol.methods import Worktree
from ...providers.sandbox import bubblewrap, plan
from ..git.blobs import filters
from ..git.command import Git, named
from ..git.sandboxed import SETTINGS, failing_closed, without_drivers
from ..system.sandboxed_trees import tree_around
from .box import own_files


def is_in_repository(cwd: str) -> bool:
    """Git is not asked, since a failure of git must not pass for a plain folder, whose `.git` is writable."""
    here = Path(os.path.realpath(cwd))
    return any(
        any(os.path.isfile(folder / name) for name in (".git", ".git/HEAD"))
        or all((folder / name).exists() for name in ("HEAD", "objects", "refs"))
        for folder in (here, *here.parents)
    )


def worktree_name(title: str | None) -> str:
    return "-".join(re.findall(r"\w+", (title or "").lower()))[:40].strip("-") or "sandbox"


def with_trusted_origin(new: Worktree, source: Worktree | None) -> Worktree:
    """The daemon copies files and takes hooks from a worktree's origin, so that is never a sandboxed tree."""
    if source:
        new = evolve(new, repository=source.repository, checkout=source.checkout)
    if tree_around(new.origin):
        raise Invalid(f"{new.origin} was a sandbox's directory. Start the session in your own checkout.")
    return new


async def require_possible(cwd: str, home: Home, caller: Mapping[str, str], *, in_worktree: bool) -> None:
    def check() -> None:
        with failing_closed():
            bubblewrap.probe()
            plan.check_directory(os.path.realpath(cwd), own_files(home), caller, writable=not in_worktree)

    await trio.to_thread.run_sync(check)


async def require_plain_repository(git: Git) -> None:
    """`git` is at the root of the user's checkout. A filter may run the tree's files, so it is off there."""
    drivers = without_drivers(dict(await git.config(SETTINGS)))
    off = {name.removeprefix("filter.").rpartition(".")[0] for name in drivers if name.startswith("filter.")}
    filtered = await filters(git, await git.fields("ls-files", "-z")) if off else {}
    if paths := [path for path, name in filtered.items() if name in off]:
        cause = f"The sandbox cannot hold files that go through a filter of your own ({named(paths)})"
        raise Invalid(f"{cause}. Use --worktree without it.")
