"""Makes a new session's worktree ready, before its agent starts."""

from attrs import evolve

from ...protocol import events
from ...protocol.methods import Worktree
from ...providers.config.environment import Environment
from ..changes.services import Workspaces
from ..changes.settings import WorktreeSettings
from ..changes.setup import set_up
from ..git.command import named
from ..git.snapshots import Snapshot


async def prepare(
    workspaces: Workspaces,
    worktree: Worktree,
    settings: WorktreeSettings,
    environment: Environment,
    files: Snapshot | None,
    original: Worktree | None,
) -> list[events.Notice]:
    """For a fork, `files` are what it begins with, and `original` is the worktree that they come from."""
    notices, setup = [], settings.setup_for(worktree)
    if files:
        async with workspaces.checkpoints.open(worktree, worktree.creator_id) as checkpoints:
            await checkpoints.restore(evolve(files, branch=worktree.branch, tip=files.head), None)
        if files.unrecorded:
            listed = named(f"{path} ({reason})" for path, reason in files.unrecorded.items())
            notices.append(events.Notice("warning", "Some files were not carried over", listed, "checkpoint"))
    sources = [original.path, worktree.origin] if original else [worktree.origin]
    for fault in await set_up(workspaces.git.at(worktree.path), worktree, setup, environment, *sources):
        notices.append(events.Notice("warning", "A submodule could not be checked out", fault, "submodule"))
    return notices
