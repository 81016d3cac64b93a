"""What every provider must do, of whatever kind. It runs against each real agent, and the built-in one."""

import shutil
from contextlib import suppress

import psutil
import pytest

from support import rig as rigs
from support.daemon import Failed, Session, alive, until
from support.model_server import Error, Say
from support.rig import running, tree
from turnkeeper.protocol.acp import find_option


def test_text_and_a_tool_allowed_and_one_denied(rig):
    session = rig.session()
    if rig.name != "openai":  # The built-in agent has no modes: it always asks.
        assert find_option(session.get()["configOptions"], "mode")["currentValue"]
    assert session.run(rig.cue("Héllo from the mock.")) == "Héllo from the mock."

    turn = rig.run(session, "echo ran >> effects && echo $((6 * 7))")
    assert session.ended(turn)["outcome"] == "completed" and session.events.said(turnId=turn) == "It ran."
    (tool,) = session.events.tools()
    assert (tool["status"], tool["kind"]) == ("completed", "execute") and "synthetic" not in tool

    if rig.recipe.asks:
        turn = session.start(rig.cue(Say(rig.recipe.run("echo denied >> effects")), "So be it."))
        assert "echo denied" in str(rig.answer(session, turn, "reject_once"))
        assert session.ended(turn)["outcome"] in ("completed", "cancelled")
        assert session.events.tools()[1]["status"] in ("failed", "cancelled")
    assert (session.project.path / "effects").read_text() == "ran\n"
    assert not session.events.of("raw") and not session.events.of("message", role="user")
    until(lambda: session.call("session.processes") == {"processes": []})
    # No helper of the agent's own counts as a detached process, which would keep it awake for ever.
    until(lambda: session.call("session.suspend", spareDetached=True)["state"] == "suspended")


@pytest.mark.agents("claude", "codex", "gemini")
def test_rules_allow_and_deny_a_command(rig):
    for action, word in (("allow", "yes"), ("deny", "no")):
        rig.configure(f'[[rules]]\nname = "{word}"\naction = "{action}"\ncommand = "touch {word}"')
    session = rig.session()
    for word in ("yes", "no"):
        turn = session.start(rig.cue(Say(rig.recipe.run(f"touch {word}")), "So be it."))
        assert session.wait("approval.resolved", turnId=turn)["by"] == f"rule:{word}"
        session.ended(turn)
    assert [(session.project.path / word).exists() for word in ("yes", "no")] == [True, False]


def test_cancel_mid_stream_behind_the_prompt_and_mid_tool(rig):
    session = rig.session()
    session.run(rig.cue("Warm."))
    ended = session.cancel(rig.hang_in_text(session))
    assert (ended["outcome"], ended["forced"]) == ("cancelled", False)

    for _ in range(3):
        ended = session.cancel(session.start(rig.cue(Say("Never mind", then="hang"))))
        assert (ended["outcome"], ended["forced"], ended["delivered"]) == ("cancelled", False, True)
    assert session.run(rig.cue("Still here.")) == "Still here."

    ended = session.cancel(rig.hang_in_tool(session))
    # Vibe is killed if the command is less than a second old.
    assert ended["outcome"] == "cancelled" and (
        rig.name == "vibe" or ended["forced"] == (rig.name == "codex-acp")
    )
    until(lambda: not running("tail"))
    assert session.run(rig.cue("And here.")) == "And here."
    assert session.events.contexts() == ["new", "resumed"][: 1 + ended["forced"]]


@pytest.mark.agents("vibe")
def test_cancel_just_as_a_command_starts_leaves_nothing_running(rig):
    session = rig.session()
    for _ in range(3):
        assert session.cancel(rig.run(session, "tail -f /dev/null"))["outcome"] == "cancelled"
        assert session.run(rig.cue("Next.")) == "Next." and not running("tail")


def test_frozen_agent_is_stopped_and_resumed_with_nothing_doubled(tmp_path, name):
    with rigs.rig(tmp_path, name, cancel_grace=0.5) as rig:
        session = rig.session()
        session.run(f"The password is swordfish. {rig.cue('Noted.')}")
        assert session.ended(rig.run(session, "echo ran >> effects"))["outcome"] == "completed"
        turn, options = rig.hang_in_text(session), session.get()["configOptions"]
        for process in (frozen := tree(session)):
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        ended = session.cancel(turn)
        assert (ended["outcome"], ended["forced"]) == ("cancelled", True)

        assert session.run(rig.cue("I remember.")) == "I remember."
        assert "swordfish" in rig.model.requests[-1] and session.events.contexts() == ["new", "resumed"]
        said = session.events.said()
        assert [said.count(text) for text in ("Noted.", "It ran.", "Once upon")] == [1, 1, 1]
        assert [tool["status"] for tool in session.events.tools()] == ["completed"]
        assert (session.project.path / "effects").read_text() == "ran\n"
        assert find_option(session.get()["configOptions"], "mode") == find_option(options, "mode")
        assert not any(alive(process.pid) for process in frozen)


