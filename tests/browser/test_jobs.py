import time

from browser.stage import button, choose, timeline
from playwright.sync_api import expect

from support.jobs import ending, limit, spend, start


def test_job_is_started_and_shows_its_turns_checks_and_budget(console, daemon):
    project = daemon.project().plan([spend(5)], [spend(5.5)], [["await_file", "proceed"]])
    session = daemon.session(project=project)
    session.run("before the job")
    choose(page := console.open(session), "Start a job…")
    page.get_by_label("Task").fill(" ")
    expect(page.get_by_label("Task")).to_have_js_property("validationMessage", "Say what is to be done.")
    page.get_by_label("Task").fill("Port the parser")
    page.keyboard.press("Escape")
    choose(page, "Start a job…")
    expect(page.get_by_label("Task")).to_have_value("Port the parser")
    page.get_by_label("Check").fill("echo '<i>marzipan</i>'; test -e proceed")
    for name, most in {"turns": "3", "minutes": "90", "cost": "2"}.items():
        page.get_by_label(f"Max {name}").fill(most)
    button(page, "Start").click()

    panel = page.get_by_role("region", name="Job")
    for words in ("Turn 3 of 4", "of 1 h 30 min", "Cost $0.50 of $2.00", "test -e proceed"):
        expect(panel).to_contain_text(words)
    page.get_by_text("The check failed with status 1.").click()
    expect(page.locator(".note pre")).to_have_text("<i>marzipan</i>")
    project.proceed()
    expect(timeline(page)).to_contain_text("The job is done.")
    expect(panel).to_be_hidden()
    expect(page.locator(".who > span")).to_have_text(["You", "The job's task", "Turnkeeper, for the job"])


def test_job_that_checks_or_waits_is_not_called_idle_and_can_be_stopped(console, daemon):
    checking = start(daemon, until="sleep 300")
    waiting = start(daemon, limit(time.time() + 3600), onLimit="wait")
    checking.call("session.rename", title="A long title " * 10)
    page = console.open(waiting)
    expect(page.locator(".row .state")).to_have_text(["At a limit", "Checking"])
    expect(page.get_by_role("region", name="Job")).to_contain_text("Waiting for a usage limit, until")
    button(page, "Stop").click()
    assert ending(waiting) == ("cancelled", "stopped")

    page.set_viewport_size({"width": 800, "height": 600})
    page.get_by_title("Overview").click()
    expect(button(page, "Stop")).to_be_in_viewport(ratio=1)
    button(page, "Stop").click()
    assert ending(checking) == ("cancelled", "stopped")
