"""Remembers what git found in each worktree, for as long as none of the files that it looked at has changed.

Asking git takes tens of milliseconds for each worktree. Looking at the files' times takes no process.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import trio
from attrs import frozen

from ...protocol.methods import Worktree
from ..git.blobs import changed_before
from ..git.command import common_dir
from .unsaved import Found
from .worktrees import own_git_dir


@frozen
class _Places:
    #: Files and folders, each with all that is in it, but for the `skipped` paths.
    whole: list[str]
    skipped: Collection[str]
    #: Git replaces a ref by renaming, which its folder's time shows.
    refs: str

    def fingerprint(self) -> tuple[int, os.stat_result]:
        """A number that any change alters, and the entry that changed last."""
        found = [os.stat(folder) for folder, _, _ in os.walk(self.refs)]
        folders = [path for path in self.whole if os.path.isdir(path)]
        found += (os.stat(path) for path in self.whole if os.path.exists(path))
        while folders:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.path not in self.skipped:
                        found.append(entry.stat(follow_symlinks=False))
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
        return sum(one.st_ctime_ns for one in found), max(found, key=lambda one: one.st_ctime_ns)


def _places(worktree: Worktree, ledger: Path, found: Found) -> _Places:
    common, own = common_dir(worktree.repository), own_git_dir(worktree.repository, worktree.path)
    shared = (common / name for name in ("HEAD", "config", "info", "packed-refs", "reftable"))
    whole = [worktree.path, *found.nested, *map(str, (ledger, *shared, *filter(None, [own])))]
    skipped = {os.path.join(worktree.path, path.rstrip("/")) for path in found.ignored}
    return _Places(whole, skipped, str(common / "refs"))


@frozen
class _Finding:
    work: list[str]
    time: float
    places: _Places
    fingerprint: int


class Findings:
    def __init__(self) -> None:
        self._by_path: dict[str, _Finding] = {}

    async def recall(self, worktree: Worktree, seconds: float) -> list[str] | None:
        """The work that was found at most this long ago, if nothing has changed since."""
        if (known := self._by_path.get(worktree.path)) and time.time() - known.time < seconds:
            with suppress(OSError):
                if (await trio.to_thread.run_sync(known.places.fingerprint))[0] == known.fingerprint:
                    return known.work
        self.forget(worktree)
        return None

    async def remember(self, worktree: Worktree, ledger: Path, found: Found, began: float) -> None:
        """`began` is when git began to look."""
        with suppress(OSError):
            places = _places(worktree, ledger, found)
            fingerprint, newest = await trio.to_thread.run_sync(places.fingerprint)
            if changed_before(newest, began):
                self._by_path[worktree.path] = _Finding(found.work, began, places, fingerprint)

    def forget(self, worktree: Worktree) -> None:
        self._by_path.pop(worktree.path, None)
