"""The cases that the real Codex cannot be made to produce on cue."""

import pytest

from support import tapes
from turnkeeper.protocol import events
from turnkeeper.protocol.acp import text_block
from turnkeeper.providers.codex.items import script
from turnkeeper.providers.interface import (
    Answer,
    Asked,
    Cancel,
    Chunk,
    Finished,
    Lost,
    Opened,
    Opening,
    Prompt,
    Questioned,
    Respond,
    SetOption,
    Steer,
    Steered,
    ToolUpdate,
)

COMMAND = {"type": "commandExecution", "id": "c", "command": "make"}
FAILURE = {"error": {"code": -32600, "message": "no active turn to interrupt"}}


@pytest.fixture
def codex():
    """With the turn "t" prompted, and not yet answered."""
    player = tapes.opened("codex-work")
    player.obey(Prompt("t", [text_block("hi")]))
    player.prompt = player.written.pop()
    return player


def notify(codex, method, thread=None, **params):
    codex.hear(
        {"method": method, "params": {"threadId": thread or codex.prompt["params"]["threadId"], **params}}
    )


def accept(codex):
    codex.hear({"id": codex.prompt["id"], "result": {"turn": {"id": "ours"}}})


def start(codex):
    accept(codex)
    notify(codex, "turn/started", turn={"id": "ours"})


def sent(codex):
    return [(message["method"], message["params"].get("turnId")) for message in codex.written]


@pytest.mark.parametrize("reply", [{"result": {"turnId": "ours"}}, FAILURE])
def test_steering_waits_for_turn_started_and_the_ending_waits_for_its_answer(codex, reply):
    codex.obey(Steer("a", "t", [text_block("also")]))
    accept(codex)
    assert not codex.written
    notify(codex, "turn/started", turn={"id": "ours"})
    notify(codex, "turn/completed", turn={"id": "ours", "status": "completed"})
    codex.obey(Steer("b", "t", [text_block("late")]))
    (request,) = codex.written
    assert (request["method"], request["params"]["expectedTurnId"]) == ("turn/steer", "ours")
    assert codex.reports == [Steered("b", False)]
    codex.hear({"id": request["id"], **reply})
    assert codex.reports[1:] == [Steered("a", "result" in reply, unread=True), *codex.of(Finished)]
    assert len(codex.of(Finished)) == 1


def test_interrupt_waits_for_turn_started_and_is_sent_once_however_often_it_is_ordered(codex):
    codex.obey(Cancel())
    accept(codex)
    codex.obey(Cancel())
    assert not codex.written
    notify(codex, "turn/started", turn={"id": "ours"})
    codex.obey(Cancel())
    assert sent(codex) == [("turn/interrupt", "ours")]


def test_refused_interrupt_is_tried_again(codex):
    start(codex)
    codex.obey(Cancel())
    codex.hear({"id": codex.written[0]["id"], **FAILURE})
    codex.obey(Cancel())
    assert sent(codex) == [("turn/interrupt", "ours")] * 2


@pytest.mark.parametrize("cleaned", [True, False])
def test_cancel_is_confirmed_only_once_the_command_is_stopped(codex, cleaned):
    start(codex)
    notify(codex, "item/started", item=COMMAND)
    codex.obey(Cancel())
    notify(codex, "turn/completed", turn={"id": "ours", "status": "interrupted"})
    assert sent(codex)[-1][0] == "thread/backgroundTerminals/clean" and not codex.of(Finished)
    codex.hear({"id": codex.written[-1]["id"], **({"result": {}} if cleaned else FAILURE)})
    assert codex.of(Finished) == [Finished("t", "cancelled")] * cleaned


def test_only_our_turn_on_our_thread_ends_ours(codex):
    notify(codex, "turn/completed", turn={"id": "earlier", "status": "interrupted"})
    start(codex)
    notify(codex, "turn/completed", "child", turn={"id": "ours", "status": "completed"})
    notify(codex, "turn/completed", turn={"id": "other", "status": "completed"})
    assert not codex.of(Finished)
    for _ in range(2):
        notify(codex, "turn/completed", turn={"id": "ours", "status": "completed"})
    bookmark = f"{codex.prompt['params']['threadId']} ours"
    assert codex.of(Finished) == [Finished("t", "end_turn", bookmark=bookmark)]


