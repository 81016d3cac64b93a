"""One editor's cursor into one session's journal. Replaying and following live are the same loop."""

import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import evolve

from ....protocol import acp, events, jsonrpc
from ....protocol.errors import Refused
from ....protocol.text import JsonObject, dumps
from ...journal import Journal
from ...supervisor import Supervisor
from ..wire import Wire
from .asks import Asked, Asks, name_of
from .narrator import Narrator, joined

#: Each is decoded on the event loop, where other sessions wait meanwhile.
_PAGE_EVENTS = 250
#: A program that answers for its user may give the same wrong answer for ever.
_SECOND_CHANCES = 3


def recall_call(journal: Journal, session_id: str, tool_id: str, before: int) -> list[events.Tool]:
    """The call's events, from one page at most. None are given if its latest content may lie further back."""
    began = int(tool_id.rpartition("-")[2])
    page = journal.page(session_id, began - 1, before, _PAGE_EVENTS, backwards=True)
    bodies = [event.body for event in evolve(page, bodies=[b for b in page.bodies if tool_id in b]).events()]
    found = [body for body in bodies if isinstance(body, events.Tool) and body.tool_id == tool_id]
    return found if not page.more or any(tool.content for tool in found) else []


class View:
    def __init__(
        self,
        session_id: str,
        after: int,
        narrator: Narrator,
        supervisor: Supervisor,
        wire: Wire,
        asks: Asks,
        replies_to: Callable[[str | None], list[trio.Event]],
    ) -> None:
        """`replies_to` finds the replies that a turn owes the editor, which go before anything later."""
        self._id = session_id
        self._after = after
        self._narrator = narrator
        self._supervisor = supervisor
        self._journal = supervisor.world.journal
        self._wire = wire
        self._asks = asks
        self._replies_to = replies_to
        self._scope = trio.CancelScope()
        self._moved = trio.lowlevel.ParkingLot()
        self._ended = False
        self._asked_again = Counter[str]()

    async def run(self, history: int, opened: trio.Event, commands_seq: int | None) -> None:
        """Tell the events up to seq `history`, wait until the editor has the session `opened`, and go on."""
        try:
            with self._scope:
                while self._after < history and await self._tell_page(before=history + 1, live=False):
                    pass
                await opened.wait()
                # Any that are open now are an earlier view's, which the editor has thrown away.
                await self._wire.send(*self._asks.withdraw(self._id))
                await self.ask_what_is_open()
                if commands_seq:
                    await self._tell_commands(commands_seq)
                while True:
                    committed = self._journal.next_commit(self._id)
                    if await self._tell_page(live=True):
                        continue
                    if not self._journal.holds(self._id):
                        await self._wire.send(*self._asks.withdraw(self._id))
                        break
                    await committed.wait()
        finally:
            self._ended = True
            self._moved.unpark_all()

    def stop(self) -> None:
        self._scope.cancel()

    async def reach(self, seq: int) -> None:
        """Wait until the editor has been told of this event, or never will be."""
        while self._after < seq and not self._ended:
            await self._moved.park()

    async def warn(self, title: str, description: str) -> None:
        """Of something that concerns this editor alone, and so is not in the journal."""
        updates = self._narrator.notice(secrets.token_hex(8), "warning", title, description, live=True)
        await self._wire.send(*self._frames(updates, None))

    def _frames(self, updates: list[JsonObject], seq: int | None) -> list[str]:
        params: list[JsonObject] = [{"sessionId": self._id, "update": update} for update in updates]
        if params:
            params[-1]["_meta"] = {acp.SEQ: seq}
        return [jsonrpc.splice_notification("session/update", dumps(one)) for one in params]

    async def _tell_page(self, *, live: bool, before: int = 2**63 - 1) -> bool:
        """Returns whether there was one."""
        page = self._journal.page(self._id, self._after, before, _PAGE_EVENTS)
        frames: list[str] = []
        for event in joined(page.events()):
            frames += self._frames(self._narrator.updates(event), event.seq)
            match event.body:
                case events.ApprovalRequested() | events.QuestionAsked() if live:
                    frames += self._ask(event.body)
                case events.ApprovalResolved() | events.QuestionResolved():
                    frames += self._asks.withdraw(self._id, name_of(event.body))
                case events.TurnEnded() if live and (replies := self._replies_to(event.turn_id)):
                    await self._send(frames, event.seq)
                    frames = []
                    for replied in replies:
                        await replied.wait()
        if page.bodies:
            await self._send(frames, page.last)
        return bool(page.bodies)

    async def _send(self, frames: list[str], seq: int) -> None:
        await self._wire.send(*frames)
        self._after = seq
        self._moved.unpark_all()

    def _ask(self, asked: Asked) -> list[str]:
        # A rule, or a quicker client, may have settled it by now.
        resolved = "approval.resolved" if isinstance(asked, events.ApprovalRequested) else "question.resolved"
        if self._journal.has(self._id, resolved, name_of(asked)):
            return []
        request = self._narrator.request(asked)
        return [self._asks.put(self._id, asked, *request)] if request else []

    async def ask_again(self, name: str) -> None:
        """The editor took this one off its screen when it gave an answer, which has been refused."""
        self._asked_again[name] += 1
        if self._asked_again[name] <= _SECOND_CHANCES:
            await self.ask_what_is_open(only=name)

    async def ask_what_is_open(self, only: str | None = None) -> None:
        frames: list[str] = []
        with suppress(Refused):
            state = self._supervisor.state(self._id)
            for kind, names in (("approval.requested", state.approvals), ("question.asked", state.questions)):
                for name in (name for name in names if only in (None, name)):
                    event = self._journal.find(self._id, kind, name)
                    if event and event.seq <= self._after and isinstance(event.body, Asked):
                        frames += [*self._asks.withdraw(self._id, name), *self._ask(event.body)]
        await self._wire.send(*frames)

    async def _tell_commands(self, seq: int) -> None:
        for event in self._journal.page(self._id, seq - 1, limit=1).events():
            if isinstance(event.body, events.Commands):
                update = self._narrator.commands(event.body.available_commands)
                await self._wire.send(*self._frames([update], None))
