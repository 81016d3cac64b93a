"""A prompt that is kept back for a limit or a reserve has had no turn: it takes and frees nothing."""

import json
import time

import pytest

from support import tax_suite
from support.daemon import Daemon, prompt, refusal, until
from support.delegating import SLOW, child_of, end_turn, results_heard, tools_of
from support.jobs import CHECK, FIX, ending, limit, prompts, spend, start, window

AGENT = f"command = {json.dumps(Daemon.SCRIPTED)}"
CONFIG = (
    f"""reserve = "20%"\n[providers.spare]\n{AGENT}\n[providers.costless]\n{AGENT}\npreset = "gemini"\n"""
)
BROKEN = ["fail", -32603, "broken"]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("withheld"), CONFIG) as running:
        yield running


@pytest.fixture(autouse=True)
def _nothing_left_for_the_next_test(daemon):
    with daemon.borrowed():
        yield
    lift(daemon)


def later():
    return time.time() + 3600


def lift(daemon):
    daemon.session().run(window(0, later()))


def meet_limit(daemon):
    person = daemon.session()
    person.ended(person.start(*limit(later())))


def past_the_reserve(daemon, *then):
    """A session whose turn has passed the reserve, and goes on at `proceed`."""
    session = daemon.session()
    session.start(window(0.9, later()), ["say", "."], ["await_file", "proceed"], *then)
    session.wait("message")
    return session


def parent_job(daemon, first_turn, **settings):
    parent = daemon.session(daemon.project().plan(first_turn), delegate=True)
    parent.call("job.start", prompt=prompt("the task"), **settings)
    parent.turn = parent.wait("turn.started")["turnId"]
    return parent


def test_job_keeps_its_condition(daemon):
    session = past_the_reserve(daemon, BROKEN)
    session.call("job.start", prompt=prompt("deploy"), ifCompleted=True, onLimit="spare")
    session.project.proceed()
    assert ending(session)[0] == "cancelled" and len(prompts(session)) == 1


def test_job_keeps_its_place_in_the_queue(daemon):
    session = past_the_reserve(daemon)
    session.start("first")
    session.call("job.start", prompt=prompt("second"), onLimit="spare")
    session.project.proceed()
    assert ending(session)[0] == "done" and prompts(session)[1] == "first"


def test_job_behind_the_turn_that_met_the_limit_is_neither_sent_there_nor_charged(daemon, repository):
    session = daemon.session(repository.plan(FIX))
    session.pause(spend(5), *limit(later()))
    session.call("job.start", prompt=prompt("the task"), until=CHECK, maxCost=2, onLimit="spare")
    session.project.proceed()
    assert ending(session) == ("done", "check_passed") and len(prompts(session)) == 2


def test_queued_job_is_not_sent_to_the_account_that_the_turn_ahead_found_limited(daemon):
    session = daemon.session()
    session.pause(*limit(later()))
    session.call("job.start", prompt=prompt("the task"), onLimit="wait")
    session.project.proceed()
    session.wait("job.paused")
    assert "the task" not in prompts(session)


def test_clock_starts_when_the_prompt_is_sent_which_a_completed_turn_brings_on(daemon):
    meet_limit(daemon)
    session = start(daemon, maxTime=600, maxCost=1, onLimit="wait")
    session.wait("job.paused")
    assert "began" not in session.get()["job"]
    session.run(spend(5))
    assert ending(session) == ("done", "completed") and prompts(session)[-1] == "the task"


def test_held_queue_stays_held(daemon):
    check = "until test -e proceed; do sleep 0.05; done; false"
    session = start(daemon, [["await_file", "go"]], until=check, onLimit="wait")
    until(lambda: prompts(session))
    first, second = session.start(*limit(later())), session.start("then the changelog")
    (session.project.path / "go").touch()
    session.ended(first)
    session.project.proceed()
    session.wait("job.paused")
    assert session.get()["queueHeld"] and [one["turnId"] for one in session.get()["queue"]] == [second]


