"""Tells work from by-products: the files that only `copy`, `setup` or a check made or changed.

What an undo leaves behind when it removes an ignore rule counts too. A by-product never lands, even if the
agent commits it. It becomes work once anyone edits it.
"""

import hashlib
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import define, field, frozen

from ...protocol.errors import Refused
from ...providers.sandbox.files import open_plain
from ..git.checkout_files import lineage
from ..git.command import ABSENT, Entry, Git
from ..git.status import Status, read_status
from ..system.records import read_record, write_record
from ..system.sandboxed_trees import beneath, stamp_of

_FORMAT = 1
#: How many of a file's contents are remembered, since an undo can bring an earlier one back.
_VERSIONS = 32


def _digest(path: str) -> str:
    with suppress(OSError), beneath(path) as safe:
        if os.path.islink(safe):
            return f"link {os.readlink(safe)}"
        with open_plain(safe) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return ""


def _object(entry: Entry | None) -> str:
    return entry.object if entry and entry.mode != ABSENT else ""


@define
class _File:
    #: The object that git had for the file beforehand. Empty for a new file.
    original: str
    digests: list[str] = field(factory=list)
    #: While this is the file's stamp, its digest is the last one.
    stamp: str = ""

    def is_at(self, path: str) -> bool:
        return stamp_of(path) == self.stamp != "" or _digest(path) in self.digests


@define
class _Record:
    files: dict[str, _File] = field(factory=dict)
    #: The folders that git ignored, or took for repositories. What each held at this time is a by-product.
    folders: dict[str, float] = field(factory=dict)
    #: When set-up last finished.
    set_up_at: float = 0
    #: While a program is being watched: the caller's name for the state of the work, and the changed paths.
    watching: str | None = None
    changed_before: list[str] = field(factory=list)

    def add(self, root: str, path: str, original: str = "") -> None:
        if path.endswith("/"):
            self.folders[path[:-1]] = time.time()
            return
        if path not in self.files or self.files[path].original != original:
            self.files[path] = _File(original)
        file, full = self.files[path], os.path.join(root, path)
        file.stamp = stamp_of(full)
        file.digests = [*dict.fromkeys([*file.digests, _digest(full)])][-_VERSIONS:]

    def folder_made(self, path: str) -> float:
        """The latest time of any of `folders` that holds the path, or else 0."""
        return max(self.folders.get(folder, 0) for folder in lineage(path))

    def has(self, root: str, path: str, original: str) -> bool:
        full = os.path.join(root, path)
        if file := self.files.get(path):
            return file.original == original and file.is_at(full)
        made = self.folder_made(path)
        return made > 0 and not original and os.path.lexists(full) and os.lstat(full).st_ctime <= made


def _listed(status: Status) -> set[str]:
    return {*status.changed, *status.ignored, *(f"{path}/" for path in status.repositories)}


@frozen
class ByProducts:
    #: Git, at the root of the worktree.
    _git: Git
    file: Path

    def _read(self) -> _Record:
        return read_record(self.file, _Record, _FORMAT) if self.file.exists() else _Record()

    @property
    def set_up_at(self) -> float:
        return self._read().set_up_at

    def has_any(self) -> bool:
        record = self._read()
        return bool(record.files or record.folders)

    def ever(self, paths: Iterable[str]) -> set[str]:
        """Those of the paths at which there has been a by-product."""
        record = self._read()
        return {path for path in paths if path in record.files or record.folder_made(path)}

    async def among(self, originals: Mapping[str, Entry]) -> dict[str, Entry]:
        """Those of the changed paths that are by-products. Each comes with its entry before the change."""

        def select() -> dict[str, Entry]:
            record, root = self._read(), self._git.cwd
            return {path: one for path, one in originals.items() if record.has(root, path, _object(one))}

        return await trio.to_thread.run_sync(select)

    async def add(self, paths: Iterable[str]) -> None:
        """These are new to git. A folder ends with a slash."""

        def added() -> _Record:
            record = self._read()
            for path in paths:
                record.add(self._git.cwd, path)
            return record

        await write_record(self.file, await trio.to_thread.run_sync(added), _FORMAT)

    @asynccontextmanager
    async def watching(self, turns: Callable[[], str] | None = None) -> AsyncIterator[None]:
        """Whatever changes during the block is a by-product. With no `turns`, the block is the set-up.

        `turns` names the turns that have begun in the worktree. If one begins meanwhile, nothing is recorded.
        """
        root, record, state = self._git.cwd, self._read(), turns() if turns else "set-up"
        listed = _listed(await read_status(self._git, ignored=True))
        # A check that a crash cut short runs again, and finds its own files there.
        if record.watching != state:
            record.watching, record.changed_before = state, sorted(listed)
            await write_record(self.file, record, _FORMAT)

        def examine() -> tuple[dict[str, str], set[str]]:
            stamps = {path: stamp_of(os.path.join(root, path)) for path in {*listed, *record.files}}
            intact = {path for path, file in record.files.items() if file.is_at(os.path.join(root, path))}
            return stamps, intact

        stamps, unedited = await trio.to_thread.run_sync(examine)

        def note_changes(status: Status) -> None:
            earlier = set(record.changed_before)
            for path in _listed(status):
                if path.endswith("/"):
                    if path not in earlier:
                        record.add(root, path)
                elif stamps.get(path) != stamp_of(os.path.join(root, path)):
                    if path in unedited:
                        record.add(root, path, record.files[path].original)
                    elif path not in earlier:
                        record.add(root, path, _object(status.committed.get(path)))

        try:
            yield
        finally:
            # Git fails if the program has removed the worktree.
            with trio.CancelScope(shield=True), suppress(Refused):
                if turns is None or turns() == state:
                    await trio.to_thread.run_sync(note_changes, await read_status(self._git, ignored=True))
                record.watching, record.changed_before = None, []
                record.set_up_at = record.set_up_at if turns else time.time()
                if self.file.exists():
                    await write_record(self.file, record, _FORMAT)
