"""What each real agent reports of tokens, cost and its plan, and that its budgets hold."""

import base64
import json
import re
import time
from pathlib import Path

import pytest

from support.daemon import prompt, refusal, until
from support.model_server import Say
from support.recipes import use

_PAGE = (
    (Path(__file__).parents[2] / "docs/providers.md").read_text().partition("## What each agent reports")[2]
)
#: By agent: the cells of the page's table, for tokens, cost and the plan.
TABLE = {
    name: cells
    for row in re.findall(r"^\| (`.*) \|$", _PAGE.split("\n## ")[0], re.MULTILINE)
    for names, *cells in [row.split(" | ")]
    for name in re.findall(r"`(.*?)`", names)
}
RESET = int(time.time()) + 3600


def loop(rig, commands):
    """The model runs these commands in one turn. Each of its requests uses 105 tokens."""
    return rig.cue(*(Say(rig.recipe.run(command)) for command in commands), "Done.")


def slow_loop(rig):
    return prompt(loop(rig, [f"sleep 0.3; echo {n}" for n in range(30)]))


def tokens_in(usage):
    return usage.get("inputTokens", 0) + usage.get("outputTokens", 0)


def cost_in(usage):
    return usage.get("cost", {}).get("amount", 0)


def on_a_plan(rig):
    """A session whose every request says that 85% of a five-hour window is used."""
    claude = {"status": "allowed", "5h-utilization": "0.85", "5h-reset": RESET}
    codex = {"used-percent": 85, "window-minutes": 300, "reset-at": RESET}
    rig.model.headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in claude.items()}
    rig.model.headers |= {f"x-codex-primary-{name}": value for name, value in codex.items()}
    subscription = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy", "ANTHROPIC_BASE_URL": rig.model.url}
    return rig.session(approve="all", setEnv=subscription if "claude" in rig.name else {})


def windows(session):
    plans = session.connection.call("usage.get")["plans"]
    return [(one["name"], one["used"], one["resetsAt"]) for plan in plans for one in plan["windows"]]


def test_agent_reports_what_the_table_says_and_goes_on_counting_after_a_resume(rig):
    session, (tokens, cost, plan) = on_a_plan(rig), TABLE[rig.name]
    session.run(loop(rig, ["sleep 0.1; echo 1", "sleep 0.1; echo 2"]))
    first = session.get()["usage"]
    assert (first["inputTokens"], first["outputTokens"]) == (300, 15)
    for cell, figure in (tokens, tokens_in), (cost, cost_in):
        readings = set(map(figure, session.events.of("usage"))) - {0}
        during_a_turn = cell.startswith("Each request")
        assert len(readings) >= 3 if during_a_turn else len(readings) == (cell != "None"), (cell, readings)
    assert windows(session) == ([] if plan == "None" else [("5h", 0.85, RESET)])

    session.call("session.suspend")
    session.run(rig.cue("Hello."))
    usage = session.get()["usage"]
    # Between turns claude-acp asks the model for a title and a next prompt. Only its cost includes those.
    paid_for = range(4, next(rig.model.ids)) if rig.name == "claude-acp" else [4]
    assert tokens_in(usage) == 420
    assert cost_in(usage) in [pytest.approx(cost_in(first) * requests / 3) for requests in paid_for]


@pytest.mark.agents("opencode", "pi", "vibe")
def test_import_is_not_charged_for_its_history(rig):
    (session := rig.session()).run(rig.cue("Hello."))
    original = session.get()
    session.call("session.delete")
    imported = rig.session(session.project, agentSessionId=original["agentSessionId"])
    imported.run(rig.cue("Imported."))
    usage = imported.get()["usage"]
    assert (tokens_in(usage), cost_in(usage)) == (105, pytest.approx(cost_in(original["usage"])))


@pytest.mark.parametrize(("column", "budget"), [(0, "maxTokens"), (1, "maxCost")])
def test_budget_stops_a_turn_or_is_refused(rig, column, budget):
    session, cell = rig.session(approve="all"), TABLE[rig.name][column]
    if not cell.startswith("Each request") or "but none of" in cell:
        reason, message = refusal(session.call, "job.start", prompt=slow_loop(rig), **{budget: 1})
        assert reason == "invalid_params" and "--max-time" in message
        assert ("Use --max-tokens" in message) == ("but none of" not in TABLE[rig.name][0])
        return
    session.run(rig.cue("Hello."))
    three_requests = [315, cost_in(session.get()["usage"]) * 2.9][column]
    session.call("job.start", prompt=slow_loop(rig), **{budget: three_requests})
    assert session.wait("job.ended")["outcome"] == "exhausted"
    assert 3 <= len(rig.model.requests) - 1 <= 4 + ("one request late" in cell)


