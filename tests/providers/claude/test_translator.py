"""The cases that the real Claude Code cannot be made to produce on cue."""

import pytest

from support import tapes
from turnkeeper.protocol import events
from turnkeeper.protocol.acp import text_block
from turnkeeper.providers.interface import (
    Answer,
    Budget,
    Cancel,
    Finished,
    Lost,
    Noise,
    Opening,
    OptionSet,
    Prompt,
    Questioned,
    Respond,
    SetOption,
    Steer,
    Steered,
    ToolUpdate,
)

SUCCESS = {"type": "result", "subtype": "success", "is_error": False}


@pytest.fixture
def claude():
    return tapes.opened("claude-work")


def prompt(claude, turn, *states):
    claude.obey(Prompt(turn, [text_block("hi")]))
    lifecycle(claude, uuid := claude.written[-1]["uuid"], *states)
    return uuid


def lifecycle(claude, uuid, *states):
    for state in states:
        claude.hear({"type": "command_lifecycle", "command_uuid": uuid, "state": state})


def request(claude, **fields):
    claude.hear({"type": "control_request", "request_id": "r", "request": fields})
    return claude.reports[-1]


def tool(claude, name, given, details=None, **result):
    use = {"type": "tool_use", "id": "t", "name": name, "input": given}
    claude.hear({"type": "assistant", "message": {"content": [use]}})
    block = {"type": "tool_result", "tool_use_id": "t", "content": "ok", **result}
    claude.hear({"type": "user", "message": {"content": [block]}, "tool_use_result": details})


def test_turn_that_claude_began_by_itself_does_not_end_the_prompt_behind_it():
    player = tapes.play("claude-unprompted")
    assert player.said() == "Started. By myself. Yours."
    bookmark = "00000000-0000-4000-8000-000000000001 57f246b6-a4eb-462c-a8b0-c5c587379024"
    assert player.reports[-1] == Finished("second", "end_turn", bookmark=bookmark)


def steer(claude, ref, *states, text="also"):
    claude.obey(Steer(ref, "t", [text_block(text)]))
    lifecycle(claude, uuid := claude.written[-1]["uuid"], *states)
    return uuid


@pytest.mark.parametrize("fate", ["started", "cancelled"])
def test_result_that_overtakes_a_steering_text_ends_the_turn_only_once_the_text_is_settled(claude, fate):
    first = prompt(claude, "t", "queued", "started")
    second = steer(claude, "a")
    assert claude.written[-1]["priority"] == "next"
    claude.hear(SUCCESS | {"user_message_uuids": [first]})
    lifecycle(claude, first, "completed")
    lifecycle(claude, second, "queued")
    assert claude.reports == [Steered("a", True, unread=True)]
    lifecycle(claude, second, fate)
    assert bool(claude.of(Finished)) == (fate == "cancelled")
    claude.hear(SUCCESS | {"user_message_uuids": [second]})
    assert claude.reports[1:] == [Steered("a", fate == "started"), Finished("t", "end_turn")]


def test_steering_waits_until_claude_tracks_the_prompt_and_is_refused_for_a_command_or_after_stop(claude):
    first = prompt(claude, "t")
    steer(claude, "a")
    assert len(claude.written) == 1
    lifecycle(claude, first, "queued")
    steer(claude, "b", text="/compact")
    claude.obey(Cancel())
    claude.obey(Steer("c", "t", [text_block("late")]))
    assert [message["type"] for message in claude.written] == ["user", "user", "control_request"]
    assert claude.reports == [Steered("b", False), Steered("c", False)]


def test_prompt_that_was_taken_into_claudes_own_turn_ends_with_it_even_if_unnamed(claude):
    claude.hear({"type": "system", "subtype": "init"})
    prompt(claude, "ours", "queued", "started", "completed")
    assert not claude.of(Finished)
    claude.hear(SUCCESS | {"origin": {"kind": "task-notification"}})
    assert claude.of(Finished) == [Finished("ours", "end_turn")]


def test_leftovers_of_a_cancelled_turn_do_not_end_the_next(claude):
    first = prompt(claude, "first", "queued", "cancelled")
    second = prompt(claude, "second")
    claude.hear(SUCCESS)
    lifecycle(claude, second, "queued", "started")
    lifecycle(claude, first, "completed")
    claude.hear(SUCCESS | {"user_message_uuids": [first]})
    claude.hear(SUCCESS | {"origin": {"kind": "task-notification"}, "is_error": True, "result": "Overloaded"})
    assert claude.of(Finished) == [Finished("first", "cancelled")]
    assert "Overloaded" in claude.of(events.Notice)[0].description
    assert claude.of(events.Notice)[0].code == "own_turn_failed"
    claude.hear(SUCCESS | {"user_message_uuid": second, "stop_reason": "max_tokens"})
    assert claude.of(Finished)[1:] == [Finished("second", "max_tokens")]


