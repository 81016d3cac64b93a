"""Lands a session's work, and puts the outcome into words for the user and for the agent."""

import trio

from ...protocol import events
from ...protocol.methods import SessionLand
from ...protocol.results import Landed
from ...protocol.text import clip, shorten
from ..git.command import named
from .access import Sessions, open_checkpoints, require_no_turn
from .landing import Landing, Outcome, take_work, target_branch

_QUOTED_CHARACTERS = 1500


def _explain(landing: Landing, outcome: Outcome) -> tuple[str, str | None]:
    """What happened, and the prompt that asks the agent to put it right, if the agent can."""
    branch, files = landing.branch, named(outcome.files)
    output = shorten(outcome.output, _QUOTED_CHARACTERS)
    match outcome.kind:
        case "landed":
            written = named(set(outcome.files).difference(outcome.deleted))
            deleted = f"deleted {named(outcome.deleted)}" if outcome.deleted else ""
            listed = "; ".join(filter(None, (written, deleted)))
            return f"Landed on {branch} as {(outcome.commit or '')[:12]}: {listed}.", None
        case "takes_back":
            cause = f"This would take back work that landed earlier and is gone from the worktree: {files}."
            task = f"Commit your work and merge the branch {branch} into it, which brings that work back."
            return cause, f"{cause} {task} If you meant to remove any of it, remove it again after the merge."
        case "unchanged":
            return f"{branch} has all of this session's work already.", None
        case "blocked":
            cause = f"Unsaved changes in {outcome.checkout} are in the way: {files}."
            return f"{cause} Commit or stash them, then land again.", None
        case "conflict":
            task = f"Commit your work, merge the branch {branch} into it, resolve the conflicts in {files}"
            return f"The work conflicts with {branch} in: {files}.", f"{task}, and commit the merge."
        case "unfinished":
            where = f", with conflicts in: {files}" if files else ""
            cause = f"The worktree is in the middle of a merge or rebase{where}."
            return cause, f"{cause} Finish it."
        case "check_failed":
            check = f"`{clip(landing.request.check or '', _QUOTED_CHARACTERS)}`"
            task = f"Commit your work and merge the branch {branch} into it. Then make {check} pass."
            cause = f"The check {check} failed on the work merged with {branch}. The work changes: {files}."
            return cause, f"{task} On the merged tree, its output ends:\n{output}"
    cause = f"Git could not commit the work on {branch}. The work changes: {files}."
    return cause, f"Committing your work failed. Fix the cause, if it is in the files. Git said:\n{output}"


async def land(sessions: Sessions, request: SessionLand) -> Landed:
    session, workspaces = sessions.get(request.session_id), sessions.workspaces
    async with open_checkpoints(sessions, session) as checkpoints:
        require_no_turn(sessions, session.session_id)
        git, worktree = checkpoints.git, checkpoints.worktree
        branch = await target_branch(git, worktree, request.into)
        work = await take_work(git, worktree.branch, branch)
    subject = " ".join((session.title or "").split()) or f"Land {worktree.branch}"
    landing = Landing(
        request, worktree, branch, session.cwd, subject, sessions.environment(session.session_id)
    )
    outcome = work if isinstance(work, Outcome) else await workspaces.landings.land(git, landing, work)
    message, prompt = _explain(landing, outcome)
    if outcome.kind == "landed":
        with trio.CancelScope(shield=True):  # The branch has moved, so it is too late to cancel.
            await sessions.note(session.session_id, events.Notice("info", message, code="landed"))
    return {
        "outcome": outcome.kind,
        "message": message,
        "branch": branch,
        "commit": outcome.commit,
        "files": list(outcome.files),
        "output": outcome.output,
        "prompt": prompt,
    }
