"""Changes as a patch that `git apply` takes, or as counts of lines."""

import base64
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import trio
from attrs import frozen

from ...protocol.limits import DIFF_BYTES
from ...protocol.methods import ChangedFile, Diff, SessionDiff
from ..system.run_program import Outcome
from .command import ABSENT, Entry, Git, git_dir, nul_terminated, split_fields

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
async def since(git: Git, base: Base | None, instead: Mapping[str, Entry] = {}) -> AsyncIterator[Comparison]:
    """Compare the files, untracked ones too, with `base` or else with HEAD. `git` is at the checkout's root.

    The paths in `instead` count as those entries, whatever their files hold.
    """
    base = base or Base(await git.find_commit("HEAD") or await git.empty_tree(), "HEAD")
    # Work on a copy of the index, since the agent uses the real index.
    with git.scratch_folder() as scratch:
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, git_dir(git.cwd) / "index", scratch / "index")
        git = git.with_index(scratch / "index").with_settings(
            {"core.splitIndex": "false", "index.sparse": "false"}
        )
        await git.run("add", "--intent-to-add", "--sparse", "--ignore-errors", ".", keep=0)
        if instead:
            await git.remove_entries(instead)
            await git.set_entries(instead)
            kept = nul_terminated(path for path, entry in instead.items() if entry.mode != ABSENT)
            await git.output("update-index", "--assume-unchanged", "-z", "--stdin", stdin=kept)
        yield Comparison(git, base)
