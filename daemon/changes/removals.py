"""Removes a deleted session's worktree, if that loses nothing. A note lets a restart finish the job."""

import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

import trio
from attrs import evolve

from ...protocol.convert import from_json, to_json
from ...protocol.errors import Refused, UnsavedWork
from ...protocol.methods import Deleted, Worktree
from ...protocol.text import dumps, loads
from ..git.checkout_files import remove_tree
from ..git.command import on_disk
from ..system.home_files import write_atomically
from . import migration, sharing, trash
from .ledger import Ledger
from .services import Workspaces
from .undone import may_have_undone, undone_work
from .unsaved import Found, examine, work_in_lost_folder
from .workspace import Workspace

logger = logging.getLogger(__name__)


def _read(note: Path) -> tuple[Worktree, str] | None:
    try:
        worktree = from_json(fields := loads(note.read_text("utf-8")), Worktree)
        return worktree, fields.get("sessionId") or worktree.creator_id
    except Exception as exc:  # cattrs raises many kinds of exception.
        logger.warning("Cannot read %s (%s), so a worktree may be left behind. Delete the file.", note, exc)
        return None


class Removals:
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._journal = workspaces.journal
        self._home = workspaces.home
        #: By session that is being deleted. Its environment goes with it, and git's filters need that.
        self._departing: dict[str, Workspace] = {}

    async def _workspace(self, worktree: Worktree, session_id: str) -> Workspace:
        return self._departing.get(session_id) or await self._workspaces.get(worktree, session_id)

    async def examine(self, worktree: Worktree, session_id: str, *, in_worktree: bool = True) -> Found:
        """Find the work that would be lost with the session and, if `in_worktree`, with its worktree."""
        if unfinished := self._workspaces.transitions.unfinished(session_id):
            return Found([unfinished])
        present = os.path.isdir(worktree.path)
        if not present and not os.path.isdir(worktree.repository):
            return Found([])
        try:
            workspace = await self._workspace(worktree, session_id)
            found = Found([])
            if in_worktree:
                found = await examine(workspace, self._journal.worktrees_apart_from(worktree))
            if self._journal.holds(session_id) and (not present or may_have_undone(self._home, session_id)):
                work = found.work + await work_in_lost_folder(workspace) + await undone_work(workspace)
                return evolve(found, work=work, commits=None)
        except (Refused, OSError) as exc:
            return Found([f"contents that git cannot vouch for: {exc}"])
        return found

    async def require_no_work(
        self, worktree: Worktree, session_id: str, *, force: bool, examined: bool = False
    ) -> None:
        """A caller that has `examined` the worktree has just found no work there."""
        # A session's checkpoints go with it even if the worktree stays for another session.
        alone = self._journal.working_in(worktree.path) == [session_id]
        must_look = not (force or examined)
        if must_look and (work := (await self.examine(worktree, session_id, in_worktree=alone)).summary):
            message = f"The worktree {worktree.path} has {work.rstrip('.')}."
            raise UnsavedWork(f"{message} Land the work, or delete by force.")
        if alone and os.path.isdir(worktree.repository):
            git = await self._workspaces.git_for(session_id, worktree.repository)
            await self._workspaces.worktrees.require_removable(git, worktree, force=force)

    def what_remains(self, worktree: Worktree, session_id: str) -> Deleted:
        remains = Deleted(worktreeKept=worktree.path) if os.path.lexists(worktree.path) else Deleted()
        if trashed := trash.describe(trash.folder_for(self._home.trash, worktree, session_id)):
            remains["trash"] = trashed
        return remains

    @asynccontextmanager
    async def owing(self, worktree: Worktree, session_id: str, *, force: bool) -> AsyncIterator[None]:
        """The block deletes the session. After it, remove the worktree if no session works there."""
        await self._workspaces.landings.stop(session_id)
        kept = trash.folder_for(self._home.trash, worktree, session_id)
        note = self._home.sessions / f"removal-{secrets.token_hex(6)}.json"
        workspace = None
        try:
            with suppress(Refused) if force or not os.path.isdir(worktree.repository) else nullcontext():
                workspace = await self._workspaces.get(worktree, session_id)
                if may_have_undone(self._home, session_id):
                    await trash.keep_undone_turns(workspace, kept)
                await trash.keep_sandboxed_commits(workspace, kept)
            with suppress(OSError):  # On a full disk, deleting must still work.
                text = dumps(to_json(worktree) | {"sessionId": session_id})
                await trio.to_thread.run_sync(write_atomically, note, text)
            yield
        except Refused:
            note.unlink(missing_ok=True)
            remove_tree(kept)
            raise
        try:
            if workspace:
                self._departing[session_id] = workspace
            await self._remove_if_unused(note, worktree, session_id, force=force)
        except Refused as refusal:
            cause = "The session is deleted, but not all of its worktree"
            message = f"{cause}. The daemon's next start tries again. {refusal}"
            raise Refused.of(refusal.reason, message) from None
        finally:
            self._departing.pop(session_id, None)

    async def resume(self) -> None:
        """Finish the noted removals. None is forced: the user may have worked in the worktree since."""
        for note in self._home.sessions.glob("removal-*.json"):
            try:
                if noted := _read(note):
                    with suppress(Refused):  # An earlier version's note leaves its refs to be removed too.
                        await migration.move_refs(await self._workspaces.get(*noted))
                    await self._remove_if_unused(note, *noted, force=False)
            except Exception:
                logger.exception("The removal noted in %s failed. The next start tries it again.", note)

    async def _remove_if_unused(
        self, note: Path, worktree: Worktree, session_id: str, *, force: bool
    ) -> None:
        async with self._workspaces.lock(worktree.path):  # A last checkpoint may be under way.
            if not self._journal.working_in(worktree.path):
                # The agent may have added work before it was stopped.
                found = Found([]) if force else await self.examine(worktree, session_id)
                if not found.work:
                    await self._remove(worktree, session_id, found, force=force)
            if not self._journal.holds(session_id):
                with on_disk("Its checkpoints could not be removed"):
                    await trio.to_thread.run_sync(remove_tree, self._home.sessions / session_id)
        note.unlink(missing_ok=True)

    async def _remove(self, worktree: Worktree, session_id: str, found: Found, *, force: bool) -> None:
        git, kept = self._workspaces.git, trash.folder_for(self._home.trash, worktree, session_id)
        try:
            git = (workspace := await self._workspace(worktree, session_id)).git
            await trash.keep_ignored_files(workspace, kept, found)
            await self._tell_children(workspace)
        except Refused:
            if not force and os.path.isdir(worktree.path):
                raise
        await self._workspaces.worktrees.remove(git, worktree)
        await self._forget(worktree)

    async def _tell_children(self, workspace: Workspace) -> None:
        """What they landed on the worktree's branch is now where the worktree has landed."""
        worktree, ledger = workspace.worktree, workspace.ledger
        for child in self._journal.worktrees_apart_from(worktree):
            if child.base_ref == f"refs/heads/{worktree.branch}" and (
                onward := (await ledger.standing("--ignore-missing", *ledger.branches())).last
            ):
                theirs = Ledger(workspace.repository, self._workspaces.ledger_folder(child), child.base)
                await theirs.follow(worktree.branch, onward)

    async def _forget(self, worktree: Worktree) -> None:
        folder = self._workspaces.ledger_folder(worktree)
        with on_disk("The record of its landings could not be removed"):
            await trio.to_thread.run_sync(sharing.bequeath, folder)
            await trio.to_thread.run_sync(remove_tree, folder)

    async def discard(self, worktree: Worktree) -> None:
        """Remove the worktree of a session whose creation failed."""
        git = await self._workspaces.git_at(worktree.repository, dict(self._workspaces.git.env))
        await self._workspaces.worktrees.discard(git, worktree)
        await self._forget(worktree)
