"""Jobs that meet other prompts, missing providers and restarts."""

import re
import shlex

import pytest

from support.daemon import Daemon, prompt, until
from support.jobs import CHECK, FIX, ending, limit, prompts, spend, start


def test_job_is_not_charged_for_the_turn_ahead_of_it(daemon):
    session = daemon.session()
    session.start(["await_file", "proceed"], spend(5))
    session.call("job.start", prompt=prompt(spend(5.5)), until="false", maxCost=0.5)
    session.project.proceed()
    assert session.wait("job.ended")["message"] == "It has cost 0.5, and its budget is 0.5."


def test_check_with_a_syntax_error_fails_the_job_at_once(daemon):
    session = start(daemon, until='test -e "fixed')
    assert ending(session) == ("failed", "check_unusable") and prompts(session) == ["the task"]


def test_interrupting_prompt_ends_a_job_that_is_checking(daemon):
    session = start(daemon, until="touch checking; sleep 300")
    until((session.project.path / "checking").exists)
    session.call("turn.start", prompt=prompt(), ifBusy="interrupt")
    assert ending(session) == ("cancelled", "stopped")


def test_conditional_prompt_does_not_release_the_queue_during_a_wait(daemon):
    session = start(daemon, [["await_file", "proceed"], *limit(4102444800)], onLimit="wait")
    session.start()
    session.project.proceed()
    session.wait("job.paused")
    session.call("turn.start", prompt=prompt(), ifCompleted=True)
    assert (now := session.get())["queueHeld"] and len(now["queue"]) == 2


def test_fallback_that_has_gone_is_passed_over(tmp_path):
    (program := tmp_path / "agent").write_text(f"#!/bin/sh\nexec {shlex.join(Daemon.SCRIPTED)}\n")
    program.chmod(0o700)
    with Daemon(tmp_path, f'[providers.gone]\ncommand = ["{program}"]') as daemon:
        session = start(daemon, [["await_file", "proceed"], *limit(4102444800)], onLimit="gone,wait")
        program.unlink()
        session.project.proceed()
        assert session.wait("job.paused")["until"] == 4102444800


@pytest.mark.slow
def test_check_that_never_outlives_a_daemon_fails_the_job(own_daemon):
    session = start(own_daemon, until="touch checking; sleep 300")
    for _ in range(5):
        until((mark := session.project.path / "checking").exists)
        mark.unlink()
        own_daemon.kill()
        session = own_daemon.start().attach(session)
    assert ending(session) == ("failed", "interrupted")


def test_job_shows_the_numbers_that_undo_takes(daemon):
    session = daemon.session(project=daemon.project().plan([], limit(), [], FIX))
    session.run("before the job")
    done = daemon.cli("send", "--until", CHECK, "--max-turns", "2", "--on-limit", "wait", session.id, "go")
    assert re.findall(r"turn \d.*?(?=[,.(])", done.stderr) == [
        "turn 2 of 3",
        "turn 3 of 4 ",
        "turn 4 of 4 ",
        "turn 4",
    ]


def test_job_that_interrupts_is_numbered_ahead_of_the_queue(daemon):
    session = daemon.session()
    session.pause()
    session.start("queued")
    session.call("job.start", prompt=prompt("go"), ifBusy="interrupt")
    assert session.wait("job.started")["otherTurns"] == 1
    assert ending(session)[0] == "done" and session.get()["job"]["otherTurns"] == 1
