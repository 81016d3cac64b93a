"""`run` and `send` in a pipeline."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

from support.daemon import COMMAND, PATIENCE, until
from support.terminal import launch, read_until, run_arguments

HOSTILE = "\x1b]0;title\x07\x9b2J\rover\u202e"


def test_stdout_holds_only_the_answer_and_the_session_can_be_continued(daemon, project):
    first = daemon.cli(*run_arguments(project, ["tool", "completed"], ["say", "a\r"], ["say", "\n**b**"]))
    assert (first.returncode, first.stdout) == (0, "a\n**b**\n") and "✓ Run the job" in first.stderr
    until(lambda: not project.survivors())
    session_id = re.search(r"send (\w+)", first.stderr)[1]
    assert daemon.cli("send", session_id[:8], '[["recall"]]').stdout == "2\n"
    assert daemon.cli("run", "--session", session_id, '[["recall"]]').stdout == "3\n"


def test_prompt_comes_from_stdin_only_when_asked_for(daemon):
    session = daemon.session()
    assert daemon.cli("send", session.id, input="\ufeffpiped\r\n").stdout == "<piped>\n"
    assert daemon.cli("send", session.id, "Review", "-", input="this\n").stdout == "<Review\n\nthis>\n"
    ignored = daemon.cli("send", session.id, "Review", input="this\n")
    assert ignored.stdout == "<Review>\n" and "stdin is not read" in ignored.stderr


def test_image_is_typed_by_its_contents_and_a_refused_one_leaves_no_session(daemon, project):
    (image := project.path / "photo.jpg").write_bytes(b"\x89PNG\r\n\x1a\n")
    refused = daemon.cli(*run_arguments(project, "look"), "--image", image)
    assert refused.returncode == 1 and "does not accept image" in refused.stderr
    assert not daemon.connect().call("session.list", cwd=str(project.path))["sessions"]
    project.set(capabilities={"promptCapabilities": {"image": True}})
    assert daemon.cli(*run_arguments(project, "look"), "--image", image).stdout == "<look>\n"
    block = project.heard("session/prompt")[0]["prompt"][0]
    assert block == {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}


def test_waiting_approval_says_how_to_answer_and_no_piped_yes_answers_it(daemon, project):
    with launch(daemon, *run_arguments(project, ["ask", "rm -rf build"], ["say", "done"])) as command:
        command.stdin.write("y\n")
        command.stdin.close()
        said = read_until(command.stderr, "turnkeeper deny")
        assert "asks for approval: rm -rf build" in said and not project.trace("effects")
        approve = re.search("Answer with: turnkeeper (.*)", said)[1].split()
        assert daemon.cli(*approve).stdout == "Allow: rm -rf build\n"
        assert (command.wait(PATIENCE), command.stdout.read()) == (0, "done\n")
    assert daemon.cli(*approve).returncode == 1 and project.trace("effects") == ["rm -rf build"]


def test_approve_all_asks_nothing(daemon, project):
    result = daemon.cli(*run_arguments(project, ["ask"]), "--approve", "all")
    assert result.returncode == 0 and len(project.trace("effects")) == 1
    assert "(by approve:all)" in result.stderr and "asks for" not in result.stderr


def test_ctrl_c_stops_the_turn_and_a_second_kills_the_agent(daemon, project):
    with launch(daemon, *run_arguments(project, ["tool"], ["hang"])) as command:
        for expected in ("Run the job", "Stopping"):
            assert expected in command.stderr.readline()
            command.send_signal(signal.SIGINT)
        assert command.wait(PATIENCE) == 130
        assert "killing the agent" in command.stderr.read()


def test_ctrl_c_that_ends_the_reader_too_leaves_the_agent_its_grace(daemon, project):
    script = ["tool"], ["await_cancel"], ["say", "tidying up"], ["sleep", 0.5]
    with launch(daemon, *run_arguments(project, *script)) as command:
        read_until(command.stderr, "Run the job")
        command.stdout.close()
        command.send_signal(signal.SIGINT)
        assert command.wait(PATIENCE) == 130 and "Stopped.\n" in command.stderr.read()


def test_timeout_stops_the_turn_or_the_start(daemon, project):
    session = daemon.session()
    assert daemon.cli("send", "--timeout", "0.3", session.id, '[["await_cancel"]]').returncode == 124
    assert session.wait("turn.ended")["outcome"] == "cancelled"
    project.set(trouble={"initialize": "hang"})
    assert daemon.cli(*run_arguments(project, "hi"), "--timeout", "300ms").returncode == 124
    until(lambda: not daemon.connect().call("session.list", cwd=str(project.path))["sessions"])


def test_detached_turn_is_waited_for_and_interrupted(daemon, project):
    session_id = daemon.cli(*run_arguments(project, ["await_cancel"]), "--detach").stdout.strip()
    assert daemon.cli("wait", "--timeout", "0.2", session_id).returncode == 124
    assert daemon.cli("send", "--interrupt", session_id, "instead").stdout == "<instead>\n"
    assert daemon.cli("wait", session_id).stdout == f"{session_id} completed\n"


def test_json_is_the_turns_events(daemon, project):
    result = daemon.cli(*run_arguments(project, ["say", HOSTILE]), "--json")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [event["type"] for event in events] == ["turn.queued", "turn.started", "message", "turn.ended"]
    assert events[2]["content"]["text"] == HOSTILE and result.stdout.replace("\n", "").isprintable()


def test_agents_control_sequences_never_get_out(daemon, project):
    script = ["say", HOSTILE], ["ask", HOSTILE], ["exit", 1, HOSTILE]
    results = [daemon.cli(*run_arguments(project, *script), "--approve", "none", "--title", HOSTILE)]
    assert results[0].stdout == "␛]0;title␇\ufffd2J␍over\ufffd\n"
    results += [
        daemon.cli(*argv, HOSTILE) for argv in (["logs"], ["logs", "--stderr"], ["export"], ["inspect"])
    ]
    for result in [*results, daemon.cli("ls")]:
        assert "␛" in result.stdout and not set(result.stdout + result.stderr) & set("\x1b\x07\x9b\u202e")


def test_failures_have_a_cause_and_a_status(daemon):
    for argv, status, cause in [
        (["run", "--provider", "demo", "crash"], 1, "crashing, as asked"),
        (["run", "--provider", "nobody", "hi"], 1, "no provider `nobody`"),
        (["run", "--provider", "openai", "hi"], 1, "needs OPENAI_API_KEY"),
        (["run"], 2, "empty"),
        (["run", "--cwd", "/no/such", "hi"], 2, "does not exist"),
        (["run", "--timeout", "soon", "hi"], 2, "such as 90"),
        (["run", "--base", "main", "hi"], 2, "--worktree"),
        (["run", "--title", "x" * 2000, "hi"], 2, "at most 1024"),
        (["run", "--image", daemon.home / "config.toml", "hi"], 2, "not a PNG"),
        (["restart"], 2, "Did you mean `daemon restart`"),
        (["atach"], 2, "Did you mean `attach`"),
    ]:
        result = daemon.cli(*argv)
        assert (result.returncode, result.stdout) == (status, "") and cause in result.stderr


def test_run_that_is_terminated_or_cannot_write_stops_its_turn(daemon, project):
    with launch(daemon, *run_arguments(project, ["ask"])) as command:
        read_until(command.stderr, "2. Deny")
        command.terminate()
        assert command.wait(PATIENCE) == 130
    with Path("/dev/full").open("w") as full:
        argv = [*COMMAND, *run_arguments(project, ["say", "hello"], ["await_cancel"])]
        result = subprocess.run(argv, env=daemon.env, stdout=full, stderr=subprocess.PIPE, timeout=PATIENCE)
    assert result.returncode == 1 and b"No space left" in result.stderr
    until(lambda: not project.survivors())


def test_followers_go_on_from_their_cursor_when_the_daemon_comes_back(own_daemon):
    session = own_daemon.session()
    session.begin()
    with (
        launch(own_daemon, "send", session.id, "queued") as send,
        launch(own_daemon, "logs", "-f", session.id) as logs,
    ):
        read_until(send.stderr, "Queued behind")
        assert logs.stdout.readline()
        own_daemon.kill_with_holders()
        own_daemon.start()
        assert (send.wait(PATIENCE), send.stdout.read()) == (0, "<queued>\n")
        shown = read_until(logs.stdout, "The daemon stopped during this turn") + read_until(
            logs.stdout, "<queued>"
        )
        assert shown.count("> queued") == 1 and shown.count("\n…") == 1
        own_daemon.connect().call("session.delete", sessionId=session.id)
        assert logs.wait(PATIENCE) == 1 and "deleted" in logs.stderr.read()


def test_help_loads_every_command_and_neither_trio_nor_rich():
    code = """
import sys
from turnkeeper.daemon.cli import main
main(["--help"], standalone_mode=False)
sys.exit(", ".join({"trio", "rich", "psutil"} & sys.modules.keys()) or None)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "") and "doctor" in result.stdout
