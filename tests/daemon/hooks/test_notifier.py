import json
import sqlite3
from contextlib import closing

import pytest

from support.daemon import Daemon, Project, alive, prompt, until
from support.puppets import on_mock_clock, staged
from support.webhook import webhook
from turnkeeper.daemon import config
from turnkeeper.daemon.hooks import notifier
from turnkeeper.daemon.hooks.hook import TRIGGERS, Hook
from turnkeeper.daemon.system.config_file import BadConfig
from turnkeeper.providers.interface import Command


def test_command_gets_each_occasion_once_as_json_and_text_stays_text(tmp_path):
    log = Project(tmp_path / "log folder")
    script = f'cat >> "{log.path}/events"; printf "%s\\n" "$TURNKEEPER_SUMMARY" >> "{log.path}/summaries"'
    with Daemon(
        tmp_path,
        f"[[hooks]]\non = {json.dumps(TRIGGERS)}\ncommand = {json.dumps(['sh', '-c', script])}",
        cancel_grace=0.2,
        stall_after=0.5,
    ) as daemon:
        session = daemon.session(title="$(touch pwned)\n\x1b[2J")
        turn = session.start(["ask", "`x`"], ["hang"])
        session.answer(session.wait("approval.requested"), "deny")
        session.wait("notice", code="stall")
        session.cancel(turn)
        session.ended(session.start(["exit", 1]))
        session.run("fine")
        until(lambda: any(message["on"] == "turn_ended" for message in log.trace("events")))
    messages = log.trace("events")
    assert [m["on"] for m in messages if m["on"] != "stall"] == [
        "approval",
        "forced",
        "turn_failed",
        "turn_ended",
    ]
    assert "stall" in [m["on"] for m in messages] and all(m["event"] in session.events for m in messages)
    assert "$(touch pwned) [2J: waits for approval: `x`\n" in (log.path / "summaries").read_text()


def test_hook_that_hangs_or_fails_slows_nothing_and_is_killed_with_its_children(tmp_path):
    traces = Project(tmp_path / "traces")
    hooks = f"""
        [[hooks]]
        on = "turn_ended"
        command = ['sh', '-c', 'setsid sleep 300 & echo $! >> {traces.path}/strays; wait']
        timeout = "1h"
        [[hooks]]
        on = "turn_ended"
        command = "sleep 300"
        timeout = 0.05
        [[hooks]]
        on = "turn_ended"
        command = "no-such-program"
    """
    with Daemon(tmp_path, hooks) as daemon:
        session = daemon.session()
        assert [session.run(str(number)) for number in range(3)] == ["<0>", "<1>", "<2>"]
        until(
            lambda: (
                traces.trace("strays") and "stopped after 0.05 s" in daemon.log and "not found" in daemon.log
            )
        )
    assert not any(map(alive, traces.trace("strays")))


def test_hung_agent_at_its_time_limit_is_a_failure_and_a_hooks_key_stays_out_of_the_log(tmp_path):
    hook = """
        [[hooks]]
        on = "turn_failed"
        command = ['sh', '-c', 'echo "sent $NTFY_TOKEN" >&2; false']
        env = { NTFY_TOKEN = "tk_0123456789" }
    """
    with Daemon(tmp_path, hook, turn_timeout=0.1, cancel_grace=0.1) as daemon:
        daemon.session().start(["hang"])
        until(lambda: "sent [redacted]" in daemon.log)


def test_url_gets_text_and_headers_and_neither_follows_a_redirect_nor_reaches_the_log(tmp_path):
    with webhook(status=307) as server:
        hook = f"""
            [[hooks]]
            on = "turn_ended"
            url = "{server.url}/s3cret"
            format = "text"
            headers = {{ Authorization = "Bearer k" }}
        """
        with Daemon(tmp_path, hook) as daemon:
            (session := daemon.session(title="Überprüfung")).run("hi")
            link = f"http{daemon.url.removeprefix('ws')}/#session={session.id}"
            until(lambda: "HTTP 307" in daemon.log)
        ((path, headers, body),) = server.requests
        assert (path, headers["Authorization"], body) == (
            "/s3cret",
            "Bearer k",
            "Überprüfung: turn completed\n",
        )
        assert "s3cret" not in daemon.log and headers["Click"] == link


