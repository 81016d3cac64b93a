import json

import pytest

from support.daemon import prompt, until
from support.editor import EVERYTHING, Editor, error_of

SETTINGS = {
    "modes": {"currentModeId": "ask", "availableModes": [{"id": "ask", "name": "Ask"}, {"id": "plan"}]},
    "configOptions": [
        {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False},
        {"id": "size", "type": "select", "currentValue": "s", "options": [{"value": "s"}, {"value": "l"}]},
    ],
}
COMMANDS = {"sessionUpdate": "available_commands_update", "availableCommands": [{"name": "review"}]}


def server(name):
    return {"name": name, "command": "/bin/true", "args": [], "env": []}


def values(result):
    return {option["id"]: option["currentValue"] for option in result["configOptions"]}


def test_load_replays_the_journal_before_its_reply_and_wakes_no_agent(daemon):
    session = daemon.session()
    session.run("one")
    session.run(["update", COMMANDS], ["tool", "completed"], ["say", "two"])
    session.call("session.suspend")
    editor = Editor.at(daemon).open(session.id)
    assert [update["sessionUpdate"] for update in editor.updates()] == [
        "user_message_chunk",
        "agent_message_chunk",
        "user_message_chunk",
        "tool_call",
        "agent_message_chunk",
    ]
    assert (editor.text(), editor.text("user")[:4]) == ("<one>two", "one[")
    assert editor.update("available_commands_update")["availableCommands"][0]["name"] == "review"
    assert session.get()["state"] == "suspended" and len(session.project.trace("pids")) == 1

    assert editor.run("three") == "end_turn"
    assert editor.text() == "<one>two<three>"


def test_load_during_a_flood_misses_and_repeats_nothing(daemon):
    session = daemon.session()
    turn = session.start(["count", 1500, 0.0005], ["say", "end"])
    session.wait("message", turnId=turn)
    editor = Editor.at(daemon).open(session.id)
    editor.hear("end")
    assert editor.text() == "".join(f"{n}," for n in range(1500)) + "end"


def test_a_second_load_replays_the_editors_own_prompts_and_leaves_one_feed(editor):
    editor.run("one")
    assert editor.text("user") == ""
    editor.log.clear()
    editor.open(editor.session).run("two")
    assert (editor.text("user"), editor.text()) == ("one", "<one><two>")


def test_a_failure_while_nobody_watched_shows_on_load(daemon):
    session = daemon.session()
    session.ended(session.start(["fail", -32603, "Out of credit"]))
    editor = Editor.at(daemon, EVERYTHING).open(session.id)
    assert "Out of credit" in editor.text() and not editor.updates("notice")


def test_a_prompt_that_was_stopped_unanswered_does_not_run_into_the_next(daemon):
    session = daemon.session()
    session.cancel(session.start(["await_cancel"]))
    session.run("next")
    texts = [update["content"]["text"].strip() for update in Editor.at(daemon).open(session.id).updates()]
    assert texts[1:] == ["[Turnkeeper] The turn was stopped.", "next", "<next>"]


def test_resume_replays_nothing_but_brings_the_commands(daemon):
    session = daemon.session()
    session.run(["update", COMMANDS], ["say", "old"])
    editor = Editor.at(daemon).open(session.id, "session/resume")
    assert editor.updates() == []
    editor.run("new")
    assert editor.text() == "<new>" and len(editor.updates("available_commands_update")) == 1


def test_a_prompt_needs_no_load_first(daemon):
    editor, session = Editor.at(daemon), daemon.session()
    session.run("old")
    editor.call("session/prompt", sessionId=session.id, prompt=prompt("new"))
    assert editor.text() == "<new>"


def test_list_filters_by_directory_and_provider_and_makes_up_titles(daemon):
    project = daemon.project()
    named, unnamed = daemon.session(project, title="Named"), daemon.session(project)
    unnamed.run("Fix the\nflaky test")
    demo = daemon.session(project, "demo")
    daemon.session(project).call("session.archive")

    listed = Editor.at(daemon).call("session/list", cwd=f"{project.path}/")
    found = [(one["sessionId"], one["title"], one["cwd"]) for one in listed["sessions"]]
    assert found == [
        (unnamed.id, "Fix the flaky test", str(project.path)),
        (named.id, "Named", str(project.path)),
    ]
    assert "nextCursor" not in listed and listed["sessions"][0]["updatedAt"].endswith("Z")
    any_provider = Editor(daemon.socket("/acp")).initialize()
    assert any_provider.call("session/list", cwd=str(project.path))["sessions"][0] | {"updatedAt": ""} == {
        "sessionId": demo.id,
        "cwd": str(project.path),
        "updatedAt": "",
    }
    assert any_provider.call("session/list", cwd="/nowhere") == {"sessions": []}


