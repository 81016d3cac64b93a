"""What jobs have done to a check's files, that no check has cleared and nobody has accepted.

A later job answers for these changes as for its own, or else running a job twice would defeat the verdict.
A change is known by the file's contents, and is recorded for the whole repository. So it is found again in
a fork, in another session and after an undo, and no longer once the file is edited, landed or committed.
"""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import define, evolve, field, frozen

from ..git.command import ABSENT, Changes, Entry, Git, common_dir
from ..system.records import read_record, write_record
from .services import Workspaces

_FORMAT = 1
#: A record keeps this many of its latest changes, and as many periods.
_KEPT = 10_000


@frozen
class Change:
    path: str
    #: The file as the job left it: see `Versions`.
    version: str
    #: The file's mode and object beforehand.
    mode: str
    object: str
    #: Only this check can clear the change.
    check: str
    job_id: str


@frozen
class Period:
    """A job's time in the user's own checkout. An ignored file is known only by when it was written."""

    checkout: str
    check: str
    start: float
    end: float


@frozen
class Versions:
    """Names the version of each file in a snapshot."""

    _checkout: str
    #: The commit whose files the user has accepted, and how the snapshot differs from it.
    _accepted: str
    differences: Changes

    @classmethod
    async def of(cls, git: Git, snapshot: str, accepted: str) -> "Versions":
        return cls(git.cwd, accepted, await git.differences(accepted, snapshot))

    def __getitem__(self, path: str) -> str:
        if difference := self.differences.get(path):
            return " ".join(difference.new)
        # The job has committed its change, or has reverted an edit of the user's. That concerns
        # this checkout alone, and only until the user's next commit or landing.
        return f"{self._accepted} {self._checkout}"


@define
class Record:
    changes: list[Change] = field(factory=list)
    periods: list[Period] = field(factory=list)

    async def changes_in(self, git: Git, snapshot: str, accepted: str, *also_accepted: str) -> list[Change]:
        """The changes that the snapshot has, but for those that the user's commits have taken up."""
        if not self.changes:
            return []
        versions = await Versions.of(git, snapshot, accepted)
        found = [change for change in self.changes if change.version == versions[change.path]]
        for commit in {*also_accepted} - {accepted} if found else ():
            taken_up = versions.differences.keys() - await git.differences(commit, snapshot)
            found = [change for change in found if change.path not in taken_up]
        # `git gc` removes an original that was never committed. The accepted file then stands in for it.
        objects = await git.describe({change.object for change in found if change.mode != ABSENT})
        lost = {name for name, kind, *_ in objects if kind == "missing"}
        return [change for change in found if change.object not in lost] + [
            evolve(change, **versions.differences[change.path].old._asdict())
            for change in found
            if change.object in lost and change.path in versions.differences
        ]


def originals(changes: list[Change]) -> dict[str, Entry]:
    return {change.path: Entry(change.mode, change.object) for change in changes}


def _file(workspaces: Workspaces, checkout: str) -> Path:
    name = hashlib.sha256(os.fsencode(common_dir(checkout))).hexdigest()[:32]
    return workspaces.home.unaccepted / f"{name}.json"


def read(workspaces: Workspaces, checkout: str) -> Record:
    return read_record(file, Record, _FORMAT) if (file := _file(workspaces, checkout)).exists() else Record()


@asynccontextmanager
async def editing(workspaces: Workspaces, checkout: str) -> AsyncIterator[Record]:
    async with workspaces.lock(str(file := _file(workspaces, checkout))):
        record = read(workspaces, checkout)
        before = Record([*record.changes], [*record.periods])
        yield record
        if record != before:
            await write_record(file, Record(record.changes[-_KEPT:], record.periods[-_KEPT:]), _FORMAT)
