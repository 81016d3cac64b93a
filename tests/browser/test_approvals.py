"""Approvals and questions."""

import re

import pytest
from browser.stage import button, choose, permission, question, timeline
from playwright.sync_api import expect

from support.daemon import refusal, until

OPTIONS = {"allow_once": "Yes", "reject_once": "No"}


def run(command):
    return permission(command, OPTIONS, title="Run it", kind="execute", rawInput={"command": command})


@pytest.mark.own_daemon
def test_approval_says_why_it_asks_and_can_be_saved_as_a_rule(console, daemon):
    page = console.open(session := daemon.session())
    turn = session.start(run("make"), run("make"), run("echo $(date)"))
    expect(page.locator(".ask")).to_contain_text("Why it asks: No rule allows it")
    button(page, "Allow and save a rule").click()
    expect(page.locator(".toast")).to_contain_text('command = ["make"]')
    expect(timeline(page)).to_contain_text("Approved by the rule “saved-1”")

    expect(page.locator(".ask")).to_contain_text("Why it asks: No rule can allow the command")
    button(page, "Allow and save a rule").click()
    expect(page.locator(".ask").get_by_role("alert")).to_contain_text("No rule was saved")
    button(page, "No").click()
    session.ended(turn)
    answers = [answer["outcome"]["optionId"] for answer in session.project.trace("answers")]
    assert answers == ["allow_once", "allow_once", "reject_once"]

    choose(page, "Approvals…")
    page.get_by_label("When no rule decides").select_option("Refuse everything")
    button(page, "Set").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    session.run(run("ls"))
    expect(timeline(page)).to_contain_text("Refused by this session's “none” setting")


@pytest.mark.parametrize("takes_reason", [True, False])
def test_reason_for_a_denial_reaches_the_agent_once(console, daemon, takes_reason):
    asking = run("make deploy")
    asking[2]["_meta"] = {"turnkeeper/denial": takes_reason}
    page = console.open(session := daemon.session())
    session.start(asking)
    button(page, "Deny with a reason…").click()
    page.keyboard.type("Use <i>staging")
    page.reload()
    expect(page.get_by_text("gets this as your next prompt")).to_have_count(int(not takes_reason))
    expect(page.get_by_label("Reason")).to_be_enabled()
    page.get_by_label("Reason").press("Enter")
    expect(page.locator(".note .detail")).to_have_text("Use <i>staging")
    until(lambda: "staging" in str(session.project.trace("heard")))
    session.run("last")
    assert str(session.project.trace("heard")).count("staging") == 1
    assert ("staging" in str(session.project.trace("answers"))) == takes_reason


def test_double_click_spends_one_approval_and_not_the_next(console, daemon):
    page = console.open(session := daemon.session())
    session.start(["ask", "First"], ["ask", "Other"])
    expect(page.locator(".ask")).to_contain_text("First")
    expect(page.locator(".moved, .buttons:disabled")).to_have_count(0)
    disabled_at_once = button(page, "Deny").element_handle()
    button(page, "Allow").dblclick()
    assert disabled_at_once.evaluate("(button) => button.matches(':disabled')")
    # However late the second click comes, and whatever is under it by then.
    expect(page.locator(".ask")).to_contain_text("Other")
    expect(button(page, "Allow")).to_be_enabled()
    button(page, "Allow").dispatch_event("click", {"detail": 2})
    button(page, "Deny").click()
    expect(page.locator(".note .words")).to_contain_text(["Approved: Allow", "Refused: Deny", "Finished"])
    assert session.project.trace("effects") == ["First"]


def test_two_tabs_see_exactly_what_would_run_and_one_answer_settles_both(console, daemon):
    session = daemon.session()
    first, second = console.open(session), console.open(session)
    options = {"allow_once": "Yes, this once", "allow_always": "Yes, for ever", "reject_once": "No"}
    given = {"command": "echo safe\n\nrm -r \u202edliub", "cwd": "/srv", "env": {"A": "1"}}
    session.start(permission("t", options, title="Say hello", kind="execute", rawInput=given))
    for page in (first, second):
        expect(page.locator(".ask .buttons > button")).to_have_text(list(options.values()))
        assert page.locator(".ask .command").text_content() == "echo safe\n\nrm -r ⟨U+202E⟩dliub"
        expect(page.locator(".ask")).to_contain_text(re.compile(r'3 lines.*cwd/srvenv{\s+"A": "1"', re.S))
    button(second, "Yes, for ever").click()
    for page in (first, second):
        expect(page.locator(".ask")).to_have_count(0)
        expect(timeline(page)).to_contain_text("Approved: Yes, for ever")
    session.wait("turn.ended")
    assert session.project.trace("answers") == [
        {"outcome": {"outcome": "selected", "optionId": "allow_always"}}
    ]


