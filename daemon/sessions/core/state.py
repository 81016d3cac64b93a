"""Everything that a session knows, as plain values.

A field marked UNWRITTEN has no meaning once the actor is gone, and is left out of the snapshot.
The others are the stored format: renaming one, or one of these classes, needs a migration.
"""

import math
from typing import Any, Literal, TypeAlias

from attrs import define, field, frozen

from ....protocol import events
from ....protocol.convert import UNWRITTEN
from ....protocol.errors import Problem
from ....protocol.fast_frozen import fast_frozen
from ....protocol.methods import SessionState, Worktree
from ....protocol.text import JsonObject
from ....providers.interface import SetOption

#: Stands for one command until it is answered. The machine only ever hands it back.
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
    deadline: float = field(default=math.inf, metadata=UNWRITTEN)
    repeat_at: float = field(default=math.inf, metadata=UNWRITTEN)


@frozen
class Settling:
    """The agent has confirmed the cancel, and must now stay quiet until `quiet_at`."""

    id: str
    stop_reason: str | None
    deadline: float = field(default=math.inf, metadata=UNWRITTEN)
    quiet_at: float = field(default=math.inf, metadata=UNWRITTEN)


Turn: TypeAlias = Preparing | Running | Cancelling | Settling


# The process. Only Starting and Ready are listened to.


@frozen
class Starting:
    pid: int | None


@frozen
class Ready:
    pid: int


@frozen
class Stopping:
    pid: int | None
    reason: str
    #: Whether `process.started` was recorded, and so whether `process.exited` is owed.
    announced: bool


@frozen
class Stuck:
    pid: int | None
    reason: str
    announced: bool


Process: TypeAlias = Starting | Ready | Stopping | Stuck


@fast_frozen
class OpenTool:
    id: str
    turn_id: str | None
    status: str
    #: Only while it is "asked" is the call known not to have run.
    permission: Literal["unasked", "asked", "allowed"] = "unasked"
    #: The fields of `events.Call` that have been given.
    call: dict[str, Any] = field(factory=dict, metadata=UNWRITTEN)
    #: For `output`: the characters recorded so far, the fields held back since, and whether they changed.
    recorded: int = field(default=0, metadata=UNWRITTEN)
    held: frozenset[str] = field(default=frozenset(), metadata=UNWRITTEN)
    preview_due: bool = field(default=False, metadata=UNWRITTEN)


@frozen
class OpenApproval:
    ref: str
    tool_ref: str
    turn_id: str | None
    options: list[JsonObject] = field(factory=list, metadata=UNWRITTEN)
    expires_at: float = field(default=math.inf, metadata=UNWRITTEN)


@frozen
class OpenQuestion:
    ref: str
    turn_id: str | None
    schema: JsonObject = field(factory=dict, metadata=UNWRITTEN)


@frozen
class Clocks:
    """Kept by `clocks`. A time of infinity is a clock that is not running."""

    turn_id: str | None = None
    working_since: float | None = None
    stall_at: float = math.inf
    #: When the turn's warning or its stop is due, and how much of its time is left after that.
    limit_at: float = math.inf
    time_left: float = math.inf
    warned: bool = False
    idle_since: float | None = None
    suspend_at: float = math.inf


@frozen
class Change:
    """Config values on their way to the agent, one option at a time."""

    #: None when these are earlier values being put back, which no client waits for.
    ticket: Ticket | None
    values: JsonObject
    todo: tuple[str, ...]
    #: What the options that have been set held before, in case a later one is refused.
    undo: JsonObject = field(factory=dict)
    sent: SetOption | None = None
    deadline: float = math.inf


@frozen
class Profile:
    """The part that seldom changes, and can be large. It is stored apart from the rest."""

    id: str
    provider: str
    cwd: str
    created: float
    title: str | None = None
    agent_title: str | None = None
    #: Their settings hold keys, so they are in the session's folder.
    has_mcp_servers: bool = False
    #: The config values that clients chose, which every new process is given.
    chosen: JsonObject = field(factory=dict)
    options: list[JsonObject] = field(factory=list)
    commands_digest: str | None = None
    accepts: list[str] | None = None
    mcp_transports: list[str] = field(factory=list)
    agent_session_id: str | None = None
    resumable: bool = True
    archived: bool = False
    approve: str = "ask"
    worktree: Worktree | None = None
    forked_from: str | None = None
    #: For the digest: the files that tools have changed, the latest last.
    files: list[str] = field(factory=list)

    @property
    def shown_title(self) -> str | None:
        return self.title or self.agent_title


