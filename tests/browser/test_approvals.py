"""What an approval offers beyond the agent's own options."""

import pytest
from browser.stage import button, permission, timeline
from playwright.sync_api import expect

from support.daemon import until

OPTIONS = {"allow_once": "Yes", "reject_once": "No"}


def run(command):
    return permission(command, OPTIONS, title="Run it", kind="execute", rawInput={"command": command})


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
