"""Sends one connection its `session.events` and `session.changed` notifications."""

from contextlib import ExitStack, suppress
from functools import lru_cache

import trio

from ....protocol import jsonrpc
from ....protocol.convert import to_json
from ....protocol.errors import Invalid, NotFound, Refused, StorageError
from ....protocol.methods import SessionSubscribe
from ....protocol.text import JsonObject, dumps
from ...sessions.api import Cursor, Page, Sessions, page_as_json
from ..channel import Channel
from ..outgoing import text_frame


def _notification(session_id: str, page: Page, abridge: bool) -> str:
    return f"{_opening(session_id)}{page_as_json(page, abridge=abridge)}}}}}"


@lru_cache(maxsize=1024)
def _opening(session_id: str) -> str:
    """A notification's text, up to its list of events."""
    return jsonrpc.splice_notification("session.events", f'{{"sessionId":{dumps(session_id)},"events":')[:-1]


@lru_cache(maxsize=2)
def _live_frame(session_id: str, page: Page, abridge: bool) -> bytes:
    """A commit is offered to its subscribers one after another, so they all get one encoding of it."""
    return text_frame(_notification(session_id, page, abridge))


class Subscriptions:
    def __init__(self, sessions: Sessions, channel: Channel) -> None:
        self._sessions = sessions
        self._channel = channel
        self._cursors: dict[str, Cursor] = {}
        # The sessions to tell a watching client about. However often a session changes, it is here once.
        self._changed: dict[str, None] = {}
        self._any_changed = trio.lowlevel.ParkingLot()
        self._watching = ExitStack()

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        with self._watching:
            async with trio.open_nursery() as self._nursery:
                task_status.started()
                await self._report_changes()

    def subscribe(self, request: SessionSubscribe) -> int:
        """Replaces any earlier subscription to the session. Returns the session's last seq."""
        if (after := request.after) > (last := self._sessions.last_seq(request.session_id)):
            message = f"`after` is {after}, but the session's last event is {last}. Subscribe again from 0."
            raise Invalid(message)
        self.unsubscribe(request.session_id)
        self._cursors[request.session_id] = cursor = self._sessions.events.follow(request.session_id, after)
        self._nursery.start_soon(self._follow, request, cursor)
        return last

    def unsubscribe(self, session_id: str) -> None:
        if cursor := self._cursors.pop(session_id, None):
            cursor.stop()

    async def flush(self) -> None:
        """Wait until every subscription has caught up."""
        for session_id, cursor in list(self._cursors.items()):
            with suppress(Refused):
                await cursor.reach(self._sessions.last_seq(session_id), despite_failure=True)

    async def _follow(self, request: SessionSubscribe, cursor: Cursor) -> None:
        async def send(page: Page) -> None:
            await self._channel.send(_notification(request.session_id, page, request.abridge))

        def try_send(page: Page) -> bool:
            return self._channel.try_send(_live_frame(request.session_id, page, request.abridge))

        with cursor.running(), suppress(NotFound):  # The session has been deleted.
            await cursor.follow(send, at_once=try_send)
        if self._cursors.get(request.session_id) is cursor:
            del self._cursors[request.session_id]

    def watch(self) -> None:
        self._watching.close()
        self._watching.enter_context(self._sessions.watch(self._note_change))

    def _note_change(self, session_id: str) -> None:
        self._changed[session_id] = None
        self._any_changed.unpark()

    async def _report_changes(self) -> None:
        while True:
            if not self._changed:
                await self._any_changed.park()
            changed, self._changed = self._changed, {}
            for session_id in changed:
                try:
                    session: JsonObject = to_json(self._sessions.get(session_id))
                except StorageError:
                    continue
                except NotFound:
                    session = {"sessionId": session_id, "deleted": True}
                await self._channel.send(jsonrpc.encode(jsonrpc.Notification("session.changed", session)))
