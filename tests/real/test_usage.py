"""What each real agent reports of tokens, cost and its plan, and that its budgets hold."""

import re
import time
from pathlib import Path

import pytest

from support.daemon import prompt, refusal
from support.model_server import Say

_PAGE = (
    (Path(__file__).parents[2] / "docs/providers.md").read_text().partition("## What each agent reports")[2]
)
#: By agent: the cells of the page's table, for tokens and for cost.
TABLE = {
    name: (tokens, cost)
    for names, tokens, cost in re.findall(
        r"^\| (`.*?) \| (.*?) \| (.*?) \|", _PAGE.split("\n## ")[0], re.MULTILINE
    )
    for name in re.findall(r"`(.*?)`", names)
}
RESET = int(time.time()) + 3600


def loop(rig, commands):
    """The model runs these commands in one turn. Each of its requests uses 105 tokens."""
    return rig.cue(*(Say(rig.recipe.run(command)) for command in commands), "Done.")


def test_agent_reports_what_the_table_says(rig):
    session = rig.session(approve="all")
    session.run(loop(rig, ["echo 1", "echo 2"]))
    usage, (tokens, cost) = session.get()["usage"] or {}, TABLE[rig.name]
    expected = None if tokens == "None" else 105 if "last request" in tokens else 315
    assert (usage.get("inputTokens", 0) + usage.get("outputTokens", 0) or None) == expected
    assert bool(usage.get("cost", {}).get("amount")) == (cost != "None")


@pytest.mark.parametrize(("column", "budget"), [(0, "maxTokens"), (1, "maxCost")])
def test_budget_stops_a_turn_or_is_refused(rig, column, budget):
    session, task = rig.session(approve="all"), prompt(loop(rig, [f"sleep 0.3; echo {n}" for n in range(30)]))
    three_requests = {budget: {"maxTokens": 315, "maxCost": 0.0004}[budget]}
    if not TABLE[rig.name][column].startswith("Each request"):
        reason, message = refusal(session.call, "job.start", prompt=task, **three_requests)
        assert reason == "invalid_params" and "--max-time" in message
        return
    session.call("job.start", prompt=task, **three_requests)
    assert session.wait("job.ended")["outcome"] == "exhausted"
    assert 3 <= len(rig.model.requests) <= 5


@pytest.mark.agents("claude", "codex", "openai")
def test_turn_that_goes_round_in_a_circle_is_stopped_and_the_agent_is_told(rig):
    session = rig.session(approve="all")
    session.call("job.start", prompt=prompt(loop(rig, ["sleep 0.1; echo same"] * 60)), maxTurns=2)
    assert session.wait("turn.ended")["error"]["reason"] == "repeating" and len(rig.model.requests) < 20
    session.wait("job.ended")
    assert "same call 10 times" in rig.model.requests[-1]


@pytest.mark.agents("claude", "codex", "claude-acp")
def test_plan_is_read_and_its_reserve_stops_a_job(rig):
    claude = {"status": "allowed", "5h-utilization": "0.85", "5h-reset": RESET}
    codex = {"used-percent": 85, "window-minutes": 300, "reset-at": RESET}
    rig.model.headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in claude.items()}
    rig.model.headers |= {f"x-codex-primary-{name}": value for name, value in codex.items()}
    rig.configure(f'[providers.{rig.name}]\nreserve = "20%"')
    subscription = (
        {"CLAUDE_CODE_OAUTH_TOKEN": "dummy", "ANTHROPIC_BASE_URL": rig.model.url}
        if rig.name != "codex"
        else {}
    )
    session = rig.session(approve="all", setEnv=subscription)
    session.call("job.start", prompt=prompt(loop(rig, [f"sleep 0.3; echo {n}" for n in range(30)])))
    assert session.wait("job.ended")["reason"] == "reserve" and len(rig.model.requests) <= 3
    [plan] = session.connection.call("usage.get")["plans"]
    assert [(one["name"], one["used"], one["resetsAt"]) for one in plan["windows"]] == [("5h", 0.85, RESET)]
