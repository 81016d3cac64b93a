"""`ls`, `top` and `inspect`: what sessions are doing now."""

import sys
import time
from collections import Counter
from contextlib import suppress
from typing import get_args

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.convert import from_json
from ....protocol.errors import Refused
from ....protocol.job_text import progress
from ....protocol.jobs import Job
from ....protocol.text import JsonObject, clip
from ..args.lookup import find, provider_option, session_argument, sessions
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..terminal.tables import count, megabytes, show_facts, span, table
from ..terminal.text import Line, is_terminal, remark, show_json, show_rows, terminal_size, write

_UNKNOWN = "unknown"
_STYLES = {"running": "green", "waiting": "cyan", "cancelling": "yellow", "stuck": "red"}
_STYLES |= {"suspended": "dim", "archived": "dim"}
_MOST_URGENT_FIRST = ("waiting", "stuck", "cancelling", "running", "starting", "idle")


def _memory(session: JsonObject) -> str:
    if not session["process"]:
        return "-"
    return _UNKNOWN if (size := session["process"].get("memory")) is None else megabytes(size)


def _waits_for(session: JsonObject) -> str:
    if error := session.get("error"):
        return str(error["message"])
    waits = [f"approval: {clip(request.get('title') or 'a tool call')}" for request in session["approvals"]]
    waits += (f"answer: {clip(question.get('message') or 'a question')}" for question in session["questions"])
    if waits:
        return waits[0] + (f" (+{len(waits) - 1})" if waits[1:] else "")
    if session["queueHeld"] and (session.get("job") or {}).get("state") != "waiting":
        return f"a prompt, to release {len(session['queue'])} queued"
    return ""


def _job(session: JsonObject) -> str:
    return progress(from_json(session["job"], Job)) if session.get("job") else ""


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
    return [
        ("Job", progress(job) + (f". {job.message}" if job.message else "")),
        ("Check", job.until),
        ("Budget", ", ".join(budget for budget in budgets if budget)),
        ("On a limit", ", ".join(job.limit_steps)),
        ("On a crash", job.on_crash),
    ]


def _usage(session: JsonObject) -> tuple[str, str, str]:
    """Format the tokens, the context's use and the cost. A figure not reported is unknown, not zero."""
    usage = session["usage"] or {}
    tokens = context = cost = _UNKNOWN
    counted = [(usage.get("inputTokens"), "in"), (usage.get("outputTokens"), "out")]
    if known := [f"{count(number)} {side}" for number, side in counted if number is not None]:
        tokens = ", ".join(known)
    if (used := usage.get("used")) is not None:
        context = f"{used / size:.0%} of {count(size)}" if (size := usage.get("size")) else count(used)
    match usage.get("cost"):
        case {"amount": int(amount) | float(amount), "currency": str(currency)}:
            cost = f"{amount:.{4 if 0 < amount < 0.01 else 2}f} {currency}"
    return tokens, context, cost


def _row(session: JsonObject, extra: str) -> list[Line | str]:
    state = Line(session["state"], _STYLES.get(session["state"], ""))
    identity: list[Line | str] = [session["sessionId"], state, session["provider"], session["title"] or "-"]
    usage = (Line(text, "dim" if text == _UNKNOWN else "") for text in _usage(session))
    return [*identity, extra, _memory(session), *usage, _job(session), _waits_for(session)]


def _table(extra: str, rows: list[list[Line | str]], optional: list[str]) -> list[str]:
    """The tables of `ls` and `top` differ in one column, which `extra` names."""
    headings = ["ID", "STATE", "PROVIDER", "TITLE", extra, "MEMORY", "TOKENS", "CONTEXT", "COST"]
    headings += ["JOB", "WAITS FOR"]
    if not any(row[-2] for row in rows):
        headings, rows = [*headings[:-2], headings[-1]], [[*row[:-2], row[-1]] for row in rows]
    return table(headings, rows, elastic=["TITLE", "WAITS FOR"], optional=optional)


@click.command()
@click.option("-a", "--all", "archived", is_flag=True, help="Include old and archived sessions.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the ids.")
@click.option(
    "--state", type=click.Choice(get_args(m.SessionState), case_sensitive=False), help="Only these."
)
@provider_option("Only this provider's sessions.")
@json_option
@pass_target
def ls(target: Target, quiet: bool, as_json: bool, **filters: object) -> None:
    """List sessions, newest first."""
    with target.connect() as client:
        if as_json or quiet or any(filters.values()):
            found, more = list(sessions(client, **filters)), False
        else:
            found, more = _recent(client)
    if as_json:
        show_json(found)
    elif quiet:
        show_rows([session["sessionId"] for session in found])
    else:
        rows = [_row(session, span(time.time() - session["created"])) for session in found]
        show_rows(_table("AGE", rows, optional=["TOKENS", "CONTEXT", "COST", "MEMORY", "AGE", "PROVIDER"]))
        if more:
            remark(Line("Older suspended sessions are left out. --all lists them.", "dim"))
        if not found and not any(filters.values()) and is_terminal(sys.stdout):
            remark(Line('Start a session with: turnkeeper run "PROMPT"', "dim"))


