"""Incidents from other tools, replayed with real processes.

The variants that turn on timing, such as a kill that times out, are in session/test_cancel_ladder.py.
"""

import os
import signal

import pytest

from support.daemon import refusal


@pytest.mark.parametrize("frozen", [False, True])
def test_ignored_stop_frees_the_slot_and_a_new_process_remembers(own_daemon, frozen):
    session = own_daemon.session(own_daemon.project(ignore_sigterm=True))
    assert session.run("one") == "<one>"
    turn = session.begin(["stray", "double fork"], ["tool"])
    if frozen:
        os.kill(session.get()["process"]["pid"], signal.SIGSTOP)
    ended = session.cancel(turn)
    assert (ended["outcome"], ended["forced"]) == ("cancelled", True)
    assert session.run(["recall"], ifBusy="reject") == "3"
    assert session.events.said() == "<one>…3"
    assert session.events.contexts() == ["new", "resumed"]
    assert session.project.survivors() == [session.get()["process"]["pid"]]
    assert session.events.of("process.exited")[0]["status"] == -signal.SIGKILL
    assert len(session.project.heard("session/prompt")) == 3


def test_stop_that_settles_does_not_cost_the_process(daemon):
    session = daemon.session()
    turn = session.start(["tool"], ["await_cancel"])
    session.wait("tool")
    assert session.cancel(turn)["forced"] is False
    assert session.run("next") == "<next>"
    assert len(session.project.trace("pids")) == 1


def test_stop_works_on_an_agent_that_has_stopped_reading(own_daemon):
    session = own_daemon.session()
    os.kill(session.get()["process"]["pid"], signal.SIGSTOP)
    assert session.cancel(session.start("far more than a pipe holds " * 20_000))["forced"] is True
    assert session.run("next") == "<next>"


def test_double_click_runs_the_tool_once_and_leaves_the_turn_alone(daemon):
    session = daemon.session()
    turn = session.start(["ask"], ["say", "mid"], ["await_file", "go"], ["say", "stream"])
    request, other = session.wait("approval.requested"), daemon.attach(session)
    click = {"sessionId": session.id, "approvalId": request["approvalId"], "optionId": "allow"}
    clicks = [(who.connection, who.connection.send("approval.answer", **click)) for who in (session, other)]
    assert sorted(connection.result(id)["duplicate"] for connection, id in clicks) == [False, True]
    session.wait("message")
    assert session.answer(request, "allow") == {"duplicate": True}
    assert refusal(other.answer, request, "deny")[0] == "already_resolved"
    (session.project.path / "go").touch()
    assert session.ended(turn)["outcome"] == "completed"
    assert session.events.said() == "midstream"
    assert len(session.project.trace("effects")) == 1
    assert not session.project.heard("session/cancel")


def test_approval_in_history_authorises_nothing_in_a_later_turn_process_or_daemon(own_daemon):
    session = own_daemon.session()
    turn = session.start(["ask", "first"])
    spent = session.wait("approval.requested")
    session.answer(spent, "allow")
    session.ended(turn)
    for restart in (False, True):
        if restart:
            own_daemon.kill()
            session = own_daemon.start().attach(session)
        # The agent reuses its tool and request ids.
        turn = session.start(["ask", "later"])
        request = session.wait("approval.requested", turnId=turn)
        assert session.answer(spent, "allow") == {"duplicate": True}
        assert session.get()["approvals"] == [request]
        session.answer(request, "deny")
        session.ended(turn)
    assert session.project.trace("effects") == ["first"]


def test_approval_of_one_session_means_nothing_in_its_twin(daemon):
    twins = [daemon.session(), daemon.session()]
    for session in twins:
        session.start(["ask"])
    first, _ = (session.wait("approval.requested") for session in twins)
    assert refusal(twins[1].answer, first, "allow")[0] == "not_found"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("death", "outcome"),
    [("crash", "failed"), ("stop", "cancelled"), ("power cut", "interrupted"), ("SIGTERM", "interrupted")],
)
def test_call_is_closed_however_its_turn_dies(own_daemon, death, outcome):
    session = own_daemon.session()
    turn = session.begin(["tool"])
    if death == "crash":
        os.kill(session.get()["process"]["pid"], signal.SIGKILL)
    elif death == "stop":
        session.cancel(turn)
    else:
        own_daemon.kill_with_holders() if death == "power cut" else own_daemon.stop()
        session = own_daemon.start().attach(session)
    ended = session.ended(turn)
    assert session.run(["recall"]) == "2"
    (tool,) = session.events.tools()
    assert (ended["outcome"], tool["synthetic"], tool["execution"]) == (outcome, True, "may_have_run")
    assert tool["status"] in ("failed", "cancelled") and tool["seq"] < ended["seq"]
