"""One editor's cursor into one session's journal. Replaying and following live are the same loop."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from attrs import evolve

from ....protocol import acp, events, jsonrpc
from ....protocol.errors import Reason, Refused
from ....protocol.text import JsonObject, dumps
from ...sessions.supervisor import Bug, Supervisor
from ...store.journal import Journal
from ..channel import Channel
from .approvals import Asked, OpenRequests, name_of
from .updates import UpdateBuilder, joined

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

#: Each is decoded on the event loop, where other sessions wait meanwhile.
_PAGE_EVENTS = 250
#: A program that answers for its user may give the same wrong answer for ever.
_SECOND_CHANCES = 3
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0
#: A read that has failed this many times in a row is reported.
_QUIET_TRIES = 3


def recall_call(journal: Journal, session_id: str, tool_id: str, before: int) -> list[events.Tool]:
    """The call's events, from one page at most. None are given if its latest content may lie further back."""
    began = int(tool_id.rpartition("-")[2])
    page = journal.page(session_id, began - 1, before, _PAGE_EVENTS, backwards=True)
    bodies = [event.body for event in evolve(page, bodies=[b for b in page.bodies if tool_id in b]).events()]
    found = [body for body in bodies if isinstance(body, events.Tool) and body.tool_id == tool_id]
    return found if not page.more or any(tool.content for tool in found) else []


async def turn_started_since(journal: Journal, session_id: str, after: int) -> bool:
    while True:
        page = journal.page(session_id, after, limit=_PAGE_EVENTS)
        if any(isinstance(event.body, events.TurnStarted) for event in page.events()):
            return True
        if not page.more:
            return False
        after = page.last
        await trio.lowlevel.checkpoint()


