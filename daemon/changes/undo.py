"""Undo and redo: restores a checkpoint, and tells every agent that works in the worktree."""

from collections.abc import Iterator, Mapping

from attrs import evolve

from ...protocol import events
from ...protocol.convert import to_json
from ...protocol.errors import Busy, NotFound, Refused, UnsavedWork
from ...protocol.methods import Restored, SessionRedo, SessionUndo, Unrecorded
from ..git.command import named
from ..git.snapshots import Snapshot
from .access import Sessions, open_workspace, require_no_turn
from .checkpoints import LATEST
from .landing import REASON
from .new_worktree import make_again
from .timeline import Point, Timeline
from .transitions import Message, Purpose
from .workspace import Workspace


def _needs_force(cause: str) -> Refused:
    return UnsavedWork(f"{cause}. Doing it by force can be reversed.", parameter="force")


def left_out(reasons: Mapping[str, str]) -> list[Unrecorded]:
    return [{"path": path, "reason": reason} for path, reason in sorted(reasons.items())]


def _target(timeline: Timeline, request: SessionUndo | SessionRedo) -> Point:
    match request:
        case SessionRedo():
            return timeline.next_redo()
        case SessionUndo(turn=int(turn)):
            return timeline.before(turn)
        case SessionUndo(to=str(name)):
            return timeline.named(name)
    return timeline.next_undo()


def _require_quiet(sessions: Sessions, session_id: str) -> None:
    require_no_turn(sessions, session_id)
    for id in sessions.in_same_worktree(session_id):
        is_at_work = (job := sessions.get(id).job) and job.state in ("running", "checking", "landing")
        if is_at_work or sessions.workspaces.landings.is_under_way(id):
            raise Busy("A job or a landing is under way. Wait for that, or cancel it.")


async def _require_no_landing_since(workspace: Workspace, target: Snapshot) -> None:
    """Another session, such as a child, may have landed on this worktree's branch."""
    git = workspace.checkpoints.repository.lent_to(workspace.repository)
    ref = f"refs/heads/{workspace.worktree.branch}"
    options = ("--walk-reflogs", "--format=%H %gs", f"--grep-reflog={REASON}", "--no-show-signature")
    for row in (await git.answer("log", *options, ref, "--") or "").splitlines():
        commit, _, reason = row.partition(" ")
        if target.tip and await git.is_ancestor(commit, target.tip):
            return
        if await git.is_ancestor(commit, ref):
            whose = reason.removeprefix(REASON).strip() or "another worktree"
            cause = f"The work of {whose} has landed here since ({commit[:12]}), and would be taken back too"
            raise _needs_force(cause)


def _require_no_other_work(sessions: Sessions, session_id: str, since: float) -> None:
    for id in sessions.in_same_worktree(session_id):
        if id != session_id and (turns := sessions.turns(id)):
            ended = sessions.find(id, "turn.ended", turns[-1])
            if ended and ended.time > since:
                cause = f"Session {id} shares the worktree, and its later work would be taken back too"
                raise _needs_force(cause)


def _messages(sessions: Sessions, purpose: Purpose, target: Point, paths: list[str]) -> Iterator[Message]:
    session_id, action = purpose.session_id, purpose.action
    for id in sessions.in_same_worktree(session_id):
        own = id == session_id
        when = target.description if own else f"{target.description} of session {session_id}"
        if target.kind == "saved" and target.snapshot.label["action"] == "undo":
            when = "before an earlier undo"
        title = f"The user put the files and the branch back as they were {when}"
        listed = f"Changed: {named(paths)}." if paths else "No file changed."
        caution = "What you did since that point may be gone. Read a file again before you rely on it."
        if operation := target.snapshot.operation:
            listed += f" The `git {operation}` that was unfinished then cannot be continued. Begin it again."
        notice = events.Notice("info", title, listed, action)
        yield Message(id, notice, f"{title} (this was an `{action}`). {listed} {caution}")


async def _choose(
    sessions: Sessions, workspace: Workspace, timeline: Timeline, request: SessionUndo | SessionRedo
) -> Point:
    if not workspace.has_folder and (latest := timeline.latest):
        # An agent that is still running would stay in the deleted folder.
        await sessions.workspaces.host.suspend_all_in(workspace.worktree.path)
        environment = sessions.environment(request.session_id)
        await make_again(sessions.workspaces, workspace, latest.snapshot, environment)
        if request == SessionUndo(request.session_id, force=request.force):
            return latest  # What is undone is the loss of the folder.
    if not (workspace.has_folder or timeline.points):
        raise NotFound(
            "The worktree's folder is gone, and so are its checkpoints. `export` still has the conversation."
        )
    target = _target(timeline, request)
    if not request.force:
        _require_no_other_work(sessions, request.session_id, target.snapshot.time)
        await _require_no_landing_since(workspace, target.snapshot)
    return target


async def undo_or_redo(sessions: Sessions, request: SessionUndo | SessionRedo) -> Restored:
    purpose = Purpose("undo" if isinstance(request, SessionUndo) else "redo", request.session_id)
    transitions = sessions.workspaces.transitions
    async with open_workspace(sessions, request.session_id) as workspace:
        _require_quiet(sessions, request.session_id)
        checkpoints, worktree = workspace.checkpoints, workspace.worktree
        if await transitions.settle_in(worktree.path):
            raise Busy("An earlier change of the files has only now been finished. Look at them first.")
        timeline = Timeline(sessions.turns(request.session_id), await checkpoints.load())
        target = await _choose(sessions, workspace, timeline, request)
        number, label = timeline.next_save(purpose.action, target)
        async with transitions.restoring(workspace, purpose, target.snapshot, label=label) as ready:
            if ready.exposed:
                await workspace.by_products.add(ready.exposed)
            messages = list(_messages(sessions, purpose, target, ready.paths))
            ready.transition.purpose = to_json(evolve(purpose, messages=messages))
            # The undo counts, and can be redone, only once these refs are in place.
            refs = checkpoints.repository.draft_ref(f"saved/{number}", ready.present.commit)
            await ready.complete(refs | checkpoints.repository.draft_ref(LATEST, target.snapshot.commit))
    return {
        "checkpoint": target.describe(),
        "saved": f"saved-{number}",
        "files": ready.paths,
        "unrestored": left_out(ready.unrestored),
    }
