"""Agents that delegate, to Turnkeeper's sessions or to subagents of their own."""

from browser.stage import button, choose, output, text, timeline, tool, update
from playwright.sync_api import expect

from support.daemon import Session, until
from support.delegating import child_of, end_turn, tools_of
from support.jobs import spend
from support.worktrees import start

WAITS = [["say", "."], ["await_file", "end"]]


def test_child_is_under_its_parent_asks_there_and_is_never_taken_for_the_user(console, daemon):
    project = daemon.project(steering="injected")
    page = console.open()
    button(page, "New session").click()
    page.get_by_label("Provider").select_option("actor")
    page.get_by_label("Folder").fill(str(project.path))
    page.get_by_label("Title").fill("Parent")
    page.get_by_label("Let the agent start other agents").check()
    button(page, "Start").click()
    expect(page.locator(".titles h1")).to_have_text("Parent")
    (created,) = daemon.connect().call("session.list")["sessions"]
    parent = Session(daemon.connect(), created["sessionId"], project)
    parent.turn = parent.start(*WAITS)
    daemon.session(title="Newer").start(["await_cancel"])
    with tools_of(parent) as tools:
        script = [["ask", "Deploy"], ["say", "marzipan"], ["await_file", "proceed"]]
        child = child_of(daemon, parent, tools.spawn(script, title="<b>Child"))
        expect(page.locator(".row .name")).to_have_text(["Parent", "<b>Child", "Newer"])
        expect(page.locator("[data-depth] .name")).to_have_text("<b>Child")
        expect(page.locator(".bar .state")).to_have_text("Child needs you")
        expect(timeline(page)).to_contain_text("Child <b>Child waits for an approval: Deploy")
        button(page, "Allow").click()
        child.wait("message")
        tools.call("send", sessionId=child.id, prompt="Hurry")
    end_turn(parent)
    expect(page.locator(".bar .state")).to_have_text("Child working")
    project.proceed()
    expect(page.locator(".who > span")).to_have_text(["You", "A child's result"])
    expect(page.locator(".said").last.get_by_role("link")).to_have_text("<b>Child")

    page.get_by_role("navigation", name="Children").get_by_role("link").click()
    expect(page.get_by_role("link", name="Child of Parent")).to_be_visible()
    expect(page.locator(".who > span")).to_have_text(
        ["The job's task", "The agent of “Parent”, during the turn"]
    )


def test_budget_counts_what_children_spend_and_stop_reaches_an_idle_parents_child(console, daemon):
    parent = daemon.session({"job": [spend(0.25), ["await_cancel"]]}, delegate=True)
    parent.turn = parent.start(*WAITS)
    with tools_of(parent) as tools:
        earlier = child_of(daemon, parent, tools.spawn([spend(4), ["say", "."], ["await_cancel"]]))
        earlier.wait("message")
        end_turn(parent)
        button(page := console.open(parent), "Stop").click()
        assert earlier.wait("job.ended")["outcome"] == "cancelled"
        earlier.call("session.archive")

        parent.call("job.start", prompt=[text("job")], maxCost=9)
        until(lambda: parent.get().get("usage"))
        tools.spawn([spend(1), ["await_cancel"]])
        page.reload()
        expect(page.get_by_role("region", name="Job")).to_contain_text("Cost $1.25 of $9.00")


def test_prompt_that_was_queued_long_before_its_turn_keeps_its_author(console, daemon):
    session = daemon.session()
    session.start(["await_file", "proceed"], ["steps", 0, 200])
    session.call("job.start", prompt=[text("the task")])
    session.project.proceed()
    session.wait("job.ended")
    expect(console.open(session).locator(".who > span")).to_have_text(["The job's task"])


def test_subagents_words_are_markdown_under_its_call(console, daemon):
    def said(*messages):
        meta = {"turnkeeper/subagent": {"title": "Subagent: Help", "text": messages[-1]}}
        content = [item for message in messages for item in output(message)]
        return update("tool_call_update", toolCallId="t", content=content, _meta=meta)

    script = [
        tool("t", "Subagent: Help", "in_progress", rawInput={"prompt": "A long brief"}),
        said("**One**"),
        ["await_file", "proceed"],
        said("**One**", "**Two**"),
        update("tool_call_update", toolCallId="t", status="completed"),
    ]
    page = console.open(session := daemon.session({"go": script}))
    session.start("go")
    first = page.locator(".tool strong").element_handle()
    session.project.proceed()
    expect(page.locator(".tool strong")).to_have_text(["One", "Two"])
    assert first.evaluate("(node) => node.isConnected")
    expect(page.locator(".tool")).not_to_contain_text("A long brief")
    page.reload()
    expect(page.get_by_text("Two")).to_be_visible()


def test_archive_and_delete_name_the_children_and_the_unlanded_work(console, daemon, repository):
    (parent := daemon.session(delegate=True)).begin()
    with tools_of(parent) as tools:
        tools.spawn([["await_cancel"]], title="Helper")
    (apart := start(daemon, repository)).run(["file", "work", "text"])
    for session, words in [(parent, "“Helper”"), (apart, "It has ")]:
        page = console.open(session)
        for action in ("Archive…", "Delete…"):
            choose(page, action)
            expect(page.get_by_role("dialog")).to_contain_text(words)
            button(page, "Cancel").click()
