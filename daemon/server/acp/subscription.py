"""Follows one session for one editor, and sends the editor its updates, approvals and questions."""

import itertools
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from attrs import Factory, define, evolve

from ....protocol import acp, events, jsonrpc
from ....protocol.errors import Refused
from ....protocol.events import Asked, id_of
from ....protocol.methods import ApprovalAnswer, QuestionAnswer, SessionHistory
from ....protocol.text import JsonObject, dumps
from ....protocol.transcript import fold, join_chunks
from ...sessions.api import Cursor, Page, Sessions
from ..channel import Channel
from .updates import UpdateBuilder

#: Pages are small because each is decoded on the event loop, while other sessions wait.
_PAGE_EVENTS = 250
#: How often a request is repeated after a refused answer. A program may give that answer for ever.
_REPEATS = 3


def recall_call(sessions: Sessions, session_id: str, tool_id: str, before: int) -> events.Tool | None:
    """A tool call as it stood before a seq. None if its latest content is more than a page back."""
    page = sessions.events.page(SessionHistory(session_id, before=before, limit=_PAGE_EVENTS))
    for event in fold(evolve(page, bodies=[body for body in page.bodies if tool_id in body]).events()):
        if isinstance(call := event.body, events.Tool) and call.tool_id == tool_id:
            return call if call.content or event.opens_call else None
    return None


class OpenRequests:
    """The approvals and questions that have been put to one editor.

    The session decides whose answer is first. Only a person's choice counts as an answer:
    if an editor fails a request, or drops it as it closes, the request stays open for the other clients.
    """

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        #: By request id: the session, and the id of its approval or question.
        self._open: dict[jsonrpc.Id, tuple[str, str, type[Asked]]] = {}

    def put(self, session_id: str, asked: Asked, method: str, params: JsonObject) -> str:
        request = jsonrpc.Request(next(self._ids), method, {"sessionId": session_id, **params})
        self._open[request.id] = session_id, id_of(asked), type(asked)
        return jsonrpc.encode(request)

    def withdraw(self, session_id: str, name: str | None = None) -> list[str]:
        """The frames that cancel the named request or, with no name, all of the session's."""
        ids = [id for id, ask in self._open.items() if ask[0] == session_id and name in (None, ask[1])]
        for id in ids:
            del self._open[id]
        return [jsonrpc.encode(acp.cancel_request(id)) for id in ids]

    def settle(self, reply: jsonrpc.Success | jsonrpc.Failure) -> ApprovalAnswer | QuestionAnswer | None:
        if (ask := self._open.pop(reply.id, None)) is None or isinstance(reply, jsonrpc.Failure):
            return None
        session_id, name, kind = ask
        match kind is events.ApprovalRequested, reply.result:
            case True, {"outcome": {"outcome": "selected", "optionId": str(option_id)}}:
                return ApprovalAnswer(session_id, name, option_id)
            case False, {"action": "accept"}:
                content = reply.result.get("content")
                return QuestionAnswer(session_id, name, content if isinstance(content, dict) else {})
            case False, {"action": "decline" | "cancel" as action}:
                return QuestionAnswer(session_id, name, action=action)
        return None