def test_prompt_folded_into_a_running_turn_waits_for_its_result(claude):
    claude.hear({"type": "system", "subtype": "init"})
    uuid = prompt(claude, "t", "queued", "started", "completed")
    assert not claude.of(Finished)
    claude.hear(SUCCESS | {"is_error": True, "result": "Overloaded", "user_message_uuids": ["other", uuid]})
    assert claude.of(Finished)[0].error.reason == "agent_error"


@pytest.mark.parametrize("state", ["discarded", "refused"])
def test_prompt_that_claude_drops_fails(claude, state):
    prompt(claude, "t", "queued", state)
    assert state in claude.of(Finished)[0].error.message


def test_older_claude_that_names_no_prompt_still_ends_its_turn(claude):
    prompt(claude, "t")
    claude.hear(SUCCESS)
    assert claude.of(Finished) == [Finished("t", "end_turn")]


def test_turn_with_a_subagent_ends_as_its_last_result_says_once_claude_is_idle(claude):
    def system(subtype, **fields):
        claude.hear({"type": "system", "subtype": subtype, **fields})

    uuid = prompt(claude, "t", "queued", "started")
    system("session_state_changed", state="running")
    system("task_started", task_id="helper", task_type="local_agent")
    claude.hear(SUCCESS)
    lifecycle(claude, uuid, "completed")
    system("task_notification", task_id="helper")
    claude.hear(SUCCESS | {"origin": {"kind": "task-notification"}, "stop_reason": "max_tokens"})
    assert not claude.of(Finished)
    system("session_state_changed", state="idle")
    assert claude.of(Finished) == [Finished("t", "max_tokens")]


def test_turn_that_claude_begins_after_a_prompt_with_a_budget_is_stopped(claude):
    claude.obey(Prompt("t", [text_block("hi")], Budget(100, None, None)))
    claude.hear(SUCCESS)
    claude.hear({"type": "system", "subtype": "init"})
    assert claude.written[-1]["request"]["subtype"] == "interrupt"


def test_cancel_stops_the_turns_own_background_tasks_and_leaves_earlier_ones(claude):
    def started(id):
        claude.hear({"type": "system", "subtype": "task_started", "task_id": id})

    prompt(claude, "first")
    started("server")
    claude.hear(SUCCESS)
    assert claude.obey(Cancel()) == []
    prompt(claude, "second")
    started("build")
    claude.obey(Cancel())
    started("late")
    assert [message["request"] for message in claude.written[2:]] == [
        {"subtype": "interrupt", "cancel_queued": True},
        {"subtype": "stop_task", "task_id": "build"},
        {"subtype": "stop_task", "task_id": "late"},
    ]


def test_dead_approval_channel_restarts_the_agent_but_a_tools_own_words_do_not(claude):
    tool(claude, "Bash", {}, content="Exit code 1\nTool permission request failed: closed", is_error=True)
    assert not claude.of(Lost)
    tool(claude, "Bash", {}, content="Tool permission request failed: Error: Stream closed", is_error=True)
    assert claude.of(Lost)


@pytest.mark.parametrize("option", [None, "reject", "unheard of"])
def test_only_an_allowance_allows_and_only_once(claude, option):
    asked = request(claude, subtype="can_use_tool", tool_name="Bash", input={"command": "rm x"})
    claude.obey(Answer(asked.ref, option))
    claude.obey(Answer(asked.ref, "allow"))
    assert [message["response"]["response"]["behavior"] for message in claude.written] == ["deny"]


def test_lasting_approval_grants_what_its_name_says_and_writes_no_settings(claude):
    rule = {"type": "addRules", "behavior": "allow", "rules": [{"toolName": "Bash", "ruleContent": "ls *"}]}
    suggestions = [rule | {"destination": "localSettings"}, {"type": "setMode", "mode": "bypassPermissions"}]
    asked = request(
        claude, subtype="can_use_tool", tool_name="Bash", input={}, permission_suggestions=suggestions
    )
    assert asked.options[1]["name"] == "Allow Bash(ls *) from now on"
    claude.obey(Answer(asked.ref, "always"))
    assert claude.written[0]["response"]["response"]["updatedPermissions"] == [
        rule | {"destination": "session"}
    ]


