"""`job.report`: how each recent job went, and which older ones still wait for a person."""

import shlex
import time
from collections import Counter
from contextlib import suppress

import trio

from ...protocol import events
from ...protocol import methods as m
from ...protocol.convert import to_json
from ...protocol.errors import Refused
from ...protocol.events import Event
from ...protocol.job_text import progress
from ...protocol.limits import PAGE_BYTES
from ...protocol.spending import TotalUsage
from ...protocol.text import clip, dumps
from ..changes.unlanded import glance, with_nothing_to_land, worktrees_of
from ..sessions.api import Sessions

_DAY = 24 * 3600
_GROUPS = ("needs_you", "ready", "working", "landed", "over")
_LAST_WORDS, _DENIALS = 600, 20
#: Git has until the report has taken the first time, and in any case the second.
_SECONDS, _SECONDS_FOR_GIT = 0.4, 0.1


def _while_open(session: m.Session) -> tuple[str, str, list[str] | None]:
    """The job's group, what it is doing, and the command to run next."""
    assert session.job
    if session.approvals:
        title = clip(session.approvals[0].get("title") or "a tool call")
        return "needs_you", f"It waits for an approval: {title}", ["approve", session.session_id]
    if session.questions:
        question = clip(session.questions[0].get("message") or "a question")
        return "needs_you", f"It waits for an answer: {question}", ["answer", session.session_id]
    if session.waiting_children:
        return "needs_you", "A child waits for you.", ["approvals"]
    return "working", f"{progress(session.job).capitalize()}.", None


def _once_ended(session: m.Session, ended: events.JobEnded, *, landed: bool) -> tuple[str, list[str] | None]:
    id, job = session.session_id, session.job
    if landed:
        return "landed", None
    if (
        not (job and job.job_id == ended.job_id)
        or session.state == "archived"
        or ended.outcome == "cancelled"
    ):
        return "over", None
    if ended.outcome == "done":
        has_work = session.worktree and (ended.diff is None or ended.diff.files)
        return ("ready", ["land", id]) if has_work else ("over", None)
    if ended.reason == "dependency_failed":
        return "needs_you", None  # A retry of the job that it waited for starts it too.
    if ended.reason in ("blocked", "nothing_changed"):
        return "needs_you", ["attach", id]
    if ended.outcome == "needs_review":
        return "needs_you", ["diff", id]
    if ended.reason == "not_landed":
        return "needs_you", shlex.split(m.SessionLand(id, job.into, bool(job.squash)).repair_command())
    return "needs_you", ["retry", id]


async def _describe(
    sessions: Sessions, session: m.Session, started: Event, end: Event | None, last: int
) -> m.ReportedJob:
    """`last` is the last seq before the session's next job."""
    assert isinstance(started.body, events.JobStarted)
    history, id, during = sessions.job_history, session.session_id, (started.seq, end.seq if end else last)
    landing = history.landing(id, started.seq, last)
    ended = end.body if end and isinstance(end.body, events.JobEnded) else None
    if ended:
        (group, next), message = _once_ended(session, ended, landed=landing is not None), ended.message
        tokens, cost, lacks = ended.tokens, ended.cost, ended.cost_lacks or []
        cost = None if lacks and cost and not cost["amount"] else cost
    else:
        assert session.job
        (group, message, next), tokens, cost = _while_open(session), session.job.tokens, session.job.cost
        lacks = (session.usage_lacks or {}).get("cost", [])
    turns = history.marked(id, events.TurnEnded.type, *during)
    words = (await sessions.events.last_message(id, turns[-1].seq)).strip() if turns else ""
    denied = [
        event.body
        for event in history.denied(id, *during)
        if isinstance(event.body, events.ApprovalRequested)
    ]
    refused = (event.body for event in history.marked(id, events.SandboxRefused.type, *during))
    return {
        "sessionId": id,
        "jobId": started.body.job_id,
        "title": clip(session.title, 200) if session.title else session.opening,
        "provider": (ended and ended.provider) or session.provider,
        "group": group,
        "outcome": ended.outcome if ended else None,
        "reason": ended.reason if ended else None,
        "ended": end.time if end else None,
        "message": clip(message, 2000),
        "started": started.time,
        "branch": (landing.branch or None) if landing else None,
        "commit": landing.commit if landing else None,
        "leftOut": landing.left_out if landing else None,
        "unguarded": bool(ended and ended.unguarded),
        "diff": to_json(ended.diff) if ended and ended.diff else None,
        "lastWords": words if len(words) <= _LAST_WORDS else f"…{words[-_LAST_WORDS:]}",
        "denials": [clip(request.title or "a tool call") for request in denied[:_DENIALS]],
        "denialCount": len(denied),
        "refusedHosts": [one.host for one in refused if isinstance(one, events.SandboxRefused)],
        "tokens": tokens,
        "cost": cost,
        "costLacks": lacks if cost else [],
        "next": next,
    }


