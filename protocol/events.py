"""What a session records. An `Event` is an envelope around one body; in JSON the two are one object."""

from typing import Any, ClassVar, TypeAlias, cast, get_args

from attrs import frozen

from .convert import Json, from_json, to_json
from .errors import Problem
from .fast_frozen import fast_frozen
from .jobs import JobSettings
from .text import JsonObject

# Enumerations are typed `str`: a program must be able to read values that a newer daemon adds.

_CUT_SHORT = {
    "max_tokens": "The answer was cut off at the model's limit of tokens.",
    "max_turn_requests": "The answer was cut off at the agent's limit of requests for one turn.",
    "refusal": "The model refused to answer.",
}


@frozen
class Author:
    """Who wrote a prompt. Every prompt that has a `key` has one, unless version 0.2.0 or earlier took it."""

    #: `client`, `editor`, `agent` (to its child), `child` (its result) or `job` (a prompt after the first).
    kind: str
    #: The agent's or the child's session, or the name that the editor gave. An agent outside has none.
    id: str | None = None


@frozen
class TurnQueued:
    """A prompt was accepted. No other event holds the prompt."""

    type: ClassVar[str] = "turn.queued"
    prompt: list[JsonObject]
    key: str | None = None
    #: The job that the turn belongs to.
    job_id: str | None = None
    author: Author | None = None
    #: The prompt was meant to steer a turn, and no turn took it.
    was_steering: bool | None = None


@frozen
class TurnStarted:
    """The turn has left the queue and holds the turn slot. The agent may still be starting."""

    type: ClassVar[str] = "turn.started"


@frozen
class TurnSteered:
    """The agent was given more text for the turn that is running. No other event holds the text."""

    type: ClassVar[str] = "turn.steered"
    prompt: list[JsonObject]
    key: str | None = None
    author: Author | None = None
    #: The message that was under way, if the agent does not name its messages. What the agent says next has a
    #: new `messageId`, though it may be the rest of this one.
    split_message_id: str | None = None


@frozen
class TurnCancelling:
    """The agent has until `deadline`, in Unix seconds, to stop."""

    type: ClassVar[str] = "turn.cancelling"
    deadline: float


@frozen
class TurnEnded:
    """`outcome` is `completed`, `cancelled`, `failed` or `interrupted`."""

    type: ClassVar[str] = "turn.ended"
    outcome: str
    forced: bool
    #: Whether the prompt was handed to the agent.
    delivered: bool
    stop_reason: str | None = None
    error: Problem | None = None
    #: The agent's own name for this place in its conversation, if it can fork the conversation there.
    bookmark: str | None = None
    #: What went wrong, in a sentence, if the turn was interrupted or its answer was cut short.
    message: str | None = None

    @property
    def cut_short(self) -> str | None:
        """Why the answer of a completed turn is not whole, if it is not."""
        return _CUT_SHORT.get(self.stop_reason or "") if self.outcome == "completed" else None


@frozen(kw_only=True)
class JobStarted(JobSettings):
    """A job has begun. The keys of its turns are its id, a colon and a number from 1."""

    type: ClassVar[str] = "job.started"
    job_id: str
    key: str | None = None
    #: As in `Job`.
    other_turns: int = 0


@frozen
class JobContinued:
    """A prompt. `reason` is `check`, `check_changed`, `landing`, `crash`, `repeating` or `usage_limit`."""

    type: ClassVar[str] = "job.continued"
    job_id: str
    turn: int
    max_turns: int
    reason: str
    #: As in `Job`.
    other_turns: int = 0


@frozen
class JobChecked:
    """The job's check has run."""

    type: ClassVar[str] = "job.checked"
    job_id: str
    #: The exit code, or the signal's number negated. Null if the check timed out or could not start.
    status: int | None
    #: The end of its stdout and stderr.
    output: str
    #: The file that has the whole output, for the latest few checks.
    log: str | None = None
    #: In the second run of a check: those of its files that were put back as they were when the job began.
    restored: list[str] | None = None


@frozen
class JobPaused:
    """The job waits until `until`, in Unix seconds. `reason` is `usage_limit`."""

    type: ClassVar[str] = "job.paused"
    job_id: str
    reason: str
    until: float


@frozen
class DetachedProcess:
    """A process that the agent started in a POSIX session of its own, or whose parent has exited."""

    pid: int
    #: The program's name. Its arguments are left out, as they may hold a key.
    name: str


@frozen
class DiffSize:
    files: int
    #: Counts of lines.
    added: int
    removed: int


