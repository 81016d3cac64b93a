"""The console in front of real agents, whose lists and habits a scripted agent would hide."""

import base64
import json
import re
import threading

import pytest
from browser.stage import Console, attach, button, choose, chromium, chromium_program, composer, send
from playwright.sync_api import expect

from support.daemon import PATIENCE, until
from support.model_server import LIMIT, RESET, Error, Say
from support.recipes import use
from support.scenes import PIXEL
from support.worktrees import new_repository

pytestmark = pytest.mark.agents("claude", "codex", "gemini")


@pytest.fixture
def console(rig):
    if not chromium_program(whole=True):
        pytest.skip("Chromium is not installed")
    with chromium(whole=True) as browser:
        yield (opened := Console(browser, rig.daemon))
    assert not opened.faults


def picker(page, session, id):
    option = next(option for option in session.get()["configOptions"] if option["id"] == id)
    return page.get_by_label(option["name"], exact=True), option


def test_pickers_offer_every_model_and_mode_and_a_choice_reaches_the_model(rig, console):
    page = console.open(session := rig.session())
    for id in ("mode", "model"):
        control, option = picker(page, session, id)
        names = [choice["name"] for choice in option["options"]]
        assert len(names) > 1
        expect(control.locator("option")).to_contain_text(names)
        expect(control).to_be_in_viewport(ratio=1)
    chosen = next(c for c in option["options"] if re.search("haiku|gpt|flash$", c["value"]))
    control.select_option(label=chosen["name"])
    expect(control).to_have_value(chosen["name"])
    send(page, rig.cue("**Noted.**"))
    expect(page.locator(".message strong")).to_have_text("Noted.")
    # Gemini names the model in the address.
    assert rig.name == "gemini" or chosen["value"] in json.loads(rig.model.requests[-1])["model"]


@pytest.mark.agents("claude")
def test_mode_shown_is_the_one_that_runs_as_the_agent_enters_and_leaves_plan_mode(rig, console):
    page = console.open(session := rig.session(config={"mode": "acceptEdits"}))
    mode, _ = picker(page, session, "mode")
    file = session.project.path / "a.txt"
    write = Say(use("Write", file_path=str(file), content="a"))
    session.run(rig.cue(Say(use("EnterPlanMode")), "Planning."))
    session.call("session.suspend")
    expect(mode).to_have_value("plan")

    turn = session.start(rig.cue(write, Say(use("ExitPlanMode")), "Leaving."))
    expect(page.locator(".ask")).to_contain_text("a.txt")
    expect(mode).to_have_value("plan")
    page.locator(".ask .buttons > button").last.click()
    expect(page.locator(".ask")).to_contain_text("Leave plan mode")
    page.locator(".ask .primary").click()
    session.ended(turn)
    session.call("session.suspend")
    expect(mode).not_to_have_value("plan")
    left_for = mode.input_value()
    assert not file.exists()

    session.run(rig.cue("Working."))
    assert picker(page, session, "mode")[1]["currentValue"] == left_for


def test_command_with_an_image_reaches_the_model_and_start_up_warnings_show_once(rig, console):
    page = console.open(session := rig.session())
    session.run(rig.cue("Hello."))
    session.call("session.suspend")
    attach(page, base64.b64decode(PIXEL))
    command = "/review" if rig.name == "codex" else "/init"
    composer(page).fill(command)
    expect(page.get_by_role("listbox").get_by_role("option").first.locator("code")).to_have_text(command)
    expect(page.get_by_text("some agents take a command as ordinary text")).to_be_visible()
    send(page, f"{command} {rig.cue('Seen.')}")
    expect(page.locator(".message").last).to_have_text("Seen.")
    request = rig.model.requests[-1]
    assert PIXEL in request and (f"<command-name>{command}" if rig.name == "claude" else command) in request
    said = {notice["title"] for notice in session.events.of("notice", severity="warning")}
    expect(page.locator(".note.warning")).to_have_count(len(said))


@pytest.mark.agents("claude", "codex")
def test_notification_leads_to_an_approval_whose_denial_tells_the_model_why(rig, console):
    console.context.grant_permissions(["notifications"])
    console.context.add_init_script("""
        document.hasFocus = () => false;
        window.Notification = class extends Notification {
            constructor(...given) { window.latest = super(...given); }
        };
    """)
    session, page = rig.session(title="Night job"), console.open()
    turn = session.start(rig.cue(Say(rig.recipe.run("touch effect")), "Understood."))
    until(lambda: page.evaluate("window.latest?.title") == "Night job needs you")
    page.evaluate("latest.dispatchEvent(new Event('click'))")
    expect(composer(page)).to_be_visible()
    button(page, "Deny with a reason…").click()
    page.keyboard.type("Use the staging folder\n")
    session.ended(turn)
    assert "Use the staging folder" in rig.model.requests[-1]
    assert not (session.project.path / "effect").exists()


