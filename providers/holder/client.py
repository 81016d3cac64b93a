"""The daemon's connection to one holder."""

import itertools
import logging
import math
from collections import OrderedDict
from typing import TYPE_CHECKING

import trio

from .messages import BadFrame, Batch, Greeting, Held, Query, Result, Subject
from .wire import Wire

if TYPE_CHECKING:
    from .remote_agent import RemoteAgent

logger = logging.getLogger(__name__)

#: A holder with no agents is kept for this long, since one agent's end is often the next one's start.
LINGER_SECONDS = 2
#: A holder that works on one of these has nothing to say meanwhile, so it is pinged.
_SLOW = ("kill", "detached")
#: A Stop needs several passes of the event loop, and a pass runs every session that has been given reports.
#: So one pass is given about this many bytes of them.
_BYTES_A_PASS = 10 * 1024
#: After a full pass, no reports are handed over for this share of the time that they took to record.
_REST = 0.25


class HolderClient:
    def __init__(self, run: str, wire: Wire, greeting: Greeting, *, current: bool) -> None:
        self.run = run
        self.wire = wire
        self.greeting = greeting
        #: Whether new agents may go here. A holder of another installation ends with its last agent.
        self.current = current
        self.agents: dict[str, RemoteAgent] = {}
        self.closed = False
        self._ids = itertools.count()
        #: For each open query: what to set when it is answered, and where to put its result.
        self._queries: dict[int, tuple[trio.Event, list[Result]]] = {}
        #: When we began to wait for the holder. Infinity once any frame arrives.
        self._silent_since = math.inf
        self._in_use = trio.CancelScope()
        #: What is left of this pass's bytes, the agents that wait for the next pass, and when it was spent.
        self._room: float = _BYTES_A_PASS
        self._waiting = OrderedDict["RemoteAgent", None]()
        self._spent, self._spent_at = trio.lowlevel.ParkingLot(), 0.0
        self._linger()

    def add(self, name: str, agent: "RemoteAgent") -> None:
        self.agents[name] = agent
        self._linger()

    def remove(self, name: str) -> None:
        del self.agents[name]
        self._linger()

    def _linger(self) -> None:
        self._in_use.deadline = math.inf if self.agents else trio.current_time() + LINGER_SECONDS

    @property
    def usable(self) -> bool:
        return self.current and not (self.closed or self._in_use.cancel_called)

    async def read(self) -> None:
        """Returns when the holder has gone, or is no longer needed. Closing the wire then ends the holder."""
        with self._in_use:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._serve_the_waiting)
                try:
                    while await self.wire.read():
                        self._dispatch()
                    logger.error("The holder with pid %d has died.", self.greeting.pid)
                except BadFrame as exc:
                    logger.error("The holder with pid %d sent %s.", self.greeting.pid, exc)
                nursery.cancel_scope.cancel()
        self.closed, self._room = True, math.inf
        for agent in self.agents.values():
            agent.offer()
        for answered, _ in self._queries.values():
            answered.set()

    def _dispatch(self) -> None:
        if self._room > 0:
            self._room = _BYTES_A_PASS
        while message := self.wire.next_message():
            self._silent_since = math.inf
            if isinstance(message, Batch):
                if agent := self.agents.get(message.agent):
                    agent.take(message)
            elif isinstance(message, Held) and message.agent in self.agents:
                self.agents[message.agent].held = message
            elif isinstance(message, Result) and message.id in self._queries:
                answered, results = self._queries[message.id]
                results.append(message)
                answered.set()

    def admit(self, agent: "RemoteAgent") -> None:
        """Have the agent hand its reports over: now if this pass has room, and otherwise in its turn."""
        if self._room <= 0:
            self._waiting[agent] = None
            if agent.is_urgent:
                self._waiting.move_to_end(agent, last=False)
            return
        self._room -= agent.hand_over()
        if self._room <= 0:
            self._spent_at = trio.current_time()
            self._spent.unpark()

    async def _serve_the_waiting(self) -> None:
        while True:
            if self._room > 0:
                await self._spent.park()
            for _ in ("step", "commit", "reply"):
                await trio.lowlevel.checkpoint()
            await trio.sleep(_REST * (trio.current_time() - self._spent_at))
            self._room = _BYTES_A_PASS
            while self._waiting and self._room > 0:
                self.admit(self._waiting.popitem(last=False)[0])

    async def ask(self, subject: Subject, agent: str = "", *, patience: float) -> Result | None:
        """None if the holder has gone, or has been silent for `patience` seconds since it was asked anything.

        So a holder that hangs costs that time once, and a slow answer from a busy holder is waited for.
        """
        answered, results = self._queries[id := next(self._ids)] = trio.Event(), list[Result]()
        try:
            self._send(Query(id, subject, agent))
            while not (self.closed or answered.is_set()):
                if subject in _SLOW:
                    self._send(Query(next(self._ids), "ping"))
                with trio.move_on_at(min(self._silent_since, trio.current_time()) + patience):
                    await answered.wait()
                    break
                # The daemon itself may have been held up. Let the reader run before blaming the holder.
                await trio.sleep(0.001)
                if trio.current_time() >= self._silent_since + patience:
                    break
        finally:
            del self._queries[id]
        return results[0] if results else None

    def _send(self, query: Query) -> None:
        self._silent_since = min(self._silent_since, trio.current_time())
        self.wire.send(query)
