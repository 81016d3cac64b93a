"""The overview and the list after a night's work."""

import json
import time

import pytest
from browser.stage import PHONE, Console, button, choose, text, update, violations
from playwright.sync_api import expect

from support import jobs, worktrees
from support.delegating import child_of, tools_of


def badges(page):
    return dict(
        zip(*(page.locator(f".row .{part}").all_inner_texts() for part in ("name", "state")), strict=True)
    )


def test_what_failed_and_what_is_ready_to_land_are_told_apart_from_what_is_idle(console, daemon, repository):
    daemon.session(title="Interrupted").begin()
    daemon.stop()
    daemon.start()
    crashed, fine = daemon.session(title="Crashed"), daemon.session(title="Fine")
    crashed.ended(crashed.start(["exit", 3]))
    fine.run("hello")
    fine.call("session.suspend")
    jobs.ending(jobs.start(daemon, until="false", maxTurns=1))
    ready, untouched = (
        worktrees.start(daemon, repository, "ready"),
        worktrees.start(daemon, repository, "clean"),
    )
    untouched.run("hello")
    page = console.open()
    ready.run(["file", "work", "text"])

    expect(page.locator("h1")).to_have_text("3 sessions failed, 1 ready to land")
    assert badges(page) == {
        "Interrupted": "Interrupted",
        "Crashed": "Crashed",
        "Fine": "Suspended",
        "the task": "Out of budget",
        "ready": "Ready to land",
        "clean": "Idle",
    }
    failed = page.get_by_role("region", name="Failed").get_by_role("listitem")
    expect(failed).to_contain_text(["It has had its 1 turn.", "status 3", "The daemon stopped"])
    crashed.run("go on")
    failed.first.get_by_role("button", name="Archive…").click()
    button(page, "Archive").click()
    button(page, "Land…").click()
    button(page, "Land").click()
    button(page, "Done").click()
    expect(page.locator("h1")).to_have_text("1 session failed")


def test_session_is_renamed_and_an_archive_is_not_taken_for_a_first_visit(console, daemon):
    session = daemon.session(title="Old")
    choose(page := console.open(session), "Rename…")
    page.keyboard.type("<b>New</b>\n")
    expect(page.locator(".row .name")).to_have_text("<b>New</b>")
    session.call("session.archive")
    page.goto(console.origin)
    for place in ("h1", ".list > .hint"):
        expect(page.locator(place)).to_contain_text("Every session is archived")
    session.call("session.delete")
    expect(page.locator("h1")).to_have_text("Start your first agent")


def test_neither_a_failed_child_nor_an_unexamined_worktree_is_listed_as_idle(console, daemon, repository):
    def withhold_examination(page_side):
        daemon_side = page_side.connect_to_server()
        page_side.on_message(lambda frame: "session.unlanded" in frame or daemon_side.send(frame))

    worktrees.start(daemon, repository).run(["file", "work", "text"])
    (parent := daemon.session(delegate=True)).begin()
    with tools_of(parent) as tools:
        child_of(daemon, parent, tools.spawn([["fail", 1, "Broken"]])).wait("job.ended")
    parent.call("turn.cancel", all=True, force=True)
    console.context.route_web_socket("**/rpc", withhold_examination)
    page = console.open()
    expect(page.locator(".list .rows").first.locator("h2")).to_have_text(["Failed2", "Not yet examined1"])
    expect(page.locator(".row .state").first).to_have_text("Child failed")


@pytest.mark.own_daemon
def test_phone_opens_on_the_report(browser, daemon, repository):
    def job(name, *script, **settings):
        session = worktrees.start(daemon, repository, name)
        session.call("job.start", prompt=[text(json.dumps(script))], **settings)
        session.wait("job.ended")

    job("parser", ["file", "work", "text\n"], jobs.spend(1.5), ["say", "<b>Ported.</b>"], land=True)
    console = Console(browser, daemon, **PHONE)
    page = console.open()
    window = {
        "status": "allowed",
        "rateLimitType": "five_hour",
        "utilization": 0.4,
        "resetsAt": time.time() + 3600,
    }
    quota = update("usage_update", _meta={"_claude/rateLimit": window})
    job("keys", quota, jobs.spend(0.25), ["say", "BLOCKED: I need the `key`"], until="false")

    expect(page.locator("h1")).to_have_text("1 session needs you, 1 landed")
    expect(page).to_have_title("(1) Needs you · Turnkeeper")
    expect(page.get_by_text("$1.75")).to_be_in_viewport()
    expect(page.get_by_role("region", name="Needs review").locator("code")).to_have_text("key")
    expect(page.locator(".tile", has_text="actor")).to_contain_text("5h: 40% used")
    landed = page.get_by_role("region", name="Landed")
    expect(landed.locator("blockquote")).to_have_text("<b>Ported.</b>")
    expect(landed).to_contain_text(repository.git("rev-parse", "main")[:12])
    assert not violations(page)
    button(page, "Take back…").click()
    button(page, "Take back").click()
    expect(landed).to_be_hidden()
    console.context.close()
    assert not console.faults
