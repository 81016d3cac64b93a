"""For the simulation: an agent that delegates, through the bridge's relay, and the audit of guarantee 13."""

import itertools
import json
import math
import re
from collections import Counter

import trio

from support.crowd import LOST
from support.daemon import prompt
from turnkeeper.daemon.mcp_bridge.relay import Relay

_ENDINGS = [[], [], [], [["exit"]], [["fail", -32603, "no"]], [["sleep", 8]]]


class ParentClient:
    def __init__(self, daemon, random):
        self.daemon, self.random, self.ids = daemon, random, itertools.count(1)
        self.replies, self.spawned, self.failures, self.waited_for = {}, [], 0, Counter()
        #: The latest results from `wait`, and the agent that had them. A real bridge dies with its agent.
        self.latest, self.agent, self.may_come_twice = [], None, set()

    async def add_session(self):
        self.id, self.client = await self.daemon.improvising_session(
            lambda random: [["sleep", random.random() * 3]], delegate=True
        )
        self.relay = Relay(
            "bridge",
            {"sessionId": self.id},
            self._take_reply,
            lambda line: self.outbox.send_nowait(line),
            trio.current_time,
        )
        self.daemon.nursery.start_soon(self._stay_connected)

    def _take_reply(self, line):
        reply = json.loads(line)
        self.replies.pop(reply["id"]).send_nowait(reply["result"].get("structuredContent"))

    async def _stay_connected(self):
        async def write(websocket, lines):
            async for line in lines:
                await websocket.send_message(line)

        while True:
            try:
                async with trio.open_nursery() as nursery:
                    websocket, _ = await self.daemon.dial(nursery, path="/mcp")
                    self.outbox, lines = trio.open_memory_channel(math.inf)
                    nursery.start_soon(write, websocket, lines)
                    if self.relay.receipts and self.agent not in self.daemon.phantoms.living:
                        self.may_come_twice.update(self.latest)
                    self.relay.connected()
                    while True:
                        self.relay.from_daemon(await websocket.get_message())
            except* LOST:
                self.relay.lost()
            await trio.sleep(0.1)

    async def _call(self, tool, **arguments):
        """None for a tool error."""
        self.replies[id := next(self.ids)], reply = trio.open_memory_channel(1)
        request = {"id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        self.relay.from_peer(json.dumps(request))
        return await reply.receive()

    async def _spawn(self):
        random = self.random
        script = [["sleep", random.random() * 2], ["say", "marzipan"], *random.choice(_ENDINGS)]
        if spawned := await self._call("spawn", prompt=json.dumps(script)):
            self.spawned.append(spawned["sessionId"])
        else:
            self.failures += 1

    async def _wait(self, seconds):
        """Returns whether every result has been given."""
        if (reply := await self._call("wait", timeout=seconds)) is None:
            return False
        for result in reply["results"]:
            assert result["outcome"] != "completed" or result["text"] == "marzipan", "13: the whole result"
            self.waited_for[result["sessionId"]] += 1
        if reply["results"]:
            self.latest = [result["sessionId"] for result in reply["results"]]
            self.agent = next((one for one in self.daemon.phantoms.living if one.session == self.id), None)
        return "unfinished" not in reply

    async def work(self):
        """Delegate for as long as there is trouble. Then stop all the work, and take what is still owed."""
        random, call = self.random, self.client.call
        while self.daemon.phantoms.unruly:
            method = random.choice(["turn.start", "job.start"])
            started = await call(
                method, prompt=prompt("Delegate."), key=f"k{next(self.ids)}", ifBusy="reject"
            )
            await self._spawn()
            if started and random.random() < 0.5:
                await call("turn.start", prompt=prompt("Deploy."), key=f"k{next(self.ids)}", ifCompleted=True)
            if random.random() < 0.4:
                await self._wait(random.choice([0, 1, 5]))
            elif random.random() < 0.15:
                await call("turn.cancel")
            await trio.sleep(random.random() * 5)
        while True:
            await trio.sleep(10)
            await self._require_progress()
            await call("turn.cancel", all=True)
            if await self._wait(10) and await self._wait(0):
                break
        listed = [child["sessionId"] for child in (await self._call("status"))["children"]]
        assert len(listed) <= len(self.spawned) + self.failures, "13: a retried spawn makes one child"
        for id in (self.id, *listed):
            await self.client.line.call("session.suspend", sessionId=id)

    async def _require_progress(self):
        """A parent that is `working` has a turn or a child at work, or soon will."""
        for _ in range(60):
            parent = await self.client.call("session.get")
            children = await self._call("status")
            at_work = children and any(child["state"] != "finished" for child in children["children"])
            if parent and (not parent["working"] or parent["turn"] or at_work):
                return
            await trio.sleep(0.5)
        raise AssertionError(f"12: nothing waits for ever, but {parent}")

    def audit(self, events):
        def children_in(texts):
            return Counter(id for text in texts for id in re.findall(r"your child (\w+) has ended", text))

        prompts = {e["turnId"]: e["prompt"][-1]["text"] for e in events if e["type"] == "turn.queued"}
        prompted = children_in(prompts[event["turnId"]] for event in events if event.get("delivered"))
        assert children_in(self.daemon.phantoms.prompts[self.id]) <= prompted, "13: no unrecorded result"
        given = prompted + self.waited_for
        repeated = [id for id, times in given.items() if times > 1 + (id in self.may_come_twice)]
        assert not repeated, f"13: once, but {prompted=} and {self.waited_for=}"
        assert given.keys() >= set(self.spawned), "13: every result reaches the parent"
        job_open = False
        for event in events:
            job_open = {"job.started": True, "job.ended": False}.get(event["type"], job_open)
            if event["type"] == "turn.queued" and event.get("author", {}).get("kind") == "child":
                assert ("jobId" in event) == job_open, "13: a result's turn is the open job's"
        deployed = sum(prompts[event["turnId"]] == "Deploy." for event in events if event.get("delivered"))
        return Counter(
            {
                "if completed": deployed,
                "result by wait": self.waited_for.total(),
                "result by prompt": prompted.total(),
            }
        )
