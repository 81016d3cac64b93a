"""The composer's pickers show what is in force."""

from browser.stage import button, select, send, update
from playwright.sync_api import expect


def set_to(session):
    return [heard["value"] for heard in session.project.heard("session/set_config_option")]


def test_keys_apply_only_the_mode_that_they_end_on_and_the_agents_own_switch_lasts(console, daemon):
    opened = {"configOptions": [select("mode", "ask", "edits", "bypass", "plan")]}
    scripts = {"switch": [update("current_mode_update", currentModeId="plan")]}
    page = console.open(session := daemon.session(scripts, agent={"opened": opened}))
    (mode := page.get_by_label("Mode", exact=True)).focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(mode).to_have_value("bypass")
    expect(mode).to_be_focused()
    assert set_to(session) == ["bypass"]

    session.run("switch")
    session.call("session.suspend")
    expect(mode).to_have_value("plan")
    send(page, "again")
    expect(page.locator(".message")).to_have_text("<again>")
    expect(mode).to_have_value("plan")
    assert set_to(session) == ["bypass", "plan"]


def test_option_that_takes_any_value_lists_all_its_choices_and_a_refusal_changes_nothing(console, daemon):
    opened = {"configOptions": [select("model", "small", "large") | {"_meta": {"turnkeeper/anyValue": True}}]}
    page = console.open(session := daemon.session(agent={"opened": opened}))
    model = page.get_by_label("Model", exact=True)
    expect(model.locator("option")).to_have_text(["small", "large", "Other…"])
    model.select_option("Other…")
    page.get_by_role("dialog").get_by_label("Name").fill(" custom ")
    button(page, "Set").click()
    expect(model).to_have_value("custom")
    assert set_to(session) == ["custom"]
    daemon.kill()
    model.select_option("large")
    expect(page.locator(".toast")).to_contain_text("not connected")
    expect(model).to_have_value("custom")
    daemon.start()
