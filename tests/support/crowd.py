"""Clients that prompt, approve and cancel at random, and retry and reconnect as a careful client would.

The simulation and the soak test share them. They write down all that they are told, for the auditor.
"""

import itertools
import json
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress

import trio
import trio_websocket

from support.daemon import Failed, prompt

LOST = (trio_websocket.ConnectionClosed, trio_websocket.HandshakeError, trio.BrokenResourceError, OSError)
#: Refusals that a client may meet while things are going wrong. Any other is a fault.
PASSING = ("storage_failed", "busy", "start_failed", "process_stuck", "agent_exited")
_IF_BUSY = ("queue", "reject", "reject", "interrupt", "steer", "steer", "steer")


class Line:
    """One connection."""

    def __init__(self, websocket, on_events):
        self.websocket, self.on_events = websocket, on_events
        self.ids, self.replies, self.closed = itertools.count(), {}, False

    async def read(self):
        try:
            with suppress(*LOST):
                while True:
                    message = json.loads(await self.websocket.get_message())
                    if message.get("method") == "session.events":
                        self.on_events(message["params"]["events"])
                    elif waiting := self.replies.pop(message.get("id"), None):
                        waiting.send_nowait(message)
        finally:
            self.closed = True
            for waiting in self.replies.values():
                waiting.close()

    async def call(self, method, **params):
        if self.closed:
            raise ConnectionError
        id = next(self.ids)
        self.replies[id], replies = trio.open_memory_channel(1)
        await self.websocket.send_message(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        )
        async for reply in replies:
            if "error" in reply:
                raise Failed(reply["error"])
            return reply["result"]
        raise ConnectionError


class Testimony:
    """What the clients of one session were told."""

    def __init__(self, id, cwd):
        self.id, self.cwd = id, cwd
        #: One list of events for each client.
        self.seen = []
        #: By key: the script, and every turn id that came back for it.
        self.scripts, self.turn_ids = {}, defaultdict(set)
        #: By key: each value of `steered` that came back for it.
        self.steered = defaultdict(set)
        #: By approval: the options that were accepted, and how often one was called the first.
        self.accepted, self.firsts = defaultdict(set), Counter()
        #: By key: how many of its sendings were not refused, those whose fate is unknown included.
        self.unrefused = Counter()
        self.usable = False


def script(random, key):
    """Each word that an agent says is unique, so that a repeat can be told from anything else."""
    numbers = itertools.count()

    def words(most):
        return [["say", f"{key}.{next(numbers)},"] for _ in range(random.randint(1, most))]

    middle = random.choice(
        [
            [],
            [["sleep", random.random()]],
            [["ask", key]],
            [["ask", key]],
            [["tool"]],
            [["tool"], ["await_cancel"]],
            [["stray", "own session"], ["tool"], ["hang"]],
            [["ask", key], ["exit", 1]],
            [["write", "not JSON\n"], ["fail", -32603, "overloaded"]],
            # It confirms the cancel, and carries on.
            [["await_cancel"], ["finish", "cancelled"], ["babble", key]],
        ]
    )
    return words(4) + middle + ([] if middle and middle[-1][0] == "fail" else words(2))


