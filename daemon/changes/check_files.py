"""Finds which of a check's own files differ between two trees: its tests, its settings and its scripts."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator

import trio
from attrs import frozen

from ...protocol.jobs import JobSettings
from ..git.command import ABSENT, Git
from .check_scripts import Scripts, known


def as_pathspecs(patterns: Iterable[str], magic: str, folder: str = "") -> Iterator[str]:
    """As in `.gitignore`, a pattern with no slash but at its end matches in any folder."""
    for pattern in (pattern.rstrip("/") for pattern in patterns):
        below = posixpath.join(re.sub(r"[*?[\\]", r"\\\g<0>", folder), pattern.lstrip("/"))
        path = posixpath.normpath(below) if "/" in pattern else f"**/{pattern}"
        if not path.startswith(".."):
            yield from (f":(top,glob{magic}){path}", f":(top,glob{magic}){path}/**")


@frozen
class Changed:
    #: The check's files that differ, from the root.
    paths: list[str]
    #: If all of those are tests or their helpers: the added tests, which may need them as they are now.
    new_tests: list[str]


async def changed(git: Git, job: JobSettings, cwd: str, old: str, new: str) -> Changed:
    """`git` is at the root, and the check runs in `cwd`."""
    if not (differences := await git.differences(old, new)):
        return Changed([], [])
    root, cwd = os.path.realpath(git.cwd), os.path.realpath(cwd)
    folder = os.path.relpath(cwd, root)

    async def matching(*pathspecs: str) -> set[str]:
        options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        return set(await git.fields("diff-tree", *options, old, new, "--", *pathspecs) if pathspecs else ())

    def is_file(path: str) -> bool:
        return os.path.relpath(path, root) in differences or os.path.isfile(path)

    def read(path: str) -> str:
        shown = trio.from_thread.run(git.run, "cat-file", "blob", f"{old}:{os.path.relpath(path, root)}")
        return shown.stdout.decode("utf-8-sig", "replace")

    scripts = await trio.to_thread.run_sync(lambda: list(Scripts(is_file, read).of(job.until or "", cwd)))
    named = {os.path.relpath(path, root) for path in (*scripts, *map(os.path.realpath, scripts))}
    named = (named & differences.keys()) | await matching(*as_pathspecs(job.protect or (), "", folder))
    tests, helpers, settings = [
        await matching(*as_pathspecs(known()[kind], ",icase")) for kind in ("tests", "helpers", "settings")
    ]
    added = {path for path, difference in differences.items() if difference.old.mode == ABSENT}
    found = ((named | tests) - added) | helpers | settings
    found -= await matching(*as_pathspecs(job.unprotect or (), "", folder))
    only_tests = found.isdisjoint(named | settings)
    return Changed(sorted(found), sorted((tests & added) - found - named) if only_tests else [])
