"""Refuses a job that its providers could not run, or that could not start from the work that it follows."""

from pathlib import PurePath

from ...protocol.errors import Invalid
from ...protocol.jobs import JobSettings
from ...providers.registry import Registry, usable_name
from ..sessions.api import Profile, Sessions
from .chains import has_work_apart, name_of


def require_providers(job: JobSettings, own: Profile, providers: Registry) -> None:
    """Each fall-back must be installed, and each provider must report what the job's budgets count."""
    names = [own.provider, *(usable_name(providers, name) for name in job.fallbacks)]
    for name in filter(providers.__contains__, names):
        reported = providers[name].facts.get("budgets")
        for kind, budget in ("tokens", job.max_tokens), ("cost", job.max_cost):
            if budget and reported is not None and kind not in reported:
                others = " or ".join(f"--max-{other}" for other in (*reported, "time"))
                cause = f"{name} does not report all its {kind} during a turn, so --max-{kind} would not hold"
                raise Invalid(f"{cause}. Use {others}.")


def require_chain(sessions: Sessions, job: JobSettings, own: Profile) -> None:
    """The job must be able to start from the work of each session that it follows."""
    for other in (sessions.state(id).profile for id in job.after or ()):
        if fault := _why_not_after(own, other):
            raise Invalid(f"This job cannot follow session {name_of(other)}: {fault}.")
    seen, left = set[str](), list(job.after or ())
    while left:
        if (id := left.pop()) == own.id:
            raise Invalid("That would make a cycle: the job would wait for itself.")
        if id not in seen and sessions.exists(id):
            seen.add(id)
            ahead = sessions.state(id).profile.job
            left += ahead.after or () if ahead and ahead.state == "pending" else ()


def _why_not_after(own: Profile, other: Profile) -> str | None:
    ours, theirs, job = own.worktree, other.worktree, other.job
    if job is None:
        return "it has had no job"
    if not ours and theirs and not job.land and PurePath(own.cwd).is_relative_to(theirs.origin):
        return "its work stays in its worktree. Give this session a worktree too, or have that job land"
    if ours and not theirs and PurePath(other.cwd).is_relative_to(ours.origin):
        return "it works in your own checkout, whose changes a worktree does not get. Use no worktree"
    if other.sandbox and not own.sandbox and has_work_apart(own, other) and not job.land:
        return "its files would run outside its sandbox. Use --sandbox here too, or have that job land"
    return None
