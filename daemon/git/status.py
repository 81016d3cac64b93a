"""Finds what differs in a checkout from its HEAD, without writing to its index."""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import trio
from attrs import define, field

from .command import Git, git_dir, nul_terminated, split_fields

#: Modes, as git writes them.
ABSENT, FILE, EXECUTABLE, LINK, SUBMODULE = "000000", "100644", "100755", "120000", "160000"

_OPTIONS = (
    *("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
    *("--untracked-files=all", "--ignore-submodules=none"),
)
# These apply to the copy of the index. The cache spares git from reading folders that have not changed.
_SETTINGS = {"core.splitIndex": "false", "core.untrackedCache": "true", "status.showUntrackedFiles": "all"}


@define
class Status:
    head: str | None = None
    branch: str | None = None
    #: The mode and object of each path whose entry in the index differs from HEAD.
    staged: dict[str, tuple[str, str]] = field(factory=dict)
    #: The mode of each file that differs from the index. It is None for an untracked file.
    files: dict[str, str | None] = field(factory=dict)
    #: The index's entries for each path with a conflict, each as "MODE OBJECT STAGE".
    conflicts: dict[str, list[str]] = field(factory=dict)
    #: The untracked repositories, and the submodules that have changes of their own.
    repositories: list[str] = field(factory=list)
    #: The files marked `--skip-worktree` or `--assume-unchanged`. Git does not say if they have changed.
    hidden: list[str] = field(factory=list)

    def read(self, line: str) -> None:
        match line.split(" ", {"1": 8, "u": 10, "#": 2, "?": 1}[line[0]]):
            case ["#", "branch.oid", head] if head != "(initial)":
                self.head = head
            case ["#", "branch.head", branch] if branch != "(detached)":
                self.branch = branch
            case ["?", path] if path.endswith("/"):
                self.repositories.append(path[:-1])
            case ["?", path]:
                self.files[path] = None
            case ["u", _, _, *modes, file_mode, base, ours, theirs, path]:
                stages = zip(modes, (base, ours, theirs), "123", strict=True)
                self.conflicts[path] = [" ".join(stage) for stage in stages if stage[0] != ABSENT]
                self.files[path] = file_mode
            case ["1", letters, submodule, _, index_mode, file_mode, _, index_object, path]:
                if letters[0] != ".":
                    self.staged[path] = index_mode, index_object
                if letters[1] != ".":
                    self.files[path] = file_mode
                if submodule[2:] != "..":
                    self.repositories.append(path)


def _copy_index(index: Path, cache: Path) -> Path:
    """Return a copy of the index. The copy is used again for as long as the index stays the same."""
    try:
        stat = index.stat()
    except FileNotFoundError:
        return cache / "no-index"
    copy = cache / f"index-{stat.st_ino}-{stat.st_ctime_ns}-{stat.st_size}"
    if not copy.exists():
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir()
        # The modification time is kept: git compares it with the files', to tell which entries to trust.
        Path(shutil.copy2(index, cache / "draft")).rename(copy)
    return copy


async def _hidden(git: Git, copy: Path) -> list[str]:
    listing = copy.with_suffix(".hidden")
    with suppress(FileNotFoundError):
        return split_fields(listing.read_bytes())
    entries = [entry for entry in await git.fields("ls-files", "-v", "-z") if entry[0] not in "HM"]
    paths = [entry[2:] for entry in entries]
    if copy.exists():
        (draft := copy.with_name("draft")).write_bytes(nul_terminated(paths))
        draft.rename(listing)
    return paths


async def read_status(git: Git, *, cached: bool = False) -> Status:
    """With `cached`, what git learns is kept for the next call. No two such calls may run at once."""
    folder, status = git_dir(git.cwd), Status()
    with ExitStack() as stack:
        cache = Path(folder if cached else stack.enter_context(tempfile.TemporaryDirectory()), "turnkeeper")
        copy = await trio.to_thread.run_sync(_copy_index, folder / "index", cache)
        git = git.with_variables(GIT_INDEX_FILE=str(copy))
        if cached:
            git = git.with_variables(GIT_OPTIONAL_LOCKS="1").with_settings(_SETTINGS)
        lines, hidden = await git.fields("status", *_OPTIONS), await _hidden(git, copy)

    def parse() -> None:
        for line in lines:
            status.read(line)
        # A marked file that is absent has been left out, as by a sparse checkout.
        status.hidden = [path for path in hidden if os.path.lexists(os.path.join(git.cwd, path))]

    await trio.to_thread.run_sync(parse)
    return status
