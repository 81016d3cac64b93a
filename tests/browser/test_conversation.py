import re
import time

import pytest
from browser.stage import (
    attach,
    button,
    composer,
    output,
    send,
    text,
    timeline,
    tool,
    update,
)
from playwright.sync_api import expect

from support.daemon import until

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
PASTE = """(input, data) => {
    const clipboardData = new DataTransfer();
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    clipboardData.items.add(new File([bytes], "shot.png", { type: "image/png" }));
    input.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
}"""


def test_markdown_is_rendered_while_it_streams(console, daemon):
    thought = update("agent_thought_chunk", content=text("Hmm, *well*."))
    script = [
        thought,
        ["say", "# Title\n\n```python\nimport"],
        ["await_file", "go"],
        ["say", " os\n```\n**Done**"],
    ]
    page = console.open(session := daemon.session({"begin": script}))
    expect(timeline(page)).to_contain_text("Ready when you are")
    send(page, "begin")
    expect(page.locator(".message .hl-kn")).to_have_text("import")
    page.locator(".message h1").evaluate("(heading) => getSelection().selectAllChildren(heading)")
    (session.project.path / "go").touch()
    expect(page.locator(".message strong")).to_have_text("Done")
    assert page.evaluate("getSelection().toString()").strip() == "Title"
    expect(page.locator(".thought em")).to_have_count(0)
    page.get_by_text("Thinking").click()
    expect(page.locator(".thought em")).to_have_text("well")


def test_message_is_not_split_by_what_happens_beside_it(console, daemon):
    plan = update("plan", entries=[{"content": "Build", "status": "pending"}])
    script = [["say", "```\none\n"], plan, ["say", "two\n"], ["await_file", "proceed"], ["say", "three\n```"]]
    page = console.open(session := daemon.session({"go": script}))
    send(page, "go")
    expect(page.locator(".message")).to_contain_text("two")
    send(page, "unwanted")
    button(page, "Remove from the queue").click()
    page.get_by_text("A prompt was withdrawn").click()
    expect(page.locator(".note .fold-body")).to_have_text("unwanted")
    session.project.proceed()
    for _ in ("live", "reloaded"):
        expect(page.locator(".message pre")).to_have_text(["one two three"])
        expect(page.locator(".message")).to_have_count(1)
        page.reload()


def test_tools_plans_and_images(console, daemon):
    def more(**fields):
        return update("tool_call_update", toolCallId="run", **fields)

    lines = "".join(f"line {n}\n" for n in range(20))
    diff = {"type": "diff", "path": "a.py", "oldText": lines, "newText": lines.replace("line 10", "ten")}
    page = console.open(session := daemon.session())
    session.start(
        update("plan", entries=[{"content": "Build", "status": "pending"}]),
        tool("edit", "Edit", kind="edit", content=[diff]),
        tool("run", "Build", "in_progress", kind="execute", rawInput={"command": ["sh", "-c", "make all"]}),
        more(_meta={"terminal_output_delta": {"data": "\x1b[1mone\x1b[0m\n"}}),
        more(_meta={"terminal_output_delta": {"data": "two"}}, status="failed"),
        tool("read", "Read", kind="read", content=output(f"```\n{'x' * 100_000}\n```")),
        update("plan", entries=[{"content": "Build", "status": "completed"}]),
        update("agent_message_chunk", content={"type": "image", "mimeType": "image/png", "data": PIXEL}),
    )
    expect(page.locator(".plan")).to_contain_text("1 of 1 done")
    expect(page.locator(".diff :is(del, ins, .gap)")).to_have_text(["7 unchanged lines", "line 10", "ten"])
    expect(page.locator("[data-status=failed] pre")).to_have_text(["sh -c 'make all'", "one\ntwo"])
    expect(page.locator(".message img")).to_have_js_property("naturalWidth", 1)
    page.get_by_text("Read", exact=True).click()
    button(page, "Show more: 60,000 characters hidden").click()
    assert page.locator(".output").last.text_content() == "x" * 100_000


def test_huge_call_is_shown_a_part_at_a_time(console, daemon):
    diff = {"type": "diff", "path": "a", "oldText": "a\n" * 20_000, "newText": "b\n" * 20_000}
    page = console.open(
        session := daemon.session({"go": [tool("t", "Huge", content=[diff, *output("x") * 9999])]})
    )
    session.start("go")
    button(page, "Show more: 39,700 lines hidden").click()
    expect(page.locator(".diff del")).to_have_count(1500)
    button(page, "Show more: 9,980 items hidden").click()
    expect(page.locator(".output")).to_have_count(99)


