"""The methods of `/rpc` for finding sessions and tidying up after them. `methods` exports them all."""

from typing import ClassVar

from attrs import frozen

_MOST_SESSIONS = 1000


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