def test_ending_that_overtakes_the_reply_is_not_lost(codex):
    notify(codex, "turn/completed", turn={"id": "ours", "status": "failed", "error": {"message": "Broke"}})
    accept(codex)
    assert "Broke" in codex.of(Finished)[0].error.message


@pytest.mark.parametrize("status", ["completed", "failed"])
def test_turn_ends_only_when_its_subagents_have_and_as_they_did(codex, status):
    start(codex)
    notify(codex, "turn/started", "child", turn={"id": "theirs"})
    notify(codex, "turn/completed", turn={"id": "ours", "status": "completed"})
    codex.obey(Steer("a", "t", [text_block("also")]))
    assert not codex.of(Finished) and codex.of(Steered) == [Steered("a", taken=False)]
    notify(codex, "turn/completed", "child", turn={"id": "theirs", "status": status})
    assert [(one.turn_id, bool(one.error)) for one in codex.of(Finished)] == [("t", status == "failed")]


@pytest.mark.parametrize(
    ("endings", "error"),
    [
        ([("ours", "Limit"), ("a", "Broke"), ("b", None)], "Limit"),
        ([("ours", None), ("a", "Broke"), ("b", None)], "Broke"),
        ([("ours", None), ("a", "Broke"), ("a", None), ("b", None)], None),
    ],
)
def test_subagents_failure_counts_unless_the_turn_failed_or_it_tried_again(codex, endings, error):
    start(codex)
    for thread in "ab":
        notify(codex, "turn/started", thread, turn={"id": thread})
    for id, message in endings:
        ended = {"id": id, "status": "failed" if message else "completed", "error": {"message": message}}
        notify(codex, "turn/completed", *([] if id == "ours" else [id]), turn=ended)
    (finished,) = codex.of(Finished)
    assert error in finished.error.message if error else finished.error is None


def test_cancel_stops_subagents_and_their_commands(codex):
    start(codex)
    notify(codex, "turn/started", "child", turn={"id": "theirs"})
    notify(codex, "item/started", "child", item=COMMAND)
    codex.obey(Cancel())
    notify(codex, "turn/completed", "child", turn={"id": "theirs", "status": "interrupted"})
    assert sent(codex)[:2] == [("turn/interrupt", "ours"), ("turn/interrupt", "theirs")]
    assert codex.written[2]["params"] == {"threadId": "child"}


def test_output_costs_no_more_than_its_size_and_stops_with_the_turn(codex):
    start(codex)
    for id in "cd":
        notify(codex, "item/started", item=COMMAND | {"id": id})
    for _ in range(100):
        notify(codex, "item/commandExecution/outputDelta", itemId="c", delta="x" * 1000)
    notify(codex, "item/completed", item=COMMAND | {"status": "completed"})
    *previews, whole = (
        len(update.call["content"][0]["content"]["text"]) for update in codex.of(ToolUpdate)[2:]
    )
    assert (max(previews), whole) == (2048, 100_000)
    notify(codex, "turn/completed", turn={"id": "ours", "status": "completed"})
    notify(codex, "item/commandExecution/outputDelta", itemId="d", delta="still serving")
    assert isinstance(codex.reports[-1], Finished)


def test_command_that_outlives_its_turn_has_not_failed_and_its_result_is_a_new_call(codex):
    start(codex)
    notify(codex, "item/started", item=COMMAND)
    notify(codex, "item/commandExecution/outputDelta", itemId="c", delta="Serving")
    notify(codex, "turn/completed", turn={"id": "ours", "status": "completed"})
    notify(codex, "item/completed", item=COMMAND | {"status": "failed", "exitCode": 3})
    closed, finished, result = codex.reports[-3:]
    output, note = (item["content"]["text"] for item in closed.call["content"])
    assert (closed.begins, closed.status, output) == (False, "completed", "Serving")
    assert "still running" in note and isinstance(finished, Finished)
    assert (result.begins, result.status, result.call["title"]) == (True, "failed", "make")


