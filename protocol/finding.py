"""The methods of `/rpc` for finding sessions and tidying up after them. `methods` exports them all."""

from typing import ClassVar

from attrs import field, frozen

from .environment import check_environment
from .limits import QUERY_CHARACTERS
from .text import JsonObject

_MOST_SESSIONS = 1000
_LONGEST_WAIT = 600


def check_filters(within: list[str] | None, **times: float | None) -> None:
    for name, time in times.items():
        if time is not None and not abs(time) < 2**63:
            raise ValueError(f"needs `{name}` to be a time in Unix seconds")
    if not all(folder.startswith("/") for folder in within or ()):
        raise ValueError("needs each folder of `within` to be an absolute path")


@frozen
class SessionSearch:
    """Finds words in titles, prompts, answers, commands and paths. The newest session's hits come first."""

    method: ClassVar[str] = "session.search"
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
            raise ValueError(f"needs `query` to be at most {QUERY_CHARACTERS:,} characters long")
        if self.limit < 1 or not 0 <= self.wait <= _LONGEST_WAIT:
            raise ValueError(f"needs `limit` to be 1 or more, and `wait` to be from 0 to {_LONGEST_WAIT}")


@frozen
class SessionCount:
    """How many sessions are in each state."""

    method: ClassVar[str] = "session.count"


@frozen
class SessionUnlanded:
    """What each session's worktree holds that exists nowhere else. Git is asked afresh, which takes time."""

    method: ClassVar[str] = "session.unlanded"
    session_ids: list[str]
    #: Answer after this many seconds, without the sessions that git has yet to examine.
    timeout: float | None = None

    def __attrs_post_init__(self) -> None:
        if len(self.session_ids) > _MOST_SESSIONS:
            raise ValueError(f"needs `sessionIds` to have at most {_MOST_SESSIONS:,} ids")
        if self.timeout is not None and not 0 < self.timeout < 1e9:
            raise ValueError("needs `timeout` to be more than 0, and less than 10^9")


@frozen
class SessionProcesses:
    """The processes that the session's agent has started and that still run, detached ones included."""

    method: ClassVar[str] = "session.processes"
    session_id: str


@frozen
class SessionPrune:
    """Deletes old sessions, but none that is awake or has a job, a queue or unlanded work."""

    method: ClassVar[str] = "session.prune"
    #: How many seconds must have passed since a session's `lastActive`.
    older_than: float
    #: Delete nothing, but answer as the pruning would.
    dry_run: bool = False
    #: As in `session.list`.
    within: list[str] | None = None

    def __attrs_post_init__(self) -> None:
        check_filters(self.within)
        if not 0 <= self.older_than <= 1e12:
            raise ValueError("needs `olderThan` to be from 0 to 10^12")


@frozen
class DaemonDisk:
    """The disk space that the daemon's files take, and the folders that belong to no session."""

    method: ClassVar[str] = "daemon.disk"


@frozen
class ProviderConversations:
    """The agent's own conversations in a directory, which `session.create` can import. The latest 200."""

    method: ClassVar[str] = "provider.conversations"
    provider: str
    cwd: str
    #: As in `session.create`, as are `setEnv` and `passEnv`.
    env: JsonObject | None = field(default=None, repr=False)
    set_env: JsonObject | None = field(default=None, repr=False)
    pass_env: list[str] | None = None

    def __attrs_post_init__(self) -> None:
        check_environment(self.env, self.set_env, self.pass_env)
