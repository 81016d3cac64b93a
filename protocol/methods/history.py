"""The methods that read and follow events, and the notifications that they start."""

from typing import TypedDict

from attrs import field, frozen

from ..convert import Json
from ..events import Event
from .base import Method, Nothing, at_least


class History(TypedDict):
    events: list[Json[Event]]
    more: bool


@frozen
class SessionHistory(Method[History]):
    """A page of events, oldest first. With `before` alone, returns the page that ends there."""

    method = "session.history"
    session_id: str
    after: int | None = field(default=None, validator=at_least(0))
    before: int | None = field(default=None, validator=at_least(0))
    limit: int = field(default=1000, validator=at_least(1))
    abridge: bool = False


class Excerpt(TypedDict):
    text: str
    #: The `offset` of the next part, or null after the last part.
    next: int | None


@frozen
class SessionEvent(Method[Excerpt]):
    """One event's JSON text, in parts that fit a small frame."""

    method = "session.event"
    session_id: str
    seq: int = field(validator=at_least(1))
    offset: int = field(default=0, validator=at_least(0))


class Events(TypedDict):
    sessionId: str
    events: list[Json[Event]]


class Subscribed(TypedDict):
    lastSeq: int


@frozen
class SessionSubscribe(Method[Subscribed]):
    """Starts `session.events` notifications from seq `after + 1`, replacing any earlier cursor."""

    method = "session.subscribe"
    session_id: str
    after: int = field(default=0, validator=at_least(0))
    #: Truncate any event that is larger than a page. `session.event` returns the whole event.
    abridge: bool = False


@frozen
class SessionUnsubscribe(Method[Nothing]):
    """Ends the session's `session.events` notifications."""

    method = "session.unsubscribe"
    session_id: str
    #: Ignored. Accepted because `session.subscribe` takes it.
    after: int | None = None


class Gone(TypedDict):
    sessionId: str
    deleted: bool


@frozen
class SessionWatch(Method[Nothing]):
    """Starts `session.changed` notifications, for every session."""

    method = "session.watch"