class Subscription:
    def __init__(
        self,
        session_id: str,
        after: int,
        builder: UpdateBuilder,
        supervisor: Supervisor,
        channel: Channel,
        asks: OpenRequests,
        replies_to: Callable[[str | None], list[trio.Event]],
    ) -> None:
        """`replies_to` finds the replies that a turn owes the editor, which go before anything later."""
        self._id = session_id
        self._after = after
        self._builder = builder
        self._supervisor = supervisor
        self._journal = supervisor.resources.journal
        self._channel = channel
        self._asks = asks
        self._replies_to = replies_to
        self._scope = trio.CancelScope()
        self._moved = trio.lowlevel.ParkingLot()
        self._opened = self._ended = False
        self._asked_again = Counter[str]()
        #: Why it is at a standstill, for as long as it is.
        self.failure: Refused | None = None

    async def take_over(self, earlier: "Subscription") -> None:
        """Start from wherever a subscription that has been stopped leaves off."""
        while not earlier._ended:
            await earlier._moved.park()
        self._after = earlier._after

    async def run(self, history: int, opened: trio.Event, *, commands: bool, announce: list[str]) -> None:
        """Tell the events up to seq `history`, wait until the editor has the session `opened`, and go on."""
        try:
            with self._scope:
                await self._channel.send(*announce)
                with suppress(Refused):  # The session has been deleted.
                    self._builder.pick_up(await self._patiently(self._latest_told))
                    while self._after < history and await self._tell_page(before=history + 1, live=False):
                        pass
                    await opened.wait()
                    self._opened = True
                    await self._follow(commands=commands)
                await self._channel.send(*self._asks.withdraw(self._id))
        finally:
            self._ended = True
            self._moved.unpark_all()

    async def _follow(self, *, commands: bool) -> None:
        # Any that are open now are an earlier subscription's, which the editor has thrown away.
        await self._channel.send(*self._asks.withdraw(self._id))
        await self._channel.send(*await self._patiently(self._open_asks))
        if commands:
            await self._channel.send(*await self._patiently(self._commands))
        while True:
            committed = self._journal.next_commit(self._id)
            if not await self._tell_page(live=True):
                if not await self._patiently(partial(self._journal.holds, self._id)):
                    return
                await committed.wait()

    async def _patiently(self, read: Callable[[], _T]) -> _T:
        """Try until it works or the session has gone. The cursor keeps its place, so nothing is lost."""
        tries, pause = 1, _FIRST_RETRY
        while True:
            try:
                result = read()
            except Exception as exc:
                if isinstance(exc, Refused) and exc.reason == Reason.NOT_FOUND:
                    raise
                if tries == _QUIET_TRIES:
                    await self._report(exc)
            else:
                self.failure = None
                return result
            await trio.sleep(pause)
            tries, pause = tries + 1, min(2 * pause, _LONGEST_RETRY)

    async def _report(self, exc: Exception) -> None:
        if isinstance(exc, Refused):
            logger.error("Session %s cannot be read for an editor: %s", self._id, exc)
            self.failure = exc
        else:
            logger.error("Session %s hit a bug while it was read for an editor.", self._id, exc_info=exc)
            self.failure = Bug(exc)
        self._moved.unpark_all()
        if self._opened:
            await self.warn("Updates are held up until this session can be read", str(self.failure))

    def stop(self) -> None:
        self._scope.cancel()

    async def reach(self, seq: int) -> None:
        """Wait until the editor has been told of this event, or never will be, or there is a `failure`."""
        while self._after < seq and not self._ended and not self.failure:
            await self._moved.park()

    async def warn(self, title: str, description: str) -> None:
        """Of something that concerns this editor alone, and so is not in the journal."""
        updates = self._builder.notice(secrets.token_hex(8), "warning", title, description, live=True)
        await self._channel.send(*self._frames(updates, None))

    def _frames(self, updates: list[JsonObject], seq: int | None) -> list[str]:
        params: list[JsonObject] = [{"sessionId": self._id, "update": update} for update in updates]
        if params:
            params[-1]["_meta"] = {acp.SEQ: seq}
        return [jsonrpc.splice_notification("session/update", dumps(one)) for one in params]

    async def _tell_page(self, *, live: bool, before: int = 2**63 - 1) -> bool:
        """Returns whether there was one."""
        page = await self._patiently(partial(self._read, before))
        frames: list[str] = []
        for event in page:
            frames += await self._patiently(partial(self._retell, event, live=live))
            ended = live and isinstance(event.body, events.TurnEnded)
            if ended and (replies := self._replies_to(event.turn_id)):
                await self._send(frames, event.seq)
                frames = []
                for replied in replies:
                    await replied.wait()
        if page:
            await self._send(frames, page[-1].seq)
        return bool(page)

    def _read(self, before: int) -> list[events.Event]:
        return joined(self._journal.page(self._id, self._after, before, _PAGE_EVENTS).events())

    def _latest_told(self) -> list[events.Event]:
        return self._journal.page(self._id, 0, self._after + 1, _PAGE_EVENTS, backwards=True).events()

    def _retell(self, event: events.Event, *, live: bool) -> list[str]:
        frames = self._frames(self._builder.updates(event), event.seq)
        match event.body:
            case events.ApprovalRequested() | events.QuestionAsked() if live:
                frames += self._ask(event.body)
            case events.ApprovalResolved() | events.QuestionResolved():
                frames += self._asks.withdraw(self._id, name_of(event.body))
        return frames

    async def _send(self, frames: list[str], seq: int) -> None:
        await self._channel.send(*frames)
        self._after = seq
        self._moved.unpark_all()

    def _ask(self, asked: Asked) -> list[str]:
        # A rule, or a quicker client, may have settled it by now.
        resolved = "approval.resolved" if isinstance(asked, events.ApprovalRequested) else "question.resolved"
        if self._journal.has(self._id, resolved, name_of(asked)):
            return []
        request = self._builder.request(asked)
        return [self._asks.put(self._id, asked, *request)] if request else []

    async def ask_again(self, name: str) -> None:
        """The editor took this one off its screen when it gave an answer, which has been refused."""
        self._asked_again[name] += 1
        if self._asked_again[name] <= _SECOND_CHANCES:
            await self.ask_what_is_open(only=name)

    async def ask_what_is_open(self, only: str | None = None) -> None:
        with suppress(Refused):
            await self._channel.send(*self._open_asks(only))

    def _open_asks(self, only: str | None = None) -> list[str]:
        state = self._supervisor.state(self._id)
        found = [
            self._journal.find(self._id, kind, name)
            for kind, names in (("approval.requested", state.approvals), ("question.asked", state.questions))
            for name in names
            if only in (None, name)
        ]
        told = [one.body for one in found if one and one.seq <= self._after and isinstance(one.body, Asked)]
        # All that can fail is done before any is counted as put.
        requests = [(asked, request) for asked in told if (request := self._builder.request(asked))]
        frames: list[str] = []
        for asked, request in requests:
            frames += self._asks.withdraw(self._id, name_of(asked))
            frames.append(self._asks.put(self._id, asked, *request))
        return frames

    def _commands(self) -> list[str]:
        """The agent's latest, unless they are still to come."""
        if (seq := self._supervisor.state(self._id).commands_seq) and seq <= self._after:
            for event in self._journal.page(self._id, seq - 1, limit=1).events():
                if isinstance(event.body, events.Commands):
                    return self._frames([self._builder.commands(event.body.available_commands)], None)
        return []
