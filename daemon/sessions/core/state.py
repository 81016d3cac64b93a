"""Everything that a session knows, as plain values.

A field marked UNWRITTEN has no meaning once the actor is gone, and is left out of the snapshot.
The other fields are the stored format: renaming such a field, or its class, needs a migration.
Stored timers are times of the machine's monotonic clock. They are used again only if the agent has
survived, and so only if that clock has not been reset.
"""

import math
from typing import Any, Literal, TypeAlias

from attrs import define, field, frozen

from ....protocol import events
from ....protocol.convert import UNWRITTEN
from ....protocol.errors import Problem
from ....protocol.fast_frozen import fast_frozen
from ....protocol.jobs import Job
from ....protocol.methods import Sandbox, SessionState, Worktree
from ....protocol.text import JsonObject
from ....providers.interface import Budget, Order, SetOption
from .queue import AS_ROWS, Queue

#: Field metadata: the field is stored so that another daemon can carry the turn on. No client is shown it.
HIDDEN = {"hidden": True}

#: Identifies a command until it is answered. The machine only hands a ticket back, in a reply or a refusal.
Ticket: TypeAlias = object


# The turn slot


@frozen
class Preparing:
    """The turn holds the slot, and its prompt waits for the process."""

    id: str


@frozen
class Running:
    id: str


@frozen
class Cancelling:
    id: str
    deadline: float = math.inf
    repeat_at: float = math.inf


@frozen
class Settling:
    """The agent has confirmed the cancel, and must now stay quiet until `quiet_at`."""

    id: str
    stop_reason: str | None
    deadline: float = math.inf
    quiet_at: float = math.inf


Turn: TypeAlias = Preparing | Running | Cancelling | Settling


# The process. Its reports are accepted only while it is Starting or Ready.


@frozen
class Starting:
    pid: int | None


@frozen
class Ready:
    pid: int
    #: As in `Opened`.
    last_pid: int | None = None


@frozen
class Stopping:
    pid: int | None
    reason: str
    #: Whether `process.started` was recorded, in which case `process.exited` must be recorded too.
    announced: bool


@frozen
class Stuck:
    pid: int | None
    reason: str
    announced: bool


Process: TypeAlias = Starting | Ready | Stopping | Stuck


# Orders for the process. Each stays in the outbox until the holder is known to have it.


@frozen
class Deliver:
    """Hand a turn's prompt to the agent. The actor finds the prompt among the recorded events."""

    turn_id: str
    with_digest: bool
    notes: tuple[str, ...] = ()


@frozen
class Send:
    order: Order


@fast_frozen
class OpenTool:
    id: str
    turn_id: str | None
    status: str
    #: The call is known not to have run only while this is "asked".
    permission: Literal["unasked", "asked", "allowed"] = "unasked"
    #: The fields of `events.Call` that the agent has reported so far.
    call: dict[str, Any] = field(factory=dict, metadata=AS_ROWS)
    #: For `tool_output`: the characters recorded so far, the fields held back, and whether to send a preview.
    recorded: int = 0
    held: frozenset[str] = frozenset()
    preview_due: bool = False


@frozen
class OpenApproval:
    ref: str
    tool_ref: str
    turn_id: str | None
    options: list[JsonObject] = field(factory=list)
    expires_at: float = math.inf
    #: See `Asked` and `Answer`.
    reserved: str | None = None
    hidden_paths: tuple[str, ...] = ()


@frozen
class OpenQuestion:
    ref: str
    turn_id: str | None
    schema: JsonObject = field(factory=dict)
    blocking: bool = True


@frozen
class Offer:
    """A text that has been sent to the running turn, and that the agent is not known to have read."""

    prompt: list[JsonObject]
    key: str | None = None
    author: events.Author | None = None
    #: Whether `turn.steered` is recorded, and else when to stop waiting for the agent's answer.
    taken: bool = False
    answer_by: float = math.inf
    #: The queue was dropped meanwhile, so the text must not run as a prompt.
    dropped: bool = False