@pytest.mark.parametrize(
    ("hook", "complaint"),
    [
        ('command = "x"\non = ["turn_end"]', "not one of"),
        ('command = "x"\nurl = "http://localhost"', "two hooks"),
        ('url = "file:///etc/passwd"', "an address like"),
        ('url = "http://localhost"\nheaders = {A = "b\\r\\nC: d"}', "printable ASCII"),
        ('on = "stall"', "must name a program"),
    ],
)
def test_bad_hook(tmp_path, hook, complaint):
    (tmp_path / "config.toml").write_text(f"[[hooks]]\n{hook}")
    with pytest.raises(BadConfig, match=complaint):
        config.load_file(tmp_path / "config.toml")


@on_mock_clock
async def test_bug_in_a_hook_is_logged_and_ends_nothing(tmp_path, monkeypatch, caplog):
    async def run(trees, command, *_):
        ran.append(command.env["TURNKEEPER_SUMMARY"])
        raise RuntimeError("a bug")

    ran, hook = [], Hook("Hook 1", TRIGGERS, Command(("hook",), {}), 1)
    monkeypatch.setattr(notifier.run_program, "run", run)
    async with staged(tmp_path, safeguards=config.Safeguards(hooks=[hook])) as stage:
        for _ in range(2):
            turn = await stage.prompted()
            stage.agent.finish()
            assert (await stage.ended(turn))["outcome"] == "completed"
    assert len(ran) == caplog.text.count("Hook 1 failed") == 2


def test_webhook_on_loopback_does_not_go_through_a_proxy(tmp_path):
    with webhook() as proxy, webhook() as server:
        urls = server.url, server.url.replace("127.0.0.1", "localhost")
        config = "".join(f'[[hooks]]\non = ["turn_ended"]\nurl = "{url}"\n' for url in urls)
        with Daemon(tmp_path, config, {"HTTP_PROXY": proxy.url}) as daemon:
            daemon.session().run("hello")
            until(lambda: len(proxy.requests + server.requests) == 2)
    assert not proxy.requests


def test_by_default_a_hook_runs_only_when_a_person_is_needed_or_a_job_ends(tmp_path):
    with webhook() as server, Daemon(tmp_path, f'[[hooks]]\nurl = "{server.url}"', max_processes=1) as daemon:
        (first := daemon.session()).run("an ordinary turn")
        first.pause()
        second = daemon.session(deferIfCrowded=True)
        second.project.plan([["exit", 1]], [["say", "done"]])
        second.call("job.start", prompt=prompt("work"), onCrash="continue")
        second.wait("notice", code="crowded")
        first.project.proceed()
        second.wait("job.ended", outcome="done")
        first.answer(
            first.wait("approval.requested", turnId=(turn := first.start(["ask"], ["exit", 1]))), "deny"
        )
        first.ended(turn)
        until(lambda: len(server.requests) >= 3)
    assert [json.loads(body)["on"] for _, _, body in server.requests] == [
        "job_ended",
        "approval",
        "turn_failed",
    ]


def test_ending_is_delivered_through_a_failing_endpoint_and_a_crash(tmp_path):
    with webhook(status=503) as server, Daemon(tmp_path, f'[[hooks]]\nurl = "{server.url}"') as daemon:
        (session := daemon.session()).call("job.start", prompt=prompt("work"), until="true")
        until(lambda: len(server.requests) >= 2)
        daemon.kill()
        server.status, failed = 204, len(server.requests)
        daemon.start()
        until(lambda: server.requests[failed:])
        message = json.loads(server.requests[-1][2])
        assert message["on"] == "job_ended" and message["link"].endswith(f"/#session={session.id}")
        with closing(sqlite3.connect(f"file:{daemon.home}/journal.db?mode=ro", uri=True)) as journal:
            until(lambda: not journal.execute("SELECT * FROM outbox").fetchall())


def test_hooks_with_one_url_are_each_tried_again(tmp_path):
    with webhook(status=503) as server:
        hooks = "".join(f'[[hooks]]\nurl = "{server.url}"\nheaders = {{ To = "{name}" }}\n' for name in "ab")
        with Daemon(tmp_path, hooks) as daemon:
            daemon.session().call("job.start", prompt=prompt("work"), until="true")
            until(
                lambda: all([headers["To"] for _, headers, _ in server.requests].count(to) > 1 for to in "ab")
            )
