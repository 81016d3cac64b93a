import json

import pytest

from support.daemon import Session, prompt, until
from support.editor import EVERYTHING, Editor, error_of

CANCELLED = {"stopReason": "cancelled"}


def test_a_prompt_is_a_turn_of_the_same_session_with_the_same_ids(editor, terminal):
    assert editor.run(["tool", "completed"], ["say", "done"]) == "end_turn"
    terminal.wait("turn.ended")
    assert editor.update("tool_call")["toolCallId"] == terminal.wait("tool")["toolId"]
    assert editor.update("agent_message_chunk")["messageId"] == terminal.wait("message")["messageId"]
    assert (editor.text(), editor.text("user")) == ("done", "")


def test_only_stop_reasons_of_version_1_are_given(editor):
    reasons = [
        editor.run(["say", "a"], ["finish", reason]) for reason in ("refusal", "cancelled", "odd", None)
    ]
    assert reasons == ["refusal", "cancelled", "end_turn", "end_turn"]


def test_a_failed_turn_is_an_error_with_its_cause(editor):
    id = editor.start(["exit", 3, "last words"])
    error = editor.reply(id)["error"]
    assert (error["code"], error["data"]["reason"]) == (-32603, "agent_exited")
    assert "last words" in error["data"]["stderr"]
    assert editor.run("again") == "end_turn"


def test_a_forced_stop_is_an_ordinary_cancel(own_daemon):
    editor = Editor.at(own_daemon).new(own_daemon.project())
    output = {"type": "content", "content": {"type": "text", "text": "so far"}}
    id = editor.begin(
        ["tool"], ["update", {"sessionUpdate": "tool_call_update", "toolCallId": "t", "content": [output]}]
    )
    editor.stop()
    assert editor.result(id) == CANCELLED
    closed = editor.updates("tool_call_update")[-1]
    assert (closed["status"], closed["_meta"]) == ("failed", {"turnkeeper/synthetic": "may_have_run"})
    assert (
        closed["title"] == "Run the job"
        and closed["content"][0] == output
        and "may have run" in closed["content"][1]["content"]["text"]
    )
    assert Session(own_daemon.connect(), editor.session, editor.project).wait("turn.ended")["forced"]


def test_a_prompt_right_behind_a_cancel_runs_and_is_told_after_the_first_reply(editor):
    for round in range(3):
        first = editor.start(["await_cancel"])
        editor.stop()
        second = editor.start(f"next {round}")
        assert editor.result(first) == CANCELLED
        assert f"next {round}" not in editor.text()
        assert editor.result(second) == {"stopReason": "end_turn"}
        assert editor.text().endswith(f"<next {round}>")


def test_cancel_request_ends_that_prompt_alone(editor):
    running, dropped, kept = (
        editor.start(["await_file", "go"], ["say", "a"]),
        editor.start("b"),
        editor.start("c"),
    )
    editor.write(method="$/cancel_request", params={"requestId": dropped})
    assert editor.result(dropped) == CANCELLED
    (editor.project.path / "go").touch()
    assert editor.result(running) == editor.result(kept) == {"stopReason": "end_turn"}
    assert editor.text() == "a<c>"


def test_stop_ends_the_running_turn_and_the_editors_queue_but_not_the_terminals(editor, terminal):
    running = terminal.start(["say", "…"], ["await_cancel"])
    editor.hear("…")
    mine = [editor.start("mine"), editor.start("mine too")]
    editor.call("session/list")
    theirs = terminal.start("theirs")
    editor.stop()
    assert [editor.result(id) for id in mine] == [CANCELLED] * 2
    assert [terminal.ended(turn)["outcome"] for turn in (running, theirs)] == ["cancelled", "completed"]
    assert len(editor.project.heard("session/prompt")) == 2


def test_a_prompt_from_the_terminal_shows_as_a_user_message_when_its_turn_starts(editor, terminal):
    id = editor.start(["say", "a"], ["await_file", "go"], ["say", "b"])
    editor.hear("a")
    terminal.start("from the terminal")
    (editor.project.path / "go").touch()
    editor.result(id)
    editor.hear("terminal>")
    texts = [update["content"]["text"] for update in editor.updates()]
    assert texts == ["a", "b", "from the terminal", "<from the terminal>"]
    assert editor.text("user") == "from the terminal"


def test_a_turn_outlives_its_editor(editor, terminal):
    editor.start(["await_file", "go"], ["say", "done"])
    editor.socket.close()
    until(lambda: editor.project.heard("session/prompt"))
    (editor.project.path / "go").touch()
    assert terminal.wait("turn.ended")["outcome"] == "completed"


def test_attached_files_become_text_for_an_agent_that_takes_no_resources(editor):
    link = {"type": "resource_link", "uri": "file:///b.bin", "name": "b.bin"}
    attached = [
        {"type": "resource", "resource": {"uri": "file:///a.py", "text": "print()"}},
        {"type": "resource", "resource": {"uri": "file:///b.bin", "blob": "AA=="}},
    ]
    editor.call("session/prompt", prompt=[*attached, link, *prompt("look")])
    text, *rest = editor.project.heard("session/prompt")[0]["prompt"]
    assert text == {"type": "text", "text": "The contents of file:///a.py:\n\nprint()"}
    assert rest == [link, link, *prompt("look")]


# Approvals


