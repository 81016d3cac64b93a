"""Jobs that start after other sessions' jobs: how each link stands, and how to try them again."""

from graphlib import TopologicalSorter

from ...protocol import events
from ...protocol.text import clip
from ..sessions.api import Damaged, Profile, Sessions
from .values import Dependency


def name_of(session: Profile) -> str:
    return f"{session.id} ({clip(session.shown_title, 60)})" if session.shown_title else session.id


def has_work_apart(own: Profile, other: Profile) -> bool:
    """Whether the other session has its work in another worktree of the same repository."""
    ours, theirs = own.worktree, other.worktree
    return bool(ours and theirs and ours.repository == theirs.repository and ours.path != theirs.path)


def _has_landed_since(sessions: Sessions, session_id: str, job_id: str) -> bool:
    ended = sessions.find(session_id, events.JobEnded.type, job_id)
    return bool(ended and sessions.job_history.landing(session_id, ended.seq, sessions.last_seq(session_id)))


def dependency(sessions: Sessions, session_id: str) -> Dependency:
    if not sessions.exists(session_id):
        return Dependency(session_id, failure="has been deleted")
    try:
        state = sessions.state(session_id)
    except Damaged:
        return Dependency(session_id, failure="is damaged")
    if (job := state.profile.job) is None or job.is_open:
        return Dependency(name_of(state.profile))
    if job.outcome == "done" and not (state.turn or state.queue.last_completed):
        return Dependency(name_of(state.profile), failure="has had a later turn that did not complete")
    # Work that a person has landed has been reviewed.
    if job.outcome == "done" or _has_landed_since(sessions, session_id, job.job_id):
        return Dependency(name_of(state.profile), is_ready=state.turn is None)
    return Dependency(name_of(state.profile), failure=f"ended {job.outcome} ({job.reason})")


def failed_behind(sessions: Sessions, session_id: str) -> list[str]:
    """The session, then each whose job failed because of it. A session comes after all that it waits for."""
    order, left, seen = TopologicalSorter[str]({session_id: ()}), [session_id], {session_id}
    while left:
        for follower in sessions.delegation.failed_after(id := left.pop()):
            if follower != session_id:
                order.add(follower, id)
            if follower not in seen:
                seen.add(follower)
                left.append(follower)
    return list(order.static_order())