def test_stop_counts_down_and_a_forced_stop_is_resumed(console, daemon):
    page = console.open(session := daemon.session())
    session.begin(["tool"], ["stray", "own session"])
    button(page, "Stop").dblclick()
    clock = page.get_by_role("timer")
    expect(clock).to_have_text(re.compile(r"If it has not stopped in \d+ s, it will be killed."))
    expect(clock).not_to_have_text(clock.text_content())
    button(page, "Force stop").click()
    expect(timeline(page)).to_contain_text("Stopped by force.")
    expect(page.locator(".tool")).to_contain_text(re.compile("Turnkeeper closed this call.*may have run"))
    expect(clock).to_have_count(0)
    expect(timeline(page)).to_contain_text("processes are all gone")
    assert not session.project.survivors()
    send(page, "again")
    expect(timeline(page)).to_contain_text(re.compile("Resumed in a new process.*<again>", re.S))


@pytest.mark.own_daemon(cancel_grace=0.2)
def test_deadline_rebuilt_context_and_a_crash_are_explained(console, daemon):
    page = console.open(session := daemon.session(agent={"capabilities": {}}))
    session.begin()
    button(page, "Stop").click()
    expect(timeline(page)).to_contain_text("Stopped by force.")
    session.start(["say", "…"], ["exit", 3, "last" + " words"])
    expect(timeline(page)).to_contain_text("context was lost, and is being rebuilt")
    page.get_by_text("The turn failed.").click()
    expect(page.locator(".note pre")).to_contain_text("last words")


def test_warning_that_comes_with_every_start_is_shown_once(console, daemon):
    start, later = (update("notice", severity="warning", title=title) for title in ("Old config", "Slow"))
    page = console.open(session := daemon.session({"go": [start, ["say", "Hi"], later]}))
    for _ in range(3):
        session.run("go")
        session.call("session.suspend")
    for _ in ("live", "reloaded"):
        expect(page.locator(".note.warning")).to_contain_text(["Old config", "Slow", "Slow", "Slow"])
        expect(page.locator(".note.warning")).to_have_count(4)
        page.reload()


def test_queue_removal_and_interrupt(console, daemon):
    page = console.open(session := daemon.session({"long": [["say", "working"], ["await_cancel"]]}))
    send(page, "long")
    expect(page.locator(".message")).to_have_text("working")
    for words in ("unwanted", "later"):
        send(page, words)
    expect(page.locator(".queue .gist")).to_have_text(["unwanted", "later"])
    page.reload()
    button(page, "Remove from the queue").first.click()
    expect(page.locator(".queue .gist")).to_have_text(["later"])
    composer(page).fill("urgent")
    button(page, "Interrupt").click()
    expect(page.locator(".message")).to_have_text(["working", "<urgent>", "<later>"])
    expect(page.locator(".said")).to_have_text(["long", "urgent", "later"])
    assert len(session.project.heard("session/prompt")) == 3


def test_steering_is_offered_where_it_works_and_a_hung_one_holds_up_nothing(console, daemon):
    def steer(outcome):
        page = console.open(session := daemon.session(agent={"steering": outcome}))
        session.start(["say", "working"], ["await_cancel"])
        expect(page.locator(".message")).to_have_text("working")
        composer(page).fill("Use <b>tabs")
        expect(button(page, "Interrupt")).to_be_visible()
        return page, session

    page, _ = steer(None)
    expect(button(page, "Steer")).to_be_hidden()

    page, session = steer("injected")
    button(page, "Steer").click()
    expect(page.locator(".prompt").last).to_contain_text(re.compile("You, during the turn.*Use <b>tabs"))
    assert [heard["prompt"] for heard in session.project.heard("_session/steering")] == [
        [text("Use <b>tabs")]
    ]

    page, _ = steer("never")
    composer(page).press("Alt+Enter")
    expect(page.locator(".queue .tag")).to_have_text("Steering")
    send(page, "later")
    expect(page.locator(".queue .tag")).to_have_text(["Queued", "Steering"])


