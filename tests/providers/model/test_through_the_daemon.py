"""The built-in agent as users meet it: a real daemon, its real process, and HTTP."""

import json
import os
import signal
import socket
import sys

import pytest

from support.daemon import AGENT, Daemon, until
from support.model_server import KEY, Error, Say, StrictModel, call, serving, think

MCP_SERVER = AGENT.with_name("mcp_server.py")
ADD_TEN = "echo entered >> dispatches; echo $(($(cat counter) + 10)) > next; mv next counter"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def server():
    with serving(StrictModel()) as running:
        yield running


@pytest.fixture
def model(server):
    server.reset()
    yield server
    assert not server.violations


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, server):
    def entry(name, api="openai", url=f"{server.url}/v1", model="m", key="MODEL_KEY", more=""):
        lines = f'kind = "model"\napi = "{api}"\nbase_url = "{url}"\nmodel = "{model}"\napi_key_env = "{key}"'
        return f"[providers.{name}]\n{lines}\n{more}\n"

    config = (
        entry("local")
        + entry("responses", api="responses")
        + entry("sabotaged", more=f'env = {{ PYTHONPATH = "{AGENT.with_name("saboteur")}" }}')
        + entry("wrong_key", more='env = { MODEL_KEY = "a-wrong-key-123" }')
        + '[[rules]]\nname = "secrets"\naction = "deny"\npath = "/**/.env"\nkind = ["read", "search"]\n'
        + entry("no_key", key="UNSET_KEY")
        + entry("wrong_model", model="missing")
        + entry("wrong_path", url=f"{server.url}/elsewhere")
        + entry("wrong_port", url=f"http://127.0.0.1:{free_port()}")
    )
    env = {"MODEL_KEY": KEY, "ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
    env["PYTHONPATH"] = "/nonexistent"  # The agent heeds PYTHONPATH only if the daemon has one too.
    with Daemon(tmp_path_factory.mktemp("model"), config, env) as running:
        yield running


@pytest.fixture(scope="module")
def running_session(daemon):
    (session := daemon.session(provider="local")).wait("process.started")
    return session


@pytest.fixture
def session(running_session):
    """One agent serves the tests that leave it running. Each test sees only its own events."""
    running_session.events.clear()
    return running_session


def allow_all(session, turn):
    """Allow each request of the turn, twice over, until it ends."""
    answered = 0
    while not session.events.of("turn.ended", turnId=turn):
        for request in session.events.of("approval.requested", turnId=turn)[answered:]:
            answered += 1
            session.answer(request, "allow")
            session.answer(request, "allow")
        if len(session.events.of("approval.requested", turnId=turn)) == answered:
            session.events.of("turn.ended", turnId=turn) or session.connection.receive()
    return session.ended(turn)


@pytest.mark.parametrize("provider", ["local", "anthropic", "responses"])
def test_conversation_with_tools_outlasts_its_process_and_can_be_steered(daemon, model, provider):
    session = daemon.session(provider=provider, config={"model": "chosen"})
    model.play(
        Error(529), Say(think("hm"), "On it. ", call("bash", command="env | grep -c KEY; pwd")), Say("Done.")
    )
    assert allow_all(session, session.start("first"))["outcome"] == "completed"
    session.call("session.suspend")
    assert session.run("second") == "ok"
    assert session.events.said() == "On it. Done.ok" and session.events.contexts() == ["new", "resumed"]
    (tool,) = session.events.tools()
    assert tool["content"][0]["content"]["text"] == f"0\n{session.project.path}\n"
    assert "first" in model.last and {request["model"] for request in model.requests} == {"chosen"}
    assert "Retrying" in session.events.of("notice")[0]["title"] and session.get()["usage"]["used"] == 105

    # A steering text follows the results in the next request.
    model.requests.clear()
    model.play(Say(call("bash", "a", command="true")), Say("Steered."))
    request = session.wait("approval.requested", turnId=(turn := session.start("go")))
    assert session.start("Use tabs", ifBusy="steer") == turn
    session.answer(request, "allow")
    assert session.ended(turn)["outcome"] == "completed" and session.events.said(turnId=turn) == "Steered."
    assert [json.dumps(request).count("Use tabs") for request in model.requests] == [0, 1]

    folder = daemon.home / "sessions" / session.id
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    session.call("session.delete")
    assert not folder.exists()


def test_denied_path_is_out_of_reach_of_read_and_search(session, model):
    (session.project.path / ".env").write_text("sweet=marzipan\n")
    (session.project.path / "notes").write_text("sweet=nougat\n")
    (session.project.path / "alias").symlink_to(".env")
    reads = [call("read", path=name) for name in (".env", "alias", "notes")]
    model.play(Say(*reads, call("grep", pattern="sweet=")), Say("Done."))
    session.run("go")
    assert "marzipan" not in model.last and model.last.count("nougat") == 2
    assert model.last.count("not by the user. Turnkeeper's rule `secrets` denies it") == 2
    assert len(session.events.of("approval.requested")) == 2, "an ordinary read leaves no approval"


def test_reason_for_a_denial_reaches_the_model(daemon, session, model):
    model.play(Say(call("bash", command="rm -r src")), Say("Done."))
    turn = session.start("go")
    session.wait("approval.requested")
    assert daemon.cli("deny", "-m", "Keep the sources", session.id).stderr == ""
    session.ended(turn)
    assert "and said: Keep the sources" in model.last


@pytest.mark.parametrize("during", ["stream", "approval", "tool"])
def test_stop_is_confirmed_and_closes_the_call(session, model, during):
    command = call("bash", command="echo $$ > strays; exec sleep 300")
    model.play(Say(command, "so far", then="hang" if during == "stream" else "end"))
    turn = session.start("go")
    request = session.wait("message" if during == "stream" else "approval.requested")
    if during == "tool":
        session.answer(request, "allow")
        until(session.project.survivors)
    assert session.cancel(turn)["forced"] is False and not session.project.survivors()
    (tool,) = session.events.tools()
    assert (tool["synthetic"], tool["execution"]) == (
        True,
        "may_have_run" if during == "tool" else "never_ran",
    )
    assert session.run("next") == "ok" and not session.events.of("process.started")


def test_history_that_cannot_be_opened_is_kept_and_one_that_is_missing_is_rebuilt(daemon, model):
    session = daemon.session(provider="local")
    session.run("one")
    session.call("session.suspend")
    (history,) = daemon.home.rglob(f"{session.get()['agentSessionId']}.jsonl")
    aside = history.rename(history.with_suffix(".aside"))
    history.mkdir()
    message = session.ended(session.start("lost"))["error"]["message"]
    assert "Is a directory. The conversation is kept" in message
    history.rmdir()
    aside.rename(history)
    session.run("two")
    session.call("session.suspend")
    history.unlink()
    session.run("three")
    assert session.events.contexts() == ["new", "resumed", "rebuilt"]


def counter_session(daemon, model, provider, command=ADD_TEN):
    session = daemon.session(provider=provider)
    (session.project.path / "counter").write_text("100\n")
    model.play(Say(call("read", "a", path="counter"), call("bash", "b", command=command)), Say("Added."))
    return session


def assert_counter_survives(session, model, value):
    model.script.clear()
    assert session.run("unrelated") == "ok"
    session.call("session.suspend")
    assert session.run("unrelated again") == "ok"
    assert session.project.trace("counter") == [value]
    dispatches = session.project.path / "dispatches"
    assert value == 100 + 10 * (len(dispatches.read_text().split()) if dispatches.exists() else 0)
    assert "rebuilt" not in session.events.contexts()


# The writes are: the prompt, the calls, a dispatch and a result for each of the two, and the answer.
@pytest.mark.slow
@pytest.mark.parametrize("how", ["torn", "whole"])
@pytest.mark.parametrize("write", range(1, 8))
def test_agent_killed_at_each_log_write_adds_ten_at_most_once(daemon, model, write, how):
    session = counter_session(daemon, model, "sabotaged")
    (session.project.path / "die").write_text(f"{write} {how}")
    assert allow_all(session, session.start("add ten"))["error"]["reason"] == "agent_exited"
    assert_counter_survives(session, model, 110 if write > 5 else 100)
    if (write, how) in [(5, "whole"), (6, "torn")]:
        assert "may have run" in model.last


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "victim"), [("local", "agent"), ("responses", "agent"), ("local", "everything")]
)
def test_kill_9_while_the_approved_call_runs_adds_ten_once(daemon, model, provider, victim):
    session = counter_session(daemon, model, provider, f"{ADD_TEN}; echo $$ > strays; exec sleep 300")
    turn = session.start("add ten")
    session.answer(request := session.wait("approval.requested"), "allow")
    until(session.project.survivors)
    if victim == "agent":
        os.kill(session.get()["process"]["pid"], signal.SIGKILL)
    else:
        daemon.kill_with_holders()
        session = daemon.start().attach(session)
    session.ended(turn)
    assert session.answer(request, "allow") == {"duplicate": True}
    assert_counter_survives(session, model, 110)
    assert "may have run" in model.last and not session.project.survivors()