@pytest.mark.agents("claude")
@pytest.mark.parametrize("budget", [{"maxTokens": 525}, {"maxCost": 0.00075}])
@pytest.mark.parametrize("by_a_subagent", [False, True])
def test_claude_makes_no_request_past_a_budget_and_then_answers_a_person(rig, budget, by_a_subagent):
    session, task = rig.session(approve="all"), loop(rig, [f"echo {n}" for n in range(30)])
    if by_a_subagent:
        task = rig.cue(Say(use("Agent", description="Loop", prompt=task, run_in_background=False)))
    session.call("job.start", prompt=prompt(task), **budget)
    assert session.wait("job.ended")["outcome"] == "exhausted" and len(rig.model.requests) == 5
    assert session.run(rig.cue("Still here.")) == "Still here."


@pytest.mark.agents("opencode")
def test_opencodes_subagent_is_counted_and_its_commands_get_no_setting_for_npm(rig):
    task = use("task", description="Look", prompt=rig.cue("Looked."), subagent_type="general")
    session = rig.session(approve="all")
    session.run(rig.cue(Say(task), Say(rig.recipe.run("echo $NPM_config_fetch_retries > retries")), "Done."))
    assert tokens_in(session.get()["usage"]) == 420
    assert (session.project.path / "retries").read_text() == "\n"


@pytest.mark.agents("opencode")
def test_opencode_without_the_plug_in_is_sent_no_prompt_that_has_a_budget(rig):
    session = rig.session(approve="all", setEnv={"OPENCODE_PURE": "1"})
    session.call("job.start", prompt=slow_loop(rig), maxTokens=315)
    assert "would not hold" in session.wait("job.ended")["message"] and not rig.model.requests
    assert session.run(rig.cue("Hello.")) == "Hello."


@pytest.mark.agents("claude", "codex", "openai")
def test_turn_that_goes_round_in_a_circle_is_stopped_and_the_agent_is_told(rig):
    session = rig.session(approve="all")
    session.call("job.start", prompt=prompt(loop(rig, ["sleep 0.1; echo same"] * 60)), maxTurns=2)
    assert session.wait("turn.ended")["error"]["reason"] == "repeating" and len(rig.model.requests) < 20
    session.wait("job.ended")
    assert "same call 10 times" in rig.model.requests[-1]


@pytest.mark.agents("claude", "codex", "claude-acp")
def test_plan_is_read_and_its_reserve_stops_a_job(rig):
    rig.configure(f'[providers.{rig.name}]\nreserve = "20%"')
    session = on_a_plan(rig)
    session.call("job.start", prompt=slow_loop(rig))
    assert session.wait("job.ended")["reason"] == "reserve" and len(rig.model.requests) <= 3


@pytest.mark.agents("codex")
def test_codex_with_a_chatgpt_login_gives_its_plan_as_it_starts(rig, tmp_path):
    claims = {"email": "a@example.com", "https://api.openai.com/auth": {"chatgpt_plan_type": "pro"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.dummy"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "dummy"}
    login = {"tokens": tokens, "last_refresh": time.strftime("%FT%TZ", time.gmtime())}
    (tmp_path / "user/.codex/auth.json").write_text(json.dumps(login))
    config = tmp_path / "user/.codex/config.toml"
    config.write_text(f'chatgpt_base_url = "{rig.model.url}"\n{config.read_text()}')
    window = {"used_percent": 85, "limit_window_seconds": 18000, "reset_after_seconds": 1, "reset_at": RESET}
    limit = {"allowed": True, "limit_reached": False, "primary_window": window}
    rig.model.pages["/api/codex/usage"] = {"plan_type": "pro", "rate_limit": limit}
    session = rig.session()
    assert until(lambda: windows(session)) == [("5h", 0.85, RESET)] and not rig.model.requests