@frozen
class JobEnded:
    """`outcome` is `done`, `needs_review`, `exhausted`, `failed` or `cancelled`."""

    type: ClassVar[str] = "job.ended"
    job_id: str
    outcome: str
    #: Why, for programs. See [jobs](jobs.md#how-a-job-ends).
    reason: str
    #: Why, in a sentence.
    message: str
    #: With `check_changed`: the check's files that the job changed, from the repository's root.
    files: list[str] | None = None
    #: The processes that the agent has left running, such as a server.
    left_running: list[DetachedProcess] | None = None
    #: What the job and its children have spent, if their agents report it.
    tokens: int | None = None
    cost: JsonObject | None = None
    #: The size of what `session.diff` shows for a worktree. A job that was cancelled has none.
    diff: DiffSize | None = None
    #: Whether it is done by a check whose own files were not guarded, as outside a repository.
    unguarded: bool | None = None
    #: The provider of its last turn.
    provider: str | None = None
    #: The providers that worked for it or its children, and report no cost.
    cost_lacks: list[str] | None = None


@frozen
class LandingStarted:
    """The daemon has begun to land the session's work, or to take a landing back."""

    type: ClassVar[str] = "landing.started"
    landing_id: str
    branch: str


@frozen
class LandingEnded:
    """`outcome` is as in `session.land`, or else `failed`, or `interrupted` if the daemon stopped."""

    type: ClassVar[str] = "landing.ended"
    landing_id: str
    branch: str
    outcome: str
    message: str
    #: The branch's new tip, if it has moved. Work that it had already, as by hand, is `landed` with none.
    commit: str | None = None
    #: For a person to read: the first few of the changed files that are not work, and so did not land.
    left_out: str | None = None


@fast_frozen
class Message:
    """One content block to append to a message. `role` is `agent`, `thought` or, if imported, `user`."""

    type: ClassVar[str] = "message"
    role: str
    message_id: str
    content: JsonObject


@fast_frozen(kw_only=True)
class Call:
    """The fields that describe a tool call, in ACP's names and shapes."""

    title: str | None = None
    name: str | None = None
    kind: str | None = None
    content: list[JsonObject] | None = None
    locations: list[JsonObject] | None = None
    raw_input: Any = None
    raw_output: Any = None
    meta: JsonObject | None = None


@fast_frozen(kw_only=True)
class Tool(Call):
    """A patch to one tool call: a field that is absent has not changed."""

    type: ClassVar[str] = "tool"
    tool_id: str
    #: `pending`, `in_progress`, `completed`, `failed` or `cancelled`.
    status: str | None = None
    #: Turnkeeper supplied the result, because the agent gave none.
    synthetic: bool | None = None
    #: With `synthetic`: "never_ran" or "may_have_run". `note` says the same in a sentence.
    execution: str | None = None
    note: str | None = None
    #: `content` is only the end of the output so far. The event that closes the call has all of it.
    preview: bool | None = None


@frozen(kw_only=True)
class ApprovalRequested(Call):
    """The agent asks to run a tool call. Has the call's known fields, and the agent's options."""

    type: ClassVar[str] = "approval.requested"
    approval_id: str
    tool_id: str
    options: list[JsonObject]
    #: The rule or the doubt that made Turnkeeper ask. Absent if it answered at once by itself.
    why: str | None = None
    #: Whether the `message` of a denial would reach the agent.
    takes_message: bool | None = None


@frozen
class ApprovalResolved:
    """`by`: `client`, `cancel`, `agent`, `daemon`, `timeout`, `delegate`, `check`, `rule:NAME` or
    `approve:LEVEL`.
    """

    type: ClassVar[str] = "approval.resolved"
    approval_id: str
    #: Null if the approval was cancelled instead of answered.
    option_id: str | None
    by: str
    #: Why the call was denied.
    message: str | None = None
    #: The NAME or the LEVEL in `by`. Events stored by version 0.2.0 or earlier lack them.
    rule: str | None = None
    level: str | None = None


@frozen
class QuestionAsked:
    """The agent waits for a person to fill in a form."""

    type: ClassVar[str] = "question.asked"
    question_id: str
    message: str
    #: The form to fill in, as in ACP's elicitation: a JSON Schema of one flat object.
    requested_schema: JsonObject


@frozen
class QuestionResolved:
    """`by` is `client` or, if the question lapsed, `cancel`, `agent` or `daemon`."""

    type: ClassVar[str] = "question.resolved"
    question_id: str
    #: "accept", "decline" or "cancel".
    action: str
    by: str
    content: JsonObject | None = None


#: What an agent asks of a person.
Asked: TypeAlias = ApprovalRequested | QuestionAsked


def id_of(body: Asked | ApprovalResolved | QuestionResolved) -> str:
    return body.approval_id if isinstance(body, ApprovalRequested | ApprovalResolved) else body.question_id