def _environment(client: Client, session: JsonObject) -> JsonObject:
    """Empty if the daemon is older than this command, or cannot read the session's environment."""
    with suppress(Refused):
        return dict(client.call(m.SessionEnvironment(session["sessionId"])))
    return {}


@click.command()
@session_argument()
@json_option
@pass_target
def inspect(target: Target, name: str, as_json: bool) -> None:
    """Show all about one session."""
    with target.connect() as client:
        session = find(client, name)
        environment = _environment(client, session)
    if as_json:
        show_json(session | ({"environment": environment} if environment else {}))
        return
    process, worktree = session["process"] or {}, session.get("worktree")
    created = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(session["created"]))
    running = f"pid {process.get('pid')}, {_memory(session)}, {process.get('cpu') or 0:.1f} s of CPU"
    show_facts(
        [
            ("Session", session["sessionId"]),
            ("Title", session["title"]),
            ("State", session["state"]),
            ("Waits for", _waits_for(session) or None),
            *_job_facts(session),
            ("Provider", session["provider"]),
            ("Directory", session["cwd"]),
            ("Worktree", worktree and "{name}, on the branch {branch}, from {base}".format_map(worktree)),
            ("Forked from", session.get("forkedFrom")),
            ("Created", f"{created} ({span(time.time() - session['created'])} ago)"),
            ("Process", running if process.get("pid") else "none"),
            ("Turn", session["turn"] and session["turn"]["turnId"]),
            ("Queued", str(len(session["queue"])) if session["queue"] else None),
            ("Approve", session.get("approve")),
            ("Environment", f"the {environment['source']}'s" if environment else _UNKNOWN),
            ("Withheld", ", ".join(environment.get("withheld", ())) or None),
            *(("Option", f"{o['id']}={o.get('currentValue')}") for o in session["configOptions"]),
            *zip(("Tokens", "Context", "Cost"), _usage(session), strict=True),
            ("Agent's id", session["agentSessionId"] or _UNKNOWN),
            ("Go back with", session.get("resumeCommand") or _UNKNOWN),
        ]
    )


def _recent(client: Client) -> tuple[list[JsonObject], bool]:
    """Returns the newest page plus any older sessions that are awake, and whether there are more pages."""
    page = client.call(m.SessionList())
    found = {s["sessionId"]: s for s in [*page["sessions"], *(_awake(client) if page["cursor"] else [])]}
    return list(found.values()), bool(page["cursor"])


def _awake(client: Client) -> list[JsonObject]:
    # Ask by state, so that the cost does not grow with the number of suspended sessions.
    found = {s["sessionId"]: s for state in _MOST_URGENT_FIRST for s in sessions(client, state=state)}
    return list(found.values())


class _Meter:
    """Draws `top`. A process's CPU figure is its share of a core since the previous frame."""

    def __init__(self) -> None:
        self._before: dict[int, float] = {}
        self._then = 0.0

    def frame(self, awake: list[JsonObject]) -> list[str]:
        processes = [session["process"] or {} for session in awake]
        now, cpu = time.monotonic(), {p["pid"]: p["cpu"] for p in processes if p.get("cpu") is not None}
        shares = {
            pid: f"{max(0, cpu[pid] - self._before[pid]) / (now - self._then):.0%}"
            for pid in cpu.keys() & self._before.keys()
        }
        self._before, self._then = cpu, now
        rows = [_row(s, shares.get(p.get("pid", 0), "-")) for s, p in zip(awake, processes, strict=True)]
        states = Counter(session["state"] for session in awake)
        totals = ", ".join(f"{number} {state}" for state, number in states.items()) or "No agent is awake"
        memory = megabytes(sum(process.get("memory") or 0 for process in processes))
        listed = _table("CPU", rows, optional=["TOKENS", "PROVIDER", "COST", "CONTEXT", "MEMORY"])
        return [f"{totals}. Memory: {memory}.", "", *listed]


@click.command()
@json_option
@pass_target
def top(target: Target, as_json: bool) -> None:
    """Watch the agents that are awake: CPU, memory and usage.

    Press q to leave. When its output is not a terminal, it prints one reading.
    """
    from ..terminal.keyboard import keyboard, signals, wait_for

    meter = _Meter()
    with target.connect() as client:
        if as_json:
            show_json(_awake(client))
            return
        if not is_terminal(sys.stdout):
            meter.frame(_awake(client))
            time.sleep(0.5)
            show_rows(meter.frame(_awake(client)))
            return
        with signals() as signal_pipe, keyboard(raw=True, alternate_screen=True) as keys:
            while True:
                summary, *rest = meter.frame(_awake(client))
                rows = [f"{summary} Press q to leave.", *rest][: terminal_size()[1] - 1]
                write("\x1b[H\x1b[?7l" + "\n".join(f"\x1b[2K{row}" for row in rows) + "\n\x1b[?7h\x1b[J")
                ready = wait_for([signal_pipe, keys], 1)
                if signal_pipe in ready and signal_pipe.take(keys) is not None:
                    return
                if keys and keys in ready and (keys.read() or "q")[0] in "qQ\x04":
                    return
