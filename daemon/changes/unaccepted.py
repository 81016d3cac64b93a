"""What jobs have done to a check's files in one checkout, that no check has cleared and nobody has accepted.

A later job answers for these changes as for its own, or else running a job twice would defeat the verdict.
A change is known by the file's contents. So it is found again in another session and after an undo, and no
longer once the file is edited, landed or committed.
"""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import astuple, define, evolve, field, frozen

from ...protocol.errors import StorageError
from ...protocol.methods import Worktree
from ..git.command import ABSENT, Changes, Git
from ..system.records import read_record, write_record
from .dependencies import written_at
from .services import Workspaces

_FORMAT = 1


@frozen
class Change:
    path: str
    #: The commit whose files the user had accepted at the time.
    head: str
    #: The file's object as the job left it. None if that is `head`'s: the job has made that commit, or has
    #: reverted an edit of the user's.
    version: str | None
    #: The file's mode and object beforehand.
    mode: str
    object: str
    #: The folder and the line of the one check that can clear the change.
    check: str
    job_id: str

    def is_in(self, head: str, differences: Changes) -> bool:
        """Whether the change is in the files that differ so from `head`."""
        version = version_of(self.path, differences)
        return version == self.version and (version is not None or head == self.head)


def version_of(path: str, differences: Changes) -> str | None:
    return differences[path].new.object if path in differences else None


@frozen
class Written:
    """An ignored file of the user's own. It is known by its absolute path and the time of its last write."""

    path: str
    time: float
    is_dependency: bool
    check: str


@define
class Record:
    changes: list[Change] = field(factory=list)
    written: list[Written] = field(factory=list)

    def still_written(self) -> list[Written]:
        """Those of `written` that nobody has written since."""
        return [one for one in self.written if written_at(one.path) == one.time]

    async def changes_in(self, git: Git, snapshot: str, head: str) -> list[Change]:
        differences = await git.differences(head, snapshot) if self.changes else {}
        found = [change for change in self.changes if change.is_in(head, differences)]
        # `git gc` removes an original that was never committed. The file in `head` then stands in for it.
        objects = await git.describe({change.object for change in found if change.mode != ABSENT})
        lost = {name for name, kind, *_ in objects if kind == "missing"}
        return [change for change in found if change.object not in lost] + [
            evolve(change, **differences[change.path].old._asdict())
            for change in found
            if change.object in lost and change.path in differences
        ]


def file_for(workspaces: Workspaces, checkout: Worktree | str) -> Path:
    """`checkout` is a session's worktree, or the root of the user's own."""
    if isinstance(checkout, Worktree):
        return workspaces.ledger_folder(checkout) / "unaccepted.json"
    name = hashlib.sha256(os.fsencode(os.path.realpath(checkout))).hexdigest()[:32]
    return workspaces.home.unaccepted / f"{name}.json"


def read(workspaces: Workspaces, checkout: Worktree | str) -> Record:
    file = file_for(workspaces, checkout)
    try:
        return read_record(file, Record, _FORMAT) if file.exists() else Record()
    except StorageError as exc:
        raise StorageError(f"{exc} To accept what earlier jobs did to the check, delete it.") from exc


@asynccontextmanager
async def editing(workspaces: Workspaces, checkout: Worktree | str) -> AsyncIterator[Record]:
    async with workspaces.lock(str(file := file_for(workspaces, checkout))):
        before = astuple(record := read(workspaces, checkout))
        yield record
        if astuple(record) != before:
            await write_record(file, record, _FORMAT)


async def copy(workspaces: Workspaces, source: Worktree | str, destination: Worktree) -> None:
    """The changes go where the files go."""
    async with editing(workspaces, destination) as record:
        record.changes = [*dict.fromkeys([*record.changes, *read(workspaces, source).changes])]


async def carry_through(workspaces: Workspaces, worktree: Worktree, merge: Changes) -> None:
    """A merge into a changed file is no edit of the user's, so the merged file is as unaccepted."""
    async with editing(workspaces, worktree) as record:
        record.changes += [
            evolve(change, version=merge[change.path].new.object)
            for change in record.changes
            if change.path in merge and merge[change.path].old.object == change.version
        ]
