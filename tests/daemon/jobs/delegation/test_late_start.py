"""A daemon may die halfway through a `spawn`, which the bridge then repeats."""

import hashlib
import json

import trio

from support.puppets import on_mock_clock
from support.simulation import daemon_in_memory
from turnkeeper.daemon.jobs.starts import Caller, Spawn
from turnkeeper.daemon.store.delegation import Task


@on_mock_clock
async def test_child_whose_parent_was_stopped_meanwhile_is_stopped_too(tmp_path):
    async with daemon_in_memory(tmp_path) as daemon:
        line, tasks = await daemon.connect(), daemon.control.jobs.tasks
        parent = (await line.call("session.create", provider="phantom", cwd="/", delegate=True))["sessionId"]
        child = hashlib.sha256((key := f"{parent}:k").encode()).hexdigest()[:12]
        await tasks.tables.add(Task(key, parent, child, "stopping"), new_child=True)
        tasks.changed(parent)
        await trio.sleep(1)
        assert [task.state for task in tasks.tables.tasks(parent)] == ["kept"]

        request = Spawn(json.dumps([["sleep", 100]]))
        assert await daemon.control.delegation.starts.spawn(Caller(parent), "k", request) == child
        assert (await line.call("job.wait", sessionId=child))["outcome"] == "cancelled"
