"""The `console` fixture fails a test at any script error, dialog, breach of policy or outside request."""

import pytest
from browser.stage import (
    button,
    choose,
    composer,
    output,
    permission,
    question,
    select,
    text,
    timeline,
    tool,
    update,
)
from playwright.sync_api import expect

from support.daemon import Project

EVIL = "\"'><img src=x onerror=alert(1) id=evil><script id=evil>alert(1)<\\script>{{7*7}}"
MARKDOWN = f"""{EVIL}

[a](javascript:alert(1)) [b](JaVaScRiPt&colon;alert(1)) <javascript:alert(1)> [c](data:text/html,x) [d](/rpc)
![e](http://127.0.0.1/leak.png) ![f](data:image/png;base64,AAAA) [g](https://a.example "{EVIL[1:]}")

```"><img id=evil>
{EVIL}
```

```html
{EVIL}
```
"""
BLOCKS = [
    {"type": "image", "mimeType": "image/svg+xml", "data": "PHN2Zy8+"},
    {"type": "image", "mimeType": "image/png", "data": "", "uri": "http://127.0.0.1/leak.png"},
    {"type": "audio", "mimeType": EVIL, "data": EVIL},
    {"type": "resource_link", "uri": "javascript:alert(1)", "name": EVIL},
    {"type": "resource", "resource": {"uri": EVIL, "text": EVIL}},
    {"type": EVIL},
]


def everything(value):
    """A script that puts `value` in every field that the console shows."""
    diff = {"type": "diff", "path": value, "oldText": "", "newText": value}
    blocks = [{"type": "content", "content": block} for block in (value, {"type": "image", "data": value})]
    call = {"kind": value, "rawInput": {"command": value, EVIL: value}, "locations": [{"path": value}]}
    option = {"id": "x", "name": value, "currentValue": value, "options": [{"value": value, "name": value}]}
    field = {"title": value, "description": value, "default": value}
    return [
        update(
            "available_commands_update",
            availableCommands=[{"name": "x", "description": value, "input": value}, {"name": value}],
        ),
        update("config_option_update", configOptions=[option, {"id": "y", "options": value, "_meta": value}]),
        update("plan", entries=[{"content": value, "status": value}]),
        update("usage_update", used=1, size=0, cost={"amount": 1, "currency": value}),
        update("notice", title=EVIL, severity=value, description=value),
        update("compaction_update", compactionId="c", status=value, summary=[text(value)], error=value),
        update("session_message_chunk", content=value),
        update("agent_message_chunk", content={"type": "resource", "resource": value, "text": value}),
        tool("a", value, content=[diff, *blocks, *output(value)], _meta={"terminal_output": value}, **call),
        tool("b", value, rawInput=value, rawOutput=value),
        tool("s", value, content=output(value), rawInput=value, _meta={"turnkeeper/subagent": value}),
        permission("c", {"allow_once": value}, title=value, content=[diff, *output(value)], **call),
        question(
            EVIL,
            a={"type": value, "format": value, **field},
            b={"oneOf": [{"const": "x", **field}], **field},
            c={"items": value},
        ),
    ]


def look_at_everything(page):
    """Answers what the script asks, and unfolds all that there is."""

    def check():
        assert page.locator("#evil, body script, iframe, [onerror]").count() == 0

    for asked in ("Approval needed", "The agent has a question"):
        expect(page.locator(".ask h2")).to_have_text(asked)
        check()
        page.locator(".ask .buttons > button").last.click()
    expect(timeline(page)).to_contain_text("Finished")
    while page.locator("details:not([open])").count():
        page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
        page.evaluate("new Promise((resolve) => setTimeout(resolve, 50))")
    composer(page).fill("/")
    expect(page.get_by_role("listbox")).to_be_visible()
    check()
    choose(page, "Details")
    expect(page.get_by_role("dialog")).to_be_visible()
    check()
    assert page.evaluate("document.querySelector('.scroller').scrollWidth <= innerWidth")


def test_markup_in_every_field_stays_text(console, daemon):
    script = [
        update("agent_thought_chunk", content=text(MARKDOWN)),
        ["say", MARKDOWN],
        *(update("agent_message_chunk", content=block) for block in BLOCKS),
        ["stderr", EVIL],
        *everything(EVIL),
    ]
    daemon.projects.append(project := Project(daemon.folder / EVIL))
    session = daemon.session({EVIL: script}, project=project, title=EVIL)
    page = console.open(session)
    session.start(EVIL)
    expect(page.locator(".ask .primary")).to_have_text(EVIL)
    look_at_everything(page)

    for place in (
        ".titles h1",
        ".row .name",
        ".path",
        ".said",
        ".tool .name",
        ".plan",
        ".message p",
        "dialog pre",
    ):
        expect(page.locator(place).first).to_contain_text(EVIL)
    assert EVIL in page.title()
    expect(page.locator(".prose.plain")).to_have_count(0)
    links = timeline(page).locator("[href]").evaluate_all("(all) => all.map((link) => link.href)")
    assert set(links) == {"https://a.example/", "http://127.0.0.1/leak.png"}
    assert timeline(page).locator("img, audio").count() == 0


def test_values_of_the_wrong_shape_break_nothing(console, daemon):
    page, agent = console.open(), {"opened": {"configOptions": [select("m", "a")]}}
    for value in ({"toString": 1, "length": 9}, [[None, 0]], None, "constructor", "W" * 5000):
        (session := daemon.session({"go": everything(value)}, agent=agent)).start("go")
        page.goto(f"{console.origin}/#session={session.id}")
        look_at_everything(page)
        page.keyboard.press("Escape")
        expect(button(page, "Send")).to_be_in_viewport()


def test_policy_stops_what_a_slip_in_the_page_would_let_through(console):
    page = console.open()
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>x</b>'")
    blocked = """() => new Promise((resolve) => {
        addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
        new Image().src = location.origin.replace("127.0.0.1", "localhost");
    })"""
    assert page.evaluate(blocked) == "img-src"
    console.faults.clear()


def test_command_cannot_pass_for_a_comment_or_a_continued_line(console, daemon):
    command = "ls\u00a0#; rm a\nls \u200d#; rm b\nls \\\r\nrm c \u2764\ufe0f"
    script = [permission("t", {"allow_once": "Go"}, title="ls \u00ad#; rm d", rawInput={"command": command})]
    page = console.open(session := daemon.session({"go": script}))
    session.start("go")
    shown = "ls⟨U+00A0⟩#; rm a\nls ⟨U+200D⟩#; rm b\nls \\⟨U+000D⟩\nrm c \u2764\ufe0f"
    assert page.locator(".ask .command").text_content() == shown
    assert page.locator(".ask-title").text_content() == "ls ⟨U+00AD⟩#; rm d"
