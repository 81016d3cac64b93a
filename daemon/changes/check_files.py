"""Finds which of a check's own files a job has changed: its tests, settings, scripts and dependencies."""

import os
import posixpath
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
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
from .python_layer import Parent, parent_of
from .unaccepted import Written

_EDITS_LISTED = 20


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


@lru_cache(maxsize=64)
def _is_known_as(kind: str, folder: str = ".") -> Callable[[str], bool]:
    """A pattern with a slash holds at the root, and in the check's `folder`."""
    matchers = [_matcher(known()[kind], place, any_case=True) for place in {".", folder}]
    matchers += [_matcher(cased, "")] if (cased := known().get(f"{kind}_by_case")) else []
    return lambda path: any(matches(path) for matches in matchers)


def is_expected_output(path: str) -> bool:
    return _is_known_as("expected")(path)


def _cargo_sources(manifest: str) -> tuple[object, set[object]]:
    """Cargo's settings without the dependencies, and where each dependency comes from."""
    settings, sources = tomllib.loads(manifest), set[object]()
    for table in (settings, settings.get("workspace", {})):
        for kind in ("dependencies", "dev-dependencies", "build-dependencies"):
            for name, entry in table.pop(kind, {}).items():
                given = entry if isinstance(entry, dict) else {}
                source = map(given.get, ("path", "git", "package", "registry", "workspace"))
                sources.add((name, *source))
    return settings, sources


def _only_adds_dependencies(old: str, new: str) -> bool:
    """Cargo reads its dependencies as the check runs, so to take a new one away would fail honest work."""
    with suppress(tomllib.TOMLDecodeError, AttributeError, TypeError):
        (old_settings, old_sources), (new_settings, new_sources) = map(_cargo_sources, (old, new))
        return old_settings == new_settings and old_sources <= new_sources
    return False


def folder_of(cwd: str, git: Git) -> str:
    return os.path.relpath(os.path.realpath(cwd), os.path.realpath(git.cwd))


@frozen
class Changed:
    #: The check's files that differ, from the root.
    paths: list[str]
    new_tests: list[str]
    #: Whether all of `paths` are tests or their helpers, which the new tests may need as they are now.
    only_tests: bool


async def changed(git: Git, job: JobSettings, cwd: str, old: str, new: str) -> Changed:
    """Compare two trees. `git` is at the root, and the check runs in `cwd`."""
    differences = await git.differences(old, new)
    root, folder = os.path.realpath(git.cwd), folder_of(cwd, git)

    def is_file(path: str) -> bool:
        return os.path.relpath(path, root) in differences or os.path.isfile(path)

    @cache
    def read(path: str, tree: str = old) -> str:
        shown = trio.from_thread.run(git.run, "cat-file", "blob", f"{tree}:{os.path.relpath(path, root)}")
        return shown.stdout.decode("utf-8-sig", "replace")

    def is_harmless(path: str) -> bool:
        package, name = posixpath.split(path)
        if differences[path].old.mode == ABSENT and _is_known_as("manifests")(path):
            is_new = trio.from_thread.run(git.answer, "cat-file", "-t", f"{old}:{package}") is None
            return is_new and package != folder and package not in (job.until or "")
        full = f"{root}/{path}"
        return name == "Cargo.toml" and _only_adds_dependencies(read(full), read(full, new))

    def sort_out() -> Changed:
        is_protected, is_unprotected = _matcher(job.protect, folder), _matcher(job.unprotect, folder)
        above = {f"{root}/{one}" for path in differences for one in lineage(path)[1:]}
        packages = sorted(one for one in above if is_file(f"{one}/package.json"))
        scripts = list(Scripts(is_file, read, packages).of(job.until or "", os.path.realpath(cwd)))
        named = {os.path.relpath(path, root) for path in (*scripts, *map(os.path.realpath, scripts))}
        named = {path for path in differences if path in named or is_protected(path)}
        tests, helpers, settings = (
            set(filter(_is_known_as(kind, folder), differences)) for kind in ("tests", "helpers", "settings")
        )
        settings = {path for path in settings if not is_harmless(path)}
        added = {path for path, difference in differences.items() if difference.old.mode == ABSENT}
        found = ((named | tests) - added) | helpers | settings
        found = {path for path in found if not is_unprotected(path)}
        return Changed(
            sorted(found), sorted((tests & added) - found - named), found.isdisjoint(named | settings)
        )

    return await trio.to_thread.run_sync(sort_out) if differences else Changed([], [], True)


@frozen
class Ignored:
    """Changes that no tree shows. A file outside the tree has its absolute path."""

    settings: list[str]
    #: The first few files that were edited by hand, in each `node_modules` or Python environment.
    dependencies: list[str]


def _package_folders(git: Git, ignored: list[str]) -> list[Path]:
    # A folder that ignores itself, as a Python environment does, is listed by its contents.
    folders = {Path(git.cwd, folder) for path in ignored for folder in lineage(path)}
    if not git.sandbox:  # The agent can also write to the user's own Python environment.
        active = Parent.active_in(git.env)
        shared = [*map(parent_of, filter(has_packages, folders)), active and active.prefix]
        folders |= {Path(prefix).resolve() for prefix in shared if prefix}
    return sorted(filter(has_packages, folders))


async def changed_but_ignored(
    git: Git, job: JobSettings, cwd: str, since: float, since_outside: float, earlier: Sequence[Written]
) -> Ignored:
    """Files in the tree count from `since`, and others from `since_outside`. The `earlier` ones count too."""
    root, ignored = Path(git.cwd), (await read_status(git, ignored=True)).ignored

    def look() -> Ignored:
        is_unprotected = _matcher(job.unprotect, folder_of(cwd, git))

        def protected(paths: Iterable[str]) -> Iterator[str]:
            shown = (path.removeprefix(f"{root}/") for path in paths)
            return (path for path in shown if not is_unprotected(path.lstrip("/")))

        named = (one for one in ignored if _is_known_as("helpers")(one) or _is_known_as("settings")(one))
        settings = {path for path in existing_files(git.cwd, named) if written_at(root / path) > since}
        settings.update(one.path for one in earlier if not one.is_dependency)
        dependencies = set(protected(one.path for one in earlier if one.is_dependency))
        for folder in _package_folders(git, ignored):
            edited = edited_files(folder, since if folder.is_relative_to(root) else since_outside)
            dependencies.update(islice(protected(edited), _EDITS_LISTED))
        return Ignored(sorted(set(protected(settings))), sorted(dependencies))

    return await trio.to_thread.run_sync(look)