@pytest.mark.parametrize("status", ["interrupted", "completed"])
def test_command_of_a_stopped_turn_is_not_said_to_run_on(codex, status):
    start(codex)
    notify(codex, "item/started", item=COMMAND)
    codex.obey(Cancel())
    notify(codex, "turn/completed", turn={"id": "ours", "status": status})
    assert [update.status for update in codex.of(ToolUpdate)] == ["in_progress"]


def test_only_the_end_of_an_endless_output_is_held(codex):
    notify(codex, "item/started", item=COMMAND)
    for letter in "abcde":
        notify(codex, "item/commandExecution/outputDelta", itemId="c", delta=letter * 500_000)
    notify(codex, "item/completed", item=COMMAND)
    note, kept = codex.reports[-1].call["content"][0]["content"]["text"].split("\n")
    assert "1,500,000" in note and (len(kept), kept[0], kept[-1]) == (1_000_000, "d", "e")


def test_edit_that_also_asks_for_a_whole_folder_says_so(codex):
    params = {"itemId": "f", "grantRoot": "/etc"}
    codex.hear({"id": 0, "method": "item/fileChange/requestApproval", "params": params})
    call = events.Call(**codex.of(Asked)[0].tool.call)
    assert "/etc" in call.title and call.raw_input == {"grantRoot": "/etc"}


def test_patch_becomes_one_diff_for_each_hunk(codex):
    patch = "@@ -1,2 +1,2 @@\n a\n--- b\n+c\n@@ -9 +9 @@\n-y\n\\ No newline at end of file\n+z\n"
    changes = [
        {"path": "/u", "kind": {"type": "update", "move_path": "/v"}, "diff": patch},
        {"path": "/n", "kind": {"type": "add"}, "diff": "new\n"},
        {"path": "/d", "kind": {"type": "delete"}, "diff": "old\n"},
    ]
    notify(codex, "item/started", item={"type": "fileChange", "id": "f", "changes": changes})
    call = events.Call(**codex.reports[0].call)
    texts = [(diff["oldText"], diff["newText"]) for diff in call.content]
    assert texts == [("a\n-- b\n", "a\nc\n"), ("y\n", "z\n"), (None, "new\n"), ("old\n", "")]
    assert (call.kind, [place["path"] for place in call.locations]) == ("delete", ["/u", "/n", "/d", "/v"])


@pytest.mark.parametrize("command", ["./bash -c ls", "/bin/bash -c ls extra", "/bin/bash -c 'ls"])
def test_only_the_systems_shell_is_left_out_of_a_title(command):
    assert script(command) == command and script("/bin/zsh -lc 'ls \"a b\"'") == 'ls "a b"'


@pytest.mark.parametrize("option", [None, "reject", "unheard of"])
def test_only_an_allowance_allows_and_only_once(codex, option):
    codex.hear({"id": 0, "method": "item/commandExecution/requestApproval", "params": {"command": "rm x"}})
    codex.obey(Answer(ref := codex.of(Asked)[0].ref, option))
    codex.obey(Answer(ref, "allow"))
    assert [message["result"] for message in codex.written] == [{"decision": "decline"}]


def test_mcp_approval_that_fits_two_calls_is_pinned_on_neither(codex):
    for tool in ("list", "wipe"):
        notify(codex, "item/started", item={"type": "mcpToolCall", "id": tool, "server": "s", "tool": tool})
    params = {"serverName": "s", "message": "Allow wipe?", "_meta": {"codex_approval_kind": "mcp_tool_call"}}
    codex.hear({"id": 0, "method": "mcpServer/elicitation/request", "params": params})
    (asked,) = codex.of(Asked)
    assert asked.tool.ref not in ("list", "wipe") and asked.tool.call["title"] == "Allow wipe?"
    codex.obey(Answer(asked.ref, "allow"))
    notify(codex, "serverRequest/resolved", requestId=0)
    assert (codex.reports[-1].ref, codex.reports[-1].status) == (asked.tool.ref, "completed")


