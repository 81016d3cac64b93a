import re
import subprocess

from browser.stage import button, choose, composer, select, send, timeline, update
from playwright.sync_api import expect

from support.daemon import until


def test_session_is_created_with_a_model_a_mode_and_a_worktree(console, daemon):
    project = daemon.project(
        opened={"configOptions": [select("mode", "ask", "plan"), select("model", "s", "l")]}
    )
    for command in ("init", "add .", "-c user.name=a -c user.email=a@a.example commit -m first"):
        subprocess.run(["git", *command.split()], cwd=project.path, env=daemon.env, check=True)
    daemon.session(project=project)
    page = console.open()
    button(page, "New session").click()
    page.get_by_label("Provider").select_option("actor")
    expect(page.get_by_label("Folder")).to_have_value(str(project.path))
    page.get_by_label("Model").select_option("l")
    page.get_by_label("Mode", exact=True).select_option("plan")
    page.get_by_label("Worktree").fill("spike")
    button(page, "Start").dblclick()

    expect(page.locator(".titles h1")).to_have_text("spike")
    created, _ = daemon.connect().call("session.list")["sessions"]
    assert created["worktree"]["name"] == "spike"
    assert [option["currentValue"] for option in created["configOptions"]] == ["plan", "l"]
    page.get_by_label("Mode", exact=True).select_option("ask")
    get = lambda: daemon.connect().call("session.get", sessionId=created["sessionId"])  # noqa: E731
    until(lambda: get()["configOptions"][0]["currentValue"] == "ask")

    choose(page, "Changes")
    expect(page.get_by_role("dialog").locator(".diff", has_text="heard").locator("ins").first).to_be_visible()
    page.keyboard.press("Escape")
    choose(page, "Delete…")
    for words in (created["cwd"], "go to the trash", "So is the branch spike."):
        expect(page.get_by_role("dialog")).to_contain_text(words)
    button(page, "Delete").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).not_to_be_empty()
    page.get_by_label("Delete by force").check()
    button(page, "Delete").click()
    expect(page.locator(".row")).to_have_count(1)


def test_list_is_live_and_puts_those_that_need_a_person_first(console, daemon):
    page = console.open()
    old, new = daemon.session(title="Old"), daemon.session(title="New")
    expect(page.locator(".row .name")).to_have_text(["New", "Old"])
    old.start(update("usage_update", used=50, size=200, cost={"amount": 1.5, "currency": "USD"}), ["ask"])
    expect(page.locator(".row .name")).to_have_text(["Old", "New"])
    expect(page).to_have_title("(1) Needs you · Turnkeeper")
    expect(page.locator(".row").first).to_contain_text(
        re.compile(r"actor · project\d+ MB · 25% context · \$1.50")
    )

    button(page, "Allow").click()
    expect(page).to_have_title("Turnkeeper")
    turn = new.start(["say", "…"], ["await_cancel"])
    page.get_by_role("row", name="New").get_by_role("button", name="Stop").click()
    assert new.ended(turn)["outcome"] == "cancelled"
    page.get_by_label("Search").fill("OLD")
    expect(page.locator(".row .name")).to_have_text(["Old"])


def test_untitled_session_is_named_after_its_first_prompt(console, daemon):
    page = console.open(session := daemon.session())
    expect(page.locator(".row .name")).to_have_text(session.project.path.name)
    for words in ("Fix the build", "And the tests"):
        send(page, words)
    expect(page.locator(".message")).to_have_count(2)
    expect(page.locator(".row .name")).to_have_text("Fix the build")


def test_notification_is_made_once_when_the_page_is_not_in_front(console, daemon):
    console.context.add_init_script("""
        document.hasFocus = () => false;
        window.told = [];
        window.Notification = class {
            static permission = "granted";
            constructor(title, { body }) { told.push([title, body]); }
            close() { told.push("closed"); }
        };
    """)
    session, page = daemon.session(title="Night job"), console.open()
    session.start(["ask", "Deploy"])
    expect(button(page, "Allow")).to_be_visible()
    session.start("another change to the session")
    button(page, "Allow").click()
    expect(page).to_have_title("Turnkeeper")
    assert page.evaluate("told") == [["Night job needs you", "Approve: Deploy"], "closed"]


def test_suspend_fork_and_archive(console, daemon):
    session = daemon.session(title="First")
    for n in range(8):
        session.run(f"request {n}: " + "word " * 400)
    page = console.open(session)
    choose(page, "Suspend")
    expect(page.locator(".bar .state")).to_have_text("Suspended")
    choose(page, "Archive…")
    button(page, "Archive").click()
    expect(composer(page)).to_be_hidden()
    page.reload()
    choose(page, "Fork…")
    button(page, "Fork").click()
    expect(page.locator(".titles h1")).to_have_text("Fork of First")
    expect(page.get_by_text("Forked from session")).to_be_in_viewport()
    expect(timeline(page)).not_to_contain_text("request 7")
    page.get_by_text("Forked from session").click()
    expect(page.locator(".note pre")).to_contain_text(re.compile("request 0.*request 7", re.S))
    assert page.locator(".note").first.bounding_box()["height"] < 400
    send(page, "go on")
    expect(timeline(page)).to_contain_text("digest")
    expect(timeline(page)).to_contain_text("<go on>")
    expect(page.locator(".row")).to_have_count(1)
    page.get_by_label("Archived").check()
    expect(page.locator(".row")).to_have_count(2)


def test_archived_session_is_brought_back(console, daemon):
    (session := daemon.session()).run("one")
    session.call("session.archive")
    button(page := console.open(session), "Unarchive").click()
    send(page, "two")
    expect(page.locator(".message")).to_have_text(["<one>", "<two>"])
