"""Changes as a patch that `git apply` takes, or as counts of lines."""

import base64
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import trio
from attrs import frozen

from ...protocol.limits import DIFF_BYTES
from ...protocol.methods import SessionDiff
from ...protocol.results import ChangedFile, Diff
from ..system.run_program import Outcome
from .command import Git, split_fields

# These override the settings that would make a patch unfit to apply.
_PLAIN = ("--no-color", "--no-ext-diff", "--no-textconv", "--submodule=short", "--no-relative")
_PATCH = ("--src-prefix=a/", "--dst-prefix=b/", "--unified=3")
_SETTINGS = {"diff.suppressBlankEmpty": "false", "diff.autoRefreshIndex": "true"}


@frozen
class Base:
    commit: str
    #: What the commit is, for a person to read.
    name: str


@frozen
class Comparison:
    git: Git
    base: Base
    #: What `base` is compared with. None stands for the files that git's index lists.
    commit: str | None = None

    async def diff(self, *options: str, paths: Sequence[str] = (), keep: int) -> Outcome:
        commits = filter(None, (self.base.commit, self.commit))
        git = self.git.with_settings(_SETTINGS)
        outcome = await git.run("diff", *_PLAIN, *options, *commits, "--", *paths, keep=keep)
        if outcome.status != 0:
            raise git.failure("diff", outcome)
        return outcome


def _changed_file(line: str) -> ChangedFile:
    added, removed, path = line.split("\t", 2)
    binary = added == "-"
    return {
        "path": path,
        "added": None if binary else int(added),
        "removed": None if binary else int(removed),
    }


async def patch(comparison: Comparison, request: SessionDiff) -> Diff:
    form = ("--numstat", "-z", "--no-renames") if request.stat else _PATCH
    binary = ("--binary",) if request.exact and not request.stat else ()
    base, outcome = comparison.base, await comparison.diff(*form, *binary, keep=DIFF_BYTES)
    diff: Diff = {"diff": "", "truncated": outcome.truncated, "base": base.commit, "baseName": base.name}
    if request.stat:
        diff["files"] = list(map(_changed_file, split_fields(outcome.stdout)))
    else:
        diff["diff"] = outcome.stdout.decode(errors="replace")
        if request.exact and diff["diff"].encode() != outcome.stdout:
            diff["diffBase64"] = base64.b64encode(outcome.stdout).decode()
    return diff


@asynccontextmanager
async def since(git: Git, base: Base | None) -> AsyncIterator[Comparison]:
    """Compare the files, untracked ones too, with `base` or else with HEAD."""
    git = git.at(await git.root())
    index = os.path.join(git.cwd, await git.text("rev-parse", "--git-path", "index"))
    if base is None:
        head = await git.find_commit("HEAD") or await git.text("hash-object", "-t", "tree", "--stdin")
        base = Base(head, "HEAD")
    # Work on a copy of the index, since the agent uses the real index.
    with tempfile.TemporaryDirectory() as scratch:
        git = git.with_variables(GIT_INDEX_FILE=(copy := os.path.join(scratch, "index")))
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, index, copy)
        await git.run("add", "--intent-to-add", "--ignore-errors", ".", keep=0)
        yield Comparison(git, base)
