"""Steering, on each real agent that can be steered."""

import pytest

from support.daemon import prompt, until
from support.model_server import Say

pytestmark = pytest.mark.agents("claude", "codex", "claude-acp", "codex-acp", "qwen", "openai")
WAIT = "touch started; until [ -e go ]; do sleep 0.05; done"


def steer(session, text):
    return session.call("turn.start", prompt=prompt(text), ifBusy="steer")


def in_a_tool(rig, session):
    turn = session.start(rig.cue(Say(rig.recipe.run(WAIT)), "Unsteered."))
    until((session.project.path / "started").exists)
    return turn


def last_request(rig, text):
    return next(raw for raw in reversed(rig.model.requests) if text in raw)


def test_text_reaches_the_model_once_in_the_same_turn(rig):
    session = rig.session(approve="all")
    assert session.get()["steerable"]
    turn = in_a_tool(rig, session)
    text = f"Use tabs. {rig.cue('Steered.')}"
    assert steer(session, text) == {"turnId": turn, "steered": True}
    (session.project.path / "go").touch()
    assert session.ended(turn)["outcome"] == "completed" and session.events.said(turnId=turn) == "Steered."
    assert session.run(cue := rig.cue("Next.")) == "Next."
    assert last_request(rig, cue).count(text) == 1
    assert not session.events.of("raw") and not session.events.of("notice", code="steer_unread")


def test_text_that_races_the_end_of_the_turn_is_answered_once_in_the_turn_that_was_named(rig):
    session = rig.session()
    for number, cue in enumerate([None, "turn.started", "message", "message", "message"]):
        turn = session.start(rig.cue(f"First {number}."))
        if cue:
            session.wait(cue, turnId=turn)
        named = steer(session, text := f"Also. {rig.cue(f'Second {number}.')}")
        assert named["steered"] == (named["turnId"] == turn)
        assert session.ended(named["turnId"])["outcome"] == "completed"
        assert session.events.said(turnId=named["turnId"]).endswith(f"Second {number}.")
        assert session.events.said().count(f"Second {number}.") == 1
        assert last_request(rig, text).count(text) == 1


def test_stop_runs_no_unread_text_and_the_next_prompt_brings_it(rig):
    session = rig.session(approve="all")
    turn = in_a_tool(rig, session)
    assert steer(session, "Use tabs.")["steered"]
    assert session.cancel(turn)["outcome"] == "cancelled"
    assert session.run(cue := rig.cue("Next.")) == "Next."
    assert all("turnId" in event for event in session.events.of("message"))
    # The adapters do not say whether the agent has read a text.
    assert last_request(rig, cue).count("Use tabs.") in ((0, 1) if rig.name.endswith("-acp") else (1,))
