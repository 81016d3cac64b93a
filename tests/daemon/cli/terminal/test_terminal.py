"""What a person sees and types, on a real pseudo-terminal."""

import json
import re
import subprocess

import pytest

from support.agent import OPTIONS
from support.daemon import PATIENCE, until
from support.terminal import run_arguments

CTRL_C, CTRL_D = "\x03", "\x04"
EDIT = {"type": "diff", "path": "a.py", "oldText": "same\nold\n", "newText": "same\nnew\n"}
EDITED = [
    "update",
    {
        "sessionUpdate": "tool_call",
        "toolCallId": "e",
        "title": "Edit",
        "status": "completed",
        "content": [EDIT],
    },
]


def test_markdown_is_rendered_and_diffs_are_coloured(terminal, project):
    answer = "# Title\n\nSome **strong** List<T> &#x202e;\x1b[2J\n\n```python\nimport this\n```\n"
    shown = terminal(*run_arguments(project, EDITED, ["say", answer[:13]], ["say", answer[13:]]))
    assert shown.wait() == 0
    assert "Title\n\nSome strong List<T> \ufffd␛[2J\n\n  import this" in shown.text
    assert shown.cell("strong").bold and shown.cell("import").fg != "default"
    assert (shown.cell("-old").fg, shown.cell("+new").fg) == ("red", "green")


def test_no_color_means_none(terminal, project):
    shown = terminal(*run_arguments(project, EDITED, ["say", "`code`"]), env={"NO_COLOR": "1"})
    assert shown.wait() == 0 and "+new" in shown.text and not re.search(rb"\x1b\[[\d;]*m", shown.bytes)


def test_tool_has_one_live_line_and_the_spinner_leaves_none(terminal, project):
    done = {"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed"}
    shown = terminal(*run_arguments(project, ["tool"], ["await_file", "go"], ["update", done]))
    shown.expect(r"^[⠀-⣿] Run the job \([1-9]\d*s\)\n[⠀-⣿] Working [1-9]\d*s")
    (project.path / "go").touch()
    assert shown.wait() == 0
    assert re.fullmatch(r"✓ Run the job \(\d+s\)\nContinue with: .*", shown.text)


@pytest.mark.parametrize(("typed", "runs"), [("y\r", 1), ("\rwhat?\r1\r", 1), ("y\x7fn\r", 0)])
def test_approval_is_answered_only_by_what_is_typed_after_it(terminal, project, typed, runs):
    shown = terminal(*run_arguments(project, ["await_file", "go"], ["ask", "rm -rf build"]))
    shown.expect("Working")
    shown.type("y\ry")
    (project.path / "go").touch()
    why = r"Why: No rule allows it, and the session's level is `ask`\."
    shown.expect(rf"approval: rm -rf build\n  {why}\n  1. Allow\n  2. Deny\nYour answer \[1-2, y, n\]:$")
    shown.type(typed)
    assert shown.wait() == 0 and len(project.trace("effects")) == runs


def test_approval_shows_all_that_would_run(terminal, daemon):
    session = daemon.session()
    session.run("hello")
    command = f"ls {'x' * 150};\rrm -rf ~\n  1. Allow"
    call = {"toolCallId": "c", "title": "List", "rawInput": {"command": command}, "content": [EDIT]}
    params = {"sessionId": session.get()["agentSessionId"], "toolCall": call, "options": OPTIONS}
    request = {"jsonrpc": "2.0", "id": 9, "method": "session/request_permission", "params": params}
    shown = terminal(
        "send", session.id, json.dumps([["write", json.dumps(request) + "\n"], ["await_cancel"]])
    )
    shown.expect("Your answer")
    quoted = "".join(row[4:] for row in shown.text.split("\n") if row.startswith("  │ "))
    assert f"{'x' * 150};␍rm -rf ~" in quoted and "-old+new" in quoted
    assert shown.text.count("\n  1. Allow") == 1
    shown.type(CTRL_C)
    assert shown.wait() == 130 and "Lapsed" in shown.text