@define
class State:
    """A step changes a shallow copy of this, so the values of its fields must never be mutated."""

    profile: Profile = field(default=Profile("", "", "", 0), metadata=UNWRITTEN)
    seq: int = field(default=0, metadata=UNWRITTEN)

    #: `session.create` has yet to succeed, so a restart erases the session.
    provisional: bool = False
    turn: Turn | None = None
    queue: list[str] = field(factory=list)
    queue_held: bool = False

    generation: int = 0
    process: Process | None = None
    #: Who has the conversation: there is "none" yet; the "agent"; or only the "journal", so a digest is owed.
    memory: Literal["none", "agent", "journal"] = "none"
    failed_resumes: int = 0
    #: Processes lost since a turn last completed, and the time of the latest until it has been waited out.
    crashes: int = 0
    crashed_at: float | None = None

    #: By the provider's ref, and by the approval's id.
    tools: dict[str, OpenTool] = field(factory=dict)
    approvals: dict[str, OpenApproval] = field(factory=dict)
    questions: dict[str, OpenQuestion] = field(factory=dict)
    usage: events.Usage | None = None
    #: The seqs of the latest `plan` and `commands` events.
    plan_seq: int | None = None
    commands_seq: int | None = None

    #: The calls that the agent closed last in this turn, to which it may still add a result.
    closed_tools: dict[str, OpenTool] = field(factory=dict, metadata=UNWRITTEN)
    #: The role, the provider's ref and our id of the message that chunks are being added to.
    message: tuple[str, str | None, str] | None = field(default=None, metadata=UNWRITTEN)
    last_turn_id: str | None = field(default=None, metadata=UNWRITTEN)
    #: Whether the agent has said or done anything in this turn.
    acted: bool = field(default=False, metadata=UNWRITTEN)
    #: Why the daemon itself is stopping this turn.
    stopped_by: Problem | None = field(default=None, metadata=UNWRITTEN)
    #: Why the last process would not resume, for the notice that the next one brings.
    refusal: str | None = field(default=None, metadata=UNWRITTEN)
    clocks: Clocks = field(default=Clocks(), metadata=UNWRITTEN)
    preview_at: float = field(default=math.inf, metadata=UNWRITTEN)
    #: While a spawn is being put off after crashes, when it may go ahead.
    respawn_at: float = field(default=math.inf, metadata=UNWRITTEN)
    #: The last generation that had to wait for a slot.
    crowded: int = field(default=0, metadata=UNWRITTEN)
    changes: tuple[Change, ...] = field(default=(), metadata=UNWRITTEN)
    awaiting_ready: tuple[Ticket, ...] = field(default=(), metadata=UNWRITTEN)
    awaiting_drain: tuple[Ticket, ...] = field(default=(), metadata=UNWRITTEN)
    awaiting_exit: tuple[Ticket, ...] = field(default=(), metadata=UNWRITTEN)
    leaving: Literal["delete", "drain", "shutdown"] | None = field(default=None, metadata=UNWRITTEN)

    @property
    def heard_turn_id(self) -> str | None:
        """The turn that the agent's output belongs to. Before its prompt is sent, nothing does."""
        return None if self.turn is None or isinstance(self.turn, Preparing) else self.turn.id

    @property
    def unused_worktree(self) -> Worktree | None:
        """One that was made for this session, whose creation has yet to succeed."""
        worktree = self.profile.worktree
        return worktree if self.provisional and worktree and worktree.path.endswith(self.profile.id) else None

    @property
    def waits_for_a_person(self) -> bool:
        return bool(self.approvals or self.questions)

    @property
    def dormant(self) -> bool:
        """Whether nothing will happen until a command comes, so that no actor is needed."""
        return not (self.provisional or self.turn or self.process or (self.queue and not self.queue_held))

    @property
    def deadline(self) -> float:
        """When the machine next needs a `Tick`."""
        match self.turn:
            case (
                Cancelling(deadline=deadline, repeat_at=sooner) | Settling(deadline=deadline, quiet_at=sooner)
            ):
                turn = min(deadline, sooner)
            case _:
                turn = math.inf
        clocks, change = self.clocks, self.changes[0].deadline if self.changes else math.inf
        slow = clocks.stall_at, clocks.limit_at, clocks.suspend_at
        return min(
            turn,
            change,
            self.preview_at,
            self.respawn_at,
            *slow,
            *(one.expires_at for one in self.approvals.values()),
        )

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
