"""What the state machine takes in."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from attrs import frozen

from ....protocol import methods
from ....protocol.errors import Problem
from ....protocol.events import Author, Body, DetachedProcess, Event, LandingEnded, LandingStarted, Notice
from ....protocol.fast_frozen import fast_frozen
from ....protocol.jobs import Job
from ....protocol.text import JsonObject
from ....providers.interface import Budget, Report
from .state import Ticket


@frozen
class Open:
    """Start the first process, and answer when it is ready."""

    #: The events that a fork inherits. They are recorded first.
    prologue: Sequence[Body] = ()
    #: Answer at once, with no process, if the process would have to wait for a process slot.
    defer_if_crowded: bool = False
    #: Answer at once in any case. The first prompt starts the process.
    defer: bool = False


@frozen
class HandOver:
    provider: str
    #: Start the new agent now, and answer when it is ready. Otherwise the next prompt starts it.
    start: bool


@frozen(kw_only=True)
class Authored(methods.TurnStart):
    """A prompt from someone other than a client of `/rpc`."""

    author: Author


@frozen
class NextTurn:
    request: methods.TurnStart
    #: `Stop.count` when the daemon chose this turn. After a later Stop, the turn is refused.
    stops: int | None = None
    #: What to tell the agent ahead of this prompt. No event records it.
    note: str | None = None
    #: What is left of the job's tokens and cost.
    budget: Budget | None = None


@frozen
class RecordJob:
    """One step of a job: its new description, its events and its next turn, in one commit.

    Only a job's first turn joins the back of the queue. Its later turns, and children's results, go first.
    """

    #: None if the turn gives a child's result to a session that has no job.
    job: Job | None
    memory: JsonObject
    events: Sequence[Body] = ()
    turn: NextTurn | None = None
    #: Let a queue that a failure has paused run again, as a new prompt would.
    release_queue: bool = False
    #: Also do what `job.cancel` does.
    stop: bool = False
    #: The limit that keeps the job's queued prompt from being sent. That turn fails at once with this.
    withheld: Problem | None = None
    #: Stop the job's running turn with this error. The job goes on.
    interrupt: Problem | None = None


@frozen
class Discard:
    """The session's creator no longer wants it. Delete it, unless another client has begun to use it."""


@frozen(kw_only=True)
class Expire(methods.SessionDelete):
    """Delete the session, unless it is awake or has recorded anything after `last_seq`."""

    last_seq: int


@frozen
class UseSettings:
    """The session's folder holds new MCP servers or a new environment, which a process gets as it starts.

    Answer whether the next prompt will have them.
    """

    flag: Literal["has_mcp_servers", "has_environment"]


@frozen
class Rejudge:
    """A rule has been saved, which may settle these open approvals."""

    approval_ids: frozenset[str]


@frozen
class ReleasePrompt:
    """The worktree's files have been recorded, so the turn's prompt may be sent."""

    turn_id: str


@frozen
class Finishing:
    """The agent has finished this turn, whose ending now waits only for the checkpoint."""

    turn_id: str


@frozen
class Note:
    """Record an event. `for_agent` goes ahead of each prompt, until the agent has acted on one."""

    notice: Notice | LandingStarted | LandingEnded | None
    for_agent: str | None = None


@frozen
class Recover:
    """Close what an earlier actor left open, and answer when its process is gone."""

    #: Why that actor failed, or None if the whole daemon stopped.
    problem: Problem | None = None
    #: Whether a turn whose prompt the agent never got goes on, in a new process.
    keep_undelivered: bool = False
    #: The version of the holder that had the agent, if this daemon cannot speak to that holder.
    incompatible_holder: str | None = None


@frozen
class Adopt:
    """The process has outlived the last daemon. Carry on with it."""

    #: How many orders its holder has received.
    orders_seen: int
    #: How long there was no daemon, in seconds.
    away: float


@frozen
class Leave:
    """A successor will carry on. Suspend the agent if it is idle, and otherwise leave it as it is."""


@frozen
class Drain:
    """Start no more turns, and answer when the running turn has ended."""


@frozen
class Shutdown:
    """Interrupt the turn, keep the queue, and answer when the process is gone."""


Request: TypeAlias = (
    methods.TurnStart
    | methods.TurnCancel
    | methods.JobCancel
    | methods.ApprovalAnswer
    | methods.QuestionAnswer
    | methods.SessionChange
    | methods.SessionDelete
    | Open
    | HandOver
    | RecordJob
    | Discard
    | UseSettings
    | Rejudge
    | ReleasePrompt
    | Finishing
    | Note
    | Recover
    | Adopt
    | Leave
    | Drain
    | Shutdown
)


@frozen
class Command:
    ticket: Ticket
    request: Request
    #: The earlier event about the same key, turn, approval or question, if any. See `precedent_of`.
    precedent: Event | None = None


def is_refusable(request: Request) -> bool:
    """Whether the request is refused, with nothing changed, if the journal cannot record it.

    Any other input has happened already or is meant to stop the agent. If the journal cannot record
    one of those, the agent is killed.
    """
    if isinstance(request, methods.Method):
        return not request.stops_work
    return isinstance(request, HandOver | RecordJob)


def precedent_of(request: Request) -> tuple[str, str] | None:
    """The journal landmark to look up as the request's `precedent`, since the state holds no history."""
    match request:
        case methods.TurnStart(key=str(key)) | RecordJob(turn=NextTurn(methods.TurnStart(key=str(key)))):
            return "key", key
        case methods.TurnCancel(turn_id=str(turn_id)):
            return "turn.ended", turn_id
        case methods.ApprovalAnswer(approval_id=approval_id):
            return "approval.resolved", approval_id
        case methods.QuestionAnswer(question_id=question_id):
            return "question.resolved", question_id
    return None


@fast_frozen
class AgentReports:
    generation: int
    reports: list[Report]
    #: The number of the last batch among these, and how many orders the holder had by then. 0 if the
    #: reports are the daemon's own.
    batch: int = 0
    orders_seen: int = 0


@frozen
class Killed:
    """The outcome of a `Kill`. With no survivors, the tree is proved gone."""

    generation: int
    status: int | None = None
    survivors: tuple[int, ...] = ()
    detached: tuple[DetachedProcess, ...] = ()


@frozen
class Tick:
    """`State.deadline` has come. An early tick does no harm."""

    #: When the timer was due. If the actor is late, its mailbox may already hold newer inputs.
    at: float
    #: Some of the agent's output has not reached the machine yet.
    backlog: bool = False


@frozen
class WaitingForProcessSlot:
    """The spawn has to wait, because `max_processes` agents are running already."""

    generation: int


@frozen
class Evict:
    """Another session needs this session's process slot. Suspend, if nothing would be lost."""


@frozen
class Detached:
    """What the agent has left running. This comes just before any input that may suspend it unasked."""

    processes: tuple[DetachedProcess, ...]


Input: TypeAlias = Command | Detached | AgentReports | Killed | Tick | WaitingForProcessSlot | Evict
