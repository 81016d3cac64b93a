import pytest
from browser.scene import PROVIDERS, populate, tour
from browser.stage import DESKTOP, PHONE, Console, SteadyDaemon, button, composer, timeline, violations
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with SteadyDaemon(tmp_path_factory.mktemp("scene"), PROVIDERS, cancel_grace=0.2) as daemon:
        yield daemon, populate(daemon)


@pytest.mark.parametrize(("device", "theme"), [(DESKTOP, "dark"), (PHONE, "light")], ids=["desktop", "phone"])
def test_axe_finds_nothing_in_any_view(browser, scene, device, theme):
    daemon, sessions = scene
    console = Console(browser, daemon, color_scheme=theme, **device)
    (gate := console.visit(console.origin)).wait_for_selector(".gate")
    found = {"signed out": violations(gate)}
    gate.close()
    for name in tour(page := console.open(), sessions):
        found[name] = violations(page)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
    console.context.close()
    assert {name: faults for name, faults in found.items() if faults} == {}
    assert not console.faults


def tab_to(page, target, key="Tab"):
    expect(target).to_be_enabled()
    for _ in range(30):
        if target.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"{target} cannot be reached by keyboard")


def test_keyboard_alone_creates_prompts_approves_and_suspends(console, daemon):
    page = console.open()
    keys = page.keyboard
    tab_to(page, button(page, "New session"))
    keys.press("Enter")
    expect(page.get_by_label("Task")).to_be_focused()
    tab_to(page, page.get_by_label("Provider"))
    keys.type("demo")
    keys.press("Shift+Tab")
    keys.type(f"{daemon.project().path}\n")
    expect(composer(page)).to_be_focused()
    keys.type("ask\n")
    tab_to(page, button(page, "Allow once"), "Shift+Tab")
    keys.press("Enter")
    expect(timeline(page)).to_contain_text("Finished")
    expect(composer(page)).to_be_focused()
    tab_to(page, button(page, "Session actions"), "Shift+Tab")
    keys.press("Enter")
    tab_to(page, button(page, "Suspend"), "ArrowDown")
    keys.press("Enter")
    expect(page.locator(".bar .state")).to_have_text("Suspended")
    keys.press("Control+k")
    keys.press("ArrowDown")
    expect(page.locator(".row")).to_be_focused()
