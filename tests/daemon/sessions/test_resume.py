"""The four ways to pick up a conversation, with real processes."""

import pytest

RESUME = {"loadSession": True, "sessionCapabilities": {"resume": {}}}


def suspended_after_a_turn(daemon, **settings):
    session = daemon.session(daemon.project(**settings))
    assert session.run("one") == "<one>"
    assert session.call("session.suspend")["state"] == "suspended"
    assert not session.project.survivors()
    return session


def openings(session):
    methods = (message.get("method") for message in session.project.trace("heard"))
    return [
        m.removeprefix("session/") for m in methods if m in ("session/new", "session/load", "session/resume")
    ]


def test_session_with_no_conversation_starts_afresh(daemon):
    session = daemon.session()
    session.call("session.suspend")
    assert session.run(["recall"]) == "1"
    assert (openings(session), session.events.contexts()) == (["new", "new"], ["new", "new"])
    assert not session.events.of("notice")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"capabilities": RESUME}, ["new", "resume"]),
        ({}, ["new", "load"]),
        ({"replay_after_reply": True}, ["new", "load"]),
        (
            {"capabilities": RESUME, "trouble": {"session/resume": {"code": -32601, "message": "?"}}},
            ["new", "resume", "load"],
        ),
    ],
)
def test_conversation_is_resumed_with_nothing_doubled(daemon, settings, expected):
    session = suspended_after_a_turn(daemon, **settings)
    assert session.run(["recall"]) == "2"
    assert [event["content"]["text"] for event in session.events.of("message")] == ["<one>", "2"]
    assert (openings(session), session.events.contexts()) == (expected, ["new", "resumed"])


@pytest.mark.parametrize(
    "settings",
    [{"capabilities": {}}, {"trouble": {"session/load": {"code": -32002, "message": "Not found"}}}],
)
def test_agent_that_cannot_resume_is_given_a_digest_once(daemon, settings):
    session = suspended_after_a_turn(daemon, **settings)
    assert (session.run("two"), session.run("three")) == ("<two>", "<three>")
    _, (digest, two), (three,) = (params["prompt"] for params in session.project.heard("session/prompt"))
    assert "User: one\nAgent: <one>" in digest["text"] and (two["text"], three["text"]) == ("two", "three")
    assert session.events.contexts() == ["new", "rebuilt"]
    assert "context was lost" in session.events.of("notice")[0]["title"]
    assert [len(event["prompt"]) for event in session.events.of("turn.queued")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ({"code": -32000, "message": "Authentication required"}, "auth_required"),
        ({"code": -31002, "message": "Session is already open: 1"}, "start_failed"),
    ],
)
def test_passing_fault_keeps_the_conversation_and_holds_the_queue(daemon, trouble, reason):
    session = suspended_after_a_turn(daemon)
    session.project.set(trouble={"session/load": trouble})
    for _ in range(3):
        error = session.ended(session.start("lost"))["error"]
        assert error["reason"] == reason and trouble["message"] in error["message"]
    session.project.set()
    assert session.run(["recall"]) == "2"
    assert session.events.contexts() == ["new", "resumed"]


OFFLINE = {"code": -32603, "message": "Internal error", "data": {"details": "fetch failed"}}


def test_two_errors_while_resuming_keep_the_conversation_and_a_success_clears_the_count(daemon):
    session = suspended_after_a_turn(daemon)
    for prompts in ("2", "3"):
        session.project.set(trouble={"session/load": OFFLINE})
        for _ in range(2):
            error = session.ended(session.start("lost"))["error"]
            assert error["reason"] == "start_failed"
            assert "fetch failed. The conversation is kept" in error["message"]
        session.project.set()
        assert session.run(["recall"]) == prompts
        session.call("session.suspend")
    assert session.events.contexts() == ["new", "resumed", "resumed"]


def test_errors_while_resuming_are_counted_across_restarts_and_the_third_gives_up(own_daemon):
    session = suspended_after_a_turn(own_daemon, trouble={"session/load": OFFLINE})
    for _ in range(2):
        assert session.ended(session.start("lost"))["outcome"] == "failed"
        own_daemon.kill()
        session = own_daemon.start().attach(session)
    assert session.run("two") == "<two>"
    assert session.events.contexts() == ["new", "rebuilt"]
    cause = session.wait("notice", code="rebuilt")["description"]
    assert "3 times in a row" in cause and "fetch failed" in cause


