"""When a job tries again, and on which provider."""

import time

import trio
from attrs import evolve

from support.daemon import prompt
from support.puppets import on_mock_clock
from support.simulation import daemon_in_memory
from turnkeeper.daemon.jobs.limits import limit_after, next_provider
from turnkeeper.daemon.jobs.values import Limit
from turnkeeper.protocol.errors import Problem
from turnkeeper.protocol.jobs import Job


def test_wait_with_no_reset_time_doubles_to_half_an_hour():
    limit, waits = None, []
    for _ in range(7):
        waits.append((limit := limit_after(Problem("usage_limit", ""), limit, 0, 60)).until)
    assert waits == [60, 120, 240, 480, 960, 1800, 1800]


def test_reset_time_in_the_past_is_no_reason_to_spin():
    assert limit_after(Problem("usage_limit", "", resets_at=5), None, 10, 60).until == 70


def test_first_free_provider_is_taken_or_else_the_one_that_is_free_soonest():
    job = Job(job_id="j", state="running", started=0, turns=1, on_limit="b,c,wait")
    limits = {"a": Limit(50, 1), "b": Limit(None, 1)}
    assert next_provider(job, limits, 10) == ("c", 10)
    assert next_provider(job, limits := limits | {"c": Limit(90, 1)}, 10) == ("a", 50)
    assert next_provider(evolve(job, on_limit="b,c"), limits, 10) is None


@on_mock_clock
async def test_wait_ends_on_time_though_the_machine_slept(tmp_path, monkeypatch):
    slept = 0
    monkeypatch.setattr(time, "time", lambda: 1000 + trio.current_time() + slept)
    async with daemon_in_memory(tmp_path) as daemon:
        line = await daemon.connect()
        id = (await line.call("session.create", provider="phantom", cwd="/"))["sessionId"]
        reset = {"turnkeeper/reason": "usage_limit", "resetsAt": 30_000}
        scripts = iter([[["fail", -32603, "Later", reset]], [["say", "."]]])
        daemon.phantoms.improvisers[id] = lambda _: next(scripts)
        await line.call("job.start", sessionId=id, prompt=prompt("go"), onLimit="wait")
        await trio.sleep(5)
        assert (await line.call("session.get", sessionId=id))["job"]["resumesAt"] == 30_000
        slept = 30_000
        with trio.fail_after(15):
            assert (await line.call("job.wait", sessionId=id))["outcome"] == "done"