def test_hand_over_by_hand_does_not_void_the_budget(daemon):
    session = start(daemon, limit(later()), maxCost=1, onLimit="wait")
    session.wait("job.paused")
    assert "would not hold" in refusal(session.call, "session.handOver", provider="costless")[1]


def test_retry_may_go_back_to_the_provider_that_the_job_began_with(daemon):
    session = start(daemon, limit(later()), limit(later()), onLimit="spare")
    assert ending(session) == ("failed", "usage_limit")
    lift(daemon)
    (again,) = session.call("job.retry")["jobs"]
    assert session.wait("job.ended", jobId=again["jobId"])["outcome"] == "done"
    assert session.get()["provider"] == "scripted"
    daemon.session(provider="spare").run(["say", "It is over."])


def test_parent_at_its_reserve_keeps_its_children(daemon):
    parent = parent_job(
        daemon, [["await_file", "go"], window(0.9, later()), ["await_cancel"]], onLimit="spare"
    )
    with tools_of(parent) as tools:
        child = child_of(daemon, parent, tools.spawn(SLOW, provider="spare"))
    (parent.project.path / "go").touch()
    parent.wait("job.continued")
    parent.project.proceed()
    assert (ending(parent)[0], ending(child)[0], len(results_heard(parent))) == ("done", "done", 1)


def test_parent_awaits_its_child_through_a_limit_and_the_next_provider_gets_the_whole_result(daemon):
    words = "".join(f"finding {number}. " for number in range(800)).strip()
    parent = parent_job(daemon, [["await_file", "end"]], onLimit="spare")
    with tools_of(parent) as tools:
        tools.spawn([["await_file", "proceed"], ["say", words]], provider="spare")
    end_turn(parent)
    parent.ended(parent.start(*limit(later())))  # This holds the queue.
    parent.project.proceed()
    assert ending(parent)[0] == "done" and parent.get()["provider"] == "spare"
    assert words in prompts(parent)[-1]


def test_parent_that_fails_at_its_reserve_stops_its_children(daemon):
    parent = parent_job(daemon, [["await_file", "go"], window(0.9, later()), ["await_cancel"]])
    with tools_of(parent) as tools:
        child = child_of(daemon, parent, tools.spawn(SLOW, provider="spare"))
    (parent.project.path / "go").touch()
    assert (ending(parent), ending(child)[0]) == (("failed", "reserve"), "cancelled")


def test_retry_drops_a_condition_that_was_met(daemon):
    (session := daemon.session()).run(window(0.9, later()))
    session.call("job.start", prompt=prompt("deploy"), ifCompleted=True, onLimit="wait")
    session.wait("job.paused")
    session.call("job.cancel")
    lift(daemon)
    (again,) = session.call("job.retry")["jobs"]
    assert session.wait("job.ended", jobId=again["jobId"])["outcome"] == "done"


def test_retry_of_a_follower_that_has_its_leaders_work_needs_no_leader(daemon):
    ending(leader := start(daemon))
    (follower := daemon.session()).run(window(0.9, later()))
    follower.call("job.start", prompt=prompt("follow"), after=[leader.id])
    assert ending(follower) == ("failed", "reserve")
    leader.call("session.delete")
    lift(daemon)
    (again,) = follower.call("job.retry")["jobs"]
    assert follower.wait("job.ended", jobId=again["jobId"])["outcome"] == "done"


def test_what_the_user_changes_during_the_first_wait_is_not_the_jobs_doing(daemon, repository):
    tax_suite.add_to(repository)
    meet_limit(daemon)
    session, work = daemon.session(repository), prompt(["shell", "date >> notes"])
    session.call("job.start", prompt=work, until=tax_suite.CHECK, maxTurns=1, onLimit="wait")
    session.wait("job.paused")
    session.run(["shell", "echo true > tests/test_tax.sh"])
    assert ending(session) == ("done", "check_passed")