@pytest.mark.parametrize(
    ("provider", "reason", "cause"),
    [
        ("wrong_key", "auth_required", "rejected the key in MODEL_KEY"),
        ("no_key", "auth_required", "set UNSET_KEY, and use `turnkeeper send --refresh-env`"),
        ("wrong_model", "agent_error", "has no model `missing`"),
        ("wrong_path", "agent_error", "check `base_url`"),
        ("wrong_port", "agent_error", "Connection refused"),
        ("anthropic", "agent_error", "No model is named"),
    ],
)
def test_wrong_key_address_or_model_is_one_sentence(daemon, model, provider, reason, cause):
    session = daemon.session(provider=provider)
    error = session.ended(session.start("hi"))["error"]
    assert error.keys() == {"reason", "message"} and error["reason"] == reason and cause in error["message"]
    assert ". " not in error["message"] and "a-wrong-key" not in json.dumps(session.events)
    assert not session.events.of("notice")


def test_preset_appears_with_its_key_and_runs_from_the_command_line(daemon, model):
    kinds = {
        provider["name"]: provider["kind"] for provider in daemon.connect().call("provider.list")["providers"]
    }
    assert kinds["anthropic"] == "model" and "openai" not in kinds
    assert daemon.cli("run", "--provider", "anthropic", "--model", "named", "hi").stdout == "ok\n"
    assert model.requests[0]["model"] == "named"


