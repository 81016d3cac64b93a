"""The real supervisor, journal and ACP provider over in-memory agents that a test moves by hand.

With no threads and no real I/O, Trio's mock clock makes every deadline exact.
"""

import json
from collections import Counter
from contextlib import asynccontextmanager, closing

import pytest
import trio
import trio.testing

from support.agent import OPTIONS
from support.daemon import Events, prompt
from support.disk import Disk
from support.holders import Providers, TaskLauncher
from support.husk import Husk
from turnkeeper.daemon.config import Safeguards, Supervision
from turnkeeper.daemon.sessions.actor.process_slots import ProcessSlots
from turnkeeper.daemon.sessions.actor.resources import Resources
from turnkeeper.daemon.sessions.api import Sessions
from turnkeeper.daemon.sessions.supervisor import open_supervisor
from turnkeeper.protocol import methods
from turnkeeper.protocol.home import Home
from turnkeeper.providers.acp.provider import AcpProvider
from turnkeeper.providers.holder.messages import Configure
from turnkeeper.providers.holder.pool import open_holders
from turnkeeper.providers.interface import Command
from turnkeeper.providers.process.manager import session_of
from turnkeeper.providers.process.tree import Gone, Survived

settle = trio.testing.wait_all_tasks_blocked


def _run_on_mock_clock(test, **options):
    return trio.run(test, **options | {"clock": trio.testing.MockClock(autojump_threshold=0)})


on_mock_clock = pytest.mark.trio(run=_run_on_mock_clock)


class Puppet(Husk):
    """It answers the methods in `stage.automatic`, and leaves the rest to the test."""

    def __init__(self, stage, session, pid):
        super().__init__(session, pid)
        self.stage, self.heard, self.killable = stage, [], True

    async def spawn(self, command, cwd):
        assert not any(puppet.alive for puppet in self.stage.puppets if puppet.session == self.session)
        self.stage.puppets.append(self)
        self.stage.nursery.start_soon(self.listen, self._take)
        return self

    async def kill(self):
        await trio.sleep(self.stage.kill_seconds)
        if not self.killable:
            return Survived([self.pid])
        self.exit()
        return Gone(-9)

    async def _take(self, message):
        self.heard.append({**message, "at": trio.current_time()})
        if (result := self.stage.automatic.get(message.get("method"))) is not None:
            self.send(id=message["id"], result=result)

    def asked(self, method):
        return [message for message in self.heard if message.get("method") == method]

    def answers(self):
        return [message["result"]["outcome"] for message in self.heard if "result" in message]

    def reply(self, method, **result):
        self.send(id=self.asked(method)[-1]["id"], result=result)

    def refuse(self, method, code=-32603):
        self.send(id=self.asked(method)[-1]["id"], error={"code": code, "message": "no"})

    def finish(self, stop_reason="end_turn"):
        self.reply("session/prompt", stopReason=stop_reason)

    def update(self, name, /, **fields):
        self.send(
            method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": name, **fields}}
        )

    def say(self, text, **fields):
        self.update("agent_message_chunk", content={"type": "text", "text": text}, **fields)

    def tool(self, id="t", **fields):
        self.update("tool_call", **{"toolCallId": id, "title": "Run", "status": "in_progress", **fields})

    def ask(self, id="t", request=0):
        params = {"sessionId": "s", "toolCall": {"toolCallId": id}, "options": OPTIONS}
        self.send(id=request, method="session/request_permission", params=params)


class Stage:
    """One session to play with, and the trees that its puppets come from."""

    def __init__(self, nursery, cwd):
        self.nursery, self.cwd = nursery, str(cwd)
        self.puppets, self._trees, self.kill_seconds = [], {}, 0
        self.automatic = {
            "initialize": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}},
            "session/new": {"sessionId": "s"},
            "session/load": {},
        }

    def tree(self, name):
        return self._trees.setdefault(name, Puppet(self, session_of(name), 1000 + len(self._trees)))

    async def measure(self, leaders):
        return dict.fromkeys(leaders, (0, 0.0, []))

    @property
    def agent(self):
        return self.puppets[-1]

    @property
    def state(self):
        return self.supervisor.state(self.id)

    @property
    def events(self):
        found, more = Events(), True
        while more:
            page = self.journal.page(self.id, len(found))
            found += map(json.loads, page.bodies)
            more = page.more
        return found

    async def run_daemon(self, task_status):
        self._life, self._gone, settings, counters = (
            trio.CancelScope(),
            trio.Event(),
            self.settings,
            Counter(),
        )
        lease, slots = Configure(settings.orphan_timeout), ProcessSlots(settings.max_processes)
        with self._life:
            async with open_holders(self.launcher, self, lease, counters) as holders:
                shared = self.journal, self, holders, self.launcher.providers, settings, counters
                resources = Resources(*shared, Home.at(self.cwd), slots, self.safeguards)
                async with open_supervisor(resources) as self.supervisor:
                    self.sessions = Sessions(self.supervisor)
                    task_status.started()
                    await trio.sleep_forever()
        self._gone.set()

    async def kill_daemon(self):
        self._life.cancel()
        await self._gone.wait()
        await settle()

    async def start_daemon(self):
        await self.nursery.start(self.run_daemon)
        await settle()

    @property
    def holder(self):
        return list(self.launcher.holders.values())[-1]

    async def create(self, **params):
        self.id = await self.sessions.create(methods.SessionCreate("puppet", self.cwd, **params))

    def post(self, method, *arguments, **params):
        return self.supervisor.ask(self.id, method(self.id, *arguments, **params))

    async def call(self, method, *arguments, **params):
        result = await self.post(method, *arguments, **params).wait()
        await settle()
        return result

    async def start(self, text="go", **options):
        return await self.call(methods.TurnStart, prompt(text), **options)

    async def prompted(self, text="go"):
        """Start a turn, and wait until the agent has its prompt."""
        return await self.hears(await self.start(text))

    async def hears(self, turn):
        with trio.fail_after(3600):
            while self.state.heard_turn_id != turn:
                await self.journal.next_commit(self.id).wait()
        await settle()
        return turn

    async def ended(self, turn):
        with trio.fail_after(3600):
            event = await self.sessions.events.ending(self.id, turn)
        await settle()
        return event.to_json()


@asynccontextmanager
async def staged(folder, automatic=None, supervision=None, safeguards=None, **provider):
    """The grace window is 2 s, the start-up deadline 120 s, and the slow clocks are off."""
    settings = Supervision(**{"stall_after": 0, "idle_timeout": 0} | (supervision or {}))
    with closing((disk := Disk()).journal(folder / "journal.db")) as journal:
        async with trio.open_nursery() as nursery:
            stage = Stage(nursery, folder)
            stage.automatic |= automatic or {}
            providers = Providers(puppet=AcpProvider(Command(("puppet",), {}), "", **provider))
            stage.launcher, stage.journal, stage.disk = TaskLauncher(nursery, stage, providers), journal, disk
            stage.settings, stage.safeguards = settings, safeguards or Safeguards()
            await stage.start_daemon()
            await stage.create()
            yield stage
            nursery.cancel_scope.cancel()


def seconds_since(start):
    return round(trio.current_time() - start, 3)
