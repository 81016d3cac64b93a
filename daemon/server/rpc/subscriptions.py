"""One connection's subscriptions.

A subscriber is a cursor into the journal, not a queue. Catching up and following live are the same
loop, so there is no seam at which to lose or repeat an event, and a slow client holds one page.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from attrs import define, field

from ....protocol import jsonrpc
from ....protocol.convert import to_json
from ....protocol.errors import Reason, Refused
from ....protocol.text import dumps
from ...sessions.describe import describe
from ...sessions.supervisor import Supervisor
from ...sessions.truncate import joined
from ...store.journal import StorageFailed

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1


@define
class _Cursor:
    after: int
    abridge: bool
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    moved: trio.Event = field(factory=trio.Event)

    def move(self, after: int) -> None:
        self.moved.set()
        self.after, self.moved = after, trio.Event()


class Subscriptions:
    def __init__(self, supervisor: Supervisor, send: Callable[[str], Awaitable[None]]) -> None:
        self._supervisor = supervisor
        self._journal = supervisor.resources.journal
        self._send = send
        self._cursors: dict[str, _Cursor] = {}
        # The sessions to tell a watching client about. However often one changes, it is here once.
        self._changed: dict[str, None] = {}
        self._any_changed = trio.Event()

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        try:
            async with trio.open_nursery() as self._nursery:
                task_status.started()
                await self._report_changes()
        finally:
            self._journal.observers.discard(self._note_change)

    def subscribe(self, session_id: str, after: int, abridge: bool) -> int:
        """Replaces any earlier subscription to the session. Returns its last seq."""
        if after > (last := self._journal.last_seq(session_id)):
            message = f"`after` is {after}, but the session's last event is {last}. Subscribe again from 0."
            raise Refused(Reason.INVALID_PARAMS, message)
        self.unsubscribe(session_id)
        self._cursors[session_id] = cursor = _Cursor(after, abridge)
        self._nursery.start_soon(self._follow, session_id, cursor)
        return last

    def unsubscribe(self, session_id: str) -> None:
        if cursor := self._cursors.pop(session_id, None):
            cursor.scope.cancel()

    async def flush(self) -> None:
        """Wait until every subscription has caught up."""
        for session_id, cursor in list(self._cursors.items()):
            with suppress(Refused):
                while not cursor.scope.cancel_called and cursor.after < self._journal.last_seq(session_id):
                    await cursor.moved.wait()

    async def _follow(self, session_id: str, cursor: _Cursor) -> None:
        failing = False
        with cursor.scope:
            while True:
                committed = self._journal.next_commit(session_id)
                try:
                    more = await self._send_page(session_id, cursor)
                except StorageFailed as failure:
                    # The cursor keeps its place, and the connection its other sessions.
                    if not failing:
                        logger.error("Session %s cannot be read for a subscriber: %s", session_id, failure)
                    failing = True
                    await trio.sleep(_RETRY_SECONDS)
                    continue
                failing = False
                if not more:
                    await committed.wait()

    async def _send_page(self, session_id: str, cursor: _Cursor) -> bool:
        """Returns whether there is more."""
        page = self._journal.page(session_id, cursor.after)
        if page.bodies:
            params = f'{{"sessionId":{dumps(session_id)},"events":[{joined(page, abridge=cursor.abridge)}]}}'
            await self._send(jsonrpc.splice_notification("session.events", params))
            cursor.move(page.last)
        elif not self._journal.holds(session_id):
            self.unsubscribe(session_id)
        return page.more

    def watch(self) -> None:
        self._journal.observers.add(self._note_change)

    def _note_change(self, session_id: str) -> None:
        self._changed[session_id] = None
        self._any_changed.set()

    async def _report_changes(self) -> None:
        while True:
            await self._any_changed.wait()
            self._any_changed = trio.Event()
            changed, self._changed = self._changed, {}
            for session_id in changed:
                try:
                    session = to_json(describe(self._supervisor, session_id))
                except Refused as refusal:
                    if refusal.reason != Reason.NOT_FOUND:
                        continue
                    session = {"sessionId": session_id, "deleted": True}
                await self._send(jsonrpc.encode(jsonrpc.Notification("session.changed", session)))
