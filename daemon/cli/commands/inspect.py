"""`inspect`: all about one session."""

import time
from contextlib import suppress

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.convert import from_json
from ....protocol.errors import Refused
from ....protocol.job_text import progress
from ....protocol.jobs import Job
from ....protocol.text import JsonObject
from ..args.lookup import descendants, find, session_argument, with_unlanded
from ..args.options import json_and_target
from ..connect.autostart import Target
from ..render.session_rows import UNKNOWN, memory, outcome, sandbox_reach, status, usage, waits_for
from ..terminal.tables import count, show_facts, span, timestamp
from ..terminal.text import one_line, show_json


def _job_facts(session: JsonObject) -> list[tuple[str, str | None]]:
    if not session.get("job"):
        return []
    job = from_json(session["job"], Job)
    budgets = [
        f"{job.turns} of {job.max_turns} turns",
        job.max_time and f"at most {span(job.max_time)}",
        job.max_tokens and f"at most {count(job.max_tokens)} tokens",
        job.max_cost and f"a cost of at most {job.max_cost:g}",
    ]
    landed_since = session.get("lastOutcome") == "landed" and not job.is_open
    return [
        (
            "Job",
            "ended, and has been landed"
            if landed_since
            else ". ".join(filter(None, (progress(job), job.message))),
        ),
        ("Check", job.until),
        ("Protected", ", ".join(job.protect or ()) or None),
        ("Unprotected", ", ".join(job.unprotect or ()) or None),
        ("Budget", ", ".join(budget for budget in budgets if budget)),
        ("On a limit", ", ".join(job.limit_steps)),
        ("On a crash", job.on_crash),
    ]


def _details(client: Client, session: JsonObject) -> JsonObject:
    """Add what takes calls of its own."""
    (session,) = with_unlanded(client, [session])
    with suppress(Refused):  # The session's environment file may be damaged.
        session["environment"] = client.call(m.SessionEnvironment(session["sessionId"]))
    session |= client.call(m.SessionProcesses(session["sessionId"]))
    if below := descendants(client, session):
        session["descendants"] = below
    return session


def _family_facts(session: JsonObject) -> list[tuple[str, str | None]]:
    if not (below := session.get("descendants")):
        return []
    tokens, _, cost = usage({"usage": session["totalUsage"]})
    return [
        *(
            (
                "Child" if one["parentId"] == session["sessionId"] else "Descendant",
                " · ".join(filter(None, (one["sessionId"], one["title"], status(one).text or one["state"]))),
            )
            for one in below
        ),
        ("With children", f"tokens: {tokens}; cost: {cost}"),
    ]


def _when(moment: float) -> str:
    return f"{timestamp(moment)} ({span(time.time() - moment)} ago)"


def _outcome(session: JsonObject) -> str | None:
    error = session.get("lastError")
    return (
        f"{session['lastOutcome']} ({error['reason']}). {error['message']}"
        if error
        else outcome(session).text or None
    )


@click.command()
@session_argument()
@json_and_target
def inspect(target: Target, name: str, as_json: bool) -> None:
    """Show all about one session."""
    with target.connect() as client:
        session = _details(client, find(client, name))
    if as_json:
        show_json(session)
        return
    process, worktree = session["process"] or {}, session["worktree"]
    environment = session.get("environment", {})
    left = [f"{one_line(one['name'])} (pid {one['pid']})" for one in session["processes"]]
    running = f"pid {process.get('pid')}, {memory(session)}, {process.get('cpu') or 0:.1f} s of CPU"
    show_facts(
        [
            ("Session", session["sessionId"]),
            ("Title", session["title"]),
            ("State", session["state"]),
            ("Waits for", waits_for(session) or None),
            ("Last outcome", _outcome(session)),
            *_job_facts(session),
            ("Provider", session["provider"]),
            ("Directory", session["cwd"]),
            ("Worktree", worktree and "{name}, on the branch {branch}, from {base}".format_map(worktree)),
            ("Unlanded", session["unlanded"] or "nothing" if "unlanded" in session else None),
            ("Forked from", session["forkedFrom"]),
            ("Parent", session.get("parentId")),
            ("Created", _when(session["created"])),
            ("Last active", _when(session["lastActive"])),
            ("Process", running if process.get("pid") else "none"),
            ("Left running", ", ".join(left) or None),
            ("Turn", session["turn"] and session["turn"]["turnId"]),
            ("Queued", str(len(session["queue"])) if session["queue"] else None),
            ("Sandbox", sandbox_reach(session["sandbox"]) if "sandbox" in session else None),
            ("Refused hosts", ", ".join(session.get("sandbox", {}).get("refused", ())) or None),
            ("Approve", session["approve"]),
            ("Environment", f"the {environment['source']}'s" if environment else UNKNOWN),
            ("Withheld", ", ".join(environment.get("withheld", ())) or None),
            *(("Option", f"{o['id']}={o.get('currentValue')}") for o in session["configOptions"]),
            *zip(("Tokens", "Context", "Cost"), usage(session), strict=True),
            *_family_facts(session),
            ("Agent's id", session["agentSessionId"] or UNKNOWN),
            ("Go back with", session["resumeCommand"] or UNKNOWN),
        ]
    )
