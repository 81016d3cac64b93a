"""Tells the user's programs when a session needs attention. A session never waits for a hook.

An important message is stored in the same commit as its event, and is tried until the hook succeeds.
"""

import logging
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import trio
from attrs import define, evolve, field

from ...protocol import events
from ...protocol.backoff import backoff
from ...protocol.errors import Refused
from ...protocol.text import JsonObject, clip, dumps, loads
from ...providers.process.manager import TreeManager
from ..store.outbox import Letter, Outbox
from ..system import run_program
from ..system.side_tasks import contained
from .hook import Circumstances, Hook, by_key, occasion_of

logger = logging.getLogger(__name__)

_MAX_BACKLOG = 1000
_FIRST_RETRY, _LONGEST_RETRY, _GIVE_UP_SECONDS = 1, 600, 24 * 3600
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


@define
class Delivery:
    hook: Hook
    letter: Letter
    important: bool
    pauses: Iterator[float] = field(factory=lambda: backoff(_FIRST_RETRY, _LONGEST_RETRY))


@define(eq=False)
class Notifier:
    """Each hook runs for one event at a time, in order. A message that is tried again goes to the back."""

    _trees: TreeManager
    _nursery: trio.Nursery
    _outbox: Outbox
    _hooks: Callable[[], Sequence[Hook]]
    #: The console's address, for the links.
    _console: str | None
    _backlogs: dict[Hook, deque[Delivery]] = field(init=False, factory=dict)
    _finished: trio.lowlevel.ParkingLot = field(init=False, factory=trio.lowlevel.ParkingLot)

    def compose(self, session: JsonObject, new: list[events.Event], now: Circumstances) -> list[Delivery]:
        deliveries = []
        for event in new:
            if (occasion := occasion_of(event.body, now)) is None:
                continue
            name = clip(session["title"] or session["sessionId"], 80)
            summary = _UNPRINTABLE.sub(" ", f"{name}: {clip(occasion.description, 300)}")
            for key, hook in by_key(self._hooks()).items():
                if on := hook.trigger_for(occasion):
                    message = {"on": on, "summary": summary, "session": session, "event": event.to_json()}
                    letter = Letter(session["sessionId"], event.seq, key, dumps(message))
                    deliveries.append(Delivery(hook, letter, occasion.important))
        return deliveries

    def resume(self) -> None:
        """Take up the messages that the last daemon left undelivered."""
        for letter in self._outbox.letters():
            self._nursery.start_soon(self._send_again, letter, backoff(_FIRST_RETRY, _LONGEST_RETRY), 0)

    def send(self, delivery: Delivery) -> None:
        if (hook := delivery.hook) not in self._backlogs:
            self._backlogs[hook] = deque()
            self._nursery.start_soon(self._run_backlog, hook)
        if delivery.important or len(self._backlogs[hook]) < _MAX_BACKLOG:
            self._backlogs[hook].append(delivery)
        else:
            logger.warning("%s is %d events behind, so one is dropped.", hook.name, _MAX_BACKLOG)

    async def _run_backlog(self, hook: Hook) -> None:
        while backlog := self._backlogs[hook]:
            delivery, delivered = backlog.popleft(), False
            with contained(hook.name):
                delivered = await self._run(hook, delivery.letter)
            if delivery.important and delivered:
                await self._forget(delivery.letter)
            elif delivery.important:
                self._nursery.start_soon(
                    self._send_again, delivery.letter, delivery.pauses, next(delivery.pauses)
                )
        del self._backlogs[hook]
        self._finished.unpark_all()

    async def _send_again(self, letter: Letter, pauses: Iterator[float], pause: float) -> None:
        if pause:
            await trio.sleep(pause)
        hook = by_key(self._hooks()).get(letter.hook)
        if hook and time.time() - loads(letter.message)["event"]["time"] < _GIVE_UP_SECONDS:
            self.send(Delivery(hook, letter, True, pauses))
        else:
            cause = f"{hook.name} has failed for a day" if hook else "its hook is no longer in the config"
            logger.warning("A message about session %s is dropped, as %s.", letter.session_id, cause)
            await self._forget(letter)

    async def _forget(self, letter: Letter) -> None:
        with suppress(Refused):  # The next daemon then delivers it again.
            await self._outbox.remove(letter)

    async def _run(self, hook: Hook, letter: Letter) -> bool:
        link = self._console and f"{self._console}/#session={letter.session_id}"
        message = loads(letter.message) | {"link": link}
        text = message["summary"] if hook.as_text else dumps(message)
        variables = {"SUMMARY": message["summary"], "SESSION": letter.session_id, "LINK": link or ""}
        env = {**hook.command.env, **{f"TURNKEEPER_{name}": value for name, value in variables.items()}}
        outcome = await run_program.run(
            self._trees, evolve(hook.command, env=env), "/", hook.timeout, f"{text}\n".encode()
        )
        if outcome.status != 0:
            logger.warning("%s failed for session %s: %r", hook.name, letter.session_id, outcome.output_tail)
        return outcome.status == 0

    async def finish(self) -> None:
        while self._backlogs:
            await self._finished.park()
