"""That the page's cost is bounded. How long it takes is measured by tests/bench/console.py."""

import re

from browser.stage import button, timeline, update
from playwright.sync_api import expect

from support.daemon import until

SETTLED = "() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))"


def steps(page):
    """The steps that are loaded, which must be whole and in order."""
    shown = page.locator(".entries > :is(.message, .tool)").all_text_contents()
    numbers = [int(found[1]) for words in shown if (found := re.search(r"Step (\d+)", words))]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert all(words.endswith("Done") for words in shown[:-1] if "Call" in words)
    assert len(shown) < 1200
    return numbers


def scroll(page, top):
    timeline(page).evaluate("(scroller, top) => (scroller.scrollTop = top)", top)
    page.evaluate(SETTLED)


def finish(session, *script):
    assert session.call("turn.wait", turnId=session.start(*script))["outcome"] == "completed"


def test_long_session_opens_at_its_end_and_pages_both_ways(console, daemon):
    session = daemon.session()
    session.call("session.unsubscribe")
    finish(session, ["steps", 0, 800])
    page = console.open(session)
    expect(page.get_by_text("Step 799.", exact=True)).to_be_in_viewport()
    oldest = steps(page)[0]
    assert oldest > 600

    scroll(page, 0)
    until(lambda: steps(page)[0] < oldest)
    expect(page.get_by_text(f"Step {oldest + 1}.", exact=True)).to_be_in_viewport()
    until(lambda: scroll(page, 0) or steps(page)[0] == 0)
    assert steps(page)[-1] < 799

    finish(session, ["steps", 800, 10])
    until(lambda: scroll(page, 10**7) or steps(page)[-1] == 809)
    assert steps(page)[0] > 0
    expect(timeline(page).locator(".prompt")).to_contain_text("800")


def test_reader_keeps_their_place_during_a_flood(console, daemon):
    session = daemon.session()
    session.call("session.unsubscribe")
    finish(session, ["steps", 0, 40])
    page = console.open(session)
    expect(page.get_by_text("Step 39.", exact=True)).to_be_in_viewport()
    scroll(page, 0)
    finish(session, ["steps", 40, 2000])
    until(lambda: steps(page)[-1] > 400)
    expect(page.get_by_text("Step 0.", exact=True)).to_be_in_viewport()
    button(page, "Latest").click()
    expect(page.get_by_text("Step 2039.", exact=True)).to_be_in_viewport()
    finish(session, ["steps", 2040, 2000])
    expect(page.get_by_text("Step 4039.", exact=True)).to_be_in_viewport()
    assert steps(page)[0] > 3000


def test_flood_of_chunks_is_shown_to_its_end_in_bounded_space(console, daemon):
    page = console.open(session := daemon.session())
    session.call("session.unsubscribe")
    finish(session, ["count", 120_000])
    expect(page.get_by_text("Finished")).to_be_in_viewport()
    shown = "".join(page.locator(".message").all_text_contents())
    assert "".join(f"{n}," for n in range(120_000)).endswith(shown) and 0 < len(shown) < 600_000


def test_message_of_many_events_is_loaded_from_its_start(console, daemon):
    session = daemon.session()
    # Each count of tokens keeps the daemon from merging the chunks on either side of it.
    chunks = (step for n in range(300) for step in (["say", "x\n"], update("usage_update", used=n, size=999)))
    session.run(["say", "```python\nimport os\n"], *chunks)
    page = console.open(session)
    expect(page.locator(".message .hl-kn")).to_have_text("import")
    assert page.locator(".message").text_content().count("x") == 300
