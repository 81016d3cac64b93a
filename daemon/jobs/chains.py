"""Jobs that start after other sessions' jobs: which chains are allowed, and how each link stands."""

from graphlib import TopologicalSorter
from pathlib import PurePath

from ...protocol.errors import Invalid
from ...protocol.text import clip
from ..sessions.api import Damaged, Sessions, State
from .values import Dependency


def _name(state: State) -> str:
    title = state.profile.shown_title
    return f"{state.profile.id} ({clip(title, 60)})" if title else state.profile.id


def has_work_apart(own: State, other: State) -> bool:
    """Whether the other session has its work in another worktree of the same repository."""
    ours, theirs = own.profile.worktree, other.profile.worktree
    return bool(ours and theirs and ours.repository == theirs.repository and ours.path != theirs.path)


def require_possible(sessions: Sessions, session_id: str, after: list[str]) -> None:
    own = sessions.state(session_id)
    for other in map(sessions.state, after):
        ours, theirs, job = own.profile.worktree, other.profile.worktree, other.profile.job
        if job is None:
            fault = "it has had no job"
        elif not ours and theirs and not job.land and PurePath(own.profile.cwd).is_relative_to(theirs.origin):
            fault = "its work stays in its worktree. Give this session a worktree too, or have that job land"
        elif ours and not theirs and PurePath(other.profile.cwd).is_relative_to(ours.origin):
            fault = "it works in your own checkout, whose changes a worktree does not get. Use no worktree"
        elif (
            other.profile.sandbox and not own.profile.sandbox and has_work_apart(own, other) and not job.land
        ):
            fault = "its files would run outside its sandbox. Use --sandbox here too, or have that job land"
        else:
            continue
        raise Invalid(f"This job cannot follow session {_name(other)}: {fault}.")
    seen, left = set[str](), [*after]
    while left:
        if (id := left.pop()) == session_id:
            raise Invalid("That would make a cycle: the job would wait for itself.")
        if id not in seen and sessions.exists(id):
            seen.add(id)
            job = sessions.state(id).profile.job
            left += job.after or () if job and job.state == "pending" else ()


def dependency(sessions: Sessions, session_id: str) -> Dependency:
    if not sessions.exists(session_id):
        return Dependency(session_id, failure="has been deleted")
    try:
        state, last_outcome = sessions.state(session_id), sessions.get(session_id).last_outcome
    except Damaged:
        return Dependency(session_id, failure="is damaged")
    if (job := state.profile.job) is None or job.is_open:
        return Dependency(_name(state))
    # Work that a person has landed has been reviewed.
    if job.outcome == "done" or last_outcome == "landed":
        return Dependency(_name(state), is_ready=state.turn is None)
    return Dependency(_name(state), failure=f"ended {job.outcome} ({job.reason})")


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
