"""Hands over the submodule commits that a landing refers to, since each worktree has its own submodules."""

import os

from ...protocol.errors import Invalid
from .command import SUBMODULE, Changes, Git, is_checkout

# Only version 2 of the protocol lets any commit be fetched by its id.
_SETTINGS = {"protocol.file.allow": "always", "protocol.version": "2"}
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")


async def hand_over_commits(source: Git, destination: str, changes: Changes) -> None:
    """Fetch into `destination`'s submodules the unpushed commits that the changes refer to."""
    for path, entry in changes.items():
        own, copy = source.at(os.path.join(source.cwd, path)), source.at(os.path.join(destination, path))
        commit = entry.new.object
        if entry.new.mode != SUBMODULE or not is_checkout(own.cwd) or not await own.find_commit(commit):
            continue
        if await own.text("rev-list", "-1", commit, "--not", "--remotes"):
            if not is_checkout(copy.cwd):
                cause = f"The work needs the commit {commit[:12]}, which only the submodule {own.cwd} has"
                raise Invalid(f"{cause}. Push it, or check out that submodule in {copy.cwd}, and land again.")
            refspec = f"{commit}:refs/turnkeeper/landed/{commit}"
            await copy.with_settings(_SETTINGS).output(*_FETCH, own.cwd, refspec)
        await hand_over_commits(own, copy.cwd, await own.differences(await own.empty_tree(), commit))