@frozen
class ProcessStarted:
    """The agent is ready. `context` is `new`, `resumed` or `rebuilt`."""

    type: ClassVar[str] = "process.started"
    generation: int
    pid: int
    context: str


@frozen
class ProcessExited:
    """The agent's whole process tree is gone."""

    type: ClassVar[str] = "process.exited"
    generation: int
    pid: int
    #: The exit code, or the signal's number negated. Null if an earlier daemon started the process.
    status: int | None
    reason: str
    #: The detached processes that were killed with the agent: the first 50, if there were any.
    killed: list[DetachedProcess] | None = None


@frozen
class Plan:
    """The agent's plan, as in ACP. It replaces the previous plan with the same `planId`."""

    type: ClassVar[str] = "plan"
    entries: list[JsonObject]
    plan_id: str | None = None
    content: str | None = None
    removed: bool | None = None


@frozen
class Usage:
    """Context window use, cost and tokens, where the agent reports them."""

    type: ClassVar[str] = "usage"
    used: int | None = None
    size: int | None = None
    cost: JsonObject | None = None
    #: Tokens and cost are the session's totals, across its processes and providers.
    input_tokens: int | None = None
    output_tokens: int | None = None


@frozen
class Config:
    """The agent's options, as in ACP. Its modes and models are among them."""

    type: ClassVar[str] = "config"
    config_options: list[JsonObject]


@frozen
class Commands:
    """The agent's slash commands, as in ACP."""

    type: ClassVar[str] = "commands"
    available_commands: list[JsonObject]


@frozen
class Info:
    """The agent's own title for the session."""

    type: ClassVar[str] = "info"
    title: str | None


@frozen
class Notice:
    """Something that a person should know, from the agent or the daemon."""

    type: ClassVar[str] = "notice"
    severity: str
    title: str
    description: str | None = None
    #: Set on the daemon's own notices, for programs to tell them apart.
    code: str | None = None
    #: The child that the notice is about.
    child_id: str | None = None


@frozen
class Compaction:
    """The agent is compacting its context, as in ACP."""

    type: ClassVar[str] = "compaction"
    compaction_id: str
    status: str | None = None
    summary: list[JsonObject] | None = None
    #: One more block of the summary.
    content: JsonObject | None = None
    error: str | None = None


@frozen
class Subagent:
    """ACP's `subagent_update`, `session_message` or `session_message_chunk`, kept whole."""

    type: ClassVar[str] = "subagent"
    update: JsonObject


@frozen
class SandboxRefused:
    """The sandbox kept the agent from a host. It is recorded once for each host, for up to 100 hosts."""

    type: ClassVar[str] = "sandbox.refused"
    host: str


@frozen
class Raw:
    """An update that Turnkeeper does not know or cannot place, kept whole."""

    type: ClassVar[str] = "raw"
    update: JsonObject


Body: TypeAlias = (
    TurnQueued
    | TurnStarted
    | TurnSteered
    | TurnCancelling
    | TurnEnded
    | JobStarted
    | JobContinued
    | JobChecked
    | JobPaused
    | JobEnded
    | LandingStarted
    | LandingEnded
    | Message
    | Tool
    | ApprovalRequested
    | ApprovalResolved
    | QuestionAsked
    | QuestionResolved
    | ProcessStarted
    | ProcessExited
    | Plan
    | Usage
    | Config
    | Commands
    | Info
    | Notice
    | Compaction
    | Subagent
    | SandboxRefused
    | Raw
)

_BODIES: dict[str, type[Body]] = {cls.type: cls for cls in get_args(Body)}


@fast_frozen
class Event:
    seq: int
    #: Seconds since the Unix epoch.
    time: float
    turn_id: str | None
    body: Body

    @property
    def opens_call(self) -> bool:
        """Whether this is a tool call's first event. Only the daemon may ask, as it makes the ids.

        An id ends with the seq of the event that introduces it, and an imported call is a single event.
        """
        id = self.body.tool_id if isinstance(self.body, Tool) else ""
        return id.endswith(f"-{self.seq}") or id.startswith("imported-")

    def to_json(self) -> "Json[Event]":
        fields: JsonObject = {"seq": self.seq, "time": self.time, "type": self.body.type}
        if self.turn_id is not None:
            fields["turnId"] = self.turn_id
        fields.update(to_json(self.body))
        return cast("Json[Event]", fields)

    @classmethod
    def from_json(cls, fields: JsonObject) -> "Event":
        """An event of a type that this version does not know is read as `Raw`."""
        known = _BODIES.get(fields["type"])
        body = from_json(fields, known) if known else Raw(fields)
        return cls(fields["seq"], fields["time"], fields.get("turnId"), body)