def test_an_approval_goes_to_all_and_the_first_answer_wins(daemon, editor):
    other = Editor.at(daemon).open(editor.session)
    id = editor.start(["ask", "Deploy"])
    first, second = editor.request(), other.request()
    assert first["params"] == second["params"] and first["params"]["toolCall"]["title"] == "Deploy"
    other.choose(second, "deny")
    editor.withdrawn(first)
    editor.choose(first, "allow")
    assert editor.result(id) == {"stopReason": "end_turn"}
    assert editor.project.trace("effects") == []
    other.update("tool_call_update", status="failed")
    assert "$/cancel_request" not in other.methods_heard()


@pytest.mark.parametrize(
    "reply",
    [
        {"error": {"code": -32603, "message": "No dialog"}},
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"result": None},
        None,
    ],
)
def test_an_editor_that_fails_or_leaves_answers_for_nobody(daemon, editor, terminal, reply):
    editor.start(["ask"])
    request = editor.request()
    if reply:
        editor.write(id=request["id"], **reply)
        editor.call("session/list")
    editor.socket.close()
    late = Editor.at(daemon).open(editor.session, "session/load" if reply else "session/resume")
    assert late.methods_heard() <= {"session/update"}  # It is asked only once it has the session.
    late.choose(late.request(), "allow")
    assert terminal.wait("turn.ended")["outcome"] == "completed"
    assert editor.project.trace("effects") == ["Run the job"]


def test_an_answer_that_was_not_offered_is_pointed_out(editor, terminal):
    editor.start(["ask"])
    editor.choose(editor.request(), "whatever")
    editor.hear("`whatever` was not offered")
    assert terminal.get()["state"] == "waiting"


def test_stop_withdraws_the_approval(editor):
    id = editor.start(["ask"])
    request = editor.request()
    editor.stop()
    assert editor.result(id) == CANCELLED
    editor.withdrawn(request)
    assert "never ran" in editor.update("tool_call_update", status="failed")["content"][0]["content"]["text"]


def test_a_second_load_asks_again_and_the_old_request_is_void(editor):
    id = editor.start(["ask"])
    old = editor.request()
    new = editor.open(editor.session).request(skip=1)
    editor.withdrawn(old)
    editor.choose(old, "allow")
    editor.choose(new, "deny")
    assert editor.result(id) == {"stopReason": "end_turn"}
    assert editor.project.trace("effects") == []


def test_a_prompt_behind_another_clients_turn_is_told_so_and_brings_up_the_approval_again(editor, terminal):
    terminal.start(["ask"])
    ignored = editor.request()
    id = editor.start("mine")
    editor.choose(editor.request(skip=1), "allow")
    editor.withdrawn(ignored)
    assert editor.result(id) == {"stopReason": "end_turn"}
    assert editor.text().count("Your prompt waits") == 1 and editor.project.trace("effects") == [
        "Run the job"
    ]


def test_what_is_settled_already_is_never_asked(daemon):
    session = daemon.session(approve="all")
    editor = Editor.at(daemon).open(session.id)
    editor.run(["ask"])
    again = Editor.at(daemon).open(session.id)
    again.run("next")
    assert session.project.trace("effects") == ["Run the job"]
    assert editor.methods_heard() == again.methods_heard() == {"session/update"}


# Questions

FORM = {"type": "object", "properties": {"colour": {"type": "string", "enum": ["red", "blue"]}}}


def ask_question(editor):
    params = {"mode": "form", "message": "Which colour?", "requestedSchema": FORM}
    line = {"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params}
    return editor.start(["write", json.dumps(line) + "\n"], ["await_cancel"])


@pytest.mark.parametrize(
    "answer", [{"action": "accept", "content": {"colour": "red"}}, {"action": "decline"}]
)
def test_a_question_is_an_elicitation_for_editors_that_have_forms(daemon, editor, answer):
    able, other = (Editor.at(daemon, EVERYTHING).open(editor.session) for _ in range(2))
    ask_question(editor)
    request, theirs = able.request("elicitation/create"), other.request("elicitation/create")
    assert [
        one["const"] for one in request["params"]["requestedSchema"]["properties"]["colour"]["oneOf"]
    ] == ["red", "blue"]
    able.write(id=request["id"], result=answer)
    other.withdrawn(theirs)
    assert until(
        lambda: [one["result"] for one in editor.project.trace("heard") if one.get("id") == "q"]
    ) == [answer]
    editor.hear("The agent asks: Which colour?")
    assert editor.methods_heard() == {"session/update"}


def test_the_prompt_is_answered_before_the_daemon_stops(own_daemon):
    editor = Editor.at(own_daemon).new(own_daemon.project())
    id = editor.begin(["tool"])
    own_daemon.stop()
    assert error_of(editor.result, id) == (
        -32603,
        "The daemon stopped during this turn. Send a prompt to carry on.",
    )
    assert editor.updates("tool_call_update")[-1]["status"] == "failed"


def test_a_prompt_behind_a_failure_that_holds_the_queue_is_answered(editor, terminal):
    terminal.call("turn.start", prompt=prompt(["await_file", "go"], ["fail", -32000, "Sign in"]))
    id = editor.start("behind")
    editor.hear("Your prompt waits")
    (editor.project.path / "go").touch()
    error = editor.reply(id)["error"]
    assert error["data"]["reason"] == "auth_required" and "This prompt was dropped" in error["message"]
    assert editor.run("again") == "end_turn" and "<behind>" not in editor.text()


def test_a_refused_answer_is_asked_for_again_but_not_for_ever(editor, terminal):
    editor.start(["ask"])
    for tries in range(4):
        editor.choose(editor.request(skip=tries), "whatever")
    editor.wait(lambda message: "was not offered" in json.dumps(message), skip=3)
    editor.call("session/list")
    assert sum(message.get("method") == "session/request_permission" for message in editor.log) == 4
    assert terminal.get()["state"] == "waiting"
