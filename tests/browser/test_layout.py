"""What must be in sight, and legible, in any window."""

import base64

from browser.stage import (
    SMALL_PHONE,
    Console,
    attach,
    button,
    choose,
    composer,
    permission,
    select,
    violations,
)
from playwright.sync_api import expect

from support.delegating import tools_of
from support.scenes import PIXEL


def test_small_phone_shows_stop_who_needs_you_and_a_lost_connection(browser, daemon):
    console = Console(browser, daemon, **SMALL_PHONE)
    opened = {"configOptions": [select("mode", "Default"), select("model", "Large")]}
    session, other = daemon.session(agent={"steering": "injected", "opened": opened}), daemon.session()
    options = {"allow_once": "Yes", "allow_always": "Yes, and do not ask again", "reject_once": "No"}
    session.start(permission("t", options, rawInput={"command": "ls\n" * 50}))
    for n in range(6):
        session.start(f"queued {n}")
    page = console.open(session)
    expect(button(page, "Stop")).to_be_visible()
    expect(page.get_by_label("Model")).to_be_in_viewport(ratio=1)
    composer(page).fill("a line\n" * 30)
    attach(page, base64.b64decode(PIXEL))
    expect(page.get_by_alt_text("Attached image 1")).to_be_visible()
    for name in ("Stop", "Interrupt", "Steer", "Queue", "Yes"):
        expect(button(page, name)).to_be_in_viewport(ratio=1)

    expect(page.locator(".badge")).to_be_hidden()
    other.start(["ask"])
    expect(page.locator(".badge")).to_have_text("1")
    page.get_by_role("link", name="All sessions: 1 needs you").click()
    daemon.kill()
    expect(page.get_by_text("Reconnecting to the daemon")).to_be_in_viewport()
    daemon.start()
    console.context.close()
    assert not console.faults


def test_buttons_are_legible_under_the_pointer(console, daemon):
    page = console.open(session := daemon.session())
    session.start(["ask"])
    expect(button(page, "Allow")).to_be_enabled()
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        button(page, "Allow").hover()
        colour = "(button) => getComputedStyle(button).backgroundColor"
        hovered = button(page, "Allow").evaluate(colour)
        assert not violations(page)
        page.mouse.move(0, 0)
        assert button(page, "Allow").evaluate(colour) == hovered


def test_phone_counts_the_queue_keeps_stop_still_and_shows_a_dialogs_error(browser, daemon):
    console = Console(browser, daemon, **SMALL_PHONE)
    session = daemon.session(agent={"steering": "injected"})
    session.start(["say", "working"], ["await_cancel"])
    for n in range(6):
        session.start(f"queued {n}")
    (page := console.open()).get_by_role("link", name="Sessions").click()
    page.locator(".row").click()
    expect(page.get_by_text("6 prompts waiting")).to_be_in_viewport()
    expect(page.get_by_text("queued 1")).to_be_in_viewport()
    composer(page).fill("Use tabs")
    place = button(page, "Stop").bounding_box()
    button(page, "Steer").click()
    expect(composer(page)).to_be_empty()
    assert button(page, "Stop").bounding_box() == place

    choose(page, "Rename…")
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    button(page, "New session").click()
    page.get_by_label("Folder").fill("/missing")
    page.get_by_label("Folder").press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_be_in_viewport(ratio=1)
    console.context.close()
    assert not console.faults


def test_waiting_children_ask_one_at_a_time(browser, daemon):
    console = Console(browser, daemon, **SMALL_PHONE)
    (parent := daemon.session(delegate=True)).begin()
    with tools_of(parent) as tools:
        for n in range(4):
            tools.spawn([["ask", "Run", {"rawInput": {"command": f"make part{n}"}}]])
        page = console.open(parent)
        expect(page.get_by_text("3 more wait behind this.")).to_be_in_viewport()
        for part in (page.locator(".ask .command"), button(page, "Allow"), button(page, "Deny")):
            expect(part).to_be_in_viewport(ratio=1)
    console.context.close()
    assert not console.faults
