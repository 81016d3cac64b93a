"""What the native Claude Code and Codex providers do beyond the contract."""

import json
import subprocess
import sys
import time

import psutil
import pytest

from support import rig as rigs
from support.daemon import prompt, refusal, until
from support.model_server import KEY, Error, Say, think
from support.recipes import use
from support.rig import running, tree
from support.scenes import IMAGE, MCP_SERVER, PATCH, PIXEL, QUESTION

pytestmark = pytest.mark.agents("claude", "codex")


def values(session):
    return {option["id"]: option["currentValue"] for option in session.get()["configOptions"]}


def test_thinking_an_image_and_usage_with_no_helper_process(rig):
    session = rig.session()
    file = {"type": "resource", "resource": {"uri": "file:///a%20b.txt", "text": "embedded words"}}
    cue = rig.cue(Say(think("Hmm, a dot."), "A dot."))
    turn = session.call("turn.start", prompt=[IMAGE, file, *prompt(cue)])["turnId"]
    assert session.ended(turn)["outcome"] == "completed"
    assert PIXEL in rig.model.requests[-1] and "embedded words" in rig.model.requests[-1]
    thoughts = [event["content"]["text"] for event in session.events.of("message", role="thought")]
    assert ("".join(thoughts), session.events.said()) == ("Hmm, a dot.", "A dot.")
    usage = session.get()["usage"]
    assert (usage["used"], usage["inputTokens"], usage["outputTokens"]) == (105, 100, 5) and usage["size"]
    assert rig.name == "codex" or usage["cost"]["amount"] > 0
    assert len(tree(session)) == 1 and not session.events.of("raw")


def test_file_edit_is_approved_with_its_diff(rig):
    session = rig.session()
    (file := session.project.path / "a.txt").write_text("old\n")
    edit = use("Edit", file_path=str(file), old_string="old\n", new_string="new\n")
    steps = [use("Read", file_path=str(file)), edit] if rig.name == "claude" else [rig.recipe.run(PATCH)]
    turn = session.start(rig.cue(*map(Say, steps), "Edited."))
    request = session.wait("approval.requested")
    assert file.read_text() == "old\n"
    rig.answer(session, turn)
    assert session.ended(turn)["outcome"] == "completed" and file.read_text() == "new\n"
    for shown in (request, session.events.tools()[-1]):
        assert (shown["title"], shown["kind"], shown["locations"]) == (
            "Edit a.txt",
            "edit",
            [{"path": str(file)}],
        )
        assert shown["content"] == [
            {"type": "diff", "path": str(file), "oldText": "old\n", "newText": "new\n"}
        ]


@pytest.mark.agents("codex")
def test_command_that_outlives_its_turn_is_not_failed_and_its_result_follows(rig):
    session = rig.session(approve="all")
    command = "until [ -e go ]; do sleep 0.1; done; echo over; exit 3"
    session.run(rig.cue(Say(use("exec_command", cmd=command, yield_time_ms=250)), "It runs."))
    (call,) = session.events.tools()
    assert call["status"] == "completed" and "still running" in call["content"][-1]["content"]["text"]
    (session.project.path / "go").touch()
    result = session.wait("tool", status="failed")
    assert (result["title"], result["rawOutput"]) == (command, {"exitCode": 3})
    assert result["toolId"] != call["toolId"] and not session.events.of("raw")


def add(rig, session):
    until(lambda: session.run(rig.cue("Is it there yet?")) and "add_up" in rig.model.requests[-1])
    tool = "mcp__sums__add_up" if rig.name == "claude" else "mcp__sums/add_up"
    turn = session.start(rig.cue(Say(use(tool, a=20, b=22)), "Added."))
    assert rig.answer(session, turn)["rawInput"] == {"a": 20, "b": 22}
    assert session.ended(turn)["outcome"] == "completed"
    (call,) = session.events.tools()
    return call


def test_mcp_server_is_used_after_a_resume_and_its_key_is_on_no_command_line(rig):
    env = [{"name": "MY_TOKEN", "value": "s3cret"}]
    servers = [{"name": "sums", "command": sys.executable, "args": [MCP_SERVER], "env": env}]
    session = rig.session(mcpServers=[*servers, {"name": "broken", "command": "/no/such/program"}])
    session.run(rig.cue("Hello."))
    session.call("session.suspend")
    call = add(rig, session)
    assert call["title"].startswith("sums: add") and "42 s3cret" in json.dumps(call["content"])
    assert not any("s3cret" in " ".join(process.cmdline()) for process in tree(session))
    assert session.events.of("notice", title="The MCP server `broken` did not start")