def test_approval_that_does_not_fit_says_so_and_keeps_its_buttons_in_sight(console, daemon):
    script = [
        ["ask"],
        permission("t", {"allow_once": "Go"}, rawInput={"command": "ls" + "\n" * 200 + "rm a"}),
    ]
    page = console.open(session := daemon.session({"go": script}))
    session.start("go")
    expect(button(page, "Deny")).to_be_enabled()
    expect(page.get_by_text("does not all fit")).to_be_hidden()
    button(page, "Deny").click()
    expect(page.get_by_text("does not all fit")).to_be_in_viewport()
    expect(button(page, "Go")).to_be_in_viewport()


def test_question_is_a_form(console, daemon):
    page = console.open(session := daemon.session())
    form = question(
        "How?",
        ["engine", "tags"],
        engine={"type": "string", "oneOf": [{"const": "pg", "title": "PostgreSQL"}]},
        tags={"title": "Tags", "type": "array", "minItems": 1, "items": {"enum": ["fast", "safe"]}},
        size={"type": "integer"},
        sure={"type": "boolean"},
        note={"type": "string"},
        retryPolicy={"enum": ["p1"], "enumNames": ["Never"]},
    )
    session.start(form, question("Again?"))
    page.get_by_label("PostgreSQL").check()
    page.get_by_label("size").fill("3")
    page.get_by_role("group", name="Retry policy").get_by_label("Never").check()
    button(page, "Clear the choice").click()
    session.start("a change to the session, which must not clear the form")
    expect(page.locator(".queue")).to_be_visible()
    button(page, "Answer").click()
    expect(page.locator(".ask").get_by_role("alert")).to_contain_text("Tags (tags) must be at least 1")
    page.get_by_label("safe").check()
    button(page, "Answer").click()
    expect(page.locator(".ask")).to_contain_text("Again?")
    expect(timeline(page)).to_contain_text("Answered: Engine: PostgreSQL; Tags: safe; Size: 3; Sure: no")
    button(page, "Decline").click()
    expect(timeline(page)).to_contain_text("The question was declined.")
    session.wait("turn.ended")
    content = {"engine": "pg", "tags": ["safe"], "size": 3, "sure": False}
    assert session.project.trace("answers") == [
        {"action": "accept", "content": content},
        {"action": "decline"},
    ]


def test_request_that_the_session_abridges_is_shown_whole(console, daemon):
    command = "echo " + "a" * 5000 + "; rm notes"
    long, wide = "x" * 600_000, {str(n): "x" * 4000 for n in range(200)}
    fields = {f"field{n}": {"type": "string", "description": "x " * 2000} for n in range(140)}
    script = [
        permission("long", {"allow_once": "Long"}, rawInput={"command": command, "stdin": long}),
        permission("wide", {"allow_once": "Wide"}, rawInput={"command": command, "stdin": wide}),
        question("Which?", **fields),
    ]
    page = console.open(session := daemon.session({"go": script}))
    session.start("go")
    for name in ("Long", "Wide"):
        expect(button(page, name)).to_be_in_viewport()
        expect(page.locator(".ask .command")).to_have_text(command)
        assert session.get()["approvals"][0]["abridged"]
        button(page, name).click()
    expect(page.locator(".ask input")).to_have_count(140)
    assert session.get()["questions"][0]["abridged"]


def test_reason_goes_ahead_of_the_queue(console, daemon):
    page = console.open(session := daemon.session())
    session.start(["ask"], ["await_file", "proceed"])
    session.start("queued")
    button(page, "Deny with a reason…").click()
    page.keyboard.type("instead\n")
    expect(page.locator(".queue .gist")).to_have_text(["instead", "queued"])


def test_form_keeps_its_defaults_and_takes_only_a_real_date(console, daemon):
    page = console.open(session := daemon.session())
    defaults = {"notes": "one\ntwo", "hosts": ["a", "b"], "when": "2030-01-31T09:00:00.000Z"}
    session.start(
        question(
            "How?",
            notes={"type": "string", "default": defaults["notes"]},
            hosts={"type": "array", "default": defaults["hosts"]},
            when={"type": "string", "format": "date-time", "default": defaults["when"]},
            day={"type": "string", "format": "date"},
        )
    )
    asked = session.wait("question.asked")["questionId"]
    for wrong in ({"when": "soon"}, {"when": "2030-01-31T09:00"}, {"day": "2030-02-30"}):
        assert (
            refusal(session.call, "question.answer", questionId=asked, content=wrong)[0] == "invalid_params"
        )
    expect(page.get_by_label("When", exact=True)).to_have_attribute("type", "datetime-local")
    button(page, "Answer").click()
    assert session.wait("question.resolved")["content"] == defaults
