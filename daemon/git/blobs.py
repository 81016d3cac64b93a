"""Stores a checkout's changed files as git objects, within limits on their size, and writes them out."""

import filecmp
import math
import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import define, field, frozen

from ..system.sandboxed_trees import beneath
from .command import ABSENT, EXECUTABLE, FILE, LINK, SUBMODULE, Entry, Git, nul_terminated, quoted
from .status import Status

USUAL_MODES = (0o644, 0o664, 0o755, 0o775)
#: Why a path is left out.
TOO_LARGE, UNREADABLE, REPOSITORY = "too large", "not readable", "a repository of its own"
PAST_THE_TOTAL = "past the checkpoint's total size"

#: Git refuses to check out a path with such a part.
_RESERVED = re.compile(r"(^|/)(\.git|git~1)[. ]*(/|$)", re.IGNORECASE)

#: By path: a file's `lstat` in brief, its object, and its verbatim object if it needs one.
Hashed: TypeAlias = dict[str, tuple[str, str, str | None]]


@frozen
class Limits:
    """In bytes."""

    file: float = math.inf
    total: float = math.inf


@define
class StoredFiles:
    entries: dict[str, Entry] = field(factory=dict)
    #: These three are as in `Snapshot`.
    unrecorded: dict[str, str] = field(factory=dict)
    modes: dict[str, int] = field(factory=dict)
    verbatim: dict[str, str] = field(factory=dict)


def changed_before(found: os.stat_result, moment: float) -> bool:
    """A file's time lags by up to a tick of the kernel's clock, or by seconds on some file systems."""
    return found.st_ctime + (2 if found.st_ctime.is_integer() else 0.01) < moment


def _examine(
    root: str, changed: Mapping[str, str | None], named: Collection[str], limits: Limits
) -> tuple[StoredFiles, dict[str, os.stat_result]]:
    """Sort the paths by what is on disk. Also return the files and links that are to be stored."""
    files, wanted = StoredFiles(), {}
    for path, mode in changed.items():
        found, readable = None, False
        if mode != ABSENT:
            with suppress(FileNotFoundError, NotADirectoryError), beneath(os.path.join(root, path)) as full:
                found, readable = os.lstat(full), os.access(full, os.R_OK)
        if found is None:
            files.entries[path] = Entry()
        elif mode == SUBMODULE:
            files.entries[path] = Entry(SUBMODULE)
        elif _RESERVED.search(path):
            files.unrecorded[path] = REPOSITORY
        elif not (stat.S_ISLNK(found.st_mode) or (stat.S_ISREG(found.st_mode) and readable)):
            files.unrecorded[path] = UNREADABLE
        elif found.st_size > limits.file:
            files.unrecorded[path] = TOO_LARGE
        else:
            wanted[path] = found
    total = 0
    # Tracked files and small ones are the likeliest to be work, so they count towards the total first.
    for path in sorted(wanted, key=lambda path: (changed[path] is None, wanted[path].st_size, path)):
        permissions = stat.S_IMODE(wanted[path].st_mode)
        if (total := total + wanted[path].st_size) > limits.total:
            total -= wanted.pop(path).st_size
            files.unrecorded[path] = PAST_THE_TOTAL
        elif stat.S_ISREG(wanted[path].st_mode) and (path in named or permissions not in USUAL_MODES):
            files.modes[path] = permissions
    return files, wanted


async def filters(git: Git, paths: Collection[str]) -> dict[str, str]:
    """Those of the paths that have a `filter` attribute, each with the filter's name."""
    if not paths:
        return {}
    fields = await git.fields("check-attr", "-z", "--stdin", "filter", stdin=nul_terminated(paths))
    values = zip(fields[::3], fields[2::3], strict=True)
    return {path: value for path, value in values if value not in ("unspecified", "unset")}


async def check_out(git: Git, paths: Collection[str], folder: Path) -> None:
    """Write these files of git's index into `folder`, converted as the `.gitattributes` in the index say."""

    async def attributes(*where: str) -> set[tuple[str, ...]]:
        fields = await git.fields("check-attr", "--all", *where, "-z", "--stdin", stdin=nul_terminated(paths))
        return set(zip(fields[::3], fields[1::3], fields[2::3], strict=True))

    async def write(git: Git, paths: Iterable[str]) -> None:
        options = ("--force", "--ignore-skip-worktree-bits", f"--prefix={folder}/", "-z", "--stdin")
        await git.output("checkout-index", *options, stdin=nul_terminated(paths))

    if not paths:
        return
    # Git prefers the rules on disk, so where those differ it is shown an empty checkout. The other files
    # are written from the real one, as a filter may be a script in it.
    differing = {path for path, _, _ in await attributes() ^ await attributes("--cached")}
    await write(git, set(paths) - differing)
    if differing:
        with git.with_empty_checkout() as apart:
            await write(apart, differing)