@define(eq=False)
class Subscription:
    _sessions: Sessions
    _id: str
    cursor: Cursor
    _builder: UpdateBuilder
    _channel: Channel
    _requests: OpenRequests
    #: Finds the editor's prompts for a turn. Their replies must precede later updates.
    _replies_to: Callable[[str | None], list[trio.Event]]
    _repeated: Counter[str] = Factory(Counter)

    async def run(self, history: int, opened: trio.Event, *, commands: bool, announce: list[str]) -> None:
        """Replay the events up to seq `history`, wait until the session is `opened`, then follow it live."""
        cursor, send = self.cursor, self._channel.send
        with cursor.running():
            await send(*announce)
            with suppress(Refused):  # The session has been deleted.
                self._builder.pick_up(await cursor.retrying(self._before_cursor))
                await cursor.follow(
                    partial(self._send_page, live=False), before=history + 1, limit=_PAGE_EVENTS
                )
                await opened.wait()
                cursor.on_failure = partial(self.warn, "Updates are held up until this session can be read")
                # Requests that are still open are an earlier subscription's, which the editor has dropped.
                await send(*self._requests.withdraw(self._id))
                await send(*await cursor.retrying(self._open_requests))
                if commands:
                    await send(*await cursor.retrying(self._commands))
                await cursor.follow(partial(self._send_page, live=True), limit=_PAGE_EVENTS)
            await send(*self._requests.withdraw(self._id))

    async def warn(self, title: str, description: object) -> None:
        """Show a warning that concerns this editor alone, and so is not in the journal."""
        updates = self._builder.notice(secrets.token_hex(8), "warning", title, str(description), live=True)
        await self._channel.send(*self._frames(updates, None))

    def _frames(self, updates: list[JsonObject], seq: int | None) -> list[str]:
        params: list[JsonObject] = [{"sessionId": self._id, "update": update} for update in updates]
        if params:
            params[-1]["_meta"] = {acp.SEQ: seq}
        return [jsonrpc.splice_notification("session/update", dumps(one)) for one in params]

    async def _send_page(self, page: Page, *, live: bool) -> None:
        frames: list[str] = []
        # Chunks are joined because an editor lays out its whole view again for each.
        for event in join_chunks(await self.cursor.retrying(page.events)):
            frames += await self.cursor.retrying(partial(self._frames_for, event, live=live))
            ended = live and isinstance(event.body, events.TurnEnded)
            if ended and (replies := self._replies_to(event.turn_id)):
                await self._channel.send(*frames)
                self.cursor.move(event.seq)
                frames = []
                for replied in replies:
                    await replied.wait()
        await self._channel.send(*frames)

    def _before_cursor(self) -> list[events.Event]:
        request = SessionHistory(self._id, before=self.cursor.after + 1, limit=_PAGE_EVENTS)
        return self._sessions.events.page(request).events()

    def _frames_for(self, event: events.Event, *, live: bool) -> list[str]:
        frames = self._frames(self._builder.updates(event), event.seq)
        match event.body:
            case events.ApprovalRequested() | events.QuestionAsked() if live:
                frames += self._ask(event.body)
            case events.ApprovalResolved() | events.QuestionResolved():
                frames += self._requests.withdraw(self._id, id_of(event.body))
        return frames

    def _ask(self, asked: Asked) -> list[str]:
        # A rule, or a quicker client, may have answered by now.
        resolved = "approval.resolved" if isinstance(asked, events.ApprovalRequested) else "question.resolved"
        if self._sessions.has(self._id, resolved, id_of(asked)):
            return []
        request = self._builder.request(asked)
        return [self._requests.put(self._id, asked, *request)] if request else []

    async def ask_again(self, name: str) -> None:
        """Repeat a request whose answer was refused. The editor took it off the screen as it answered."""
        self._repeated[name] += 1
        if self._repeated[name] <= _REPEATS:
            await self.ask_what_is_open(only=name)

    async def ask_what_is_open(self, only: str | None = None) -> None:
        with suppress(Refused):
            await self._channel.send(*self._open_requests(only))

    def _open_requests(self, only: str | None = None) -> list[str]:
        passed = (
            event.body
            for event in self._sessions.describe.open_requests(self._id)
            if event.seq <= self.cursor.after
        )
        wanted = [body for body in passed if isinstance(body, Asked) and only in (None, id_of(body))]
        # Build every request first: that can fail, and none may then count as sent.
        requests = [(asked, request) for asked in wanted if (request := self._builder.request(asked))]
        frames: list[str] = []
        for asked, request in requests:
            frames += self._requests.withdraw(self._id, id_of(asked))
            frames.append(self._requests.put(self._id, asked, *request))
        return frames

    def _commands(self) -> list[str]:
        """The agent's latest slash commands, unless their event is still ahead of the cursor."""
        if (seq := self._sessions.get(self._id).commands_seq) and seq <= self.cursor.after:
            for event in self._sessions.events.page(
                SessionHistory(self._id, after=seq - 1, limit=1)
            ).events():
                if isinstance(event.body, events.Commands):
                    return self._frames([self._builder.commands(event.body.available_commands)], None)
        return []