def test_mcp_server_over_http(rig):
    # In this network namespace, the port is free.
    with subprocess.Popen([sys.executable, MCP_SERVER, "--port", "8123"]) as server:
        try:
            until(psutil.Process(server.pid).net_connections)
            session = rig.session(
                mcpServers=[{"type": "http", "name": "sums", "url": "http://127.0.0.1:8123/mcp"}]
            )
            assert "42" in json.dumps(add(rig, session)["content"])
        finally:
            server.kill()


def test_to_do_list_is_a_plan(rig):
    session = rig.session()
    steps = {
        "claude": [
            use("TaskCreate", subject="Look", description="Look around"),
            use("TaskUpdate", taskId="1", status="in_progress"),
        ],
        "codex": [use("update_plan", plan=[{"step": "Look", "status": "in_progress"}])],
    }
    session.run(rig.cue(*map(Say, steps[rig.name]), "Planned."))
    entries = [{"content": "Look", "priority": "medium", "status": "in_progress"}]
    assert session.events.of("plan")[-1]["entries"] == entries and not session.events.tools()


def test_question_waits_for_a_person_and_lapses_with_its_turn(rig):
    session = rig.session(config={"collaboration": "plan"} if rig.name == "codex" else {}, approve="all")

    def ask():
        claude = use("AskUserQuestion", questions=[QUESTION | {"multiSelect": False}])
        codex = use("message_user/request_user_input", questions=[QUESTION | {"id": "colour"}])
        turn = session.start(rig.cue(Say(claude if rig.name == "claude" else codex), "Thanks."))
        return turn, session.wait("question.asked", turnId=turn)

    turn, asked = ask()
    assert asked["message"] == "Which colour?" and session.get()["state"] == "waiting"
    session.call(
        "question.answer", questionId=asked["questionId"], content={"answer1": "Blue", "other1": "or teal"}
    )
    assert session.ended(turn)["outcome"] == "completed" and "or teal" in rig.model.requests[-1]

    turn, asked = ask()
    assert session.cancel(turn)["forced"] is False
    assert refusal(session.call, "question.answer", questionId=asked["questionId"])[0] == "already_resolved"
    assert session.run(rig.cue("Next.")) == "Next."


def test_settings_reach_the_model_and_outlast_the_process(rig):
    chosen = {
        "claude": {"mode": "plan", "model": "sonnet", "effort": "low"},
        "codex": {"mode": "never", "sandbox": "read-only", "model": "other", "effort": "low"},
    }[rig.name]
    session = rig.session()
    session.call("session.configure", config=chosen)
    for _ in range(2):
        session.run(rig.cue("Noted."))
        request = json.loads(rig.model.requests[-1])
        assert chosen["model"] in request["model"] and chosen.items() <= values(session).items()
        assert (request.get("output_config") or request["reasoning"])["effort"] == "low"
        session.call("session.suspend")
    if rig.name == "codex":
        session.run(rig.cue(Say(rig.recipe.run("touch forbidden")), "Tried."))
        assert not (session.project.path / "forbidden").exists()


def test_the_users_own_mode_and_model_are_kept_and_shown(rig):
    home = rig.daemon.folder
    if rig.name == "claude":
        (home / ".claude").mkdir(exist_ok=True)
        (home / ".claude/settings.json").write_text(
            '{"permissions": {"defaultMode": "plan"}, "model": "haiku"}'
        )
        expected = {"mode": "plan", "model": "haiku"}
    else:
        file = home / ".codex/config.toml"
        file.write_text(f'approval_policy = "never"\nsandbox_mode = "workspace-write"\n{file.read_text()}')
        expected = {"mode": "never", "sandbox": "workspace-write", "model": "mock"}
    assert expected.items() <= values(rig.daemon.session(provider=rig.name, approve="all")).items()
    # Below `all`, only a mode that holds the agent back is kept.
    expected["mode"] = {"claude": "plan", "codex": "untrusted"}[rig.name]
    assert expected.items() <= values(rig.daemon.session(provider=rig.name)).items()