async def _jobs_of(
    sessions: Sessions, session_id: str, since: float, *, only_last: bool = False
) -> list[m.ReportedJob]:
    session, jobs = sessions.get(session_id), []
    last = session.last_seq
    for started in reversed(sessions.job_history.marked(session_id, events.JobStarted.type, 0, last)):
        assert isinstance(started.body, events.JobStarted)
        if (end := sessions.find(session_id, events.JobEnded.type, started.body.job_id)) and end.time < since:
            break
        if not (session.parent_id and sessions.delegation.is_task(session_id, started.body)):
            jobs.append(await _describe(sessions, session, started, end, last))
        if only_last:
            break
        last = started.seq - 1
    return jobs


def _time_for_git(began: float) -> float:
    return max(began + _SECONDS - trio.current_time(), _SECONDS_FOR_GIT)


async def _still_waiting(sessions: Sessions, reported: set[str], began: float) -> list[m.ReportedJob]:
    """The last job of each other session, however old, if it needs a person or has unlanded work."""
    failed = {id: failed for id, failed in sessions.job_history.unsettled().items() if id not in reported}
    # The journal does not know of a branch that the user has merged by hand.
    worktrees = await worktrees_of(sessions, (id for id in failed if not failed[id]))
    found, jobs = await glance(sessions, worktrees, _time_for_git(began)), list[m.ReportedJob]()
    for id in (id for id in failed if id not in found or found[id].work):
        await trio.lowlevel.checkpoint()
        with suppress(Refused):
            last = await _jobs_of(sessions, id, since=0, only_last=True)
            jobs += (job for job in last if id in found or job["group"] in ("needs_you", "ready"))
    return jobs


async def _bring_up_to_date(sessions: Sessions, jobs: list[m.ReportedJob], began: float) -> None:
    """The work of a job that ended ready may since have been undone, merged by hand or landed by another."""
    if ready := {job["sessionId"]: job for job in jobs if job["group"] == "ready"}:
        followed = sessions.job_history.followed()
        for id in await with_nothing_to_land(sessions, ready, followed, _time_for_git(began)):
            ready[id].update({"group": "over", "diff": None, "next": None})


async def report(sessions: Sessions, request: m.JobReport) -> m.Report:
    since, jobs = time.time() - _DAY if request.since is None else request.since, []
    began = trio.current_time()
    for session_id in sessions.job_history.sessions(since):
        await trio.lowlevel.checkpoint()
        try:
            jobs += await _jobs_of(sessions, session_id, since)
        except Refused:
            continue  # It has just been deleted, or `session.get` says what is wrong with it.
    if request.since is None:
        jobs += await _still_waiting(sessions, {job["sessionId"] for job in jobs}, began)
    await _bring_up_to_date(sessions, jobs, began)
    jobs = [job for job in jobs if job["group"] != "over" or (job["ended"] or since) >= since]
    jobs.sort(key=lambda job: (_GROUPS.index(job["group"]), job["started"]))
    total = TotalUsage.of(events.Usage(cost=job["cost"], input_tokens=job["tokens"]) for job in jobs)
    totals = m.Totals(
        groups=Counter(job["group"] for job in jobs),
        tokens=total.input_tokens,
        costs=[*filter(None, [total.cost]), *(total.other_costs or ())],
        uncosted=sum(
            bool(job["costLacks"]) or (not job["cost"] and job["reason"] != "dependency_failed")
            for job in jobs
        ),
    )
    room = PAGE_BYTES
    fitting = [job for job in jobs if (room := room - len(dumps(job).encode())) > 0]
    return {"jobs": fitting, "totals": totals, "more": len(jobs) - len(fitting)}
