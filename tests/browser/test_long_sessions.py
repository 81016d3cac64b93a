"""That the page's cost is bounded. How long it takes is measured by tests/bench/console.py."""

import re
from itertools import pairwise

import pytest
from browser.stage import button, output, settle, timeline, tool, update
from playwright.sync_api import expect

from support.daemon import until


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
    settle(page)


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
    whole = "".join(f"{n}," for n in range(120_000))
    until(lambda: whole.endswith("".join(page.locator(".message").all_text_contents())))
    assert 0 < len("".join(page.locator(".message").all_text_contents())) < 600_000


def test_message_of_many_events_is_loaded_from_its_start(console, daemon):
    session = daemon.session()
    # Each count of tokens keeps the daemon from merging the chunks on either side of it.
    chunks = (step for n in range(300) for step in (["say", "x\n"], update("usage_update", used=n, size=999)))
    session.run(["say", "```python\nimport os\n"], *chunks)
    page = console.open(session)
    expect(page.locator(".message .hl-kn")).to_have_text("import")
    assert page.locator(".message").text_content().count("x") == 300


def test_huge_message_is_markdown_throughout_however_it_arrives(console, daemon):
    prose = "".join(f"Point **{n}** of many, which goes on for a while.\n\n" for n in range(2200))
    code = "".join(f"# line {n}\n\n" for n in range(9000))
    rows = "".join(f"| row {n} | {'x' * 60} |\n" for n in range(1500))
    whole = f"{prose}```\n{code}```\n\n| a | b |\n|---|---|\n{rows}"
    cuts = [0, 401, 148_401, *range(160_000, len(whole), 23_456), len(whole)]
    # Each count of tokens keeps the daemon from merging the chunks on either side of it.
    chunks = [[["say", whole[a:b]], update("usage_update", used=a, size=1)] for a, b in pairwise(cuts)]
    session = daemon.session({"go": [step for pair in chunks for step in pair]})
    page = console.open(session)
    session.run("go")
    for _ in ("live", "reloaded"):
        expect(timeline(page)).to_contain_text("Finished")
        until(lambda: scroll(page, 0) or page.locator(".prompt").count())
        expect(page.locator(".prose.plain")).to_have_count(0)
        expect(page.locator(".prose strong")).to_have_count(2200)
        expect(page.locator(".prose tbody tr")).to_have_count(1500)
        assert "".join(page.locator(".prose pre").all_text_contents()) == code
        page.reload()


def test_only_a_scroll_upwards_stops_following_the_end(console, daemon):
    page = console.open(session := daemon.session())
    finish(session, ["steps", 0, 30])
    expect(page.get_by_text("Finished")).to_be_in_viewport()
    # Content shrinks and grows within one frame, as when two messages are rendered.
    page.locator(".entries").evaluate("""(entries) => {
        entries.hidden = true;
        entries.offsetTop;
        entries.hidden = false;
    }""")
    settle(page)
    expect(page.get_by_text("Finished")).to_be_in_viewport()
    scroll(page, 0)
    # The last of a wheel's scroll arrives with the click.
    button(page, "Latest").evaluate("(jump) => ((jump.previousSibling.scrollTop = 50), jump.click())")
    finish(session, ["steps", 30, 30])
    expect(page.get_by_text("Step 59.", exact=True)).to_be_in_viewport()


@pytest.mark.parametrize("width", [1, 200], ids=["whole", "previews"])
def test_running_output_stays_put_while_it_is_scrolled_back(console, daemon, width):
    def printed(total):
        lines = "".join(f"{n}{'.' * (width if n < 100 else 1)}\n" for n in range(total))
        return update("tool_call_update", toolCallId="t", content=output(lines))

    script = [tool("t", "Build", "in_progress", kind="execute"), printed(200), printed(201)]
    script += [["await_file", "proceed"], printed(600), ["await_cancel"]]
    page = console.open(session := daemon.session({"go": script}))
    session.start("go")
    box = page.locator(".output")
    view = lambda: box.evaluate("(box) => [box.scrollTop, box.textContent.slice(0, 300)]")  # noqa: E731
    at_end = lambda: box.evaluate("(box) => box.scrollHeight - box.clientHeight - box.scrollTop < 2")  # noqa: E731
    expect(box).to_contain_text("200.")
    until(at_end)
    settle(page)
    box.evaluate("(box) => (box.scrollTop = 100)")
    settle(page)
    before = view()
    session.project.proceed()
    until(lambda: "599." in page.locator(".tool").evaluate("(card) => card.tool.content[0].content.text"))
    settle(page)
    assert view() == before
    box.evaluate("(box) => (box.scrollTop = box.scrollHeight)")
    expect(box).to_contain_text("599.")
    until(at_end)
