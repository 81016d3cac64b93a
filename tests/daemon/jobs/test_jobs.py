"""Jobs through `/rpc`, with real processes."""

import json
import time

import pytest

from support.daemon import Daemon, alive, prompt, refusal, until
from support.jobs import CHECK, FIX, NO_CREDIT, ending, limit, prompts, spend, start


def test_agent_is_shown_the_failed_check_until_it_passes(daemon):
    session = start(daemon, [["say", "Done!"]], FIX, until=CHECK)
    assert ending(session) == ("done", "check_passed")
    assert [(e["status"], e["output"]) for e in session.events.of("job.checked")] == [
        (3, "marzipan"),
        (0, ""),
    ]
    assert "status 3" in prompts(session)[1] and "<output>\nmarzipan" in prompts(session)[1]


@pytest.mark.parametrize(
    ("plan", "settings", "expected", "turns"),
    [
        ([], {}, ("done", "completed"), 1),
        ([], {"until": "false", "maxTurns": 3}, ("exhausted", "max_turns"), 3),
        ([], {"until": "false &> /dev/null", "maxTurns": 1}, ("exhausted", "max_turns"), 1),
        ([], {"until": "[[ /dev/stdin -ef /dev/null ]]"}, ("done", "check_passed"), 1),
        ([], {"until": "no-such-check"}, ("failed", "check_unusable"), 1),
        ([], {"until": "/etc/passwd"}, ("failed", "check_unusable"), 1),
        ([[["await_cancel"]]], {"maxTime": 1}, ("exhausted", "max_time"), 1),
        (
            [[spend(1)], [spend(2), ["await_cancel"]]],
            {"until": "false", "maxCost": 2},
            ("exhausted", "max_cost"),
            2,
        ),
        (
            [[["finish", "end_turn", {"usage": {"inputTokens": 9}}]]],
            {"until": "false", "maxTokens": 9},
            ("exhausted", "max_tokens"),
            1,
        ),
        ([[["finish", "max_tokens"]]], {}, ("failed", "cut_short"), 1),
        ([[["exit", 1]]], {}, ("failed", "agent_exited"), 1),
        ([[["exit", 1]]], {"onCrash": "continue"}, ("done", "completed"), 2),
        ([limit()], {}, ("failed", "usage_limit"), 1),
        ([limit(), limit()], {"onLimit": "wait", "maxTurns": 1}, ("done", "completed"), 3),
        *(
            ([[["fail", *outage]]], {"onLimit": "wait"}, ("done", "completed"), 2)
            for outage in [(-32603, "no", {"errorKind": "server_error"}), (503, "no"), (500, '{"error": {}}')]
        ),
        ([[["fail", 500, "x is undefined"]]], {"onLimit": "wait"}, ("failed", "agent_error"), 1),
        ([NO_CREDIT], {"onLimit": "wait"}, ("failed", "no_credit"), 1),
        ([[["fail", -32603, "Rate limit: 429"]]], {"onLimit": "wait"}, ("failed", "agent_error"), 1),
    ],
)
def test_how_a_job_ends(daemon, plan, settings, expected, turns):
    session = start(daemon, *plan, **settings)
    assert (ending(session), len(prompts(session))) == (expected, turns)
    assert prompts(session).count("the task") == 1 and session.get()["turn"] is None


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        *(
            (bad, "invalid_params")
            for bad in [{"maxTurns": 0}, {"maxCost": -1}, {"until": " "}, {"onLimit": "wait,spare"}]
        ),
        ({"onLimit": "clawd"}, "not_found"),
        ({"onLimit": "absent"}, "start_failed"),
    ],
)
def test_bad_job_is_refused_before_anything_starts(daemon, settings, reason):
    session = daemon.session()
    assert refusal(session.call, "job.start", prompt=prompt("go"), **settings)[0] == reason
    assert not session.get().get("job") and not prompts(session)


def test_session_has_one_job_and_a_key_starts_it_once(daemon):
    session, request = daemon.session(), {"prompt": prompt(["await_cancel"]), "key": "k"}
    assert session.call("job.start", **request) == session.call("job.start", **request)
    assert refusal(session.call, "job.start", **request, maxTurns=2)[0] == "key_conflict"
    assert refusal(session.call, "job.start", prompt=prompt("other"))[0] == "busy"
    assert session.call("job.cancel")["outcome"] == "cancelled"


