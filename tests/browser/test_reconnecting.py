import base64
import json

import pytest
from browser.stage import attach, button, composer, send, text, timeline
from playwright.sync_api import expect

from support.daemon import PATIENCE, until
from support.scenes import PIXEL


def test_turn_goes_on_across_a_restart_and_is_shown_once(console, daemon):
    script = [["count", 200, 0.002], ["await_file", "proceed"], ["say", "the end"]]
    page = console.open(session := daemon.session({"count": script}))
    send(page, "count")
    expect(page.locator(".message")).to_contain_text("5,")
    daemon.kill()
    expect(page.get_by_role("status").filter(has_text="Reconnecting")).to_be_visible()
    daemon.start()
    session.project.proceed()
    expect(timeline(page)).to_contain_text("Finished")
    expect(page.locator(".message")).to_have_text("".join(f"{n}," for n in range(200)) + "the end")


def test_power_cut_in_the_middle_of_a_turn_loses_and_repeats_nothing(console, daemon):
    page = console.open(session := daemon.session({"count": [["count", 100_000, 0.002]]}))
    send(page, "count")
    expect(page.locator(".message")).to_contain_text("50,")
    daemon.kill_with_holders()
    expect(page.get_by_role("status").filter(has_text="Reconnecting")).to_be_visible()
    send(page, "sent while it was down")
    expect(page.locator(".queue")).to_contain_text("Sending")
    composer(page).fill("a draft")
    daemon.start()

    expect(timeline(page)).to_contain_text("The daemon stopped during this turn.")
    expect(page.locator(".message").nth(1)).to_have_text("<sent while it was down>")
    expect(page.locator(".banner")).to_be_empty()
    events = (again := daemon.attach(session)).events
    expect(page.locator(".message").first).to_have_text(
        events.said(turnId=again.wait("turn.ended", outcome="interrupted")["turnId"])
    )
    expect(composer(page)).to_have_value("a draft")
    page.reload()
    expect(composer(page)).to_have_value("a draft")


def test_prompt_whose_reply_was_lost_runs_once_even_across_a_reload(console, daemon):
    session, keys = daemon.session(), []

    def lose_the_first_reply(page_side):
        daemon_side = page_side.connect_to_server()

        def from_page(frame):
            if (request := json.loads(frame))["method"] == "turn.start":
                keys.append(request["params"]["key"])
                if len(keys) == 1:
                    frame = json.dumps(request | {"id": "unheard"})
            daemon_side.send(frame)

        page_side.on_message(from_page)

    console.context.route_web_socket("**/rpc", lose_the_first_reply)
    page = console.open(session)
    send(page, "once")
    expect(timeline(page)).to_contain_text("Finished")
    page.reload()
    send(page, "next")
    expect(page.locator(".message")).to_have_text(["<once>", "<next>"])
    assert keys[0] == keys[1] != keys[2]


def test_answer_given_while_the_daemon_is_away_is_not_kept_for_later(console, daemon):
    page = console.open(session := daemon.session())
    session.start(["ask"])
    expect(button(page, "Allow")).to_be_enabled()
    daemon.kill()
    button(page, "Allow").click()
    expect(page.locator(".ask").get_by_role("alert")).to_contain_text("not connected")
    daemon.start()
    expect(page.locator(".banner")).to_be_empty()
    assert daemon.attach(session).get()["approvals"] and not session.project.trace("effects")
    button(page, "Allow").click()
    expect(timeline(page)).to_contain_text("Finished")
    assert session.project.trace("effects") == ["Run the job"]


def test_line_that_goes_silent_is_replaced(console, daemon):
    sockets = []

    def mute_the_first(page_side):
        sockets.append(page_side)
        if len(sockets) > 1:
            page_side.connect_to_server()

    daemon.session(title="Still there")
    console.context.route_web_socket("**/rpc", mute_the_first)
    console.context.clock.install()
    page = console.open()
    console.context.clock.pause_at(page.evaluate("Date.now() / 1000 + 1"))
    console.context.clock.run_for(9000)
    until(lambda: page.title() and len(sockets) == 2)
    console.context.clock.resume()
    expect(page.locator(".row")).to_contain_text("Still there")


