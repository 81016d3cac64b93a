"""The daemon's connection to one holder."""

import itertools
import logging
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol

import trio

from .messages import BadFrame, Batch, Greeting, Held, Query, Result, Subject
from .wire import Wire

logger = logging.getLogger(__name__)

#: A holder with no agents is kept for this long, since one agent's end is often the next one's start.
LINGER_SECONDS = 2
#: A holder that works on one of these has nothing to say meanwhile, so it is pinged.
_SLOW = ("kill", "detached")
#: A Stop needs several passes of the event loop, and a pass runs every session that has been given reports.
#: So one pass is given this many small batches. A batch counts once more for each 512 bytes.
_WEIGHT_A_PASS = 20
#: After a full pass, the reader rests for this share of the time that the pass took.
_REST = 0.25


class Follower(Protocol):
    """What the connection tells the daemon's side of an agent."""

    held: Held | None

    def take(self, batch: Batch, reports: bytes) -> None: ...

    def hand_over(self, afterwards: list[Callable[[], None]]) -> int:
        """Give the session its next reports. Returns their size, and may add a function to call later."""

    def lose_holder(self) -> None: ...


class HolderClient:
    def __init__(self, run: str, wire: Wire, greeting: Greeting, *, current: bool) -> None:
        self.run = run
        self.wire = wire
        self.greeting = greeting
        #: Whether new agents may go here. A holder of another installation ends with its last agent.
        self.current = current
        self.agents: dict[str, Follower] = {}
        self.closed = False
        self._ids = itertools.count()
        #: For each open query: what to set when it is answered, and where to put its result.
        self._queries: dict[int, tuple[trio.Event, list[Result]]] = {}
        #: When the first query was sent that the holder has said nothing since.
        self._silent_since = math.inf
        self._in_use = trio.CancelScope()
        #: The agents that have reports, and whose sessions are ready for them.
        self._ready = OrderedDict[Follower, None]()
        self._waiting: trio.CancelScope | None = None
        self._linger()

    def add(self, name: str, agent: Follower) -> None:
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
        try:
            with self._in_use:
                while await self._read_some():
                    await self._hand_over()
                logger.error("The holder with pid %d has died.", self.greeting.pid)
        except BadFrame as exc:
            logger.error("The holder with pid %d sent %s.", self.greeting.pid, exc)
        self.closed = True
        for agent in self.agents.values():
            agent.lose_holder()
        for answered, _ in self._queries.values():
            answered.set()

    async def _read_some(self) -> bool:
        wire = self.wire
        if not self._ready:
            with trio.CancelScope() as self._waiting:
                await wire.wait_readable()
            self._waiting = None
        else:
            await trio.lowlevel.checkpoint()
        is_open = wire.read()
        while received := wire.next_message():
            self._silent_since = math.inf
            message, reports = received
            if isinstance(message, Batch):
                if agent := self.agents.get(message.agent):
                    agent.take(message, reports)
            elif isinstance(message, Held) and message.agent in self.agents:
                self.agents[message.agent].held = message
            elif isinstance(message, Result) and message.id in self._queries:
                answered, results = self._queries[message.id]
                results.append(message)
                answered.set()
        return is_open

    def queue(self, agent: Follower, *, first: bool) -> None:
        self._ready[agent] = None
        if first:
            self._ready.move_to_end(agent, last=False)
        if self._waiting:
            self._waiting.cancel()

    async def _hand_over(self) -> None:
        room, began = _WEIGHT_A_PASS, trio.current_time()
        afterwards: list[Callable[[], None]] = []
        while self._ready and room > 0:
            room -= 1 + self._ready.popitem(last=False)[0].hand_over(afterwards) // 512
        for function in afterwards:
            function()
        if room <= 0:
            for _ in ("step", "commit"):
                await trio.lowlevel.checkpoint()
            await trio.sleep(_REST * (trio.current_time() - began))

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
