"""The holder's side of its socket: one daemon at a time, and the lease that runs while there is none."""

import logging
import math
import os
import socket
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial

import trio

from ...protocol.errors import NotFound
from ...protocol.version import VERSION
from ..interface import Provider, Translator
from ..link.pump import Pump
from ..process.manager import TreeManager
from . import messages
from .held_agent import HeldAgent
from .messages import BadFrame, Configure, Message, Query, Result, Start
from .wire import Wire, open_wire

logger = logging.getLogger(__name__)

#: How long a connection has to attach, and how long a new holder waits for the daemon that started it.
ATTACH_SECONDS = 10


class Holder:
    def __init__(
        self,
        trees: TreeManager,
        read_providers: Callable[[Configure], Mapping[str, Provider]],
        installation: str,
    ) -> None:
        self._trees = trees
        self._read_providers = read_providers
        self._installation = installation
        self._settings = Configure(lease=0)
        self._providers: Mapping[str, Provider] | None = None
        self._agents: dict[str, HeldAgent] = {}
        self._pump = Pump()
        self._wire: Wire | None = None
        #: A daemon attaches only when all that the last one wrote has been read, so no order comes twice.
        self._attachment = trio.Lock()
        self._detached_at = trio.current_time()
        self._lease = trio.CancelScope(deadline=self._detached_at + ATTACH_SECONDS)

    async def serve(self, listener: socket.socket) -> None:
        """Returns when the lease runs out, or a daemon leaves no agent behind. Then call `kill_all`."""
        listener.setblocking(False)
        with self._lease, closing(self._pump):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._pump.run, self._cork)
                while True:
                    await trio.lowlevel.wait_readable(listener)
                    try:
                        nursery.start_soon(self._attend, listener.accept()[0], nursery)
                    except OSError:
                        await trio.sleep(0.1)  # The holder is out of descriptors for now.

    def _cork(self, corked: bool) -> None:
        if self._wire:
            self._wire.cork(corked)

    def stop(self) -> None:
        self._lease.cancel()

    async def kill_all(self) -> None:
        if self._agents:
            logger.warning("Stopping, and killing these agents: %s", ", ".join(self._agents))
        async with trio.open_nursery() as nursery:
            for agent in self._agents.values():
                nursery.start_soon(agent.tree.kill)

    async def _attend(self, connection: socket.socket, nursery: trio.Nursery) -> None:
        async with open_wire(connection) as wire:
            try:
                if settings := await self._admit(wire):
                    await self._serve_daemon(wire, settings, nursery)
            except BadFrame as exc:
                logger.warning("Dropped a connection that sent %s.", exc)

    async def _admit(self, wire: Wire) -> Configure | None:
        """Greet the peer. If it asks to attach, take `_attachment` for it and return its settings."""
        with trio.move_on_after(ATTACH_SECONDS):
            if isinstance(await wire.receive(), messages.Hello):
                identity = VERSION, os.getpid(), self._installation
                wire.send(messages.Greeting(messages.FORMAT, *identity, list(self._agents)))
                if isinstance(settings := await wire.receive(), Configure):
                    await self._attachment.acquire()
                    return settings
        return None

    async def _serve_daemon(self, wire: Wire, settings: Configure, nursery: trio.Nursery) -> None:
        try:
            if self._lease.cancel_called:
                return
            self._lease.deadline, self._wire = math.inf, wire
            self._obey(settings, wire, nursery)
            held = [agent.describe() for agent in self._agents.values()]
            wire.send(messages.Attached(held, trio.current_time() - self._detached_at))
            while message := await wire.receive():
                self._obey(message, wire, nursery)
        finally:
            self._wire = None
            for agent in self._agents.values():
                agent.unfollow()
            self._detached_at = trio.current_time()
            self._lease.deadline = self._detached_at + (self._settings.lease if self._agents else 0)
            self._attachment.release()

    def _obey(self, message: Message, wire: Wire, nursery: trio.Nursery) -> None:
        agent = self._agents.get(getattr(message, "agent", ""))
        match message:
            case Configure():
                self._settings, self._providers = message, None
            case Query(id, "ping"):
                wire.send(Result(id))
            case Start(name) if not agent:
                self._agents[name] = agent = HeldAgent(name, self._trees.tree(name))
                wire.send(agent.describe())
                agent.acknowledge(0, wire)
                nursery.start_soon(agent.run, message, partial(self._translator, message), self._pump)
            case messages.Forward(_, order) if agent:
                agent.order(order)
            case messages.Acknowledge(_, batch) if agent:
                agent.acknowledge(batch, wire)
            case Query(_, subject) if agent:
                if subject == "kill":
                    agent.stop_reporting()
                self._pump.hurry()
                nursery.start_soon(_answer, agent, message, wire)
            case messages.Release(name) if agent:
                agent.stop_reporting()
                # If the daemon had to kill the tree itself, the leader is still to be reaped.
                nursery.start_soon(self._agents.pop(name).kill)
            case _:
                raise BadFrame(f"an unexpected {type(message).__name__}")

    def _translator(self, start: Start) -> Translator:
        if self._providers is None:
            self._providers = self._read_providers(self._settings)
        if start.provider not in self._providers:
            raise NotFound(f"The provider `{start.provider}` is no longer in config.toml.")
        return self._providers[start.provider].translator(start.opening)


async def _answer(agent: HeldAgent, query: Query, wire: Wire) -> None:
    wire.send(await agent.answer(query))
