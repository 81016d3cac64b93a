"""Fills a daemon with scripted sessions that show most of the console. As a program, it takes screenshots.

Usage: PYTHONPATH=tests python tests/browser/scene.py FOLDER
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from browser.stage import (
    DESKTOP,
    PHONE,
    Console,
    SteadyDaemon,
    button,
    choose,
    chromium,
    output,
    permission,
    question,
    select,
    text,
    tool,
    update,
)
from playwright.sync_api import expect

from support.daemon import Project
from support.delegating import tools_of
from support.jobs import limit
from support.worktrees import new_repository

PROVIDERS = ("claude", "codex", "gemini")
AGENT = {
    "capabilities": {"loadSession": True, "promptCapabilities": {"image": True}},
    "opened": {"configOptions": [select("mode", "Default", "Plan"), select("model", "Large", "Small")]},
}
OPTIONS = {"allow_once": "Allow once", "allow_always": "Always allow", "reject_once": "Reject"}
BEFORE = """\
def charge(order):
    for attempt in range(3):
        key = uuid4()
        if gateway.post(order, key):
"""
AFTER = """\
def charge(order):
    key = order.idempotency_key
    for attempt in range(3):
        if gateway.post(order, key):
"""
REPORT = """\
## What the profile shows

Nearly all the time goes to **one query**, which runs once for each row. See [the ORM's guide](https://example.org/).

| Endpoint | Before | After |
|---|--:|--:|
| `/orders` | 1,840 ms | 95 ms |
| `/orders/{id}` | 210 ms | 31 ms |

```python
def recent(limit: int = 50) -> list[Order]:
    # One query for the orders, and one for all their lines.
    return Order.objects.prefetch_related("lines")[:limit]
```

- The index on `created` is never used
- Pagination still counts every row
"""


def usage(percent, dollars):
    return update(
        "usage_update", used=percent * 2000, size=200_000, cost={"amount": dollars, "currency": "USD"}
    )


def quota(window, used, hours):
    reading = {"rateLimitType": window, "utilization": used, "resetsAt": time.time() + hours * 3600}
    return update("usage_update", _meta={"_claude/rateLimit": {"status": "allowed", **reading}})


def plan(done, *steps):
    statuses = ["completed"] * done + ["in_progress"] + ["pending"] * len(steps)
    return update(
        "plan", entries=[{"content": s, "status": t} for s, t in zip(steps, statuses, strict=False)]
    )


def command(title, line, printed):
    given = {"command": line}
    return tool("1", title, "in_progress", kind="execute", rawInput=given, content=output(printed))


def stopped_and_resumed(new):
    first, second = "Run the load test against staging.", "Never mind. Just profile /orders locally."
    hang = [command("Run the load test", "make load-test", "Waiting for staging…"), ["hang"]]
    session = new(
        "codex", "api", "Speed up /orders", {first: hang, second: [["say", REPORT], usage(21, 0.37)]}
    )
    turn = session.start(first)
    session.wait("tool")
    session.cancel(turn)
    session.run(second)
    return session


def busy(new):
    """It has a child, and a subagent of its own."""
    task, errand = "Move the dashboard to the new router.", "Convert the admin pages' loaders."
    found = "There are **14 routes**. Only `/admin` still loads its data in a component."
    script = [
        plan(1, "List the routes", "Convert the loaders", "Run the browser tests"),
        tool("0", "Subagent: List the routes", content=output(found), _meta={"turnkeeper/subagent": {}}),
        command(
            "Run the type checker", "npx tsc --noEmit", "src/team.tsx(14,7): error TS2322\n212 of 340 files"
        ),
        usage(64, 1.92),
        ["await_cancel"],
    ]
    scripts = {task: script, errand: [["say", "Three of the five are converted."], ["await_cancel"]]}
    session = new("codex", "dashboard", "Upgrade the router", scripts, delegate=True)
    session.start(task)
    session.start("Then update the changelog.")
    session.wait("usage")
    with tools_of(session) as tools:
        tools.spawn(errand, provider="claude", title="Admin pages")
    return session


def asking(new):
    task = "Add full-text search."
    engines = [
        {"const": "pg", "title": "PostgreSQL", "description": "No new service to run"},
        {"const": "other", "title": "A search server"},
    ]
    fields = {"engine": {"title": "Engine", "oneOf": engines}, "note": {"title": "Anything else?"}}
    script = [
        ["say", "There are two sound ways to do this."],
        usage(9, 0.04),
        question("Which engine should search use?", ["engine"], **fields),
    ]
    session = new("gemini", "wiki", "Add search", {task: script})
    session.start(task)
    session.wait("question.asked")
    return session


def awaiting_approval(new):
    task, path = "Some customers are charged twice when the gateway times out. Fix it.", "billing/charge.py"
    commands = {"review": "Review the changes", "compact": "Summarise the conversation"}
    thought = "A time-out does not mean that the charge failed, so a retry must reuse its key."
    finding = (
        "Each retry makes a **new idempotency key**, so the gateway takes it for a new payment. "
        "`charge()` should use one key for the whole order."
    )
    diff = {"type": "diff", "path": path, "oldText": BEFORE, "newText": AFTER}
    given = {"command": "pytest tests/billing -k 'retry or timeout'"}
    script = [
        update(
            "available_commands_update",
            availableCommands=[{"name": k, "description": v} for k, v in commands.items()],
        ),
        update("agent_thought_chunk", content=text(thought)),
        tool("1", f"Read {path}", kind="read", rawInput={"path": path}, content=output(BEFORE)),
        ["say", finding],
        tool("2", f"Edit {path}", kind="edit", content=[diff]),
        usage(38, 0.84),
        permission("3", OPTIONS, title="Run the billing tests", kind="execute", rawInput=given),
    ]
    session = new("claude", "shop", "Fix the double charge", {task: script})
    session.start(task)
    session.wait("approval.requested")
    return session


def job(new):
    task = "Port the parser to the new grammar."
    session = new(
        "codex", "parser", "Port the parser", {task: [["say", "The parser is ported."], usage(30, 0.61)]}
    )
    (session.project.path / "test").write_text("echo '2 failed, 140 passed'; exit 1")
    session.project.plan([["say", "Two tests still expect the old precedence."], *limit(time.time() + 7200)])
    budget = {"maxTurns": 8, "maxTime": 8 * 3600, "maxCost": 5}
    session.call("job.start", prompt=[text(task)], until="sh test", onLimit="wait", **budget)
    session.wait("job.paused")
    return session


def crashed(new):
    task = "Migrate the orders table."
    session = new("codex", "warehouse", "Migrate the orders", {task: [["exit", 1, "out of memory"]]})
    session.ended(session.start(task))
    return session


def ready_to_land(daemon):
    task, repository = "Retry with the same key.", new_repository(daemon.folder / "payments").set(**AGENT)
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    work = f"printf '{AFTER}' > charge.py; git mv lib/a.txt lib/notes.txt; echo pytest > ci; chmod +x ci"
    (repository.path / "charge.py").write_text(BEFORE)
    (repository.path / "scripts.json").write_text(json.dumps({task: [["shell", work], ["say", "Done."]]}))
    repository.git("add", ".")
    repository.git("commit", "-qm", "Charge")
    session = daemon.session(
        None, "gemini", repository, title="Reuse the key", worktree={"name": "reuse-key"}
    )
    session.run(task)
    return session


def night(daemon):
    """One job that lands, and one that needs review."""
    repository = new_repository(daemon.folder / "invoices").set(**AGENT)
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    scripts = {
        "Round once": [
            ["file", "total.py", AFTER],
            ["say", "Totals are rounded **once**, at the end of `total()`. All 142 tests pass."],
            quota("five_hour", 0.62, 2),
            quota("seven_day", 0.31, 80),
            usage(21, 0.42),
        ],
        "Send by post": [
            ["say", "BLOCKED: The printer's API needs a key that I do not have."],
            usage(9, 0.17),
        ],
    }
    (repository.path / "scripts.json").write_text(json.dumps(scripts))
    repository.git("add", ".")
    repository.git("commit", "-qm", "Invoices")
    for n, task in enumerate(scripts):
        session = daemon.session(scripts, "claude", repository, title=task, worktree={"name": f"night{n}"})
        session.call("job.start", prompt=[text(task)], until="true", land=True)
        session.wait("job.ended")


def populate(daemon):
    """Returns the sessions by what each shows."""

    def new(provider, folder, title, scripts, **params):
        daemon.projects.append(project := Project(daemon.folder / folder).set(**AGENT))
        return daemon.session(scripts, provider, project, title=title, **params)

    new("gemini", "handbook", "Proofread the handbook", {}).call("session.suspend")
    night(daemon)
    parts = crashed, job, stopped_and_resumed, busy, asking, awaiting_approval
    return {"ready_to_land": ready_to_land(daemon)} | {part.__name__: part(new) for part in parts}


def dialogs_of_a_worktree(page):
    for name, action, shown in [
        ("changes", "Changes", ".diff"),
        ("land", "Land…", "form"),
        ("start_job", "Start a job…", "form"),
        ("take_back", "Take the landing back…", "form"),
        ("fork", "Fork…", "form"),
        ("archive", "Archive…", "form"),
        ("delete", "Delete…", "form"),
    ]:
        choose(page, action)
        expect(page.get_by_role("dialog").locator(shown).first).to_be_visible()
        yield name
        page.keyboard.press("Escape")
    choose(page, "Land…")
    page.get_by_label("Check", exact=True).fill("echo '2 failed, 140 passed'; false")
    button(page, "Land").click()
    expect(button(page, "Have the agent fix it…")).to_be_visible()
    yield "not_landed"
    page.keyboard.press("Escape")


def tour(page, sessions):
    """Yields a name when each view is ready to be looked at."""
    expect(page.locator(".row")).to_have_count(11)
    for name in ("Ready to land", "Landed"):
        expect(page.get_by_role("region", name=name)).to_be_visible()
    expect(page.locator(".buttons:disabled")).to_have_count(0)
    yield "overview"
    page.get_by_role("region", name="Ready to land").scroll_into_view_if_needed()
    yield "outcomes"
    page.locator(".agents tr").last.scroll_into_view_if_needed()
    yield "agents"
    button(page, "New session").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    yield "create"
    page.get_by_label("Task").fill("Port the parser to the new grammar.")
    page.get_by_label("Land the work").focus()
    yield "create_job"
    page.keyboard.press("Escape")
    for name, session in sessions.items():
        page.evaluate("(id) => location.hash = `session=${id}`", session.id)
        expect(page.locator(".titles h1")).to_have_text(session.get()["title"])
        expect(page.locator(".prompt").first).to_be_attached()
        expect(page.locator(".prose.plain, .buttons:disabled")).to_have_count(0)
        yield name
        if name == "ready_to_land":
            yield from dialogs_of_a_worktree(page)
    page.get_by_role("textbox", name="Prompt").fill("/")
    expect(page.get_by_role("listbox")).to_be_visible()
    yield "commands"
    page.get_by_role("textbox", name="Prompt").fill("")
    button(page, "Session actions").click()
    yield "menu"
    button(page, "Details").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    yield "details"
    page.keyboard.press("Escape")
    page.evaluate("location.hash = 'list'")
    expect(page.locator(".row").first).to_be_visible()
    yield "list"
    page.get_by_role("searchbox").fill("key")
    expect(page.locator(".hit", has_text="idempotency")).to_be_visible()
    yield "search"
    page.locator(".hit", has_text="idempotency").click()
    expect(page.locator(".found strong")).to_be_visible()
    yield "hit"


def photograph(folder):
    with (
        tempfile.TemporaryDirectory() as scratch,
        SteadyDaemon(Path(scratch), PROVIDERS, cancel_grace=0.2) as daemon,
        chromium() as browser,
    ):
        sessions = populate(daemon)
        for size, device in {"desktop": DESKTOP, "phone": PHONE}.items():
            for theme in ("light", "dark"):
                console = Console(browser, daemon, color_scheme=theme, device_scale_factor=1.5, **device)
                for name in tour(page := console.open(), sessions):
                    # The scratch folder's name would only distract.
                    page.locator(".path bdi").evaluate_all(
                        "(all, from) => all.map((e) => (e.innerText = e.innerText.replace(from, '~/src')))",
                        scratch,
                    )
                    page.mouse.move(0, 0)
                    page.screenshot(path=folder / f"{name}-{size}-{theme}.png", animations="disabled")
                assert not console.faults, console.faults
                console.context.close()
        for name in ("asking", "awaiting_approval"):
            sessions[name].call("session.archive")
        page = Console(browser, daemon, device_scale_factor=1.5).open()
        for name in ("Ready to land", "Landed"):
            expect(page.get_by_role("region", name=name)).to_be_visible()
        page.screenshot(path=folder / "report.png")


if __name__ == "__main__":
    photograph(Path(sys.argv[1]))
