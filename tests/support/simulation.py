"""The whole daemon, from the WebSocket handshake to SQLite, with no thread, socket or process.

Agents, cables and the disk's delays and failures all come from one seeded generator, as does the order
in which Trio runs tasks. So a seed is enough to repeat a run exactly.
"""

import logging.handlers
import os
import random as randomness
import socket
import sys
from collections import Counter
from contextlib import asynccontextmanager, closing, contextmanager
from types import SimpleNamespace
from unittest import mock

import trio
import trio.testing
import trio_websocket

from support.auditor import audit, journal_of
from support.crowd import Client, Crowd, Line, Testimony
from support.disk import Disk
from support.holders import Providers, TaskLauncher
from support.job_client import JobClient, PhantomFiles
from support.parent_client import ParentClient
from support.phantoms import Phantoms
from support.troubles import LEASE, Troubles
from turnkeeper.daemon import config
from turnkeeper.daemon.app import assemble
from turnkeeper.daemon.server.auth.access import Access
from turnkeeper.daemon.server.auth.browsers import Browsers
from turnkeeper.daemon.server.listener import Listener
from turnkeeper.daemon.sessions.actor.process_slots import ProcessSlots
from turnkeeper.daemon.sessions.actor.resources import Resources
from turnkeeper.daemon.sessions.supervisor import open_supervisor
from turnkeeper.protocol.home import Home
from turnkeeper.providers.acp.provider import AcpProvider
from turnkeeper.providers.holder.client import LINGER_SECONDS
from turnkeeper.providers.holder.pool import open_holders
from turnkeeper.providers.interface import Command

#: In memory where there is such a place, since syncing would take most of the time.
SCRATCH = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


@contextmanager
def no_bugs():
    """The daemon contains its own bugs, so a test has to look in the log for them."""
    handler, logger = logging.handlers.BufferingHandler(10**6), logging.getLogger("turnkeeper")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    if bugs := [record.exc_info[1] for record in handler.buffer if record.exc_info]:
        raise bugs[0]


class Cable(trio.abc.HalfCloseableStream):
    """One end of something that passes for a TCP connection."""

    socket = SimpleNamespace(family=socket.AF_INET)

    def __init__(self, stream):
        self._stream, self._cut = stream, False

    def cut(self):
        """As when a laptop sleeps: nothing more goes out, and the other end is not told."""
        self._cut = True

    def yank(self):
        self._stream.send_stream.close()
        self._stream.receive_stream.close()

    async def send_all(self, data):
        await self._stream.send_all(b"" if self._cut else data)

    async def receive_some(self, max_bytes=None):
        return await self._stream.receive_some(max_bytes)

    async def wait_send_all_might_not_block(self):
        await self._stream.wait_send_all_might_not_block()

    async def send_eof(self):
        await self._stream.send_eof()

    async def aclose(self):
        await self._stream.aclose()


class UnevenDisk(Disk):
    def __init__(self, random):
        super().__init__()
        self.random = random

    async def offload(self, function, *arguments):
        await trio.sleep(self.random.random() * 0.005)
        result = function(*arguments)
        await trio.sleep(self.random.random() * 0.005)  # Time to die in, with a commit that nobody knows of.
        return result