@pytest.mark.slow
def test_list_pages(daemon):
    editor, project, made = Editor.at(daemon), daemon.project(), []
    for _ in range(51):
        made.insert(0, editor.new(project).session)
        editor.call("session/close")
    first = editor.call("session/list", cwd=str(project.path))
    second = editor.call("session/list", cwd=str(project.path), cursor=first["nextCursor"])
    assert [one["sessionId"] for one in first["sessions"] + second["sessions"]] == made
    assert "nextCursor" not in second


def test_close_cancels_the_editors_prompt_and_frees_the_agent(editor, terminal):
    id = editor.start(["say", "…"], ["await_cancel"])
    editor.hear("…")
    assert editor.call("session/close") == {}
    assert editor.result(id) == {"stopReason": "cancelled"}
    assert terminal.get()["state"] == "suspended" and not editor.project.survivors()
    terminal.run("unseen")
    editor.call("session/list")
    assert editor.text() == "…"


def test_close_leaves_another_clients_turn_running(editor, terminal):
    turn = terminal.start(["ask"])
    request = editor.request()
    editor.call("session/close")
    editor.withdrawn(request)
    terminal.answer(terminal.wait("approval.requested"), "allow")
    assert terminal.ended(turn)["outcome"] == "completed"


def test_delete_ends_the_prompt_and_can_be_repeated(editor):
    id = editor.start(["ask"])
    request = editor.request()
    assert editor.call("session/delete") == editor.call("session/delete") == {}
    assert editor.result(id) == {"stopReason": "cancelled"}
    editor.withdrawn(request)
    assert editor.call("session/list", cwd=str(editor.project.path)) == {"sessions": []}
    assert not editor.project.survivors()


def test_modes_and_options_reach_the_agent_and_the_other_editors(daemon):
    editor = Editor.at(daemon, EVERYTHING).new(daemon.project(opened=SETTINGS))
    plain = Editor.at(daemon).open(editor.session)
    assert values(editor.opened) == {"fast": False, "size": "s", "mode": "ask"}
    assert values(plain.opened) == {"size": "s", "mode": "ask"}
    assert plain.opened["modes"]["availableModes"] == [
        {"id": "ask", "name": "Ask"},
        {"id": "plan", "name": "plan"},
    ]

    changed = editor.call("session/set_config_option", configId="fast", type="boolean", value=True)
    assert values(changed) == {"fast": True, "size": "s", "mode": "ask"}
    assert values(plain.call("session/set_config_option", configId="size", value="l")) == {
        "size": "l",
        "mode": "ask",
    }
    assert editor.call("session/set_mode", modeId="plan") == {}
    plain.update("current_mode_update", currentModeId="plan")
    assert [heard["modeId"] for heard in editor.project.heard("session/set_mode")] == ["plan"]
    assert "boolean" not in json.dumps(plain.log)
    assert "Choose one of" in error_of(editor.call, "session/set_mode", modeId="wild")[1]


def test_mcp_servers_are_passed_on_and_those_of_a_load_replace_them(daemon):
    editor = Editor.at(daemon).new(project := daemon.project(), mcpServers=[server("first")])
    editor.run("one")
    assert project.heard("session/new")[0]["mcpServers"] == [server("first")]
    for servers in ([], [server("first")]):
        editor.open(editor.session, mcpServers=servers).run("the same process")
    assert len(project.trace("pids")) == 1

    unusable = {"type": "http", "name": "web", "url": "http://127.0.0.1:1", "headers": []}
    editor.open(editor.session, "session/resume", mcpServers=[server("second"), unusable]).run("two")
    assert project.heard("session/load")[0]["mcpServers"] == [server("second")]


def test_a_session_from_the_terminal_gains_the_editors_mcp_servers_without_losing_its_turn(daemon):
    session = daemon.session()
    turn = session.start(["await_file", "go"], ["say", "done"])
    until(lambda: session.project.heard("session/prompt"))
    editor = Editor.at(daemon).open(session.id, mcpServers=[server("mine")])
    (session.project.path / "go").touch()
    assert session.ended(turn)["outcome"] == "completed"
    session.call("session.suspend")
    editor.run("next")
    assert session.project.heard("session/load")[0]["mcpServers"] == [server("mine")]
