"""What is spent is added up, and what one session learns of a plan holds for every job."""

import json
import time

import pytest
import trio

from support.daemon import Daemon, alive, prompt, refusal, until
from support.jobs import CHECK, FIX, ending, limit, prompts, spend, start, window
from support.puppets import on_mock_clock
from support.simulation import daemon_in_memory

SPARE = f"[providers.spare]\ncommand = {json.dumps(Daemon.SCRIPTED)}\n"


def tokens(read, written):
    return ["finish", "end_turn", {"usage": {"inputTokens": read, "outputTokens": written}}]


def usage(daemon, **params):
    return daemon.connect().call("usage.get", **params)


def test_totals_outlast_their_sessions_and_say_whose_share_they_lack(own_daemon, repository):
    daemon, first = own_daemon, own_daemon.session(repository, worktree={"name": "w"})
    first.run(spend(1), spend(1.25), tokens(100, 10))
    first.call("session.handOver", provider="spare")
    first.call("session.delete", force=True)
    daemon.session(repository, "spare").run(tokens(5, 1))
    daemon.session().run(spend(2, "EUR"))
    daemon.stop()
    assert usage(daemon.start())["total"] == {
        "name": "total",
        "turns": 3,
        "inputTokens": 105,
        "outputTokens": 11,
        "costs": [{"amount": 2, "currency": "EUR"}, {"amount": 1.25, "currency": "USD"}],
        "withoutTokens": [],
        "withoutCost": ["spare"],
    }
    by_repository = {one["name"]: one["turns"] for one in usage(daemon, by="repository")["groups"]}
    assert by_repository[str(repository.path)] == 2
    assert usage(daemon, by="day")["groups"][-1]["name"] == time.strftime("%Y-%m-%d")
    shown = daemon.cli("usage").stdout
    assert "2.00 EUR and 1.25 USD" in shown and "no cost from spare" in shown
    assert refusal(usage, daemon, by="week")[0] == "invalid_params"


def test_total_lacks_the_share_of_a_provider_whose_turn_never_completed(own_daemon):
    session = own_daemon.session()
    session.ended(session.start(["finish", "cancelled", tokens(100, 10)[2]]))
    session.call("session.handOver", provider="spare")
    session.run(spend(1))
    assert session.get()["usageLacks"] == {"cost": ["scripted"], "tokens": ["spare"]}
    assert usage(own_daemon)["total"]["withoutCost"] == ["scripted"]


@on_mock_clock
async def test_recent_start_is_exact_and_an_old_one_is_rounded_down(tmp_path, monkeypatch):
    now = 900_100
    monkeypatch.setattr(time, "time", lambda: now)
    async with daemon_in_memory(tmp_path) as daemon:
        line = await daemon.connect()
        id = (await line.call("session.create", provider="phantom", cwd="/"))["sessionId"]
        daemon.phantoms.improvisers[id] = lambda _: [["say", "."], ["spend", 1]]
        for now in (900_100, 900_200, 901_000, 1_000_000):  # noqa: B007
            await line.call("turn.start", sessionId=id, prompt=prompt("go"))
            await trio.sleep(1)
        costs = []
        for now in (1_000_001, 2_000_000):  # noqa: B007
            costs += (await line.call("usage.get", since=900_150))["total"]["costs"]
    assert [cost["amount"] for cost in costs] == [3, 4]


def test_limit_that_one_session_meets_holds_for_jobs_on_that_account_until_a_turn_completes(own_daemon):
    daemon, reset = own_daemon, round(time.time()) + 3600
    (person := daemon.session()).ended(person.start(*limit(reset)))
    daemon.stop()
    daemon.start()
    waiting = start(daemon, onLimit="wait")
    assert (waiting.wait("job.paused")["until"], prompts(waiting)) == (reset, [])
    handed_over = start(daemon, onLimit="spare")
    assert (ending(handed_over)[0], handed_over.get()["provider"]) == ("done", "spare")
    assert prompts(handed_over) == ["the task"]

    other_login = daemon.session(setEnv={"CLAUDE_CONFIG_DIR": "/other"})
    other_login.call("job.start", prompt=prompt("[]"), onLimit="wait")
    assert ending(other_login)[0] == "done"
    assert [plan["limitedUntil"] for plan in usage(daemon)["plans"]] == [reset, None]
    daemon.session().run(["say", "It works again."])
    assert ending(start(daemon, onLimit="wait"))[0] == "done"


