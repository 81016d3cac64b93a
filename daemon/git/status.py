"""Finds what differs in a checkout from its HEAD, without writing to its index."""

import os
import re
import shutil
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import trio
from attrs import define, field

from .command import ABSENT, Entry, Git, git_dir, split_fields

_OPTIONS = (
    *("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
    *("--untracked-files=all", "--ignore-submodules=none"),
)
# These apply to the copy of the index. The cache spares git from reading folders that have not changed.
_SETTINGS = {"core.splitIndex": "false", "core.untrackedCache": "true", "status.showUntrackedFiles": "all"}
#: What git keeps in its folder while each operation is unfinished. `git OPERATION --quit` forgets it.
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply/rebasing": "rebase",
    "MERGE_HEAD": "merge",
}
#: These are refs, and so are no files with reftable.
_UNFINISHED_REFS = {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
#: The versions of the latest indexes that were found to have no marked entry, as is usual.
_unmarked = deque[str](maxlen=1000)


@define
class Status:
    head: str | None = None
    branch: str | None = None
    #: The index's entry for each path at which the index differs from HEAD.
    staged: dict[str, Entry] = field(factory=dict)
    #: The mode of each file that differs from the index. It is None for an untracked file.
    files: dict[str, str | None] = field(factory=dict)
    #: HEAD's entry for each changed path that is tracked.
    committed: dict[str, Entry] = field(factory=dict)
    #: The index's entries for each path with a conflict, each as "MODE OBJECT STAGE".
    conflicts: dict[str, list[str]] = field(factory=dict)
    #: The untracked repositories, and the submodules that have changes of their own.
    repositories: list[str] = field(factory=list)
    #: The entries marked `--skip-worktree` or `--assume-unchanged`. Git does not say if their files changed.
    hidden: dict[str, Entry] = field(factory=dict)
    #: Only if asked for. A folder that is ignored as a whole ends with a slash.
    ignored: list[str] = field(factory=list)

    @property
    def changed(self) -> set[str]:
        return {*self.staged, *self.files}

    def indexed(self, path: str) -> Entry:
        """The index's entry for a changed or hidden path."""
        return self.staged.get(path) or self.committed.get(path) or self.hidden.get(path) or Entry()

    def read(self, line: str) -> None:
        match line.split(" ", {"1": 8, "u": 10, "#": 2, "?": 1, "!": 1}[line[0]]):
            case ["#", "branch.oid", head] if head != "(initial)":
                self.head = head
            case ["#", "branch.head", branch] if branch != "(detached)":
                self.branch = branch
            case ["!", path]:
                self.ignored.append(path)
            case ["?", path] if path.endswith("/"):
                self.repositories.append(path[:-1])
            case ["?", path]:
                self.files[path] = None
            case ["u", _, _, *modes, file_mode, base, ours, theirs, path]:
                stages = zip(modes, (base, ours, theirs), "123", strict=True)
                self.conflicts[path] = [" ".join(stage) for stage in stages if stage[0] != ABSENT]
                self.files[path], self.committed[path] = file_mode, Entry(modes[1], ours)
            case ["1", letters, submodule, head_mode, index_mode, file_mode, in_head, in_index, path]:
                self.committed[path] = Entry(head_mode, in_head)
                if letters[0] != ".":
                    self.staged[path] = Entry(index_mode, in_index)
                if letters[1] != ".":
                    self.files[path] = file_mode
                if submodule[2:] != "..":
                    self.repositories.append(path)


def _version(index: Path) -> str:
    """Differs for each index that git writes. The file ends with a checksum, unless that is turned off."""
    with suppress(OSError), index.open("rb") as file:
        stat = os.fstat(file.fileno())
        checksum = os.pread(file.fileno(), 20, stat.st_size - 20).hex()
        return f"{stat.st_dev}-{stat.st_ino}-{stat.st_ctime_ns}-{checksum}"
    return ""


def _copy_index(index: Path, copy: Path) -> None:
    """The copy's name has the index's version, so it is used again for as long as the index is the same."""
    if index.exists() and not copy.exists():
        shutil.rmtree(copy.parent, ignore_errors=True)
        copy.parent.mkdir()
        # The modification time is kept: git compares it with the files', to tell which entries to trust.
        Path(shutil.copy2(index, copy.with_name("draft"))).rename(copy)


async def _hidden(git: Git, version: str) -> list[str]:
    """The marked entries of the index, each as "TAG MODE OBJECT STAGE", a tab, and the path."""
    if version in _unmarked:
        return []
    entries = [entry for entry in await git.fields("ls-files", "-v", "--stage", "-z") if entry[0] not in "HM"]
    if version and not entries:
        _unmarked.append(version)
    return entries


async def read_status(git: Git, *, cache: Path | None = None, ignored: bool = False) -> Status:
    """What git learns is kept in the folder `cache` for the next call. No two calls may share one at once."""
    status, version = Status(), _version(index := git_dir(git.cwd) / "index")
    if cache:
        await trio.to_thread.run_sync(_copy_index, index, copy := cache / f"index-{version}")
        git = git.with_index(copy).with_variables(GIT_OPTIONAL_LOCKS="1").with_settings(_SETTINGS)
    outcome = await git.require("status", *_OPTIONS, f"--ignored={'matching' if ignored else 'no'}")
    hidden = await _hidden(git, version)

    def parse() -> None:
        for line in split_fields(outcome.stdout):
            status.read(line)
        # Git only warns of a folder that it cannot read, though there may be work in it.
        for path in re.findall(r"'(.+)/'", outcome.output_tail):
            if os.path.isdir(full := os.path.join(git.cwd, path)) and not os.access(full, os.R_OK | os.X_OK):
                status.files[path] = None
        for details, _, path in (entry.partition("\t") for entry in hidden):
            # A marked file that is absent has been left out, as by a sparse checkout.
            if os.path.lexists(os.path.join(git.cwd, path)):
                status.hidden[path] = Entry(*details.split()[1:3])

    await trio.to_thread.run_sync(parse)
    return status


async def unlike(git: Git, entries: Mapping[str, Entry]) -> set[str]:
    """The paths whose files differ from these entries. No object is written."""
    absent = {path for path, entry in entries.items() if entry.mode == ABSENT}
    found = {path for path in absent if os.path.isfile(full := Path(git.cwd, path)) or full.is_symlink()}
    if len(absent) < len(entries):
        with git.scratch_index() as scratch:
            await scratch.set_entries(entries)
            await scratch.run("update-index", "-q", "--refresh")
            found.update(await scratch.fields("diff-files", "--name-only", "-z"))
    return found


async def unfinished_operation(git: Git) -> str | None:
    """The git command that has stopped half-way in the checkout whose root `git` is at, such as "rebase"."""
    folder = git_dir(git.cwd)
    for name, operation in (_UNFINISHED | _UNFINISHED_REFS).items():
        if (folder / name).exists():
            return operation
    with suppress(FileNotFoundError):  # Between two commits of a range, only the list of the rest is there.
        return "revert" if (folder / "sequencer/todo").read_bytes().startswith(b"revert") else "cherry-pick"
    for name, operation in _UNFINISHED_REFS.items():
        if (folder / "reftable").exists() and await git.find_commit(name):
            return operation
    return None
