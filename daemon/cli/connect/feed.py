"""One session's events from a cursor on, across broken connections and restarts of the daemon."""

import time
from collections.abc import Iterator

from ....protocol import methods as m
from ....protocol.client import Client, Unreachable
from ....protocol.errors import NotFound, Refused
from ....protocol.events import Asked, Event, TurnQueued
from ....protocol.text import JsonObject
from .autostart import Target

#: How long to read events before redrawing the screen and checking the keyboard.
_BATCH_SECONDS = 0.05
_RECENT_EVENTS = 2000


def has_open_job(session: JsonObject) -> bool:
    return bool(session.get("job")) and session["job"]["state"] != "ended"


def last_ending(client: Client, session: JsonObject) -> JsonObject | None:
    """The event that the session's `lastOutcome` comes from."""
    if (ending := session.get("lastEnding")) is None:
        return None
    request = m.SessionHistory(session["sessionId"], after=ending["seq"] - 1, limit=1, abridge=True)
    return client.call(request)["events"][0]


def require_recording(session: JsonObject) -> None:
    """Raise the cause if the session's events cannot be stored, since waiting for one is then no use."""
    if error := session.get("error"):
        raise Refused.of(error["reason"], f"The agent was stopped. {error['message']}")


def start_of_recent(client: Client, session: JsonObject) -> int:
    """The seq after which the history is quick to show. The cut is before a prompt, if one is near enough."""
    last = session["lastSeq"]
    page = client.call(
        m.SessionHistory(session["sessionId"], before=last + 1, limit=_RECENT_EVENTS, abridge=True)
    )
    if not page["more"]:
        return 0
    older_half = page["events"][: len(page["events"]) // 2]
    first = next((event for event in older_half if event["type"] == TurnQueued.type), page["events"][0])
    return int(first["seq"]) - 1


def waiting_events(client: Client, session: JsonObject) -> Iterator[JsonObject]:
    """Yield the session's open approvals and questions in full. Its description abridges large ones."""
    for event in session["approvals"] + session["questions"]:
        if event.get("abridged"):
            request = m.SessionHistory(session["sessionId"], after=event["seq"] - 1, limit=1)
            yield from client.call(request)["events"]
        else:
            yield event


def open_requests(client: Client, session: JsonObject) -> list[Asked]:
    bodies = (Event.from_json(event).body for event in waiting_events(client, session))
    return [body for body in bodies if isinstance(body, Asked)]


class Feed:
    def __init__(self, target: Target, client: Client, session: JsonObject, after: int) -> None:
        self.target = target
        self.client = client
        self.id: str = session["sessionId"]
        #: The session, as the daemon last described it.
        self.session = session
        self._after = after
        self._history_ends: int = session["lastSeq"]
        #: Whether the last batch left nothing unread, so that only the socket can bring more.
        self.drained = False
        self._subscribed = False

    def fileno(self) -> int:
        return self.client.fileno()

    @property
    def caught_up(self) -> bool:
        return self._after >= self._history_ends

    @property
    def finished(self) -> bool:
        """Whether the session is archived, and its last event has been taken."""
        return self.session.get("state") == "archived" and self._after >= self.session["lastSeq"]

    def reconnect(self, lost: Unreachable) -> None:
        self._subscribed = False
        self.target.reconnect(self.client, lost)

    def batch(self) -> Iterator[Event]:
        if not self._subscribed:
            self.client.call(m.SessionWatch())
            self.session = self.client.call(m.SessionGet(self.id))  # Changes before the watch were missed.
            self.client.subscribe(self.id, self._after)
            self._subscribed = True
        deadline, self.drained = time.monotonic() + _BATCH_SECONDS, False
        while time.monotonic() < deadline:
            if not (event := self.client.next_event(self.id, 0) or self._after_changes()):
                self.drained = True
                return
            self._after = event.seq
            yield event

    def _after_changes(self) -> Event | None:
        """Apply changes to the session, then look again for an event, which may have come with them."""
        while change := self.client.next_change(0):
            if change["sessionId"] == self.id:
                self.session = change
        event = self.client.next_event(self.id, 0)
        if not event and self.session.get("deleted"):
            raise NotFound("The session has been deleted.")
        if not event:
            require_recording(self.session)
        return event