def test_pasted_image_is_sent_or_else_given_back(console, daemon):
    seeing = daemon.session(agent={"capabilities": {"promptCapabilities": {"image": True}}})
    page = console.open(seeing)
    for data, fault in [(b"", "is empty"), (b"\x89PNG, cut short", "cannot be read as an image")]:
        attach(page, data)
        expect(page.locator(".toast")).to_have_text(f"shot.png {fault}.")
    composer(page).evaluate(PASTE, PIXEL)
    expect(page.get_by_alt_text("Attached image 1")).to_be_visible()
    send(page, "look")
    expect(page.locator(".prompt img")).to_have_js_property("naturalWidth", 1)
    (heard,) = until(lambda: seeing.project.heard("session/prompt"))
    assert heard["prompt"] == [{"type": "image", "mimeType": "image/png", "data": PIXEL}, text("look")]

    page = console.open(daemon.session())
    composer(page).evaluate(PASTE, PIXEL)
    expect(page.get_by_alt_text("Attached image 1")).to_be_visible()
    send(page, "look")
    expect(page.locator(".refused")).to_contain_text("does not accept image")
    button(page, "Edit").click()
    expect(composer(page)).to_have_value("look")
    button(page, "Remove image 1").click()
    button(page, "Send").click()
    expect(page.locator(".message")).to_have_text("<look>")


def test_slash_commands_are_offered_however_long_ago_they_were_listed(console, daemon):
    session = daemon.session()
    commands = [{"name": name, "description": ""} for name in ("compact", "review-branch", "review")]
    session.run(update("available_commands_update", availableCommands=commands), ["steps", 0, 200])
    page = console.open(session)
    composer(page).fill("/re")
    expect(page.get_by_role("listbox").get_by_role("option")).to_have_text(["/review-branch", "/review"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(composer(page)).to_have_value("/review ")
    composer(page).fill("/review")
    expect(page.get_by_role("listbox").get_by_role("option")).to_have_text(["/review", "/review-branch"])
    page.keyboard.press("Enter")
    expect(page.locator(".message").last).to_have_text("</review>")
    expect(page.get_by_role("listbox")).to_be_hidden()


def test_carriage_returns_end_lines(console, daemon):
    page = console.open(session := daemon.session())
    session.start(tool("run", "Build", "failed", kind="execute", content=output("10%\r20%\r\ndone")))
    assert page.locator(".tool pre", has_text="done").text_content() == "10%\n20%\ndone"


def test_steering_inside_a_code_block_leaves_the_answer_whole(console, daemon):
    script = [["say", "```\none\n"], ["await_file", "proceed"], ["say", "two\n```\n\n**Done**"]]
    page = console.open(session := daemon.session({"go": script}, agent={"steering": "injected"}))
    session.start("go")
    session.wait("message")
    session.call("turn.start", prompt=[text("Hurry")], ifBusy="steer")
    session.project.proceed()
    for _ in ("live", "reloaded"):
        expect(page.locator(".message strong")).to_have_text("Done")
        expect(page.locator(".message pre")).to_have_text("one\ntwo")
        page.reload()


def test_answer_to_steering_is_not_put_in_the_code_block_that_the_agent_dropped(console, daemon):
    first, second = (
        update("agent_message_chunk", messageId=words, content=text(words))
        for words in ("```\none", "**Two**")
    )
    script = [first, ["await_file", "proceed"], second]
    page = console.open(session := daemon.session({"go": script}, agent={"steering": "injected"}))
    session.start("go")
    session.wait("message")
    session.call("turn.start", prompt=[text("Hurry")], ifBusy="steer")
    session.project.proceed()
    expect(page.locator(".message strong")).to_have_text("Two")
    expect(page.locator(".message pre")).to_have_text("one")


@pytest.mark.own_daemon(cancel_grace=600)
def test_countdown_follows_the_daemons_clock(console, daemon):
    console.context.clock.set_system_time(time.time() + 3600)
    (session := daemon.session()).begin()
    button(page := console.open(session), "Stop").click()
    expect(page.get_by_role("timer")).to_contain_text("it will be killed")
    button(page, "Force stop").click()


def test_image_goes_out_with_the_type_of_its_bytes(console, daemon):
    session = daemon.session(agent={"capabilities": {"promptCapabilities": {"image": True}}})
    attach(page := console.open(session), page.screenshot(type="jpeg"), "shot.png")
    send(page, "look")
    (heard,) = until(lambda: session.project.heard("session/prompt"))
    assert heard["prompt"][0]["mimeType"] == "image/jpeg"