def test_reserve_stops_jobs_but_no_person_until_its_window_resets(tmp_path):
    hook = f'[[hooks]]\non = "reserve"\nformat = "text"\ncommand = ["tee", "-a", "{tmp_path}/told"]'
    with Daemon(tmp_path, f'reserve = "20%"\n{hook}') as daemon:
        assert "unknown" in daemon.cli("usage").stdout
        reset = time.time() + 3600
        assert ending(start(daemon, [window(0.8, reset)]))[0] == "done"
        assert ending(start(daemon, [window(0.81, reset), ["await_cancel"]])) == ("failed", "reserve")
        until(
            lambda: (tmp_path / "told").exists() and "used 81% of its 5h" in (tmp_path / "told").read_text()
        )
        assert (ending(unsent := start(daemon)), prompts(unsent)) == (("failed", "reserve"), [])
        assert "81%" in daemon.cli("usage").stdout

        assert daemon.session().run(window(0.9, time.time() + 2), ["say", "mine"]) == "mine"
        assert (ending(waited := start(daemon, onLimit="wait"))[0], prompts(waited)) == ("done", ["the task"])
        assert usage(daemon)["plans"][0]["windows"] == []


@on_mock_clock
async def test_jobs_that_waited_start_one_at_a_time_oldest_first(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000 + trio.current_time())
    refused = [["fail", -32603, "Later", {"turnkeeper/reason": "usage_limit", "resetsAt": 2000}]]
    heard, ids = [], []

    def agent(number):
        def improvise(_):
            heard.append((number, round(time.time())))
            return refused if time.time() < 2000 else [["say", "."], ["sleep", [3, 60, 1][number]]]

        return improvise

    async with daemon_in_memory(tmp_path) as daemon:
        line = await daemon.connect()
        for number in range(3):
            ids.append((await line.call("session.create", provider="phantom", cwd="/"))["sessionId"])
            daemon.phantoms.improvisers[ids[-1]] = agent(number)
            await line.call("job.start", sessionId=ids[-1], prompt=prompt("go"), onLimit="wait")
            await trio.sleep(1)
        await trio.sleep(1100)
    assert heard == [(0, 1000), (0, 2000), (1, 2003), (2, 2013)]


def test_persons_prompt_during_a_job_is_not_charged_to_it(daemon):
    check = "test -e again || { touch again; until test -e proceed; do sleep 0.05; done; false; }"
    session = start(daemon, [spend(1)], [spend(50)], [spend(51)], until=check, maxCost=3)
    until((session.project.path / "again").exists)
    session.run("mine")
    session.project.proceed()
    assert ending(session) == ("done", "check_passed")
    assert session.wait("job.ended")["cost"]["amount"] == 2


def test_each_turn_is_held_to_what_is_left_even_with_no_daemon(own_daemon):
    second = [
        ["await_file", "proceed"],
        spend(2.5),
        ["say", "."],
        spend(3),
        ["await_cancel"],
        ["file", "stopped", ""],
    ]
    session = start(own_daemon, [spend(2)], second, until="false", maxCost=3)
    until(lambda: len(prompts(session)) == 2)
    own_daemon.kill()
    session.project.proceed()
    until((session.project.path / "stopped").exists)
    session = own_daemon.start().attach(session)
    assert ending(session) == ("exhausted", "max_cost") and len(prompts(session)) == 2


def call(number, command, result):
    content = [{"type": "content", "content": {"type": "text", "text": result}}]
    fields = {"toolCallId": str(number), "title": command, "status": "completed", "content": content}
    return ["update", {"sessionUpdate": "tool_call", **fields}, False]


@pytest.mark.parametrize(
    ("calls", "stopped"),
    [
        ([("make", "no")] * 10, True),
        ([("edit", "ok"), ("make", "no")] * 10, True),
        ([("make", "no")] * 9, False),
        ([("make", f"{n} left") for n in range(30)], False),
        ([step for n in range(15) for step in ((f"edit {n}", "ok"), ("make", "fine"))], False),
    ],
)
def test_jobs_turn_that_goes_round_in_a_circle_is_stopped(daemon, calls, stopped):
    steps = [call(number, *one) for number, one in enumerate(calls)]
    session = start(daemon, [*steps, *[["await_cancel"]] * stopped])
    assert ending(session)[0] == "done"
    assert ["same call 10 times" in heard for heard in prompts(session)[1:]] == [True] * stopped