@fast_frozen
class Clocks:
    """The timers that `timeouts` maintains. A timer that is not running is set to infinity."""

    turn_id: str | None = None
    #: When the turn's warning or its stop is due, and how much of its time is left after that.
    limit_at: float = math.inf
    time_left: float = math.inf
    warned: bool = False
    idle_since: float | None = None
    suspend_at: float = math.inf
    #: When to look whether the detached processes, which alone keep an idle agent alive, have exited.
    recheck_at: float = math.inf


@frozen
class Change:
    """Config values on their way to the agent, one option at a time."""

    values: JsonObject
    todo: tuple[str, ...]
    #: Whether earlier values are being set again, which no client has asked for.
    restoring: bool = False
    ticket: Ticket = field(default=None, metadata=UNWRITTEN)
    #: The previous values of the options set so far, to restore if a later option is refused.
    undo: JsonObject = field(factory=dict)
    sent: SetOption | None = None
    deadline: float = math.inf


@frozen
class Stop:
    #: How many times the session has been stopped. Children that it started before the latest Stop must end.
    count: int = 0
    #: The latest job that a Stop was meant for.
    job_id: str | None = None


@frozen
class Profile:
    """The part of the state that seldom changes and can be large. It is stored apart from the rest."""

    id: str
    provider: str
    cwd: str
    created: float
    title: str | None = None
    agent_title: str | None = None
    #: The start of the first prompt's text, once there has been a prompt.
    opening: str | None = None
    #: The servers' settings can hold keys, so they are kept in the session's folder instead.
    has_mcp_servers: bool = False
    #: The same goes for the environment that the session's caller gave.
    has_environment: bool = False
    #: The config values that clients chose, which every new process is given.
    chosen: JsonObject = field(factory=dict)
    #: For each choice that was made while no process could judge it: the choice before it, or None.
    fallbacks: JsonObject = field(factory=dict)
    options: list[JsonObject] = field(factory=list)
    commands_digest: str | None = None
    command_names: list[str] = field(factory=list)
    accepts: list[str] | None = None
    mcp_transports: list[str] = field(factory=list)
    agent_session_id: str | None = None
    resumable: bool = True
    steerable: bool = False
    archived: bool = False
    approve: str = "ask"
    worktree: Worktree | None = None
    forked_from: str | None = None
    delegate: bool = False
    sandbox: Sandbox | None = None
    parent_id: str | None = None
    #: For the digest: the files that tools have changed, the latest last.
    files: list[str] = field(factory=list)
    #: By provider: the config values that were chosen for it, before the session was handed over.
    earlier_choices: JsonObject = field(factory=dict)
    #: The latest job, and whatever else `daemon.jobs` keeps about it.
    job: Job | None = None
    job_notes: JsonObject = field(factory=dict)
    #: `Job.began` on the machine's monotonic clock, which cannot be set back.
    job_began: float | None = None
    #: The tokens and the cost of other clients' turns since the latest job began.
    spent_beside_job: tuple[float, float] = (0, 0)
    #: For each provider that has completed a turn: which of "cost" and "tokens" it has reported.
    reported_by: dict[str, list[str]] = field(factory=dict)
    #: What goes ahead of the prompt of the job's latest turn, and what that turn may spend.
    job_note: str | None = None
    job_budget: Budget | None = None
    stop: Stop = Stop()

    @property
    def open_job(self) -> Job | None:
        return self.job if self.job and self.job.is_open else None

    @property
    def shown_title(self) -> str | None:
        return self.title or self.agent_title


