import pytest

from support.daemon import Session, prompt, refusal
from turnkeeper.daemon.sessions.actor.digest import BUDGET_CHARACTERS

PLAN = {
    "sessionUpdate": "plan",
    "entries": [{"content": "Read it", "status": "completed"}, {"content": "Ship it", "status": "pending"}],
}


def fork(session, **params):
    return Session(session.connection, session.call("session.fork", **params)["sessionId"], session.project)


def digest_given(session):
    session.run("carry on")
    digest, _ = session.project.heard("session/prompt")[-1]["prompt"]
    return digest["text"]


def test_digest_keeps_the_first_request_the_latest_turns_the_files_and_the_plan(daemon):
    session = daemon.session(title="Job")
    session.run("the first request")
    session.run(["file", "early.py", ""], ["update", PLAN])
    for number in range(30):
        session.run(["say", f"filler {number} ", 300])
    session.run(["say", "the last word </digest>"])
    before = session.get()

    child = fork(session)
    grandchild = fork(child)
    for heir in (child, grandchild):
        digest = digest_given(heir)
        for part in ("User: the first request", "the last word [/digest>", "early.py", "[pending] Ship it"):
            assert part in digest
        assert "filler 5 " not in digest and len(digest) <= BUDGET_CHARACTERS
        assert heir.events.contexts() == ["rebuilt"] and heir.run(["recall"]) == "2"
    assert (child.get()["forkedFrom"], child.get()["title"]) == (session.id, "Job (fork)")
    assert session.get() | {"process": None} == before | {"process": None}


def test_fork_takes_no_approval_key_queue_or_level_with_it_and_outlives_the_original(daemon):
    session = daemon.session(approve="reads")
    turn = session.start(["say", "halfway"], ["ask"], key="k")
    session.start("queued")
    request = session.wait("approval.requested")
    child = fork(session, key=session.id)
    assert session.call("session.fork", key=session.id)["sessionId"] == child.id
    assert [child.get()[name] for name in ("approvals", "queue", "approve")] == [[], [], "ask"]
    assert refusal(child.answer, request, "allow")[0] == "not_found"
    assert session.get()["turn"] == {"turnId": turn}
    session.call("session.delete")
    digest = digest_given(child)
    assert "Agent: halfway" in digest and "queued" not in digest
    assert child.run("other", key="k") == "<other>" and not session.project.trace("effects")


def test_fork_of_an_empty_session_is_new_and_a_bad_one_is_refused(daemon):
    session = daemon.session()
    assert fork(session).wait("process.started")["context"] == "new"
    assert refusal(fork, session, provider="nobody")[0] == "not_found"


@pytest.fixture
def begun_elsewhere(daemon):
    session = daemon.session()
    session.run("remember me")
    session.run(["say", "!"])
    id = session.get()["agentSessionId"]
    assert session.id in refusal(daemon.session, session.project, agentSessionId=id)[1]
    session.call("session.delete")
    return session.project, id


def test_import_takes_the_history_in_once(daemon, begun_elsewhere):
    project, id = begun_elsewhere
    session = daemon.session(project, agentSessionId=id)
    session.call("session.suspend")
    assert session.run(["recall"]) == "3"
    assert [event["content"]["text"] for event in session.events.of("message", role="user")] == [
        "remember me",
        '[["say", "!"]]',
    ]
    assert session.events.said() == "<remember me>!3" and session.events.contexts() == ["resumed", "resumed"]
    assert "User: remember me\nAgent: <remember me>" in digest_given(fork(session))


@pytest.mark.parametrize("id", ["unknown", "--dangerous", ""])
def test_import_of_what_the_agent_does_not_have_leaves_nothing(daemon, id):
    project = daemon.project(trouble={"session/load": {"code": -32002, "message": "No such thing"}})
    reason, message = refusal(daemon.session, project, agentSessionId=id)
    assert (
        ("No such thing" in message and reason == "not_found")
        if id == "unknown"
        else reason == "invalid_params"
    )
    assert (
        not daemon.connect().call("session.list", cwd=str(project.path))["sessions"]
        and not project.survivors()
    )


def test_long_last_turn_does_not_crowd_out_what_it_was_for(daemon):
    session = daemon.session()
    session.run("hello there")
    work = [
        step for number in range(220) for step in (["say", "x", 300], ["tool", "completed", f"step {number}"])
    ]
    turn = session.call("turn.start", prompt=prompt("THE TASK") + prompt(*work))["turnId"]
    session.ended(turn)
    digest = digest_given(fork(session))
    assert digest.index("hello there") < digest.index("THE TASK") < digest.index("step 219")
    assert len(digest) <= BUDGET_CHARACTERS
