import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.daemon import AGENT, COMMAND, PATIENCE, Daemon, prompt, until


@pytest.fixture
def project(daemon):
    return daemon.project()


def arguments(project, *script):
    return "run", "--provider", "scripted", "--cwd", project.path, prompt(*script)[0]["text"]


def launch(daemon, *argv):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [*COMMAND, *argv], env=daemon.env, text=True, stdin=pipe, stdout=pipe, stderr=pipe
    )


def run_alone(folder, *argv):
    env = {"PATH": os.defpath, "HOME": str(folder), "TMPDIR": str(folder)}
    return subprocess.run(argv, env=env, input="", text=True, capture_output=True, timeout=PATIENCE)


def test_demo_shows_every_step_and_clears_up(tmp_path):
    shown = run_alone(tmp_path, *COMMAND, "demo")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "scripted" in shown.stdout and "Every step happened" in shown.stdout
    assert not list(tmp_path.iterdir())


def test_demo_fails_if_a_step_does_not_happen(tmp_path):
    # Swap in an agent that only echoes, and so never asks for approval.
    config = f"[providers.demo]\ncommand = {json.dumps([sys.executable, str(AGENT)])}"
    code = f"from turnkeeper.daemon.cli import demo, main; demo._CONFIG += {config!r}; main()"
    shown = run_alone(tmp_path, sys.executable, "-c", code, "demo")
    assert shown.returncode == 1 and "did not happen" in shown.stderr


def test_run_prints_only_the_answer_then_can_be_continued(daemon, project):
    first = daemon.cli(*arguments(project, ["tool", "completed"], ["say", "hello"]))
    assert (first.returncode, first.stdout) == (0, "hello\n")
    until(lambda: not project.survivors())
    session_id = re.search(r"--session (\w+)", first.stderr)[1]
    assert daemon.cli("run", "--session", session_id, '[["recall"]]').stdout == "2\n"


@pytest.mark.parametrize(
    ("typed", "runs"),
    [("y\n", 1), ("1", 1), ("Allow\r\n", 1), ("what?\nYES\n", 1), ("n\n", 0), ("\n", 0), ("", 0)],
)
def test_run_asks_and_allows_only_when_told_to(daemon, project, typed, runs):
    result = daemon.cli(*arguments(project, ["ask", "rm -rf build"]), input=typed)
    assert result.returncode == 0 and "asks for approval: rm -rf build" in result.stderr
    assert len(project.trace("effects")) == runs


def test_run_goes_on_when_the_approval_is_answered_elsewhere(daemon, project):
    with launch(daemon, *arguments(project, ["ask"], ["say", "done"])) as command:
        assert any("2. Deny" in line for line in iter(command.stderr.readline, ""))
        connection = daemon.connect()
        (session,) = connection.call("session.list", cwd=str(project.path))["sessions"]
        approval_id = session["approvals"][0]["approvalId"]
        connection.call(
            "approval.answer", sessionId=session["sessionId"], approvalId=approval_id, optionId="allow"
        )
        assert (command.wait(PATIENCE), command.stdout.read()) == (0, "done\n")


def test_ctrl_c_stops_the_turn_and_a_second_kills_the_agent(daemon, project):
    with launch(daemon, *arguments(project, ["tool"], ["hang"])) as command:
        for expected in ("Run the job", "Stopping"):
            assert expected in command.stderr.readline()
            command.send_signal(signal.SIGINT)
        assert command.wait(PATIENCE) == 130
        assert "killing the agent" in command.stderr.read()


def test_agents_control_sequences_never_reach_the_terminal(daemon, project):
    hostile = "\x1b]0;title\x07\x9b2J\rover\u202e"
    result = daemon.cli(*arguments(project, ["say", hostile], ["ask", hostile], ["exit", 1, hostile]))
    assert result.stdout == "␛]0;title␇\ufffd2J␍over\ufffd\n"
    assert result.stderr.count("␛") >= 3 and not set(result.stderr) & set("\x1b\x07\x9b\u202e")


def test_failures_have_a_cause_and_a_status(daemon, tmp_path):
    results = [
        (daemon.cli("run", "--provider", "demo", "crash"), 1, "crashing, as asked"),
        (daemon.cli("run", "--provider", "nobody", "hi"), 1, "no provider `nobody`"),
        (daemon.cli("run", "hi"), 2, "--provider"),
        (daemon.cli("run", "--provider", "demo", "--cwd", "/no/such", "hi"), 2, "does not exist"),
        (Daemon(tmp_path).cli("run", "--provider", "demo", "hi"), 3, "turnkeeper serve"),
    ]
    for result, status, cause in results:
        assert result.returncode == status and cause in result.stderr and "Traceback" not in result.stderr


def test_one_shot_commands_do_not_import_trio():
    code = "import sys, turnkeeper.daemon.cli.run; sys.exit('trio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_run_that_is_terminated_or_cannot_write_stops_its_turn(daemon, project):
    with launch(daemon, *arguments(project, ["ask"])) as command:
        assert any("2. Deny" in line for line in iter(command.stderr.readline, ""))
        command.terminate()
        assert command.wait(PATIENCE) == 130
    with Path("/dev/full").open("w") as full:
        argv = [*COMMAND, *arguments(project, ["say", "hello"], ["await_cancel"])]
        result = subprocess.run(argv, env=daemon.env, stdout=full, stderr=subprocess.PIPE, timeout=PATIENCE)
    assert result.returncode == 1 and b"No space left" in result.stderr
    until(lambda: not project.survivors())