def use_mcp_tool(session, model, prefix, **arguments):
    session.run("which tools are there?")
    (name,) = (n for t in model.requests[-1]["tools"] if (n := t["function"]["name"]).startswith(prefix))
    model.play(Say(call(name, **arguments)))
    allow_all(session, turn := session.start("use it"))
    assert session.events.of("approval.requested", turnId=turn)
    return session.events.tools()[-1]["content"][0]["content"]["text"]


def test_mcp_tools_over_stdio(daemon, model):
    env = [{"name": "MY_TOKEN", "value": "token-for-the-server"}]
    servers = [
        {"name": "calc", "command": sys.executable, "args": [str(MCP_SERVER)], "env": env},
        {"name": "absent", "command": "/no/such/server"},
    ]
    session = daemon.session(provider="local", mcpServers=servers)
    assert "`absent` is unavailable" in session.wait("notice")["title"]
    assert use_mcp_tool(session, model, "mcp__calc__add_up", a=1, b=2) == "3 [redacted] None"
    assert "may have run" in use_mcp_tool(session, model, "mcp__calc__crash")
    assert use_mcp_tool(session, model, "mcp__calc__add_up", a=2, b=2) == "4 [redacted] None"


def test_mcp_tools_over_http(daemon, model, http_mcp_server):
    with http_mcp_server() as port:
        servers = [{"type": "http", "name": "calc", "url": f"http://127.0.0.1:{port}/mcp/"}]
        session = daemon.session(provider="local", mcpServers=servers)
        assert "rror" in use_mcp_tool(session, model, "mcp__calc__add_up", a="one")
    with http_mcp_server(f"--port={port}"):
        assert use_mcp_tool(session, model, "mcp__calc__add_up", a=1, b=2) == "3 None None"
    assert "never ran" in use_mcp_tool(session, model, "mcp__calc__add_up", a=1, b=2)