@pytest.mark.agents("claude", "codex")
def test_subagents_words_are_shown_under_its_call(rig, console):
    page = console.open(session := rig.session())
    task = rig.cue("The **subagent's** words.")
    if rig.name == "claude":
        call = use("Agent", description="Help", prompt=task, run_in_background=False)
    else:
        call = use("multi_agent_v1/spawn_agent", message=task)
    session.start(rig.cue(Say(call), Say("The agent's words.", then="hang")))
    for _ in ("live", "reloaded"):
        expect(page.locator(".tool", has_text="Subagent").locator("strong")).to_be_visible()
        expect(page.locator(".message")).to_have_text("The agent's words.")
        page.reload()


@pytest.mark.agents("claude")
def test_model_refused_at_a_resume_gives_way_to_the_one_that_ran(rig, console):
    page = console.open(session := rig.session(config={"model": "haiku"}))
    session.run(rig.cue("One."))
    session.call("session.suspend")
    session.call("session.configure", config={"model": "no-such-model"})
    choose_reply = rig.model.choose
    rig.model.choose = lambda raw: (
        Error(404, "model: no-such-model", type="not_found_error")
        if json.loads(raw).get("model") == "no-such-model"
        else choose_reply(raw)
    )
    assert session.run(rig.cue("Two.")) == "Two."
    assert "haiku" in json.loads(rig.model.requests[-1])["model"]
    session.call("session.suspend")
    expect(picker(page, session, "model")[0]).to_have_value(re.compile("haiku", re.IGNORECASE))


def test_mislabelled_image_reaches_the_model_as_what_it_is(rig, console):
    attach(page := console.open(rig.session()), page.screenshot(type="jpeg"), "shot.png")
    send(page, rig.cue("Seen."))
    expect(page.locator(".message").last).to_have_text("Seen.")
    assert "image/jpeg" in rig.model.requests[-1]


def pause_before(model, marker):
    """Have a reply stop short of these bytes, until the returned event is set."""
    resumed = threading.Event()

    class Pausing(model.server.RequestHandlerClass):
        def setup(self):
            super().setup()
            self.wfile.write = self.write

        def write(self, data):
            head, found, tail = data.partition(marker)
            self.connection.sendall(head)
            if found:
                resumed.wait(PATIENCE)
                self.connection.sendall(found + tail)

    model.server.RequestHandlerClass = Pausing
    return resumed


@pytest.mark.agents("claude", "codex")
def test_steering_in_mid_answer_leaves_its_code_block_whole(rig, console):
    page = console.open(session := rig.session())
    resumed = pause_before(rig.model, b"four")
    turn = session.start(rig.cue("```\none\ntwo\nthree\nfour\n```\n**End.**"))
    expect(page.locator(".message pre")).to_contain_text("one")
    composer(page).fill(f"Use tabs {rig.cue('Noted.')}")
    button(page, "Steer").click()
    expect(page.locator(".prompt").last).to_contain_text("during the turn")
    resumed.set()
    session.ended(turn)
    # Codex drops the rest of its answer, and Claude Code finishes it first.
    code, rest = ("one two three", "") if rig.name == "codex" else ("one two three four", " End.")
    expect(page.locator(".message")).to_have_text([code + rest, "Noted."])
    expect(page.locator(".message pre")).to_have_text([code])


@pytest.mark.agents("codex")  # With no subscription, Claude Code does not pass a reset time on.
def test_job_at_a_limit_says_when_it_goes_on(rig, console):
    page = console.open(session := rig.session())
    choose(page, "Start a job…")
    page.get_by_label("Task").fill(rig.cue(LIMIT))
    button(page, "Start").click()
    assert session.wait("job.paused")["until"] >= RESET
    expect(page.get_by_role("region", name="Job")).to_contain_text("Waiting for a usage limit, until")


@pytest.mark.agents("claude", "codex")
def test_conflict_is_resolved_from_the_console(rig, console, tmp_path):
    repository = new_repository(tmp_path / "repository")
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    session = rig.session(repository, worktree={"name": "w"}, approve="all")
    session.run(rig.cue(Say(rig.recipe.run("echo theirs > lib/a.txt")), "Done."))
    (repository.path / "lib/a.txt").write_text("ours\n")
    repository.git("commit", "-qam", "Ours")
    replies = iter([Say(rig.recipe.run("echo both > lib/a.txt"))])
    rig.model.choose = lambda raw: next(replies, Say("Resolved.")) if '"tools"' in raw else Say("Title")

    choose(page := console.open(session), "Land…")
    button(page, "Land").click()
    button(page, "Have the agent fix it…").click()
    button(page, "Fix and land").click()
    assert session.wait("job.ended")["reason"] == "landed"
    assert (repository.path / "lib/a.txt").read_text() == "both\n"
