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
_WHOLE_INDEX = {"core.splitIndex": "false", "index.sparse": "false"}


@frozen
class Comparison:
    git: Git
    base: str
    #: What `base` is, for a person to read.
    base_name: str
    #: What `base` is compared with. None stands for the files that git's index lists.
    commit: str | None = None

    async def diff(self, *options: str, paths: Sequence[str] = (), keep: int) -> Outcome:
        commits = filter(None, (self.base, self.commit))
        git = self.git.with_settings(_SETTINGS)
        outcome = await git.run("diff", *_PLAIN, *options, *commits, "--", *paths, keep=keep)
        if outcome.status != 0:
            raise git.failure("diff", outcome)
        return outcome


def line_counts(row: str) -> ChangedFile:
    """Read a row of `--numstat`. A binary file has no counts."""
    added, removed, path = row.split("\t", 2)
    if added == "-":
        return {"path": path, "added": None, "removed": None}
    return {"path": path, "added": int(added), "removed": int(removed)}


async def patch(comparison: Comparison, request: SessionDiff) -> Diff:
    form = ("--numstat", "-z", "--no-renames") if request.stat else _PATCH
    binary = ("--binary",) if request.exact and not request.stat else ()
    outcome = await comparison.diff(*form, *binary, keep=DIFF_BYTES)
    base, name = comparison.base, comparison.base_name
    diff: Diff = {"diff": "", "truncated": outcome.truncated, "base": base, "baseName": name}
    if request.stat:
        diff["files"] = list(map(line_counts, split_fields(outcome.stdout)))
    else:
        diff["diff"] = outcome.stdout.decode(errors="replace")
        if request.exact and diff["diff"].encode() != outcome.stdout:
            diff["diffBase64"] = base64.b64encode(outcome.stdout).decode()
    return diff


@asynccontextmanager
async def since(
    git: Git, base: str, name: str, instead: Mapping[str, Entry] = {}
) -> AsyncIterator[Comparison]:
    """Compare the files, untracked ones too, with `base`. `git` is at the checkout's root.

    The paths in `instead` count as those entries, whatever their files hold.
    """
    # Work on a copy of the index, since the agent uses the real index.
    with git.scratch_folder() as scratch:
        with suppress(FileNotFoundError):
            await trio.to_thread.run_sync(shutil.copy2, git_dir(git.cwd) / "index", scratch / "index")
        git = git.with_index(scratch / "index").with_settings(_WHOLE_INDEX)
        await git.run("add", "--intent-to-add", "--sparse", "--ignore-errors", ".", keep=0)
        if instead:
            await git.remove_entries(instead)
            await git.set_entries(instead)
            kept = nul_terminated(path for path, entry in instead.items() if entry.mode != ABSENT)
            await git.output("update-index", "--assume-unchanged", "-z", "--stdin", stdin=kept)
        yield Comparison(git, base, name)