def test_conversation_is_kept_if_a_fresh_start_fails_too(daemon):
    session = suspended_after_a_turn(daemon)
    session.project.set(trouble={"session/load": OFFLINE, "session/new": OFFLINE})
    for _ in range(3):
        assert session.ended(session.start("lost"))["outcome"] == "failed"
    session.project.set()
    assert session.run(["recall"]) == "2"
    assert openings(session) == ["new", "load", "load", "load", "new", "load"]


def test_one_exit_while_resuming_is_forgiven_and_two_in_a_row_are_a_refusal(daemon):
    session = suspended_after_a_turn(daemon)
    for context in ("resumed", "rebuilt"):
        session.project.set(trouble={"session/load": "exit"})
        error = session.ended(session.start("lost"))["error"]
        assert (error["reason"], error["stderr"]) == ("start_failed", "died in session/load")
        if context == "resumed":
            session.project.set()
        session.run("next")
        assert session.events.contexts()[-1] == context
        session.call("session.suspend")


def test_sign_in_error_holds_the_queue_until_the_next_prompt(daemon):
    session = daemon.session()
    failing = session.start(["await_file", "go"], ["fail", -32000, "Authentication required"])
    waiting = session.start("waiting")
    (session.project.path / "go").touch()
    assert session.ended(failing)["error"]["reason"] == "auth_required"
    session.wait("process.exited")
    held = session.get()
    assert (held["state"], held["queue"], held["queueHeld"]) == ("suspended", [{"turnId": waiting}], True)
    session.run("next", ifBusy="reject")
    assert session.events.said() == "<waiting><next>"


def test_directory_that_has_gone_is_named_and_the_session_survives(daemon):
    session = suspended_after_a_turn(daemon)
    moved = session.project.path.rename(session.project.path.with_suffix(".moved"))
    assert f"{session.project.path} is gone" in session.ended(session.start("lost"))["error"]["message"]
    moved.rename(session.project.path)
    assert session.run(["recall"]) == "2"


@pytest.mark.parametrize("capabilities", [RESUME, {}], ids=["resumed", "rebuilt"])
def test_tokens_add_up_across_processes(daemon, capabilities):
    session = daemon.session(daemon.project(capabilities=capabilities))
    for _ in range(2):
        session.run(["say", "hi"], ["finish", "end_turn", {"usage": {"inputTokens": 10, "outputTokens": 1}}])
        session.call("session.suspend")
    assert session.get()["usage"] == {"inputTokens": 20, "outputTokens": 2}


def test_conversation_that_proves_gone_at_the_first_prompt_is_rebuilt(daemon):
    session = suspended_after_a_turn(daemon)
    ended = session.ended(session.start(["fail", -32603, "thread not found: 1"]))
    # The script fails in the new conversation too, where it is an ordinary error.
    assert ended["error"]["reason"] == "agent_error"
    assert session.events.contexts() == ["new", "resumed", "rebuilt"]
    assert "User: one" in session.project.heard("session/prompt")[-1]["prompt"][0]["text"]


def test_prompt_that_the_agent_has_acted_on_is_never_sent_again(daemon):
    session = suspended_after_a_turn(daemon)
    ended = session.ended(session.start(["say", "begun"], ["fail", -32603, "thread not found: 1"]))
    assert ended["outcome"] == "failed" and len(session.project.heard("session/prompt")) == 2


def test_slash_command_goes_bare_and_the_digest_waits_for_the_next_prompt(daemon):
    session = daemon.session(project=daemon.project(capabilities={}))
    listed = [{"name": "review", "description": "Review"}]
    session.run(["update", {"sessionUpdate": "available_commands_update", "availableCommands": listed}])
    session.call("session.suspend")
    for words in ("/review all", "/tmp is full", "later"):
        session.run(words)
    assert [len(params["prompt"]) for params in session.project.heard("session/prompt")] == [1, 1, 2, 1]


def test_unarchived_session_resumes_also_after_a_restart(own_daemon):
    (session := own_daemon.session(title="Old")).run("one")
    session.call("session.archive")
    assert own_daemon.cli("unarchive", "old").stdout == f"{session.id}\n"
    own_daemon.kill()
    assert (again := own_daemon.start().attach(session)).run("two") == "<two>"
    assert again.events.contexts() == ["new", "resumed"]
