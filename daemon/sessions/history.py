"""Reads a session's events: by page, by landmark, or for what the agent said last."""

import trio

from ...protocol import events
from ...protocol import methods as m
from ...protocol.errors import NotFound
from ...protocol.text import JsonObject
from ...protocol.transcript import text_of
from ..store.journal import Journal
from ..store.queries import Page
from .core.turns import no_such_turn
from .follow import Cursor


class History:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def page(self, request: m.SessionHistory) -> Page:
        last = self._journal.last_seq(request.session_id)
        backwards = request.after is None and request.before is not None
        before = last + 1 if request.before is None else request.before
        return self._journal.page(request.session_id, request.after or 0, before, request.limit, backwards)

    def excerpt(self, request: m.SessionEvent) -> m.Excerpt:
        last = self._journal.last_seq(request.session_id)
        if (part := self._journal.excerpt(request.session_id, request.seq, request.offset)) is None:
            raise NotFound(f"There is no event {request.seq}; the session's last is {last}.")
        return {"text": part[0], "next": part[1]}

    def follow(self, session_id: str, after: int) -> Cursor:
        return Cursor(self._journal, session_id, after)

    async def wait_for(self, session_id: str, kind: str, name: str) -> events.Event:
        """Returns what `Journal.find` does, once there is such an event."""
        while True:
            committed = self._journal.next_commit(session_id)
            if found := self._journal.find(session_id, kind, name):
                return found
            self._journal.require(session_id)
            await committed.wait()

    async def ending(self, session_id: str, turn_id: str) -> events.Event:
        """Returns the turn's `turn.ended`, once there is one."""
        self._require_turn(session_id, turn_id)
        return await self.wait_for(session_id, events.TurnEnded.type, turn_id)

    def queued(self, session_id: str, turn_id: str) -> events.TurnQueued:
        self._require_turn(session_id, turn_id)
        return self._journal.queued(session_id, turn_id)

    def _require_turn(self, session_id: str, turn_id: str) -> None:
        self._journal.require(session_id)
        if not self._journal.has(session_id, events.TurnQueued.type, turn_id):
            raise no_such_turn(turn_id)

    def keyed_prompt(self, session_id: str, key: str) -> list[JsonObject]:
        queued = self._journal.find(session_id, "key", key)
        return self._journal.prompt(session_id, (queued and queued.turn_id) or key)

    async def last_message(self, session_id: str, ending_seq: int) -> str:
        """What the agent said last in the turn. Text after a tool call counts as a new message."""
        chunks, wanted = list[str](), None
        for page in self._journal.pages(session_id, before=ending_seq, limit=250, backwards=True):
            for event in reversed(page.events()):
                match event.body:
                    case events.Message("agent", message_id, content) if wanted in (None, message_id):
                        wanted = message_id
                        chunks.append(text_of(content))
                    case events.Message("agent") | events.TurnStarted():
                        return "".join(reversed(chunks))
                    case events.Tool(title=str()) if chunks:
                        return "".join(reversed(chunks))
            await trio.lowlevel.checkpoint()
        return "".join(reversed(chunks))

    async def summary(self, session_id: str) -> str:
        """The agent's last message about the work that has yet to land. Repairs of a landing do not count."""
        marked, first, last = self._journal.job_history.marked, 0, self._journal.last_seq(session_id)
        for event in reversed(marked(session_id, events.LandingEnded.type, first, last)):
            assert isinstance(event.body, events.LandingEnded)
            if event.body.outcome == "landed":
                first = event.seq
                break
            last = event.seq if event.body.outcome in ("conflict", "check_failed") else last
        match marked(session_id, events.TurnEnded.type, first, last):
            case [*_, events.Event(seq=seq, body=events.TurnEnded(outcome="completed"))]:
                return await self.last_message(session_id, seq)
        return ""
