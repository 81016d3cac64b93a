"""All the holders of a daemon: those that it found as it started, and the one that new agents go to."""

import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio
from attrs import define, field

from ...protocol.errors import StartFailed
from ..process.manager import TreeManager, session_of
from . import messages
from .client import HolderClient
from .launch import Launcher
from .messages import Attached, BadFrame, Configure, Greeting, Held, Start
from .remote_agent import RemoteAgent
from .wire import Wire, open_wire

logger = logging.getLogger(__name__)

#: How long a running holder may take to answer, and how long a new one may.
_ANSWER_SECONDS, _START_SECONDS = 5, 30
#: New agents go to a new holder if the current one is silent for this long.
_PING_SECONDS = 2


@define(eq=False, repr=False)
class Holders:
    _launcher: Launcher
    _trees: TreeManager
    _settings: Configure
    _counters: Counter[str]
    _nursery: trio.Nursery
    _choosing: trio.StrictFIFOLock = field(init=False, factory=trio.StrictFIFOLock)
    clients: list[HolderClient] = field(init=False, factory=list)
    _found: list[tuple[RemoteAgent, Held, float]] = field(init=False, factory=list)
    #: For each session whose agent was in a holder of an unknown format: that holder's version.
    incompatible: dict[str, str] = field(init=False, factory=dict)

    def configure(self, settings: Configure) -> None:
        self._settings = settings
        for client in self.clients:
            client.wire.send(settings)

    def take_found(self) -> list[tuple[RemoteAgent, Held, float]]:
        """The agents that outlived the last daemon, each with how long it was without one."""
        found, self._found = self._found, []
        return found

    def agent(self, name: str) -> RemoteAgent:
        """An agent to start, or one to kill that no holder has."""
        return RemoteAgent(name, self._trees, self._counters)

    async def start(self, agent: RemoteAgent, start: Start) -> None:
        """Start the agent, and a holder for it if need be. Raises `Refused` if no holder starts."""
        async with self._choosing:
            for client in [client for client in self.clients if client.usable]:
                if await client.ask("ping", patience=_PING_SECONDS) and client.usable:
                    agent.start_in(client, start)
                    return
            agent.start_in(await self._start_holder(), start)

    async def _start_holder(self) -> HolderClient:
        try:
            run = await self._launcher.start(self._nursery)
        except OSError as exc:
            cause = f"Cannot start the process that holds the agents: {exc.strerror or exc}."
            raise StartFailed(cause) from None
        # If this task is cancelled, the holder is still attached to, and so ends for want of agents.
        attached: trio.Event = trio.Event()
        self._nursery.start_soon(self._attend, run, attached, True)
        await attached.wait()
        for client in self.clients:
            if client.run == run and client.usable:
                return client
        raise StartFailed(
            f"The process that holds the agents did not start; {self._launcher.home.holder_log} may say why. "
            "If Turnkeeper has been upgraded, run `turnkeeper daemon restart`."
        )

    async def adopt(self) -> None:
        """Attach to the holders that are running, and kill all else that an earlier daemon has left."""
        attached = {run: trio.Event() for run in self._launcher.home.holder_runs()}
        for run, event in attached.items():
            self._nursery.start_soon(self._attend, run, event, False)
        for event in attached.values():
            await event.wait()
        await self._launcher.sweep([client.run for client in self.clients])

    async def _attend(self, run: str, attached: trio.Event, new: bool) -> None:
        """Sets `attached` when the holder is among `clients`, or when it never will be."""
        try:
            connection = self._launcher.connect(run)
        except OSError:
            attached.set()
            return
        async with open_wire(connection) as wire:
            client = None
            with trio.move_on_after(_START_SECONDS if new else _ANSWER_SECONDS), suppress(BadFrame):
                client = await self._attach(run, wire, new)
            attached.set()
            if client:
                self.clients.append(client)
                await client.read()
                self.clients.remove(client)
        self._launcher.forget(run)

    async def _attach(self, run: str, wire: Wire, new: bool) -> HolderClient | None:
        wire.send(messages.Hello())
        if not isinstance(greeting := await wire.receive(), Greeting):
            return None
        if not greeting.is_compatible:
            logger.warning(
                "A holder of version %s has the unknown format %d.", greeting.version, greeting.format
            )
            self.incompatible |= dict.fromkeys(map(session_of, greeting.agents), greeting.version)
            return None
        wire.send(settings := self._settings)
        if not isinstance(answer := await wire.receive(), Attached):
            return None
        if settings is not self._settings:
            wire.send(self._settings)
        current = new or greeting.installation == self._launcher.installation
        client = HolderClient(run, wire, greeting, current=current)
        for held in answer.agents:
            (agent := self.agent(held.agent)).find_in(client, held)
            self._found.append((agent, held, answer.away))
        return client


@asynccontextmanager
async def open_holders(
    launcher: Launcher, trees: TreeManager, settings: Configure, counters: Counter[str]
) -> AsyncIterator[Holders]:
    """Hold the home's lock first. The holders run on afterwards; `Launcher.sweep` ends them."""
    async with trio.open_nursery() as nursery:
        holders = Holders(launcher, trees, settings, counters, nursery)
        await holders.adopt()
        yield holders
        nursery.cancel_scope.cancel()
