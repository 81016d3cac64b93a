"""The methods that start, follow and cancel turns and jobs."""

from typing import Literal, NotRequired, TypedDict

from attrs import field, frozen

from .. import acp
from ..convert import Json
from ..errors import BadParameters
from ..events import Author, Event, TurnQueued
from ..jobs import JobSettings
from ..text import JsonObject
from .base import Method, check_key


class StartedTurn(TypedDict):
    turnId: str
    #: Only with `ifBusy: "steer"`: true if the running turn took the prompt, false if it has a new turn.
    steered: NotRequired[bool]


@frozen
class TurnStart(Method[StartedTurn]):
    """Queues a prompt, and returns once the prompt is on disk."""

    method = "turn.start"
    session_id: str
    prompt: list[JsonObject]
    key: str | None = field(default=None, validator=check_key)
    #: `steer` gives the prompt to the running turn if it can, and returns once the agent has answered.
    if_busy: Literal["queue", "reject", "interrupt", "steer"] = "queue"
    #: End the turn `cancelled`, unsent, unless the turn before it completes, and any open job ends `done`.
    if_completed: bool = False

    def __attrs_post_init__(self) -> None:
        acp.check_prompt(self.prompt)
        if self.if_completed and self.if_busy in ("interrupt", "steer"):
            raise BadParameters(f"cannot both {self.if_busy} a turn and wait for it to complete")

    @property
    def author(self) -> Author | None:
        return Author("client") if self.key else None


class Cancelled(TypedDict):
    turnIds: list[str]
    #: The job that ended too, if one did.
    jobId: NotRequired[str]


@frozen
class TurnCancel(Method[Cancelled]):
    """Cancels turns, and returns once they have ended. Ends the job too, unless it names another's turn."""

    method = "turn.cancel"
    stops_work = True
    session_id: str
    #: By default, the running turn.
    turn_id: str | None = None
    #: Drop the queue too.
    all: bool = False
    #: Kill the agent at once.
    force: bool = False


@frozen
class TurnPrompt(Method[Json[TurnQueued]]):
    """The prompt of a turn, such as one in the queue, with the other fields of its `turn.queued`."""

    method = "turn.prompt"
    session_id: str
    turn_id: str


@frozen
class TurnWait(Method[Json[Event]]):
    """Returns the turn's `turn.ended` event, once there is one."""

    method = "turn.wait"
    session_id: str
    turn_id: str


class StartedJob(TypedDict):
    jobId: str


@frozen
class JobStart(JobSettings, Method[StartedJob]):
    """Starts a job, and queues its prompt as `turn.start` does. `busy` if the session has a job open."""

    method = "job.start"
    session_id: str
    prompt: list[JsonObject]
    key: str | None = field(default=None, validator=check_key)
    if_busy: Literal["queue", "reject", "interrupt"] = "queue"
    if_completed: bool = False

    def __attrs_post_init__(self) -> None:
        self.check_settings()
        self.first_turn(None)
        if self.after and self.if_busy == "interrupt":
            raise BadParameters("cannot both interrupt a turn and wait for other jobs")

    def first_turn(self, key: str | None) -> TurnStart:
        return TurnStart(self.session_id, self.prompt, key, self.if_busy, self.if_completed)


class RetriedJob(TypedDict):
    sessionId: str
    jobId: str


class SkippedJob(TypedDict):
    sessionId: str
    message: str


class RetriedJobs(TypedDict):
    jobs: list[RetriedJob]
    #: The jobs that failed behind the first, and cannot be started again.
    skipped: list[SkippedJob]


@frozen
class JobRetry(Method[RetriedJobs]):
    """Starts the session's last job again, and then each job that ended `dependency_failed` behind it."""

    method = "job.retry"
    session_id: str


class Repaired(TypedDict):
    #: How the landing ended.
    message: str
    #: Absent if the work has landed, and so needs no job.
    jobId: NotRequired[str]


@frozen
class JobRepair(Method[Repaired]):
    """Lands the work. If that fails, merges the target into the worktree and starts a job that lands it."""

    method = "job.repair"
    session_id: str
    #: As in `session.land`.
    into: str | None = None
    squash: bool = False
    check: str | None = None
    no_check: bool = False


@frozen
class JobWait(Method[Json[Event]]):
    """Returns the job's `job.ended` event, once there is one."""

    method = "job.wait"
    session_id: str
    #: By default, the session's latest job.
    job_id: str | None = None


@frozen
class JobCancel(Method[Json[Event]]):
    """Ends a job with its turn or its check, unless it has ended. Returns its `job.ended` event."""

    method = "job.cancel"
    stops_work = True
    session_id: str
    #: By default, the session's latest job.
    job_id: str | None = None