def test_several_questions_with_several_answers(claude):
    options = [{"label": "A"}, {"label": "B"}]
    questions = [
        {"question": "One?", "options": options, "multiSelect": True},
        {"question": "Two?", "options": options},
    ]
    asked = request(
        claude, subtype="can_use_tool", tool_name="AskUserQuestion", input={"questions": questions}
    )
    assert asked.schema["properties"]["answer1"]["type"] == "array"
    claude.obey(Respond(asked.ref, "accept", {"answer1": ["A", "B"], "other2": "Neither"}))
    assert claude.written[0]["response"]["response"]["updatedInput"]["answers"] == {
        "One?": "A, B",
        "Two?": "Neither",
    }


def test_mcp_form_is_a_question_and_an_unknown_request_gets_an_error(claude):
    asked = request(claude, subtype="elicitation", message="Who?", requested_schema={"type": "object"})
    assert asked == Questioned("r", "Who?", {"type": "object"})
    claude.obey(Respond("r", "decline"))
    assert request(claude, subtype="telepathy") == events.Raw({"subtype": "telepathy"})
    declined, refused = (message["response"] for message in claude.written)
    assert (declined["response"], refused["subtype"]) == ({"action": "decline"}, "error")


def test_both_kinds_of_to_do_list(claude):
    tool(claude, "TodoWrite", {"todos": [{"content": "a", "status": "completed"}]})
    tool(claude, "TaskList", {}, {"tasks": [{"id": "1", "subject": "b"}, {"id": "2", "subject": "c"}]})
    tool(claude, "TaskUpdate", {"taskId": "1", "status": "deleted"}, {"success": True})
    tool(claude, "TaskUpdate", {"taskId": "2", "status": "completed"}, {"success": False})
    assert [[entry["content"] for entry in plan.entries] for plan in claude.reports] == [
        ["a"],
        ["b", "c"],
        ["c"],
    ]


def test_overwritten_file_shows_what_it_held(claude):
    details = {"filePath": "/a", "originalFile": "old", "content": "new", "structuredPatch": []}
    tool(claude, "Write", {"file_path": "/a", "content": "new"}, details)
    assert [update.call["content"][0]["oldText"] for update in claude.of(ToolUpdate)] == [None, "old"]


def test_mode_that_claude_changes_is_shown_and_one_that_it_refuses_is_not(claude):
    claude.hear({"type": "system", "subtype": "status", "permissionMode": "plan"})
    claude.obey(order := SetOption("mode", "bypassPermissions"))
    refusal = {"subtype": "error", "request_id": claude.written[0]["request_id"], "error": "No."}
    claude.hear({"type": "control_response", "response": refusal})
    config, result = claude.reports
    assert (config.config_options[0]["currentValue"], result) == ("plan", OptionSet(order, "No."))


def test_command_line_holds_no_key_no_mode_and_no_flag_from_an_imported_id():
    server = {
        "type": "http",
        "name": "a",
        "url": "u",
        "headers": [{"name": "Authorization", "value": "s3cret"}],
    }
    arguments = tapes.Player(
        "claude", Opening("/", [server], "--dangerously-skip-permissions")
    ).translator.arguments
    assert arguments[-1] == "--resume=--dangerously-skip-permissions"
    assert "s3cret" not in str(arguments) and "--permission-mode" not in arguments


@pytest.mark.parametrize("line", ["Warning: something", "[1]", '{"no": "type"}'])
def test_other_output_is_noise(claude, line):
    assert claude.translator.hear(line, 0) == [Noise(line)]


@pytest.mark.parametrize(
    ("marks", "reserved"),
    [
        ({"decision_reason_type": "safetyCheck"}, True),
        ({"decision_reason_type": "rule"}, True),
        ({"decision_reason_type": "subcommandResults", "classifier_approvable": False}, True),
        ({"decision_reason_type": "other", "matched_ask_rule": {"tool_name": "Write"}}, True),
        ({"decision_reason_type": "workingDir"}, False),
        ({}, False),
    ],
)
def test_request_that_claude_keeps_for_a_person_is_marked(claude, marks, reserved):
    asked = request(claude, subtype="can_use_tool", tool_name="Write", input={"file_path": "a"}, **marks)
    assert bool(asked.reserved) == reserved
