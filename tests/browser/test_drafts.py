"""Nothing that is typed is lost."""

import base64

from browser.stage import attach, button, composer, question, send
from playwright.sync_api import expect

from support.daemon import until
from support.scenes import PIXEL


def test_two_tabs_share_one_draft(console, daemon):
    session = daemon.session(agent={"capabilities": {"promptCapabilities": {"image": True}}})
    first, second = console.open(session), console.open(session)
    composer(first).fill("From the first")
    attach(first, base64.b64decode(PIXEL))
    expect(second.get_by_alt_text("Attached image 1")).to_be_visible()
    composer(second).press("End")
    composer(second).press_sequentially(", and the second")
    expect(composer(first)).to_have_value("From the first, and the second")
    button(first, "Send").click()
    expect(second.locator(".message")).to_have_text("<From the first, and the second>")
    expect(composer(second)).to_have_value("")
    expect(second.locator(".tray img")).to_have_count(0)


def test_form_outlasts_any_redrawing_and_a_lapsed_one_joins_the_draft(console, daemon):
    page = console.open(session := daemon.session())
    turn = session.start(question("How?", note={"type": "string"}, colour={"enum": ["red", "blue"]}))
    composer(page).fill("A draft")
    page.get_by_label("Note").fill("Carefully")
    page.get_by_label("blue").check()
    for redraw in (lambda: page.goto(f"{console.origin}/#"), page.go_back, page.reload):
        redraw()
        expect(page.get_by_label("Note")).to_have_value("Carefully")
        expect(page.get_by_label("blue")).to_be_checked()
    session.cancel(turn)
    expect(composer(page)).to_have_value("Carefully\n\nA draft")


def test_draft_stays_in_sight_when_its_session_is_archived_or_deleted(console, daemon):
    session = daemon.session()
    page, other = console.open(session), console.open(session)
    attach(page, base64.b64decode(PIXEL))
    expect(page.get_by_alt_text("Attached image 1")).to_be_visible()
    send(page, "Refused, for its image")
    expect(page.locator(".refused")).to_be_visible()
    composer(page).fill("Half a <b>thought")
    session.call("session.archive")
    for _ in ("live", "reloaded"):
        expect(page.locator(".unsent .said")).to_have_text("Half a <b>thought")
        page.reload()
    expect(page.locator(".unsent")).to_be_visible()
    session.call("session.delete")
    expect(page.locator(".empty .unsent .said")).to_have_text("Refused, for its image Half a <b>thought")
    expect(other.locator(".empty .unsent .said")).to_have_text("Half a <b>thought")
    other.reload()
    expect(other.get_by_role("heading", name="This session does not exist")).to_be_visible()


def test_draft_goes_with_a_deleted_session_and_stays_with_an_archived_one(console, daemon):
    archived, watched, unwatched = sessions = [daemon.session() for _ in range(3)]
    page = console.open()
    names = lambda session: {f"turnkeeper.{part}.{session.id}" for part in ("draft", "images")}  # noqa: E731
    stored = lambda: set(page.evaluate("Object.keys(localStorage)"))  # noqa: E731
    for name in (name for session in sessions for name in names(session)):
        page.evaluate("(name) => localStorage.setItem(name, '[]')", name)
    expect(page.locator(".row")).to_have_count(3)
    archived.call("session.archive")
    watched.call("session.delete")
    until(lambda: not names(watched) & stored())
    page.goto("about:blank")
    unwatched.call("session.delete")
    page.goto(console.origin)
    until(lambda: not names(unwatched) & stored())
    assert names(archived) <= stored()


def test_enter_waits_for_an_image_that_is_being_read(console, daemon):
    session = daemon.session(agent={"capabilities": {"promptCapabilities": {"image": True}}})
    page = console.open(session)
    page.evaluate("""() => {
        const [decode, gate] = [createImageBitmap, new Promise((resolve) => (window.release = resolve))];
        window.createImageBitmap = (file) => gate.then(() => decode(file));
    }""")
    attach(page, base64.b64decode(PIXEL))
    send(page, "look")
    page.evaluate("release()")
    assert [block["type"] for block in session.wait("turn.queued")["prompt"]] == ["image", "text"]