def test_job_that_spends_its_turns_in_a_circle_says_so(daemon):
    session = start(daemon, [*(call(n, "make", "no") for n in range(10)), ["await_cancel"]], maxTurns=1)
    assert ending(session) == ("exhausted", "max_turns")
    assert "same call 10 times" in session.wait("job.ended")["message"]


def test_persons_turn_may_repeat_itself(daemon):
    assert daemon.session().run(*(call(n, "make", "no") for n in range(12)), ["say", "done"]) == "done"


def test_budget_that_would_not_hold_is_refused_with_those_that_would(tmp_path):
    with Daemon(tmp_path, f'{SPARE}preset = "gemini"') as daemon:
        for session, settings in (
            (daemon.session(provider="spare"), {}),
            (daemon.session(), {"onLimit": "spare"}),
        ):
            reason, message = refusal(session.call, "job.start", prompt=prompt("[]"), maxCost=1, **settings)
            assert reason == "invalid_params" and "spare" in message and "Use --max-tokens" in message
            session.call("job.start", prompt=prompt("[]"), maxTokens=1, **settings)


@pytest.mark.parametrize("setting", ["", "keep_awake = false"])
def test_machine_is_kept_awake_while_a_job_works(tmp_path, setting):
    (pids := tmp_path / "pids").touch()
    (program := tmp_path / "systemd-inhibit").write_text(f"#!/bin/sh\necho $$ >> {pids}\nexec sleep 600\n")
    program.chmod(0o755)

    def is_held():
        return any(alive(int(pid)) for pid in pids.read_text().split())

    daemon = Daemon(tmp_path / "daemon", f"[jobs]\n{setting}", {"DBUS_SYSTEM_BUS_ADDRESS": "unused"})
    daemon.env["PATH"] = f"{tmp_path}:{daemon.env['PATH']}"
    with daemon:
        session = start(
            daemon,
            [["await_file", "proceed"]],
            limit(time.time() + 7 * 24 * 3600),
            until="false",
            onLimit="wait",
        )
        start(daemon, after=[session.id])
        until(lambda: prompts(session))
        until(lambda: is_held() == (not setting))
        session.project.proceed()
        session.wait("job.paused")
        until(lambda: not is_held())
        assert bool(pids.read_text()) == (not setting)


def test_job_that_follows_another_meets_a_known_limit_only_when_its_time_comes(own_daemon):
    first = start(own_daemon, until="until test -e proceed; do sleep 0.05; done")
    first.wait("turn.ended")
    (person := own_daemon.session()).ended(person.start(*limit(time.time() + 3600)))
    second = start(own_daemon, after=[first.id], onLimit="spare")
    assert second.get()["job"]["state"] == "pending"
    first.project.proceed()
    assert (ending(second)[0], second.get()["provider"], prompts(second)) == ("done", "spare", ["the task"])


def test_provider_that_takes_over_gets_the_task_and_the_prompt_that_was_withheld(own_daemon):
    held = "until test -e proceed; do sleep 0.05; done"
    session = start(own_daemon, [], FIX, until=f"{held}; {CHECK}", onLimit="spare")
    session.wait("turn.ended")
    (person := own_daemon.session()).ended(person.start(*limit(time.time() + 3600)))
    session.project.proceed()
    assert ending(session)[0] == "done"
    _, heard = prompts(session)
    assert "the task\n\nThe task is not finished" in heard and "<output>\nmarzipan" in heard


def test_report_gives_each_job_its_own_provider_and_what_its_cost_lacks(own_daemon):
    session = start(own_daemon, [spend(1), ["say", "."]], [tokens(5, 1)], limit(), [spend(1), ["say", "."]])
    session.call("job.wait")
    session.call("session.handOver", provider="spare")
    for settings in ({}, {"onLimit": "scripted"}):
        session.call("job.wait", **session.call("job.start", prompt=prompt("more"), **settings))
    jobs = session.connection.call("job.report")["jobs"]
    assert [(job["provider"], job["cost"] and job["costLacks"]) for job in jobs] == [
        ("scripted", []),
        ("spare", None),
        ("scripted", ["spare"]),
    ]
    assert "USD without spare" in own_daemon.cli("report").stdout
