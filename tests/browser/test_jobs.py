import json
import time

import pytest
from browser.stage import button, choose, text, timeline
from playwright.sync_api import expect

from support import worktrees
from support.daemon import prompt, until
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


NIGHT = """
[[defaults]]
env = { FLAVOUR = "night" }

[[defaults]]
profile = "night"
approve = "edits"
until = "test -e work"
max_time = "2h"
land = true

[[defaults]]
profile = "misspelt"
sandbx = true
"""


@pytest.mark.own_daemon(config=NIGHT)
def test_one_form_starts_a_job_from_a_profile_and_closing_it_loses_nothing(console, daemon, repository):
    earlier = start(daemon, [["await_file", "proceed"]])
    earlier.call("session.rename", title="Earlier")
    button(page := console.open(), "New session").click()
    page.get_by_label("Provider", exact=True).select_option("actor")
    page.get_by_label("Folder").fill(str(repository.path))
    page.get_by_label("Task").fill('[["file", "work", "text"], ["env", "FLAVOUR"]]')
    page.get_by_label("Profile").select_option("misspelt")
    button(page, "Start").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("sandbx")
    page.get_by_label("Profile").select_option("night")
    expect(page.get_by_label("Max minutes")).to_have_value("120")
    page.get_by_label("Protected files").fill("data/** ci.sh")
    page.get_by_label("Earlier").check()
    button(page, "Start").click()  # With no worktree, there is nothing to land.
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("worktree")
    expect(page.locator(".row")).to_have_count(1)

    page.reload()
    button(page, "New session").click()
    page.get_by_label("Worktree").fill("spike")
    button(page, "Start").click()
    expect(page.get_by_role("region", name="Job")).to_contain_text("Waiting for Earlier")
    (created, _) = daemon.connect().call("session.list")["sessions"]
    wanted = {"maxTime": 7200, "protect": ["data/**", "ci.sh"], "after": [earlier.id], "land": True}
    assert created["approve"] == "edits" and {name: created["job"][name] for name in wanted} == wanted
    earlier.project.proceed()
    expect(page.locator(".message")).to_have_text('["night"]')
    expect(timeline(page)).to_contain_text("The job is done.")
    assert (repository.path / "work").exists()
    button(page, "New session").click()
    expect(page.get_by_label("Task")).to_be_empty()


def test_job_that_needs_review_is_listed_under_what_needs_you(console, daemon, repository):
    session = worktrees.start(daemon, repository)
    session.call("job.start", prompt=prompt(["file", "new.txt", "new"], ["say", "BLOCKED: <b>no key</b>"]))
    page = console.open(session)
    expect(timeline(page)).to_contain_text("The job needs your review.")
    expect(page.locator(".row .state")).to_have_text(["Needs review"])
    page.get_by_title("Overview").click()
    expect(page.get_by_role("heading", name="1 session needs you")).to_be_visible()
    expect(page.get_by_label("Needs review")).to_contain_text("<b>no key</b>")
    expect(button(page, "Land…")).to_be_visible()


def test_job_that_follows_another_names_it_and_counts_turns_as_its_session_does(console, daemon):
    first = daemon.session(title="Parser")
    first.call("job.start", prompt=[text(json.dumps([["await_file", "proceed"]]))])
    (second := daemon.session(title="Callers")).run("hello")
    second.call("job.start", prompt=[text(json.dumps([["await_cancel"]]))], after=[first.id], maxTurns=3)
    page = console.open(second)
    expect(page.get_by_role("region", name="Job")).to_contain_text("Waiting for Parser")
    expect(timeline(page)).to_contain_text("A job waits for Parser")
    first.project.proceed()
    expect(page.locator(".row", has_text="Callers").locator(".state")).to_have_text("Turn 2 of 4")


def test_going_back_while_a_job_starts_does_not_delete_it(console, daemon):
    held = []

    def hold_the_start(page_side):
        daemon_side = page_side.connect_to_server()
        page_side.on_message(
            lambda frame: (
                held.append((daemon_side, frame)) if "job.start" in frame else daemon_side.send(frame)
            )
        )

    console.context.route_web_socket("**/rpc", hold_the_start)
    (page := console.open()).evaluate("location.hash = 'list'")
    button(page, "New session").click()
    page.get_by_label("Task").fill("hello")
    page.get_by_label("Provider").select_option("actor")
    page.get_by_label("Folder").fill(str(daemon.project().path))
    button(page, "Start").click()
    until(lambda: page.title() and held)
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    [(daemon_side, frame)] = held
    daemon_side.send(frame)
    expect(timeline(page)).to_contain_text("The job is done.")
