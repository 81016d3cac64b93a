"""What counts towards a job's `maxTime`."""

import time

import trio

from support.daemon import prompt
from support.puppets import on_mock_clock
from support.simulation import daemon_in_memory


async def new_session(line):
    return (await line.call("session.create", provider="phantom", cwd="/", deferIfCrowded=True))["sessionId"]


@on_mock_clock
async def test_time_does_not_run_while_the_job_waits_for_its_first_process(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", trio.current_time)
    async with daemon_in_memory(tmp_path, max_processes=1) as daemon:
        line = await daemon.connect()
        await line.call("turn.start", sessionId=await new_session(line), prompt=prompt(["sleep", 100]))
        id = await new_session(line)
        await line.call("job.start", sessionId=id, prompt=prompt(["sleep", 5]), maxTime=10)
        ended = await line.call("job.wait", sessionId=id)
        assert ended["outcome"] == "done" and ended["time"] > 100


@on_mock_clock
async def test_clock_that_is_set_back_gives_no_more_time(tmp_path, monkeypatch):
    offset = 5000
    monkeypatch.setattr(time, "time", lambda: offset + trio.current_time())
    async with daemon_in_memory(tmp_path) as daemon:
        line = await daemon.connect()
        id = await new_session(line)
        await line.call("job.start", sessionId=id, prompt=prompt(["sleep", 900]), maxTime=60)
        await trio.sleep(20)
        offset -= 3600
        with trio.fail_after(60):
            assert (await line.call("job.wait", sessionId=id))["reason"] == "max_time"
