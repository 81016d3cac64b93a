"""Makes a worktree ready for work: a new one before its agent starts, or one whose folder is missing."""

import shutil
from contextlib import suppress

from attrs import evolve, frozen

from ...protocol import events
from ...protocol.errors import Invalid
from ...protocol.methods import Worktree
from ...providers.config.environment import Environment
from ..git import restore
from ..git.command import named, on_disk
from ..git.private_repository import PrivateRepository
from ..git.snapshots import Snapshot, take_snapshot
from ..git.status import read_status
from . import sharing, unaccepted
from .services import Workspaces
from .setup import set_up
from .transitions import Purpose
from .workspace import Workspace


@frozen
class Original:
    """What a fork's files come from."""

    session_id: str
    cwd: str
    worktree: Worktree | None
    #: One of its checkpoints. None stands for its files as they are.
    checkpoint: Snapshot | None


async def _put_in(
    workspaces: Workspaces, workspace: Workspace, source: PrivateRepository, files: Snapshot
) -> None:
    """Give a worktree that has just been checked out the files of a snapshot."""
    git, worktree = source.lent_to(workspace.git), workspace.worktree
    # An undo spares a file that is older than its snapshot. Here such a file is one that the work deleted.
    files = evolve(files, time=0)

    async def save_present(also: object) -> Snapshot:
        return await take_snapshot(git, await read_status(git), own_branch=worktree.branch)

    purpose = Purpose("set-up", workspace.session_id)
    async with workspaces.transitions.changing(workspace.repository, worktree.path, purpose) as transition:
        await (await restore.prepare(transition, source, files, worktree.branch, save_present)).complete({})


async def _copy_files(workspaces: Workspaces, workspace: Workspace, original: Original) -> Snapshot:
    source, files = workspace.checkpoints.repository, original.checkpoint
    if original.worktree:
        theirs = await workspaces.get(original.worktree, original.session_id)
        source = theirs.checkpoints.repository if files else source
        with on_disk("The fork's files could not be recorded"), suppress(FileNotFoundError):
            workspace.by_products.file.parent.mkdir(0o700, parents=True, exist_ok=True)
            shutil.copy(theirs.by_products.file, workspace.by_products.file)
        shared = None
        with suppress(Invalid):  # Some of the work cannot be recorded, which the fork's notice says.
            shared = None if files else (await theirs.take_work()).snapshot.commit
        await sharing.record(workspace.ledger, theirs.ledger, shared, both_ways=False)
    root = original.worktree.path if original.worktree else await workspace.git.at(original.cwd).root()
    await unaccepted.copy(workspaces, original.worktree or root, workspace.worktree)
    if files is None:
        git = source.lent_to(workspace.git.at(root))
        files = await take_snapshot(git, await read_status(git))
    on_own_branch = evolve(files, branch=workspace.worktree.branch, tip=files.head)
    await _put_in(workspaces, workspace, source, on_own_branch)
    return files


async def _set_up(
    workspaces: Workspaces, workspace: Workspace, environment: Environment, *sources: str
) -> list[str]:
    worktree = workspace.worktree
    async with workspace.by_products.watching():
        setup = workspaces.settings().setup_for(worktree)
        return await set_up(workspace.git, worktree, setup, environment, *sources)


async def prepare(
    workspaces: Workspaces, worktree: Worktree, environment: Environment, original: Original | None
) -> list[events.Notice]:
    notices = []
    async with workspaces.open(worktree, worktree.creator_id) as workspace:
        if original and (unrecorded := (await _copy_files(workspaces, workspace, original)).unrecorded):
            listed = named(f"{path} ({reason})" for path, reason in unrecorded.items())
            notices.append(events.Notice("warning", "Some files were not carried over", listed, "checkpoint"))
    sources = [original.worktree.path] if original and original.worktree else []
    for fault in await _set_up(workspaces, workspace, environment, *sources):
        notices.append(events.Notice("warning", "A submodule could not be checked out", fault, "submodule"))
    return notices


async def make_again(
    workspaces: Workspaces, workspace: Workspace, latest: Snapshot, environment: Environment
) -> None:
    repository = workspace.checkpoints.repository
    await repository.give_back(*latest.tracked_objects)
    await workspaces.worktrees.make_again(workspace.git, workspace.worktree, latest)
    # If the branch has moved since, the undo that follows saves that state first.
    if await workspace.git.find_commit("HEAD") == latest.head:
        await _put_in(workspaces, workspace, repository, latest)
    await _set_up(workspaces, workspace, environment)