def test_terminal_answers_while_the_answer_or_the_prompt_is_piped(terminal, project):
    out = terminal(*run_arguments(project, ["ask"], ["say", "**done**"]), stdout=subprocess.PIPE)
    out.expect(r"turnkeeper approve (.|\n)*Your answer")
    out.type("y\r")
    assert out.wait() == 0 and out.process.stdout.read() == b"**done**\n"
    into = terminal(*run_arguments(project, "-"), stdin=subprocess.PIPE)
    into.process.stdin.write(b'[["ask"]]')
    into.process.stdin.close()
    into.expect("Your answer")
    into.type("y\r")
    assert into.wait() == 0 and len(project.trace("effects")) == 2


def test_question_is_filled_in_field_by_field(terminal, project):
    shown = terminal("run", "--provider", "demo", "--cwd", project.path, "question")
    shown.expect("Your answer")
    shown.type("\r7\r2\rAda\rn\r")
    assert shown.wait() == 0
    assert all(text in shown.text for text in ("needs an answer", "must be among", "Good day, Ada"))


def test_attach_shows_history_takes_prompts_counts_down_and_detaches(terminal, daemon):
    session = daemon.session()
    session.run("earlier")
    shown = terminal("attach", session.id)
    shown.expect(r"^> earlier\n\n<earlier>\n\n>$")
    shown.type("wrong\x15\x1b[200~one\rtwo\x1b[201~\r")
    shown.expect(r"^<one\ntwo>\n\n>$")
    shown.type('[["tool"], ["hang"]]\r')
    shown.expect("Run the job")
    shown.type(CTRL_C)
    first = shown.expect(r"killed in ([\d.]+) s")[1]
    until(lambda: float(shown.expect(r"killed in ([\d.]+) s")[1]) < float(first))
    shown.type(CTRL_C)
    shown.expect("Stopped by killing the agent")
    shown.type('[["await_cancel"]]\r')
    shown.expect("Working")
    shown.type(CTRL_D)
    assert shown.wait() == 0 and "The turn goes on" in shown.text and session.get()["turn"]
    assert shown.text.count("<earlier>") == 1
    session.call("turn.cancel")


def test_draft_survives_an_approval_that_is_answered_elsewhere(terminal, daemon):
    session = daemon.session()
    shown = terminal("attach", session.id)
    shown.expect("^>$")
    shown.type("my draft")
    shown.expect("^> my draft")
    session.start(["ask"])
    shown.expect(r"n\]:$")
    session.answer(session.wait("approval.requested"), "deny")
    shown.expect(r"^Deny: Run the job(.|\n)*^> my draft")
    assert "Your answer" not in shown.text


def test_closing_the_terminal_leaves_the_turn_running(terminal, daemon):
    session = daemon.session()
    shown = terminal("send", session.id, '[["await_file", "go"], ["say", "done"]]')
    shown.expect("Working")
    shown.hang_up()
    shown.process.wait(PATIENCE)
    (session.project.path / "go").touch()
    assert session.wait("turn.ended")["outcome"] == "completed" and session.events.said() == "done"


def test_ls_and_top_fit_the_terminal(terminal, own_daemon):
    session = own_daemon.session(title="界" * 60)
    listed = terminal("ls", on=own_daemon)
    assert listed.wait() == 0 and len(listed.text.split("\n")) == 2 and "界…" in listed.text
    top = terminal("top", on=own_daemon, columns=120)
    top.expect(rf"^1 idle(.|\n)*^{session.id} +idle .* \d+% +\d+ MB +unknown")
    session.start(["ask", "rm x"])
    top.expect("waiting .* approval: rm x")
    top.type("q")
    assert top.wait() == 0


def test_ls_keeps_a_session_to_one_row_of_a_narrow_terminal(own_daemon, terminal):
    session = own_daemon.session(title="a rather long title")
    session.start(["ask", "rm -rf build"])
    session.wait("approval.requested")
    for columns in (40, 60):
        listed = terminal("ls", on=own_daemon, columns=columns)
        assert listed.wait() == 0
        _, row = listed.text.split("\n")
        assert row.startswith(f"{session.id}  waiting  a rat") and "approv" in row