class Client:
    def __init__(self, testimony, dial, random, pause):
        """`dial(nursery)` gives a WebSocket and a way to yank its cable. `pause` is its longest wait."""
        self.testimony, self.dial, self.random, self.pause = testimony, dial, random, pause
        self.events, self.line, self.yank = [], None, None
        self.name = f"c{len(testimony.seen)}"
        testimony.seen.append(self.events)

    async def stay_connected(self):
        while True:
            try:
                async with trio.open_nursery() as nursery:
                    websocket, self.yank = await self.dial(nursery)
                    line = Line(websocket, self.events.extend)
                    nursery.start_soon(self._subscribe, line)
                    await line.read()
                    nursery.cancel_scope.cancel()
            except* LOST:
                pass
            finally:
                if self.yank:
                    self.yank()
                self.line = self.yank = None
            await trio.sleep(self.random.random() * self.pause)

    async def _subscribe(self, line):
        after = self.events[-1]["seq"] if self.events else 0
        await line.call("session.subscribe", sessionId=self.testimony.id, after=after)
        self.line = line

    async def call(self, method, **params):
        """Sends it until it is answered. None if it is refused for a passing reason."""
        while True:
            try:
                if self.line:
                    self.testimony.unrefused[params.get("key")] += 1
                    return await self.line.call(method, sessionId=self.testimony.id, **params)
            except LOST:
                pass
            except Failed as refusal:
                if refusal.data["reason"] not in (*PASSING, "already_resolved"):
                    raise
                self.testimony.unrefused[params.get("key")] -= 1
                return None
            await trio.sleep(self.pause / 10)

    async def start(self, key, **options):
        testimony = self.testimony
        if started := await self.call(
            "turn.start", prompt=prompt(*testimony.scripts[key]), key=key, **options
        ):
            testimony.turn_ids[key].add(started["turnId"])
            if "steered" in started:
                testimony.steered[key].add(started["steered"])
            return started["turnId"]
        return None

    async def answer(self, approval):
        option = self.random.choice(["allow", "allow", "deny"])
        if answered := await self.call("approval.answer", approvalId=approval, optionId=option):
            self.testimony.accepted[approval].add(option)
            self.testimony.firsts[approval] += not answered["duplicate"]

    async def act(self):
        random, testimony = self.random, self.testimony
        await trio.sleep(random.random() ** 2 * self.pause)
        recent = self.events[-30:]
        approvals = [event["approvalId"] for event in recent if event["type"] == "approval.requested"]
        turns = [event["turnId"] for event in recent if "turnId" in event]
        match random.choice("pppppraaaacccsy"):
            case "p":
                key = f"{self.name}k{len(testimony.scripts)}"
                testimony.scripts[key] = script(random, key)
                await self.start(key, ifBusy=random.choice(_IF_BUSY))
            case "r" if testimony.scripts:
                await self.start(random.choice(list(testimony.scripts)[-random.choice([2, 99]) :]))
            case "a" if approvals:
                await self.answer(random.choice(approvals[-2:]))
            case "c":
                named = {"turnId": random.choice(turns)} if turns and random.random() < 0.5 else {}
                await self.call(
                    "turn.cancel", all=random.random() < 0.2, force=random.random() < 0.1, **named
                )
            case "s":
                await self.call("session.suspend")
            case "y" if self.yank:
                self.yank()

    async def prove_usable(self):
        """Once the trouble is over, Stop frees the session and the next prompt runs."""
        for _ in range(2):  # The first may end a process whose loss the daemon has yet to hear of.
            await self.call("turn.cancel", all=True, force=True)
        key = f"last{len(self.testimony.scripts)}"
        self.testimony.scripts[key] = [["say", f"{key}.0,"]]
        if turn := await self.start(key, ifBusy="reject"):
            self.testimony.usable = (await self.call("turn.wait", turnId=turn))["outcome"] == "completed"
        await self.call("session.suspend")

    async def catch_up(self):
        while len(self.events) < (await self.call("session.get"))["lastSeq"]:  # noqa: ASYNC110
            await trio.sleep(self.pause / 10)


class Crowd:
    def __init__(self, nursery, dial, random, pause):
        self.nursery, self.dial, self.random, self.pause = nursery, dial, random, pause
        self.testimonies, self.clients = [], []

    async def add_session(self, provider, cwd):
        async with trio.open_nursery() as nursery:
            websocket, yank = await self.dial(nursery)
            nursery.start_soon((line := Line(websocket, None)).read)
            created = await line.call("session.create", provider=provider, cwd=cwd)
            nursery.cancel_scope.cancel()
        yank()
        self.testimonies.append(testimony := Testimony(created["sessionId"], cwd))
        for _ in range(2):
            self.clients.append(Client(testimony, self.dial, self.random, self.pause))
            self.nursery.start_soon(self.clients[-1].stay_connected)

    @asynccontextmanager
    async def busy(self):
        """They act for the length of the block, and then each finishes the call that it is making."""
        going = True

        async def keep_acting(client):
            while going:
                await client.act()

        async with trio.open_nursery() as nursery:
            for client in self.clients:
                nursery.start_soon(keep_acting, client)
            yield
            going = False

    async def wind_down(self):
        for clients, step in (self.clients[::2], Client.prove_usable), (self.clients, Client.catch_up):
            async with trio.open_nursery() as nursery:
                for client in clients:
                    nursery.start_soon(step, client)