def test_mcp_form_is_a_question_and_an_unknown_request_gets_an_error(codex):
    params = {"mode": "form", "message": "Who?", "requestedSchema": {"type": "object"}}
    codex.hear({"id": 0, "method": "mcpServer/elicitation/request", "params": params})
    codex.obey(Respond(codex.of(Questioned)[0].ref, "accept", {"name": "Me"}))
    codex.hear({"id": 1, "method": "telepathy"})
    assert codex.written[0]["result"] == {"action": "accept", "content": {"name": "Me"}}
    assert codex.written[1]["error"]["code"] == -32601 and codex.of(events.Raw)


def test_going_back_to_a_sandbox_keeps_the_users_settings_for_it(codex):
    policy = {"type": "workspaceWrite", "excludeSlashTmp": True}
    for one in (policy, {"type": "readOnly"}):
        notify(codex, "thread/settings/updated", threadSettings={"sandboxPolicy": one})
    codex.obey(SetOption("sandbox", "workspace-write"))
    assert codex.written[0]["params"]["sandboxPolicy"] == policy


def test_skill_is_a_command_and_a_command_never_swallows_a_digest():
    codex = tapes.opened("codex-work")
    skill = tapes.play("codex-work").of(events.Commands)[0].available_commands[-1]["name"]
    codex.obey(Prompt("a", [text_block(f"/{skill} now")]))
    codex.obey(Prompt("b", [text_block("The digest"), text_block("/compact")]))
    assert [[part["type"] for part in m["params"]["input"]] for m in codex.written] == [
        ["text", "skill"],
        ["text"] * 2,
    ]


def test_import_brings_the_history_before_it_opens():
    reports = tapes.play("codex-extras").of(Chunk | Opened)
    assert [chunk.role for chunk in reports[:2]] == ["user", "agent"] and reports[2].resumed


def refused_resume(message):
    codex = tapes.Player("codex", Opening("/", [], "thread"))
    codex.start()
    error = {"error": {"code": -32600, "message": message}}
    codex.play(
        {"heard": {"id": id, **reply}} for id, reply in enumerate([{"result": {}}, {"result": {}}, error], 1)
    )
    (lost,) = codex.of(Lost)
    return lost


def test_thread_is_kept_after_an_error_that_may_pass():
    lost = refused_resume("error resuming thread: connection reset")
    assert "connection reset" in lost.problem.message and lost.resuming and lost.answered and not lost.refused


def test_thread_that_is_open_elsewhere_is_not_given_up():
    lost = refused_resume("thread already has an active writer")
    assert "another process" in lost.problem.message and not lost.refused and not lost.resuming


@pytest.mark.parametrize(("action", "methods"), [("accept", ["turn/steer"]), ("cancel", [])])
def test_answer_to_a_question_that_codex_does_not_wait_for_steers_its_turn(codex, action, methods):
    start(codex)
    item = {"type": "agentMessage", "id": "m", "text": "Which?", "questions": [{"title": "Which?"}]}
    notify(codex, "item/completed", item=item)
    (question,) = codex.of(Questioned)
    assert (question.message, question.blocking) == ("Which?", False)
    codex.obey(Respond(question.ref, action, {"answer1": "That one"}))
    assert [method for method, _ in sent(codex)] == methods
    for message in codex.written:
        assert (
            message["params"]["expectedTurnId"] == "ours"
            and "That one" in message["params"]["input"][0]["text"]
        )
        codex.hear({"id": message["id"], **FAILURE})
        assert codex.of(events.Notice)[-1].code == "unanswered"


def test_cancel_between_turns_stops_a_turn_that_codex_began_and_its_commands(codex):
    start(codex)
    notify(codex, "turn/completed", turn={"id": "ours", "status": "completed"})
    assert not codex.obey(Cancel())
    notify(codex, "turn/started", turn={"id": "its own"})
    notify(codex, "item/started", item=COMMAND)
    codex.obey(Cancel())
    notify(codex, "turn/completed", turn={"id": "its own", "status": "interrupted"})
    assert sent(codex) == [("turn/interrupt", "its own"), ("thread/backgroundTerminals/clean", None)]