@define
class State:
    """A step works on a shallow copy of the state, so replace a field's value and never mutate it.

    The exception is what `Step.tools_to_change` returns, which is the step's own copy.
    """

    profile: Profile = field(default=Profile("", "", "", 0), metadata=UNWRITTEN)
    seq: int = field(default=0, metadata=UNWRITTEN)

    #: `session.create` has yet to succeed, so a restart erases the session.
    provisional: bool = False
    turn: Turn | None = None
    queue: Queue = field(factory=Queue)
    #: For `steering`: the open offers by their refs.
    offers: dict[str, Offer] = field(factory=dict, metadata=AS_ROWS)
    #: The note about the texts that the agent took and did not read. It joins `notes` as the turn ends.
    unread: str | None = field(default=None, metadata=HIDDEN)

    generation: int = 0
    process: Process | None = None
    #: Who has the conversation: "none" yet, the "agent", or only the "journal", so the agent needs a digest.
    memory: Literal["none", "agent", "journal"] = "none"
    failed_resumes: int = 0
    #: For a fork: where the agent can copy the original's conversation, in place of reading a digest.
    fork_at: str | None = None
    #: For each open turn whose prompt begins like a slash command: the command's name.
    slash_names: dict[str, str] = field(factory=dict)
    #: What the agent has yet to be told, such as that its work was undone.
    notes: tuple[str, ...] = field(default=(), metadata=HIDDEN)
    #: Why the agent's conversation has been given up. While this is set, the next process starts afresh.
    refusal: str | None = None
    #: Processes lost since a turn last completed, and the time of the latest crash until its back-off ends.
    crashes: int = 0
    crashed_at: float | None = None
    #: The provider has changed, and its agent has yet to start.
    handed_over: bool = False

    #: Tool calls are keyed by the provider's ref; approvals and questions by their own ids.
    tools: dict[str, OpenTool] = field(factory=dict, metadata=AS_ROWS)
    approvals: dict[str, OpenApproval] = field(factory=dict, metadata=AS_ROWS)
    questions: dict[str, OpenQuestion] = field(factory=dict, metadata=AS_ROWS)
    usage: events.Usage | None = None
    #: What `usage` was when the latest turn started.
    usage_before_turn: events.Usage | None = field(default=None, metadata=HIDDEN)
    #: For `usage`: the agent's own totals, by name. The latest reading of each is last.
    readings: dict[str, list[float]] | None = field(default=None, metadata=HIDDEN)
    #: The seqs of the latest `plan` and `commands` events.
    plan_seq: int | None = None
    commands_seq: int | None = None

    #: The last batch of this process's reports that has been handled. It has a column of its own.
    batch: int = field(default=0, metadata=UNWRITTEN)
    #: How many orders the holder is known to have for this process, and the orders that come after those.
    orders_seen: int = field(default=0, metadata=HIDDEN)
    outbox: tuple[Deliver | Send, ...] = field(default=(), metadata=HIDDEN)

    #: This turn's most recently closed tool calls. The agent may still add a result to them.
    closed_tools: dict[str, OpenTool] = field(factory=dict, metadata=AS_ROWS)
    #: The role, the provider's ref and the id of the message that chunks are being added to.
    message: tuple[str, str | None, str] | None = field(default=None, metadata=HIDDEN)
    last_turn_id: str | None = field(default=None, metadata=HIDDEN)
    last_turn_stopped: bool = field(default=False, metadata=HIDDEN)
    #: Whether the agent has said or done anything in this turn.
    acted: bool = field(default=False, metadata=HIDDEN)
    #: When a tool call last opened, or was allowed.
    tool_began_at: float = field(default=-math.inf, metadata=HIDDEN)
    #: Why the daemon itself is stopping this turn.
    stopped_by: Problem | None = field(default=None, metadata=HIDDEN)
    clocks: Clocks = field(default=Clocks(), metadata=HIDDEN)
    #: When the agent's silence is reported, or infinity once it has been. None while that clock is stopped.
    stall_at: float | None = field(default=None, metadata=UNWRITTEN)
    #: No timer fires before this time, so that the agent's unread output is read first.
    timers_wait_until: float = field(default=-math.inf, metadata=UNWRITTEN)
    preview_at: float = field(default=math.inf, metadata=UNWRITTEN)
    #: When the back-off after repeated crashes ends, and the next process may be spawned.
    respawn_at: float = field(default=math.inf, metadata=UNWRITTEN)
    #: The detached processes, when they were last looked for.
    detached: tuple[events.DetachedProcess, ...] = field(default=(), metadata=HIDDEN)
    #: In a worktree, only this turn's prompt may be sent. See `inputs.ReleasePrompt`.
    released_turn_id: str | None = field(default=None, metadata=UNWRITTEN)
    #: The last generation that had to wait for a process slot.
    waiting_generation: int = field(default=0, metadata=UNWRITTEN)
    changes: tuple[Change, ...] = field(default=(), metadata=HIDDEN)
    awaiting_ready: tuple[Ticket, ...] = field(default=(), metadata=UNWRITTEN)
    #: Whether `awaiting_ready` is answered at once if the process has to wait for a process slot.
    defers_start: bool = field(default=False, metadata=UNWRITTEN)
    awaiting_drain: tuple[Ticket, ...] = field(default=(), metadata=UNWRITTEN)
    awaiting_exit: tuple[Ticket, ...] = field(default=(), metadata=UNWRITTEN)
    leaving: Literal["delete", "drain", "shutdown", "restart"] | None = field(
        default=None, metadata=UNWRITTEN
    )

    @property
    def heard_turn_id(self) -> str | None:
        """The turn that the agent's output belongs to. None until the turn's prompt has been sent."""
        return None if self.turn is None or isinstance(self.turn, Preparing) else self.turn.id

    @property
    def turn_is_command(self) -> bool:
        """A slash command works only at the start of a prompt, so a digest or a note waits for the next one.

        Only a name that the agent lists counts, as a prompt may also begin with a path.
        """
        return self.turn is not None and self.slash_names.get(self.turn.id) in self.profile.command_names

    @property
    def unused_worktree(self) -> Worktree | None:
        """The worktree that was made for this session, if `session.create` has yet to succeed."""
        worktree = self.profile.worktree
        return worktree if self.provisional and worktree and worktree.creator_id == self.profile.id else None

    @property
    def waits_for_a_person(self) -> bool:
        return bool(self.approvals or self.questions)

    @property
    def blocked_on_a_person(self) -> bool:
        return bool(self.approvals) or any(question.blocking for question in self.questions.values())

    @property
    def working(self) -> bool:
        """Whether the session has work that goes on without another prompt."""
        return bool(self.turn or self.queue.runs or self.profile.open_job)

    @property
    def dormant(self) -> bool:
        """Whether nothing will happen until a command comes, so that no actor is needed."""
        return not (self.provisional or self.turn or self.process or self.queue.runs)

    @property
    def deadline(self) -> float:
        """When the machine next needs a `Tick`."""
        turn, clocks = self.turn, self.clocks
        times = [self.preview_at, self.respawn_at, clocks.limit_at, clocks.suspend_at, clocks.recheck_at]
        if self.stall_at is not None:
            times.append(self.stall_at)
        if self.approvals:
            times += (approval.expires_at for approval in self.approvals.values())
        if self.offers:
            times += (offer.answer_by for offer in self.offers.values())
        if self.changes:
            times.append(self.changes[0].deadline)
        if isinstance(turn, Cancelling):
            times += turn.deadline, turn.repeat_at
        elif isinstance(turn, Settling):
            times += turn.deadline, turn.quiet_at
        return max(min(times), self.timers_wait_until)

    @property
    def label(self) -> SessionState:
        if isinstance(self.process, Stuck):
            return "stuck"
        if self.profile.archived:
            return "archived"
        if isinstance(self.turn, Cancelling | Settling):
            return "cancelling"
        if self.waits_for_a_person:
            return "waiting"
        if isinstance(self.turn, Running):
            return "running"
        if self.turn or isinstance(self.process, Starting):
            return "starting"
        return "idle" if self.process else "suspended"