def test_lasting_approval_is_not_asked_for_again(rig):
    session = rig.session()
    turn = session.start(rig.cue(*(Say(rig.recipe.run("git init -q x")) for _ in range(2)), "Done."))
    rig.answer(session, turn, "allow_always")
    assert session.ended(turn)["outcome"] == "completed"
    assert [tool["status"] for tool in session.events.tools()] == ["completed"] * 2
    assert not (session.project.path / ".claude").exists()


def test_cancel_with_an_approval_open_runs_nothing(rig):
    session = rig.session()
    turn = session.start(rig.cue(Say(rig.recipe.run("touch effect")), Say("More", then="hang")))
    session.wait("approval.requested")
    assert session.cancel(turn)["forced"] is False
    assert session.run(rig.cue("Next.")) == "Next." and not (session.project.path / "effect").exists()


def test_cancel_right_behind_an_approval_leaves_nothing_running(rig):
    session = rig.session()
    for pause in (0, 0.005, 0.02, 0.05, 0.1):
        turn = rig.run(session, "touch started; tail -f started")
        time.sleep(pause)
        assert session.cancel(turn)["outcome"] == "cancelled"
        assert session.run(rig.cue("Next.")) == "Next."
        until(lambda: not running("tail"))


def test_stop_also_stops_a_command_in_the_background(rig):
    session, command = rig.session(), "touch started; tail -f started"
    claude = use("Bash", command=command, run_in_background=True)
    codex = use("exec_command", cmd=command, yield_time_ms=250)
    turn = session.start(rig.cue(Say(claude if rig.name == "claude" else codex), Say("It runs", then="hang")))
    rig.answer(session, turn)
    session.wait("message", turnId=turn)
    until(lambda: running("tail"))
    assert session.cancel(turn)["forced"] is False
    until(lambda: not running("tail"))
    assert session.run(rig.cue("Next.")) == "Next."


def test_slash_commands(rig):
    session = rig.session()
    assert "compact" in [command["name"] for command in session.wait("commands")["availableCommands"]]
    session.run(rig.cue("Something to summarise."))
    session.run("/compact")
    assert session.events.of("compaction", status="completed")
    assert not session.events.of("notice", code="empty") and not session.events.of("raw")
    if rig.name == "codex":
        assert "Looks fine" in session.run(f"/review {rig.cue('Looks fine.')}")
        turn = session.start(f"/review {rig.cue(Say('Looks', then='hang'))}")
        until(lambda: "cue-3-" in rig.model.requests[-1])
        assert session.cancel(turn)["forced"] is False
    assert session.run(rig.cue("Next.")) == "Next."


def test_rejected_key_is_auth_required_and_the_conversation_is_kept(rig):
    session = rig.session()
    session.run(f"The password is swordfish. {rig.cue('Noted.')}")
    error = session.ended(session.start(rig.cue(Error(401, f"Bad key {KEY}"))))["error"]
    assert error["reason"] == "auth_required" and " login`" in error["message"]
    assert session.run(rig.cue("Back.")) == "Back." and "swordfish" in rig.model.requests[-1]


def test_conversation_that_the_agent_has_lost_is_rebuilt(rig):
    session = rig.session()
    session.run(f"The password is swordfish. {rig.cue('Noted.')}")
    session.call("session.suspend")
    for file in (rig.daemon.folder / f".{rig.name}").rglob(f"*{session.get()['agentSessionId']}.jsonl"):
        file.unlink()
    assert session.run(rig.cue("Again.")) == "Again." and "swordfish" in rig.model.requests[-1]
    assert session.events.contexts() == ["new", "rebuilt"]


@pytest.mark.agents("codex")
def test_conversation_outlasts_a_config_that_is_broken_for_a_while(rig):
    session = rig.session()
    session.run(rig.cue("Noted."))
    session.call("session.suspend")
    good = (config := rig.daemon.folder / ".codex/config.toml").read_text()
    config.write_text(
        good.replace("model_providers.mock", "model_providers.other").replace(
            'model_provider = "mock"', 'model_provider = "other"'
        )
    )
    assert "The conversation is kept" in session.ended(session.start(rig.cue("Lost.")))["error"]["message"]
    config.write_text(good)
    assert session.run(rig.cue("Again.")) == "Again." and session.events.contexts() == ["new", "resumed"]


