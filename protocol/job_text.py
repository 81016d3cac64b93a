"""Words a job and its events for a person. The command line and editors show these."""

import time

from . import events
from .jobs import Job
from .outcomes import ending_of
from .text import clip

_DAY = 24 * 3600
_WHY = {
    "check": "the check has failed",
    "check_changed": "the agent has changed the check's files",
    "landing": "the work did not land",
    "crash": "the agent or the daemon had stopped",
    "repeating": "the agent was going round in a circle",
    "usage_limit": "going on after the usage limit",
}


def local_time(when: float) -> str:
    """A time of day, with its date unless that is within a day of now."""
    return time.strftime("%H:%M" if abs(when - time.time()) < _DAY else "%b %d %H:%M", time.localtime(when))


def _turn(counted: int, job: Job | events.JobStarted | events.JobContinued) -> str:
    """The turn's number in the session, which `undo` takes, and that of the job's last possible turn."""
    return f"turn {counted + job.other_turns} of {job.max_turns + job.other_turns}"


def progress(job: Job) -> str:
    """Where the job is, in a few words."""
    match job.state:
        case "running":
            return _turn(job.turns, job)
        case "pending":
            return f"waits for {', '.join(job.after or ['the turns ahead'])}"
        case "checking":
            return f"checks {_turn(job.turns, job)}"
        case "waiting" if job.resumes_at:
            return f"waits for the limit until {local_time(job.resumes_at)}"
        case "ended":
            return "done" if job.outcome == "done" else f"{job.outcome} ({job.reason})"
    return job.state


def as_notice(body: events.Body) -> events.Notice | None:
    """A job's event as a notice, or None for any other event."""
    match body:
        case events.JobStarted(after=[_, *_] as after):
            return events.Notice("info", f"Job: waits for {', '.join(after)}")
        case events.JobStarted(until=until):
            goal = f", until this passes: {clip(until)}" if until else ""
            return events.Notice("info", f"Job: {_turn(1, body)}{goal}")
        case events.JobContinued(turn=turn, reason=reason):
            return events.Notice("info", f"Job: {_turn(turn, body)} ({_WHY.get(reason, reason)})")
        case events.JobChecked(status=status, output=output, log=log, restored=restored):
            check = "The check" if restored is None else "With its own files as they were, the check"
            if status == 0:
                return events.Notice("info", f"{check} passed")
            result = "did not finish" if status is None else f"failed with status {status}"
            lines = output.split("\n")
            more = [f"The whole output: {log}"] if log and lines[10:] else []
            return events.Notice("warning", f"{check} {result}", "\n".join([*lines[-10:], *more]) or None)
        case events.JobPaused(_, _, until):
            return events.Notice("warning", f"The job waits for the limit until {local_time(until)}")
        case events.JobEnded(outcome=outcome, message=message):
            severity = "error" if outcome == "failed" else "warning"
            if outcome == "done" and not body.unguarded:
                severity = "info"
            return events.Notice(severity, f"Job {ending_of(body).result}. {message}")
        case events.LandingEnded(_, _, outcome, message) if outcome != "landed":  # That has a notice.
            severity = "info" if outcome in ("taken_back", "unchanged") else "warning"
            return events.Notice(severity, f"Landing: {message}")
    return None