async def _altered(git: Git, paths: list[str]) -> list[str]:
    """The files that would come back changed from the objects that git's index has for them."""
    if not paths:
        return []
    with git.scratch_folder() as folder:
        await git.run("checkout-index", f"--prefix={folder}/", "-z", "--stdin", stdin=nul_terminated(paths))
        _, different, missing = await trio.to_thread.run_sync(filecmp.cmpfiles, git.cwd, folder, paths, False)
    return different + missing


async def _hash(git: Git, status: Status, paths: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Write the files as blobs. Return their objects, and verbatim ones where those lose bytes."""
    with git.with_settings({"core.safecrlf": "warn"}).scratch_index() as git:
        # Git converts a file's line endings only if the version in the index has been converted.
        await git.set_entries({path: status.indexed(path) for path in paths})
        adding = ("--add", "--replace", "--remove", "-z", "--stdin")
        added = await git.require("update-index", *adding, stdin=nul_terminated(paths))
        objects = {path: entry.object for path, entry in (await git.entries()).items()}
        regular = [path for path in objects if not os.path.islink(os.path.join(git.cwd, path))]
        with_filter = list(await filters(git, regular))
        # A filter that loses nothing may keep the content out of git on purpose, as encryption does.
        inexact = await _altered(git, with_filter)
        if added.output_tail:  # Git warns when its conversion of line endings cannot be reversed.
            inexact += set(regular).difference(with_filter)
        listing = b"".join(quoted(path) + b"\n" for path in inexact)
        options = ("-w", "--no-filters", "--stdin-paths")
        exact = await git.text("hash-object", *options, stdin=listing) if inexact else ""
    return objects, dict(zip(inexact, exact.split(), strict=True))


def _signatures(root: str, files: Mapping[str, os.stat_result]) -> dict[str, str]:
    """For each file, a text that changes when the file does, or the attributes that say how to store it."""
    rules = 0
    for path in {".gitattributes", *(path for path in files if path.endswith("/.gitattributes"))}:
        with suppress(OSError):
            rules += os.lstat(os.path.join(root, path)).st_ctime_ns
    return {path: f"{one.st_ino} {one.st_size} {one.st_ctime_ns} {rules}" for path, one in files.items()}


async def store_files(
    git: Git, status: Status, also: Collection[str], limits: Limits, hashed: Hashed
) -> StoredFiles:
    """Store the files that `status` shows as changed, and `also` these. Use `hashed`, and update it."""
    began, changed = time.time(), dict.fromkeys(also) | status.files
    files, found = await trio.to_thread.run_sync(_examine, git.cwd, changed, set(also), limits)
    for path in [path for path, entry in files.entries.items() if entry.mode == SUBMODULE]:
        del files.entries[path]
        # This reads no object, since `git` may have been given a store that lacks the submodule's.
        if commit := await git.at(os.path.join(git.cwd, path)).answer("rev-parse", "--verify", "HEAD"):
            files.entries[path] = Entry(SUBMODULE, commit)
    signatures = _signatures(git.cwd, found)
    known = {path: one for path, one in hashed.items() if signatures.get(path) == one[0]}
    if unknown := [path for path in found if path not in known]:
        objects, verbatim = await _hash(git, status, unknown)
        known |= {path: (signatures[path], object, verbatim.get(path)) for path, object in objects.items()}
    hashed.clear()
    for path, one in found.items():
        if path not in known:  # The file has just been deleted.
            files.entries[path] = Entry()
            continue
        regular = changed[path] or (EXECUTABLE if one.st_mode & stat.S_IXUSR else FILE)
        _, object, exact = known[path]
        files.entries[path] = Entry(LINK if stat.S_ISLNK(one.st_mode) else regular, object)
        if exact:
            files.verbatim[path] = exact
        if changed_before(one, began):
            hashed[path] = known[path]
    return files
