"""Steps of the scripted agent, and short ways to run a job."""

from turnkeeper.protocol.acp import text_block

FIX = [["file", "fixed", ""]]
CHECK = "test -e fixed || { echo marzipan; exit 3; }"
NO_CREDIT = [["fail", -32603, "no", {"errorKind": "billing_error"}]]


def limit(resets_at=None):
    rejected = {"_claude/rateLimit": {"status": "rejected", "resetsAt": resets_at}}
    usage = {"sessionUpdate": "usage_update", "used": 1, "size": 9, "_meta": rejected}
    return [["update", usage, False], ["fail", -32603, "Try later", {"errorKind": "rate_limit"}]]


def window(used, resets_at):
    info = {
        "status": "allowed",
        "unifiedWindows": {"five_hour": {"utilization": used, "resetsAt": resets_at}},
    }
    return ["update", {"sessionUpdate": "usage_update", "_meta": {"_claude/rateLimit": info}}, False]


def spend(total, currency="USD"):
    cost = {"amount": total, "currency": currency}
    return ["update", {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": cost}, False]


def start(daemon, *plan, **settings):
    session = daemon.session(project=daemon.project().plan(*plan))
    session.call("job.start", prompt=[text_block("the task")], **settings)
    return session


def ending(session):
    ended = session.wait("job.ended")
    return ended["outcome"], ended["reason"]


def prompts(session):
    """Without the note that goes ahead of a job's prompts."""
    return [
        "".join(block["text"] for block in heard["prompt"] if "is part of a job" not in block["text"])
        for heard in session.project.heard("session/prompt")
    ]