def test_check_has_the_sessions_environment_and_stop_kills_it(daemon):
    session = daemon.session(env={"PATH": daemon.env["PATH"], "SWEET": "nougat"})
    session.call("job.start", prompt=prompt("go"), until='setsid sleep 300 & echo $! > "$SWEET"; wait')
    file = session.project.path / "nougat"
    pid = int(until(lambda: file.exists() and file.read_text()))
    assert session.call("turn.cancel")["jobId"]
    assert ending(session) == ("cancelled", "stopped") and not alive(pid)


def test_check_that_floods_or_hangs_is_bounded(tmp_path):
    with Daemon(tmp_path, "[jobs]\ncheck_timeout = 0.5") as daemon:
        session = start(daemon, until="yes | head -c 5000000; sleep 300", maxTurns=2)
        assert ending(session) == ("exhausted", "max_turns")
        assert "did not finish in time" in prompts(session)[1] and len(prompts(session)[1]) < 5000


def test_usage_limit_holds_the_queue_with_no_job(daemon):
    session = daemon.session()
    first, queued = session.start(["await_file", "proceed"], *limit(4102444800)), session.start("next")
    session.project.proceed()
    error = session.ended(first)["error"]
    assert (error["reason"], error["resetsAt"]) == ("usage_limit", 4102444800)
    assert session.get()["queueHeld"] and session.get()["queue"] == [{"turnId": queued}]


def test_wait_holds_no_process_and_outlasts_a_crash(own_daemon):
    reset = int(time.time()) + 4
    session = start(own_daemon, limit(reset), onLimit="wait")
    assert session.wait("job.paused")["until"] == reset
    session.wait("process.exited")
    own_daemon.kill_with_holders()
    session = own_daemon.start().attach(session)
    assert (
        ending(session) == ("done", "completed")
        and session.events.of("turn.queued")[1]["time"] >= reset - 0.01
    )


def test_check_runs_again_after_a_crash_and_no_turn_is_spent(own_daemon):
    session = start(own_daemon, until="test -e begun || { touch begun; sleep 300; }")
    until((session.project.path / "begun").exists)
    own_daemon.kill()
    session = own_daemon.start().attach(session)
    assert ending(session) == ("done", "check_passed") and len(prompts(session)) == 1


def test_hand_over_gives_a_digest_and_the_budget_counts_both_providers(daemon):
    plan = [[spend(2), *limit(4102444800)], [spend(1)]]
    session = start(daemon, *plan, onLimit=["Spare", "wait"], until="false", maxCost=3)
    assert ending(session) == ("exhausted", "max_cost") and session.get()["usage"]["cost"]["amount"] == 3
    assert session.get()["provider"] == "spare" and "User: the task" in prompts(session)[1]


def test_budget_that_the_agent_does_not_report_on_is_announced_once(daemon):
    ending(session := start(daemon, until="false", maxCost=1, maxTurns=2))
    assert len(session.events.of("notice", code="budget_unreported")) == 1


@pytest.mark.parametrize(("check", "outcome"), [("true", "completed"), ("false", "cancelled")])
def test_conditional_prompt_waits_for_the_whole_job(daemon, check, outcome):
    session = start(daemon, [["await_file", "proceed"]], until=check, maxTurns=2)
    deploy = session.start("deploy", ifCompleted=True)
    session.project.proceed()
    assert session.ended(deploy)["outcome"] == outcome
    assert prompts(session).count("deploy") == (outcome == "completed")


def test_conditional_prompt_is_not_sent_after_an_interrupted_turn(own_daemon):
    session = own_daemon.session()
    session.begin()
    deploy = session.start("deploy", ifCompleted=True)
    own_daemon.kill_with_holders()
    ended = own_daemon.start().attach(session).ended(deploy)
    assert (ended["outcome"], ended["delivered"]) == ("cancelled", False)


def test_hooks_hear_of_the_limit_and_the_end(tmp_path):
    command = f"sh -c '(cat; echo) >> {tmp_path}/heard'"
    hook = f'[[hooks]]\non = ["usage_limit", "job_ended"]\ncommand = "{command}"'
    with Daemon(tmp_path, hook) as daemon:
        start(daemon, limit())
        heard = tmp_path / "heard"
        until(lambda: heard.exists() and "job_ended" in heard.read_text())
    assert [json.loads(line)["on"] for line in heard.read_text().splitlines() if line] == [
        "usage_limit",
        "job_ended",
    ]
