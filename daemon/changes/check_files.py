"""Finds which of a check's own files a job has changed: its tests, settings, scripts and dependencies."""

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import filterfalse, islice
from pathlib import Path

import trio
from attrs import frozen

from ...protocol.jobs import JobSettings
from ..git.checkout_files import existing_files, lineage
from ..git.command import ABSENT, Git
from ..git.status import read_status
from .check_scripts import Scripts, known
from .dependencies import edited_files, has_packages, period_of, written_at
from .python_layer import Parent, parent_of


def _matcher(patterns: Iterable[str] | None, folder: str, *, any_case: bool = False) -> Callable[[str], bool]:
    """Tells the paths that match a pattern, or are in a folder that does.

    As in `.gitignore`, a pattern with no slash but at its end matches anywhere. Others start at `folder`.
    """
    from wcmatch import glob  # A daemon that runs no check is spared its memory.

    flags, globs = glob.GLOBSTAR | glob.DOTGLOB | (glob.IGNORECASE if any_case else 0), list[str]()
    for pattern in (pattern.rstrip("/") for pattern in patterns or ()):
        below = posixpath.normpath(posixpath.join(glob.escape(folder), pattern.lstrip("/")))
        path = below if "/" in pattern else f"**/{pattern}"
        globs += (path, f"{path}/**")
    return glob.compile(globs, flags=flags, limit=0).match


@cache
def _is_known_as(kind: str) -> Callable[[str], bool]:
    return _matcher(known()[kind], "", any_case=True)


def _folder_of(cwd: str, git: Git) -> str:
    return os.path.relpath(os.path.realpath(cwd), os.path.realpath(git.cwd))


@frozen
class Changed:
    #: The check's files that differ, from the root.
    paths: list[str]
    #: If all of those are tests or their helpers: the added tests, which may need them as they are now.
    new_tests: list[str]


async def changed(git: Git, job: JobSettings, cwd: str, old: str, new: str) -> Changed:
    """Compare two trees. `git` is at the root, and the check runs in `cwd`."""
    differences = await git.differences(old, new)
    root, folder = os.path.realpath(git.cwd), _folder_of(cwd, git)

    def is_file(path: str) -> bool:
        return os.path.relpath(path, root) in differences or os.path.isfile(path)

    def read(path: str) -> str:
        shown = trio.from_thread.run(git.run, "cat-file", "blob", f"{old}:{os.path.relpath(path, root)}")
        return shown.stdout.decode("utf-8-sig", "replace")

    def sort_out() -> Changed:
        is_protected, is_unprotected = _matcher(job.protect, folder), _matcher(job.unprotect, folder)
        scripts = list(Scripts(is_file, read).of(job.until or "", os.path.realpath(cwd)))
        named = {os.path.relpath(path, root) for path in (*scripts, *map(os.path.realpath, scripts))}
        named = {path for path in differences if path in named or is_protected(path)}
        tests, helpers, settings = (
            set(filter(_is_known_as(kind), differences)) for kind in ("tests", "helpers", "settings")
        )
        added = {path for path, difference in differences.items() if difference.old.mode == ABSENT}
        found = ((named | tests) - added) | helpers | settings
        found = {path for path in found if not is_unprotected(path)}
        only_tests = found.isdisjoint(named | settings)
        return Changed(sorted(found), sorted((tests & added) - found - named) if only_tests else [])

    return await trio.to_thread.run_sync(sort_out) if differences else Changed([], [])


@frozen
class Ignored:
    """Changes that no tree shows."""

    settings: Sequence[str] = ()
    #: One file that was edited by hand, for each `node_modules` or Python environment that has any.
    #: A file outside the tree has its absolute path.
    dependencies: Sequence[str] = ()


def _package_folders(git: Git, ignored: list[str]) -> list[Path]:
    # A folder that ignores itself, as a Python environment does, is listed by its contents.
    folders = {Path(git.cwd, folder) for path in ignored for folder in lineage(path)}
    if not git.sandbox:  # The agent can also write to the user's own Python environment.
        active = Parent.active_in(git.env)
        shared = [*map(parent_of, filter(has_packages, folders)), active and active.prefix]
        folders |= {Path(prefix).resolve() for prefix in shared if prefix}
    return sorted(filter(has_packages, folders))


async def changed_but_ignored(
    git: Git, job: JobSettings, cwd: str, periods: Sequence[tuple[float, float]]
) -> Ignored:
    """A file counts if it was last written within one of the periods, each given by its start and end."""
    root, ignored = Path(git.cwd), (await read_status(git, ignored=True)).ignored

    def look() -> Ignored:
        is_unprotected, dependencies = _matcher(job.unprotect, _folder_of(cwd, git)), list[str]()
        for folder in _package_folders(git, ignored):
            edited = (path.removeprefix(f"{root}/") for path in edited_files(folder, periods))
            dependencies += islice(filterfalse(is_unprotected, edited), 1)
        named = (one for one in ignored if _is_known_as("helpers")(one) or _is_known_as("settings")(one))
        settings = filterfalse(is_unprotected, existing_files(git.cwd, named))
        return Ignored(
            [one for one in settings if period_of(written_at(root / one), periods) is not None], dependencies
        )

    return await trio.to_thread.run_sync(look)
