"""The real Gemini CLI, against a mock model."""

import json
import os

import psutil
import pytest

from support.daemon import Daemon, alive, prompt, refusal, until
from support.gemini_model import gemini_model
from turnkeeper.protocol.acp import find_option

SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


@pytest.fixture
def model():
    with gemini_model() as server:
        yield server


@pytest.fixture
def daemon(tmp_path, agents, model):
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini" / "settings.json").write_text(json.dumps(SETTINGS))
    (tmp_path / "tmp").mkdir()
    command = json.dumps([str(agents / "node_modules/.bin/gemini"), "--acp", "--model", "gemini-2.5-flash"])
    config = f"""
        [providers.gemini]
        command = {command}
        pass_env = ["GEMINI_API_KEY"]
        [providers.keyless]
        command = {command}
    """
    env = {
        "PATH": f"{agents}/node/bin:{os.defpath}",
        "SHELL": "/bin/bash",
        "TMPDIR": str(tmp_path / "tmp"),
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{model.server_port}",
    }
    before = set(psutil.pids())
    with Daemon(tmp_path, config, env, cancel_grace=2, kill_grace=2) as running:
        yield running
    # In this pid namespace, every process is one of the test's.
    assert not list(filter(alive, set(psutil.pids()) - before))


def tree(session):
    agent = psutil.Process(session.get()["process"]["pid"])
    return [agent, *agent.children(recursive=True)]


def approve(session, command):
    turn = session.start(f"Run: {command}")
    request = session.wait("approval.requested", turnId=turn)
    assert request["title"] == command
    (once,) = (option["optionId"] for option in request["options"] if option["kind"] == "allow_once")
    assert [session.answer(request, once)["duplicate"] for _ in range(2)] == [False, True]
    return turn


def test_approve_freeze_stop_and_resume(daemon):
    session = daemon.session(provider="gemini")
    assert session.run("The password is swordfish") == "Noted."
    assert session.ended(approve(session, "echo ran >> effects"))["outcome"] == "completed"

    turn = session.start("Tell a long story.")
    while session.events.said(turnId=turn) != "Once upon a time":
        session.connection.receive()
    frozen = tree(session)
    for process in frozen:
        process.suspend()
    ended = session.cancel(turn)
    assert (ended["outcome"], ended["forced"]) == ("cancelled", True)

    remembered = "I was told ['swordfish']."
    assert session.run("What was the password?") == remembered
    assert session.events.contexts() == ["new", "resumed"]
    assert session.events.said() == f"Noted.The command has finished.Once upon a time{remembered}"
    assert [tool["status"] for tool in session.events.tools()] == ["completed"]
    assert not session.events.of("message", role="user") and not session.events.of("raw")
    assert (session.project.path / "effects").read_text() == "ran\n"
    assert len(frozen) > 1 and not any(alive(process.pid) for process in frozen)


def test_killed_daemon_leaves_no_running_tool_and_the_conversation_survives(daemon):
    session = daemon.session(provider="gemini")
    session.run("The password is halibut")
    turn = approve(session, "nohup sleep 300 & touch started; sleep 300")
    until((session.project.path / "started").exists)
    doomed = tree(session)
    daemon.kill()
    until(lambda: not any(alive(process.pid) for process in doomed))

    session = daemon.start().attach(session)
    assert session.ended(turn)["outcome"] == "interrupted"
    assert session.run("What was the password?") == "I was told ['halibut']."
    assert [tool["execution"] for tool in session.events.tools()] == ["may_have_run"]


def test_mode_outlasts_the_process_and_an_image_reaches_the_model(daemon, model):
    session = daemon.session(provider="gemini", config={"mode": "plan"})
    session.run("Hello")
    session.call("session.suspend")
    image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
    turn = session.call("turn.start", prompt=[image, *prompt("Look")])["turnId"]
    assert session.ended(turn)["outcome"] == "completed"
    assert PIXEL in json.dumps(model.requests[-1])
    assert find_option(session.get()["configOptions"], "mode")["currentValue"] == "plan"
    # Gemini announces the mode as text, once in each process. That belongs to no turn.
    assert session.events.said(turnId=turn) == "Noted."
    assert session.events.said() == "[MODE_UPDATE] planNoted." * 2


def test_missing_key_is_auth_required(daemon):
    assert refusal(daemon.session, provider="keyless")[0] == "auth_required"
