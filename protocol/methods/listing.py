"""The methods that find sessions, and look at one."""

from typing import TypedDict

from attrs import field, frozen

from ..convert import Json
from ..errors import BadParameters
from ..events import DetachedProcess
from ..limits import QUERY_CHARACTERS
from ..text import JsonObject
from .base import Method, at_least, check_filters
from .session import Session, SessionState

_LONGEST_WAIT = 600


@frozen
class SessionGet(Method[Json[Session]]):
    """One session."""

    method = "session.get"
    session_id: str


class Sessions(TypedDict):
    sessions: list[Json[Session]]
    #: Null on the last page.
    cursor: str | None


@frozen
class SessionList(Method[Sessions]):
    """The sessions that match, newest first."""

    method = "session.list"
    provider: str | None = None
    cwd: str | None = None
    state: SessionState | None = None
    #: List archived sessions as well.
    archived: bool = False
    cursor: str | None = None
    limit: int = field(default=100, validator=at_least(1))
    #: A title, a worktree's name or the start of an id, in any letter case.
    name: str | None = None
    id_prefix: str | None = None
    #: Only the sessions that have a `lastError`, and no turn or job under way.
    failed: bool = False
    #: Only the sessions that have been active since this time, in Unix seconds.
    since: float | None = None
    #: Only the sessions whose `lastActive` is before this time.
    until: float | None = None
    #: Only the sessions whose directory, or whose worktree's repository, is in one of these folders.
    within: list[str] | None = None
    #: Only this session's children.
    parent_id: str | None = None

    def __attrs_post_init__(self) -> None:
        check_filters(self.within, since=self.since, until=self.until)


class Counts(TypedDict):
    #: A number for each state that some session is in.
    states: JsonObject


@frozen
class SessionCount(Method[Counts]):
    """How many sessions are in each state."""

    method = "session.count"


class Hit(TypedDict):
    sessionId: str
    #: The event in which the matching text begins, or 0 for a title.
    seq: int
    time: float
    #: `title`, `prompt`, `answer` or `tool`.
    kind: str
    #: The session's title and directory.
    title: str | None
    cwd: str
    #: One line of plain text.
    snippet: str
    #: The snippet, split so that the second part, the fourth and so on are the words that match.
    parts: list[str]


class Hits(TypedDict):
    hits: list[Hit]
    more: bool
    #: False if the index is still behind the journal, so that hits may be missing.
    complete: bool


@frozen
class SessionSearch(Method[Hits]):
    """Finds words in titles, prompts, answers, commands and paths. The newest session's hits come first."""

    method = "session.search"
    #: Words, all of which a hit has or has the start of. Double quotes make a phrase. No text is an error.
    query: str
    #: Search only this session. Otherwise each session has three hits at most.
    session_id: str | None = None
    #: As in `session.list`, as are `since` and `within`.
    provider: str | None = None
    since: float | None = None
    within: list[str] | None = None
    #: At most 500 hits are returned.
    limit: int = 30
    #: How many seconds to wait for an index that is behind.
    wait: float = 1

    def __attrs_post_init__(self) -> None:
        check_filters(self.within, since=self.since)
        if len(self.query) > QUERY_CHARACTERS:
            raise BadParameters(f"needs `query` to be at most {QUERY_CHARACTERS:,} characters long")
        if self.limit < 1 or not 0 <= self.wait <= _LONGEST_WAIT:
            raise BadParameters(f"needs `limit` to be 1 or more, and `wait` to be from 0 to {_LONGEST_WAIT}")


class Processes(TypedDict):
    processes: list[Json[DetachedProcess]]


@frozen
class SessionProcesses(Method[Processes]):
    """The running processes that the agent has started since it was ready, and any detached ones."""

    method = "session.processes"
    session_id: str


class Stderr(TypedDict):
    text: str


@frozen
class SessionStderr(Method[Stderr]):
    """The last 8 KiB of the agent's stderr. Empty once the process is gone; a failed turn keeps a copy."""

    method = "session.stderr"
    session_id: str
