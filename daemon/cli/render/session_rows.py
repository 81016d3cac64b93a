"""Words a session's state, usage and outcome, for `ls`, `top` and `inspect`."""

import time
from collections import defaultdict
from collections.abc import Iterator

from ....protocol.convert import from_json
from ....protocol.job_text import progress
from ....protocol.jobs import Job
from ....protocol.text import JsonObject, clip
from ..terminal.tables import count, megabytes, span
from ..terminal.text import Line

UNKNOWN = "unknown"
_STYLES = {"running": "green", "waiting": "cyan", "cancelling": "yellow", "stuck": "red"}
_STYLES |= {"suspended": "dim", "archived": "dim"}
FIGURES = ("MEMORY", "TOKENS", "CONTEXT", "COST")
#: The columns that are cut on a narrow terminal, each with the width that it keeps while others can go.
ELASTIC = {"TITLE": 16, "STATUS": 24}


def memory(session: JsonObject) -> str:
    if not session["process"]:
        return "-"
    return UNKNOWN if (size := session["process"].get("memory")) is None else megabytes(size)


def waits_for(session: JsonObject) -> str:
    if error := session.get("error"):
        return str(error["message"])
    waits = [f"approval: {clip(request.get('title') or 'a tool call')}" for request in session["approvals"]]
    waits += (f"answer: {clip(question.get('message') or 'a question')}" for question in session["questions"])
    waits += (f"a reply to child {child}" for child in session.get("waitingChildren", ()))
    if waits:
        return waits[0] + (f" (+{len(waits) - 1})" if waits[1:] else "")
    if session["queueHeld"] and (session.get("job") or {}).get("state") != "waiting":
        return f"a prompt, to release {len(session['queue'])} queued"
    return ""


def sandbox_reach(sandbox: JsonObject) -> str:
    reached = [*sandbox["hosts"], *(f"port {port}" for port in sandbox["ports"])]
    return f"yes, and it may reach {', '.join(reached)}" if reached else "yes"


def money(cost: object) -> str | None:
    match cost:
        case {"amount": int(amount) | float(amount), "currency": str(currency)}:
            return f"{amount:.{4 if 0 < amount < 0.01 else 2}f} {currency}"
    return None


def usage(session: JsonObject) -> tuple[str, str, str]:
    """Format the tokens, the context's use and the cost. A figure not reported is unknown, not zero."""
    usage = session["usage"] or {}
    tokens = context = cost = UNKNOWN
    counted = [(usage.get("inputTokens"), "in"), (usage.get("outputTokens"), "out")]
    if known := [f"{count(number)} {side}" for number, side in counted if number is not None]:
        tokens = ", ".join(known)
    if (used := usage.get("used")) is not None:
        context = f"{used / size:.0%} of {count(size)}" if (size := usage.get("size")) else count(used)
    if costs := list(filter(None, map(money, [usage.get("cost"), *usage.get("otherCosts", ())]))):
        cost = " and ".join(costs)
    lacks = {kind: f" without {', '.join(names)}" for kind, names in session.get("usageLacks", {}).items()}
    return tokens + lacks.get("tokens", ""), context, cost + lacks.get("cost", "")


def outcome(session: JsonObject) -> Line:
    """How the last turn or job ended, and why if it went wrong."""
    if (ending := session.get("lastEnding")) is None:
        return Line("")
    if "lastError" in session:
        colour = "cyan" if session["lastOutcome"] == "needs_review" else "red"
        return Line(f"{ending['result']}: {clip(ending['message'])}", colour)
    return Line("job done", "green") if session["lastOutcome"] == "done" else Line(ending["result"])


def status(session: JsonObject) -> Line:
    """What matters most now: what the session needs from a person, its job's progress, or its outcome."""
    job = from_json(session["job"], Job) if session.get("job") else None
    failed = session.get("lastError") and not session["turn"] and not (job and job.is_open)
    if needs := waits_for(session):
        return Line(
            f"{outcome(session).text} Waits for {needs}." if failed else needs, "red" if failed else "cyan"
        )
    if job and job.is_open:
        return Line(f"job: {progress(job)}")
    return Line("") if session["turn"] else outcome(session)


def since_active(session: JsonObject) -> str:
    return "now" if session["turn"] else span(time.time() - session["lastActive"])


def row(session: JsonObject) -> dict[str, Line | str]:
    """The cells that `ls` and `top` share, by heading."""
    figures = (Line(text, "dim" if text == UNKNOWN else "") for text in (memory(session), *usage(session)))
    return {
        "ID": session["sessionId"],
        "STATE": Line(session["state"], _STYLES.get(session["state"], "")),
        "PROVIDER": session["provider"],
        "TITLE": session["title"] or "-",
        **dict(zip(FIGURES, figures, strict=True)),
        "STATUS": status(session),
    }


def under_parents(sessions: list[JsonObject]) -> list[tuple[JsonObject, int]]:
    """Each session and its depth. Children follow their parent, oldest first, if that is in the list."""
    listed = {session["sessionId"] for session in sessions}
    children = defaultdict[str | None, list[JsonObject]](list)
    for session in sessions:
        children[session["parentId"] if session.get("parentId") in listed else None].append(session)

    def family(session: JsonObject, depth: int) -> Iterator[tuple[JsonObject, int]]:
        yield session, depth
        for child in sorted(children[session["sessionId"]], key=lambda child: child["created"]):
            yield from family(child, depth + 1)

    return [member for session in children[None] for member in family(session, 0)]