class InMemoryDaemon:
    def __init__(self, folder, nursery, random, **supervision):
        self.home, self.nursery, self.random = Home.at(folder), nursery, random
        self.home.sessions.mkdir(parents=True, exist_ok=True)
        self.phantoms = Phantoms(nursery, random)
        providers = Providers.fromkeys(["phantom", "spare"], AcpProvider(Command((sys.executable,), {}), ""))
        server = config.Server("127.0.0.1", 1, frozenset())
        self.settings = config.Config(
            server, config.Supervision(**supervision), providers, jobs=config.JobTimes(1, 3)
        )
        self.launcher = TaskLauncher(nursery, self.phantoms, providers)
        self.disk = UnevenDisk(random)
        self._connections = None

    async def run(self, task_status):
        """Cancelling `life` is `kill -9`."""
        settings, self.life, self.gone = self.settings, trio.CancelScope(), trio.Event()
        self.control = None
        counters, lease = Counter(), config.for_holders(self.home, settings)
        with closing(self.disk.journal(self.home.journal)) as journal, self.life:
            async with open_holders(self.launcher, self.phantoms, lease, counters) as holders:
                shared = journal, self.phantoms, holders, settings.providers, settings.supervision, counters
                slots = ProcessSlots(settings.supervision.max_processes)
                await self._serve(Resources(*shared, self.home, slots), task_status)
            if not self.control.keeps_agents:
                await self.launcher.sweep()
        self.gone.set()
        if self.control is None:
            task_status.started()  # It was killed as it started.

    async def _serve(self, resources, task_status):
        async with open_supervisor(resources) as supervisor, trio.open_nursery() as self._connections:
            access = Access("token", self.settings.server, "127.0.0.1", 1, Browsers(self.home, "token"))
            self.supervisor = supervisor
            self.control = assemble(self.home, self.settings, supervisor, access)
            self.control.jobs.files = PhantomFiles(
                self.control.sessions, lambda: self.settings.jobs, self.random
            )
            self._listener = Listener(self.control, None)
            self._connections.start_soon(self.control.jobs.run, self.control.stopping)
            task_status.started()
            try:
                await self.control.stopping.wait()
                await supervisor.shut_down(for_a_successor=self.control.keeps_agents)
                await self._listener.close_connections()
            finally:
                self._connections.cancel_scope.cancel()
                self._connections = None

    def plug(self):
        if self._connections is None:
            raise ConnectionRefusedError
        ours, theirs = map(Cable, trio.testing.memory_stream_pair())

        async def attend():
            try:
                await self._listener.receive(theirs)
            finally:
                theirs.yank()

        self._connections.start_soon(attend)
        return ours

    async def dial(self, nursery, cable=None, path="/rpc"):
        cable, headers = cable or self.plug(), [(b"authorization", b"Bearer token")]
        try:
            # The library waits for ever on a handshake that the other end has dropped.
            with trio.fail_after(1):
                websocket = await trio_websocket.wrap_client_stream(
                    nursery, cable, "localhost", path, extra_headers=headers
                )
        except trio.TooSlowError:
            raise ConnectionResetError from None
        return websocket, cable.yank

    async def connect(self):
        cable = self.plug()
        line = Line((await self.dial(self.nursery, cable))[0], [].extend)
        line.cable = cable
        self.nursery.start_soon(line.read)
        return line

    async def improvising_session(self, improvise, **params):
        """The id of a new session whose agent makes up its scripts, and a client that follows it."""
        line = await self.connect()
        id = (await line.call("session.create", provider="phantom", cwd="/", **params))["sessionId"]
        line.cable.yank()
        self.phantoms.improvisers[id] = improvise
        client = Client(Testimony(id, "/"), self.dial, self.random, pause=2)
        self.nursery.start_soon(client.stay_connected)
        return id, client


@asynccontextmanager
async def daemon_in_memory(folder, random=None, **supervision):
    async with trio.open_nursery() as nursery:
        daemon = InMemoryDaemon(folder, nursery, random or randomness.Random(0), **supervision)
        await nursery.start(daemon.run)
        yield daemon
        nursery.cancel_scope.cancel()


async def _simulate(folder, random):
    supervision = {
        "start_timeout": 5,
        "stall_after": 3,
        "turn_timeout": random.choice([0, 6]),
        "idle_timeout": random.choice([0, 2]),
        "orphan_timeout": random.choice([LEASE] * 7 + [0]),
        "max_processes": random.choice([0, 0, 1, 2]),
    }
    async with daemon_in_memory(folder, random, **supervision) as daemon:
        phantoms, crowd = daemon.phantoms, Crowd(daemon.nursery, daemon.dial, random, pause=2)
        troubles = Troubles(daemon, random)
        worker = random.choice([JobClient, ParentClient])(daemon, random)
        with trio.fail_after(600):
            for _ in range(random.randint(1, 2)):
                await crowd.add_session("phantom", "/")
            await worker.add_session()
            async with trio.open_nursery() as nursery, crowd.busy():
                phantoms.unruly = True
                nursery.start_soon(worker.work)
                for _ in range(4):
                    await trio.sleep(random.random() * 6)
                    await troubles.make_one()
                phantoms.unruly = False
            await crowd.wind_down()
        await trio.sleep(1 + LINGER_SECONDS)
        assert not phantoms.twins, "3: never two processes"
        assert not phantoms.living, "10: no strays"
        assert daemon.supervisor.awake == 0, "a dormant session costs no task"
        assert not daemon.launcher.holders, "a holder ends with its last agent"
    totals = troubles.made + worker.audit(journal_of(daemon.home.journal, worker.id))
    for one in crowd.testimonies:
        events = journal_of(daemon.home.journal, one.id)
        records = phantoms.prompts[one.id], phantoms.effects[one.id]
        totals += audit(
            one, events, *records, punctual=True, absences=troubles.absences, noted=phantoms.noted[one.id]
        )
        totals += troubles.audit_survival(events)
    return totals


def simulate(folder, seed):
    """Returns counts of what happened. `folder` must be empty."""
    random, clock = randomness.Random(seed), trio.testing.MockClock(autojump_threshold=0)
    scheduler = trio._core._run
    try:
        with (
            mock.patch.multiple(scheduler, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=randomness.Random(seed)),
            mock.patch("time.time", clock.current_time),
            mock.patch("secrets.token_hex", lambda size: random.randbytes(size).hex()),
            no_bugs(),
        ):
            return trio.run(_simulate, folder, random, clock=clock)
    except BaseException as exc:
        exc.add_note(f"Seed {seed} failed. Repeat it with: make simulate SEEDS={seed}-{seed}")
        raise