def test_answer_is_whole_at_once_after_a_long_outage(console, daemon):
    held = []

    def hold_the_first_rendering(page_side):
        daemon_side = page_side.connect_to_server()

        def from_page(frame):
            if "console.render" in frame and not held:
                held.append(frame)
            else:
                daemon_side.send(frame)

        page_side.on_message(from_page)
        releases.append(lambda: daemon_side.send(held[0]))

    releases, clock = [], console.context.clock
    console.context.route_web_socket("**/rpc", hold_the_first_rendering)
    clock.install()
    page = console.open(session := daemon.session())
    session.start(["say", "**The start**"], ["await_file", "proceed"], ["say", " and the end"])
    until(lambda: page.title() and held)
    clock.fast_forward("59:00")
    session.project.proceed()
    expect(timeline(page)).to_contain_text("Finished")
    releases[0]()
    expect(page.locator(".message p")).to_have_text("The start and the end")


def test_tab_asks_before_it_closes_on_a_prompt_that_is_not_sent(console, daemon):
    page = console.open(daemon.session())
    daemon.kill()
    send(page, "not yet sent")
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    daemon.start()


def hold_prompts_until_a_reload(console):
    held = []

    def hold_prompts(page_side):
        daemon_side = page_side.connect_to_server()
        if not held:
            page_side.on_message(lambda f: held.append(f) if "turn.start" in f else daemon_side.send(f))

    console.context.route_web_socket("**/rpc", hold_prompts)
    return held


def test_interrupt_that_waited_for_the_daemon_spares_a_job_between_its_turns(console, daemon):
    session, held = daemon.session(), hold_prompts_until_a_reload(console)
    script = json.dumps([["await_file", "proceed"]])
    session.call("job.start", prompt=[text(script)], until="until test -e passed; do sleep 0.05; done")
    composer(page := console.open(session)).fill("urgent")
    button(page, "Interrupt").click()
    until(lambda: page.title() and held)
    session.project.proceed()
    until(lambda: session.get()["job"]["state"] == "checking")
    page.reload()
    until(lambda: page.title() and page.evaluate("!sessionStorage.length"))
    (session.project.path / "passed").touch()
    assert session.wait("job.ended")["outcome"] == "done"


def test_interrupt_that_waited_for_the_daemon_spares_a_later_turn(console, daemon):
    session, held = daemon.session(), hold_prompts_until_a_reload(console)
    first = session.start(["await_file", "proceed"])
    later = session.start(["await_cancel"])
    composer(page := console.open(session)).fill("urgent")
    button(page, "Interrupt").click()
    until(lambda: page.title() and held)
    session.project.proceed()
    session.ended(first)
    session.wait("turn.started", turnId=later)
    page.reload()
    expect(page.locator(".queue li")).to_have_text(["Queuedurgent"])
    assert (session.get()["state"], session.get()["turn"]) == ("running", {"turnId": later})


@pytest.mark.own_daemon
def test_prompts_sent_during_a_shutdown_all_run_in_order(console, daemon):
    page = console.open(session := daemon.session())
    session.start(["say", "working"], ["await_file", "proceed"])
    session.wait("message")
    daemon.connect().call("daemon.stop", drain=True)
    for words in ("one", "two"):
        send(page, words)
    expect(page.locator(".queue .tag")).to_have_text(["Sending", "Sending"])
    session.project.proceed()
    daemon.process.wait(PATIENCE)
    daemon.start()
    expect(page.locator(".message")).to_contain_text(["<one>", "<two>"])


def test_prompts_behind_a_refused_one_wait_for_the_user(console, daemon):
    page = console.open(session := daemon.session())
    daemon.kill()
    attach(page, base64.b64decode(PIXEL))
    send(page, "this agent takes no image")
    expect(composer(page)).to_be_empty()
    send(page, "and then")
    daemon.start()
    expect(page.locator(".refused [role=alert]")).to_contain_text(["does not accept", "neither was this"])
    assert not session.project.heard("session/prompt")