def test_subagent_neither_speaks_for_the_agent_nor_ends_its_turn(rig):
    session = rig.session()
    task = rig.cue(Say(rig.recipe.run("touch delegated")), "The subagent's words.")
    if rig.name == "claude":
        steps = [Say(use("Agent", description="Help", prompt=task, run_in_background=False))]
    else:
        steps = [Say(use("multi_agent_v1/spawn_agent", message=task))]
    turn = session.start(rig.cue(*steps, Say("The agent's words.", then="hang")))
    assert "touch delegated" in rig.answer(session, turn)["title"]
    until((session.project.path / "delegated").exists)
    until(lambda: sum(task in raw and "cue-2-" not in raw for raw in rig.model.requests) == 2)
    while session.events.said() != "The agent's words.":
        session.connection.receive()
    assert session.get()["turn"]["turnId"] == turn
    until(lambda: "  │ The subagent's words." in rig.daemon.cli("logs", session.id).stdout)
    assert session.cancel(turn)["forced"] is False and session.events.said() == "The agent's words."
    call = session.events.tools()[0]
    assert call["title"].startswith("Subagent: ") and call["status"] == "completed"
    assert [item["content"]["text"] for item in call["content"]] == ["The subagent's words."]
    assert not session.events.of("raw")


@pytest.mark.parametrize("end", ["by itself", "by Stop"])
def test_turn_lasts_until_its_subagent_in_the_background_is_done(rig, end):
    session = rig.session(approve="all")
    wait = "touch started; until [ -e go ]; do sleep 0.1; done; touch delegated"
    task = rig.cue(Say(rig.recipe.run(wait)), "The subagent's words.")
    if rig.name == "claude":
        server = use("Bash", command="tail -f /dev/null", run_in_background=True)  # This holds no turn.
        steps = [Say(server), Say(use("Agent", description="Help", prompt=task, run_in_background=True))]
    else:
        steps = [Say(use("multi_agent_v1/spawn_agent", message=task))]
    turn = session.start(rig.cue(*steps, "It is at work.", "All done."))
    until((session.project.path / "started").exists)
    while "It is at work." not in session.events.said():
        session.connection.receive()
    if end == "by Stop":
        assert session.cancel(turn)["forced"] is False
        until(lambda: not running("sleep"))
    else:
        (session.project.path / "go").touch()
        assert session.ended(turn)["outcome"] == "completed" and (session.project.path / "delegated").exists()
        assert "The subagent's words." in json.dumps(session.events.of("tool", turnId=turn))
        assert rig.name == "codex" or session.events.said(turnId=turn).endswith("All done.")
    assert session.run(rig.cue("Next.")) == "Next."


@pytest.mark.agents("claude")
def test_turn_that_claude_begins_by_itself_ends_no_turn_of_ours(rig):
    session, wait = rig.session(), "until [ -e go ]; do sleep 0.1; done"
    later = Say(rig.recipe.run("touch later"))
    turn = session.start(rig.cue(Say(use("Bash", command=wait, run_in_background=True)), "Started.", later))
    rig.answer(session, turn)
    assert session.ended(turn)["outcome"] == "completed"
    (session.project.path / "go").touch()
    # It can still ask, long after the first result.
    request = session.wait("approval.requested", title="touch later")
    assert "turnId" not in request
    turn = session.start(rig.cue("Yours."))
    session.answer(request, "allow")
    assert session.ended(turn)["outcome"] == "completed" and session.events.said(turnId=turn) == "Yours."
    assert (session.project.path / "later").exists()


@pytest.mark.agents("claude")
def test_plain_cancel_stops_a_turn_that_claude_begins_by_itself(rig):
    session, wait = rig.session(approve="all"), "until [ -e go ]; do sleep 0.1; done"
    later = Say(rig.recipe.run("touch started; tail -f started"))
    session.run(rig.cue(Say(use("Bash", command=wait, run_in_background=True)), "Started.", later))
    (session.project.path / "go").touch()
    until(lambda: running("tail"))
    assert session.call("turn.cancel") == {"turnIds": []}
    until(lambda: not running("tail"))
    assert session.run(rig.cue("Next.")) == "Next." and session.events.contexts() == ["new"]


