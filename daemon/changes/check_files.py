"""Finds which of a check's own files a job has changed: its tests, settings, scripts and dependencies."""

import os
import posixpath
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from pathlib import Path

import trio
from attrs import frozen

from ...protocol.jobs import JobSettings
from ..git.checkout_files import existing_files, lineage
from ..git.command import ABSENT, Git
from ..git.status import read_status
from .check_scripts import Scripts, known
from .dependencies import edited_files, has_packages, written_at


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

    settings: list[str]
    #: One file that was edited by hand, for each `node_modules` or Python environment that has any.
    dependencies: list[str]


async def changed_but_ignored(
    git: Git, job: JobSettings, cwd: str, periods: list[tuple[float, float]]
) -> Ignored:
    """A file counts if it was last written within one of the periods, each given by its start and end."""
    root, ignored = Path(git.cwd), (await read_status(git, ignored=True)).ignored

    def look() -> Ignored:
        is_unprotected, (since, _) = _matcher(job.unprotect, _folder_of(cwd, git)), min(periods)

        def counts(path: str) -> bool:
            time = written_at(root / path)
            return not is_unprotected(path) and any(start < time <= end for start, end in periods)

        settings = (one for one in ignored if _is_known_as("helpers")(one) or _is_known_as("settings")(one))
        found = Ignored(list(filter(counts, existing_files(git.cwd, settings))), [])
        # A folder that ignores itself, as a Python environment does, is listed by its contents.
        for folder in sorted({root / folder for path in ignored for folder in lineage(path)}):
            if has_packages(folder):
                edited = (os.path.relpath(path, root) for path in edited_files(folder, since))
                found.dependencies.extend(islice(filter(counts, edited), 1))
        return found

    return await trio.to_thread.run_sync(look)
