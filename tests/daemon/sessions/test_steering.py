"""Steering through a real daemon, from each kind of client."""

import json

import pytest

from support.daemon import prompt, refusal, until
from support.editor import Editor
from support.terminal import Terminal

STEERING = "_session/steering"


def steer(session, text, **options):
    return session.call("turn.start", prompt=prompt(text), ifBusy="steer", **options)


def offer(session, text, **options):
    """Steer without waiting for the reply, and return once the agent has the request."""
    id = session.connection.send(
        "turn.start", sessionId=session.id, prompt=prompt(text), ifBusy="steer", **options
    )
    until(lambda: session.project.heard(STEERING))
    return id


def texts(project, method):
    return [params["prompt"][-1]["text"] for params in project.heard(method)]


def test_text_joins_the_running_turn_once_and_is_in_the_log_and_the_digest(daemon):
    session = daemon.session(daemon.project(steering="injected", capabilities={}))
    assert session.get()["steerable"]
    turn = session.pause(["say", "after"])
    assert steer(session, "Use tabs", key="k") == {"turnId": turn, "steered": True}
    assert refusal(steer, session, "Use spaces", key="k")[0] == "key_conflict"
    session.project.proceed()
    session.ended(turn)
    assert steer(session, "Use tabs", key="k") == {"turnId": turn, "steered": True}
    assert texts(session.project, STEERING) == ["Use tabs"] and len(session.events.of("turn.queued")) == 1
    assert [(e["turnId"], e["prompt"]) for e in session.events.of("turn.steered")] == [
        (turn, prompt("Use tabs"))
    ]
    assert "before,\n>> Use tabs\nafter" in daemon.cli("logs", session.id).stdout
    session.call("session.suspend")
    assert steer(session, "Idle")["steered"] is False
    session.wait("message", content=prompt("<Idle>")[0])
    assert "during the turn: Use tabs" in session.project.heard("session/prompt")[-1]["prompt"][0]["text"]


@pytest.mark.parametrize("steering", [None, "promptRequired", "failed"])
def test_text_that_is_not_taken_is_the_next_prompt(daemon, steering):
    session = daemon.session(daemon.project(steering=steering))
    assert session.get()["steerable"] == bool(steering)
    session.pause()
    last = session.start("last")
    replies = [steer(session, text, key=text) for text in ("one", "two", "one")]
    assert [reply["steered"] for reply in replies] == [False] * 3 and replies[0] == replies[2]
    assert [turn["turnId"] for turn in session.get()["queue"]] == [*(r["turnId"] for r in replies[:2]), last]
    session.project.proceed()
    session.ended(last)
    assert texts(session.project, "session/prompt")[1:] == ["one", "two", "last"]
    assert not session.events.of("turn.steered")


@pytest.mark.parametrize(
    ("ending", "steered"),
    [
        ([["finish"], ["answer_steering", "promptRequired"]], False),
        ([["finish"], ["answer_steering", "injected"]], True),
        ([["finish"], ["answer_steering", "startedNewTurn"]], True),
        ([["exit", 1]], False),
    ],
)
def test_turn_that_ends_before_the_answer(daemon, ending, steered):
    session = daemon.session(daemon.project(steering="never"))
    turn = session.pause(*ending)
    call = offer(session, "late")
    session.project.proceed()
    reply = session.connection.result(call)
    assert (reply["steered"], reply["turnId"] == turn) == (steered, steered)
    assert session.ended(reply["turnId"])["outcome"] == "completed" and session.run("next") == "<next>"
    assert texts(session.project, "session/prompt").count("late") == (not steered)


def test_open_offer_and_its_key_outlast_the_daemon(own_daemon):
    session = own_daemon.session(own_daemon.project(steering="never"))
    turn = session.pause(["answer_steering", "injected"])
    offer(session, "Use tabs", key="k")
    own_daemon.kill()
    own_daemon.start()
    session = own_daemon.attach(session)
    retry = offer(session, "Use tabs", key="k")
    session.get()
    session.project.proceed()
    assert session.connection.result(retry) == {"turnId": turn, "steered": True}
    assert session.ended(turn) and texts(session.project, STEERING) == ["Use tabs"]


def test_send_steers_or_says_why_not(daemon):
    for steering, remark in [("injected", "running turn has the text"), (None, "cannot be steered")]:
        session = daemon.session(daemon.project(steering=steering))
        turn = session.pause()
        sent = daemon.cli("send", "--steer", "-d", "--json", session.id, "Use tabs")
        result = json.loads(sent.stdout)
        assert remark in sent.stderr and result["steered"] == (result["turnId"] == turn) == bool(steering)
        session.project.proceed()
    for other in (["--interrupt"], ["--if-completed"], ["--until", "true"]):
        refused = daemon.cli("send", "--steer", *other, session.id, "x")
        assert refused.returncode == 2 and "--steer" in refused.stderr


def test_attach_steers_and_can_stop_an_agent_that_never_answers(own_daemon):
    session = own_daemon.session(own_daemon.project(steering="never"))
    turn = session.begin()
    with Terminal(own_daemon, "attach", session.id) as terminal:
        terminal.expect("^>$")
        terminal.type("/steer Use tabs\r")
        until(lambda: session.project.heard(STEERING))
        terminal.type("\x03")
        terminal.expect(">> Use tabs\nNotice: The agent was stopped before it confirmed")
    assert session.ended(turn)["forced"] and len(session.events.of("turn.queued")) == 1


def test_editor_steers_and_other_editors_and_a_replay_show_it(daemon):
    editor = Editor.bridged(daemon).initialize().new(daemon.project(steering="injected"))
    assert editor.agent["_meta"]["steering"]["supported"]
    only_in_a_turn = {"steering": {"idleBehavior": "promptRequired"}}
    assert editor.call(STEERING, prompt=prompt("Unsent"), _meta=only_in_a_turn)["outcome"] == "promptRequired"
    other = Editor.at(daemon).open(editor.session)
    call = editor.start(["say", "before,"], ["await_file", "proceed"])
    editor.hear("before,")
    assert editor.call(STEERING, prompt=prompt("Use tabs"), _meta=only_in_a_turn) == {"outcome": "injected"}
    editor.project.proceed()
    assert editor.result(call)["stopReason"] == "end_turn"
    assert editor.call(STEERING, prompt=prompt(["fail", -32603, "overloaded"]))["outcome"] == "startedNewTurn"
    editor.hear("overloaded")
    other.hear("overloaded")
    assert not editor.text("user")
    for shown in (other.text("user"), Editor.at(daemon).open(editor.session).text("user")):
        assert shown.count("Use tabs") == 1 and "Unsent" not in shown