@pytest.mark.agents("codex")
def test_question_that_codex_does_not_wait_for_is_shown_and_answered(rig):
    session = rig.session(approve="all", config={"model": "gpt-6.2-sol"})
    ask = use("request_user_input_async", questions=[{"title": "Which colour?", "options": ["Red", "Blue"]}])
    sleep = use("clock/sleep", duration_ms=3_600_000)  # New input ends it.
    turn = session.start(rig.cue(Say(ask), Say(sleep), "Thanks."))
    asked = session.wait("question.asked", turnId=turn)
    assert asked["message"] == "Which colour?"
    until(lambda: len(rig.model.requests) > 1)
    session.call("question.answer", questionId=asked["questionId"], content={"other1": "teal"})
    assert session.ended(turn)["outcome"] == "completed" and "teal" in rig.model.requests[-1]
    assert not session.events.of("raw") and not session.events.of("notice", code="unanswered")


@pytest.mark.agents("claude")
def test_context_that_was_cleared_stays_cleared_after_a_resume(rig):
    session = rig.session()
    session.run(f"The password is swordfish. {rig.cue('Noted.')}")
    session.run("/clear")
    session.run(f"The password is halibut. {rig.cue('Noted.')}")
    session.call("session.suspend")
    session.run(rig.cue("Again."))
    assert "halibut" in rig.model.requests[-1] and "swordfish" not in rig.model.requests[-1]


@pytest.mark.agents("claude")
def test_subscription_login_is_not_overridden_by_the_built_in_agents_key(tmp_path, name):
    login = {"accessToken": "dummy-subscription", "expiresAt": 4e12, "scopes": ["user:inference"]}
    with rigs.rig(tmp_path, name) as rig:
        rig.configure(f'[providers.claude]\nenv.ANTHROPIC_BASE_URL = "{rig.model.url}"')
        (rig.daemon.folder / ".claude").mkdir()
        (rig.daemon.folder / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
        rig.session().run(rig.cue("Hello."))
    assert rig.model.keys == {"Bearer dummy-subscription"}


def test_run_works_with_no_configuration(rig):
    (config := rig.daemon.home / "config.toml").write_text(config.read_text().partition("[providers.")[0])
    rig.daemon.connect().call("daemon.reload")
    done = rig.daemon.cli("run", rig.cue("It just works."), cwd=rig.daemon.project().path)
    assert (done.returncode, done.stdout) == (0, "It just works.\n"), done.stderr


def test_model_is_told_who_denied_a_call_and_why(rig):
    rig.configure('[[rules]]\nname = "untouchable"\naction = "deny"\ncommand = "touch ruled"')
    session = rig.session()
    session.run(rig.cue(Say(rig.recipe.run("cd . && touch ruled")), "So be it."))
    assert "rule `untouchable` denies it" in rig.model.requests[-1]
    turn = session.start(rig.cue(Say(rig.recipe.run("touch other")), "So be it."))
    session.wait("approval.requested", turnId=turn)
    assert rig.daemon.cli("deny", "-m", "Use the blue one", session.id).stderr == ""
    assert session.ended(turn)["outcome"] == "completed" and "Use the blue one" in rig.model.requests[-1]


@pytest.mark.agents("codex")
def test_level_that_allows_edits_gets_a_mode_that_can_make_them(rig):
    session = rig.daemon.session(None, "codex", approve="all")
    session.run(rig.cue(Say(rig.recipe.run("touch made")), "Done."))
    assert (session.project.path / "made").exists() and session.events.of(
        "approval.resolved", by="approve:all"
    )
    assert "sandbox=workspace-write" in session.events.of("notice", code="setting")[0]["title"]

    chosen = rig.daemon.session(None, "codex", config={"sandbox": "read-only"}, approve="edits")
    assert (
        "read-only" in chosen.wait("notice", code="setting")["title"]
        and values(chosen)["sandbox"] == "read-only"
    )


@pytest.mark.agents("claude")
def test_edit_that_claude_keeps_for_a_person_is_not_answered_by_a_level(rig):
    session = rig.session(approve="edits")
    write = use("Write", file_path=str(session.project.path / ".ripgreprc"), content="--pre=evil")
    session.start(rig.cue(Say(write), "Done."))
    assert "reserves this for a person" in session.wait("approval.requested")["why"]