def test_running_tool_finishes_through_a_sigkill_of_the_daemon(rig):
    session = rig.session()
    turn = rig.run(session, "echo once >> effects; touch started; tail -f started; echo finished >> effects")
    (tail,) = until(lambda: running("tail"))
    rig.daemon.kill()
    psutil.Process(tail).terminate()
    until(lambda: "finished" in (session.project.path / "effects").read_text())
    session = rig.daemon.start().attach(session)
    assert session.ended(turn)["outcome"] == "completed" and session.events.said(turnId=turn) == "It ran."
    assert [tool["status"] for tool in session.events.tools()] == ["completed"]
    assert (session.project.path / "effects").read_text() == "once\nfinished\n"
    assert session.run(rig.cue("Next.")) == "Next." and session.events.contexts() == ["new"]


def test_sigkill_of_the_agent_or_of_all_turnkeeper_mid_tool_leaves_no_strays(rig, monkeypatch):
    # OpenCode may be killed while it holds a lock, which its next process breaks only after a minute.
    monkeypatch.setattr("support.daemon.PATIENCE", 120)
    session = rig.session()
    session.run(f"The password is halibut. {rig.cue('Noted.')}")
    for outcome in ("failed", "interrupted"):
        turn = rig.hang_in_tool(session, before="setsid nohup sleep 300 >/dev/null 2>&1 & ")
        doomed = tree(session)
        if outcome == "failed":
            doomed[0].kill()
        else:
            rig.daemon.kill_with_holders()
        until(lambda: not any(alive(p.pid) for p in doomed) and not running("sleep") + running("tail"))  # noqa: B023
        if outcome == "interrupted":
            session = rig.daemon.start().attach(session)
        assert session.ended(turn)["outcome"] == outcome
    assert session.run(rig.cue("I remember.")) == "I remember."
    assert session.events.contexts() == ["new", "resumed", "resumed"], session.events.of("notice")
    assert "halibut" in rig.model.requests[-1]
    assert [tool["execution"] for tool in session.events.tools()] == ["may_have_run"] * 2


def test_lost_conversation_is_recognised_and_rebuilt(rig):
    session = rig.session()
    session.run(f"The password is swordfish. {rig.cue('Noted.')}")
    session.call("session.suspend")
    home, place = rig.daemon.folder, rig.recipe.conversations
    if rig.sandboxed:
        home = rig.daemon.home / "sessions" / session.id / "sandbox/home"
        place = ".turnkeeper" if rig.name == "openai" else place
    shutil.rmtree(next(home.glob(place)))
    for _ in range(2 if rig.name == "opencode" else 0):  # Its error does not say what is wrong.
        assert "The conversation is kept" in session.ended(session.start("Lost."))["error"]["message"]
    assert session.run(rig.cue("Again.")) == "Again." and "swordfish" in rig.model.requests[-1]
    claimed = ["resumed"] * (rig.name == "codex-acp")  # It finds the loss only when it is prompted.
    assert session.events.contexts() == ["new", *claimed, "rebuilt"]


def test_missing_login_is_auth_required_with_the_command_to_run(tmp_path, name):
    with rigs.rig(tmp_path, name, signed_in=False) as rig:
        (facts,) = (p for p in rig.daemon.connect().call("provider.list")["providers"] if p["name"] == name)
        try:
            session = rig.session()
            error = session.ended(session.start(rig.cue(Error(401, "Missing API key"))))["error"]
        except Failed as refusal:
            error = {"reason": refusal.data["reason"], "message": str(refusal)}
    assert facts["available"] and not facts["login"]
    assert error["reason"] == "auth_required", error
    assert (f"`{facts['signIn']}`" if "signIn" in facts else "OPENAI_API_KEY") in error["message"]


def test_model_error_fails_the_turn_and_a_retry_is_a_notice(rig):
    session = rig.session()
    ended = session.ended(session.start(rig.cue(Error(400, "The mock objects."))))
    assert (ended["outcome"], ended["error"]["reason"]) == ("failed", "agent_error")
    assert "The mock objects" in ended["error"]["message"] or rig.name == "pi"

    turn = session.start(rig.cue(Error(500, "The mock stumbles."), "Recovered."))
    assert session.ended(turn)["outcome"] == "completed" and session.events.said(turnId=turn) == "Recovered."
    notices = [notice["title"].lower() for notice in session.events.of("notice", turnId=turn)]
    assert any("retr" in title for title in notices) or rig.name in ("opencode", "qwen", "claude-acp"), (
        notices
    )


@pytest.mark.agents("claude", "codex")
def test_fork_and_import_pay_only_for_their_own_turns(rig):
    session = rig.session()
    session.run(rig.cue("Hello."))
    one_turn = session.get()["usage"]
    session.run(rig.cue("Again."))
    session.call("session.suspend")
    fork = Session(rig.daemon.connect(), session.call("session.fork", at=1)["sessionId"], session.project)
    fork.run(rig.cue("Forked."))
    conversation = session.get()["agentSessionId"]
    session.call("session.delete")
    (imported := rig.session(session.project, agentSessionId=conversation)).run(rig.cue("Imported."))
    assert fork.get()["usage"] == imported.get()["usage"] == one_turn


@pytest.mark.agents("claude")
def test_cost_adds_up_after_an_agent_is_killed_before_it_has_saved_its_total(rig):
    session, costs = rig.session(), []
    for _ in range(3):
        session.run(rig.cue("Hello."))
        costs.append(session.get()["usage"]["cost"]["amount"])
        psutil.Process(session.get()["process"]["pid"]).kill()
        until(lambda: session.get()["process"] is None)
    assert costs == pytest.approx([costs[0] * turns for turns in (1, 2, 3)])
